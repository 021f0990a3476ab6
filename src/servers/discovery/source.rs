//! Parses `-addresses`: hosts, `exec=` commands and `provider=k8s` queries.

use std::{collections::BTreeMap, fmt, net::IpAddr, path::PathBuf};

use crate::{display, input, kubernetes::is_dns_label};

/// The most entries of `-addresses`, and the most addresses from one of them.
pub const MAX_SERVERS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Host(Host),
    Exec(Vec<String>),
    Pods(PodQuery),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub name: HostName,
    /// The HTTP port, when the address has its own.
    pub port: Option<u16>,
    /// Whether it was pasted with `https://` or with `http://`.
    pub https: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum HostName {
    Ip(IpAddr),
    Dns(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodQuery {
    pub kubeconfig: Option<PathBuf>,
    pub namespace: String,
    pub label_selector: Option<String>,
    pub field_selector: Option<String>,
    pub host_network: bool,
}

impl fmt::Display for Source {
    /// A command's arguments are left out: cloud credentials are passed there.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(Host { name: HostName::Ip(ip), .. }) => write!(f, "{ip}"),
            Self::Host(Host { name: HostName::Dns(name), .. }) => f.write_str(name),
            Self::Exec(words) => write!(f, "exec={}", words.first().map_or("", String::as_str)),
            Self::Pods(query) => write!(f, "provider=k8s namespace={}", query.namespace),
        }
    }
}

/// Hosts are separated by commas or spaces. An `exec=` or `provider=` entry takes the rest of the text.
pub fn parse_sources(text: &str) -> Result<Vec<Source>, String> {
    let mut sources = Vec::new();
    let mut rest = input::trim(text);
    while !rest.is_empty() {
        let (entry, after) = rest.split_once(|c: char| c == ',' || c.is_whitespace()).unwrap_or((rest, ""));
        if let Some((key, _)) = entry.split_once('=').filter(|(key, _)| !key.contains([':', '/'])) {
            let whole = if key.eq_ignore_ascii_case("exec") {
                parse_exec(&rest[key.len() + 1..])?
            } else {
                Source::Pods(parse_pod_query(&split_words(rest)?)?)
            };
            sources.push(whole);
            break;
        }
        if !entry.is_empty() {
            sources.push(Source::Host(parse_host(entry)?));
        }
        rest = input::trim(after);
    }
    Ok(sources)
}

pub fn parse_host(text: &str) -> Result<Host, String> {
    let lower = input::trim(text).to_ascii_lowercase();
    if lower.contains(['@', '?']) {
        return Err("an address can't hold credentials or a query; pass a token with -token-file".into());
    }
    let wrong = |why: &str| format!("`{}` {why}", display::excerpt(text, 80));
    let (https, rest) = match lower.split_once("://") {
        Some(("https", rest)) => (Some(true), rest),
        Some(("http", rest)) => (Some(false), rest),
        Some(_) => return Err(wrong("has a scheme other than http:// or https://; give a server's host")),
        None => (None, lower.as_str()),
    };
    let rest = rest.trim_end_matches('/');
    if rest.contains('/') {
        return Err(wrong("has a path; give only the host and the port"));
    }
    let (host, port) = match rest.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            let port = port.parse().ok().filter(|port| *port > 0);
            (host, Some(port.ok_or_else(|| wrong("has a wrong port; use a number from 1 to 65535"))?))
        }
        _ => (rest, None),
    };
    let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let name = match bare.parse() {
        Ok(ip) => HostName::Ip(ip),
        Err(_) if is_host_name(host) => HostName::Dns(host.to_owned()),
        Err(_) => {
            return Err(wrong("is no IP address or host name; write a host, host:port, exec=... or provider=k8s ..."));
        }
    };
    Ok(Host { name, port, https })
}

fn is_host_name(text: &str) -> bool {
    let name = text.strip_suffix('.').unwrap_or(text);
    let mistyped_ip = name.rsplit('.').next().is_some_and(|last| last.bytes().all(|c| c.is_ascii_digit()));
    name.len() <= 253 && !mistyped_ip && name.split('.').all(|label| is_dns_label(&label.replace('_', "a")))
}

fn split_words(text: &str) -> Result<Vec<String>, String> {
    shell_words::split(&text.replace('\r', "")).map_err(|_| "a quote is not closed; close it".to_owned())
}

fn parse_exec(command: &str) -> Result<Source, String> {
    let words = split_words(command)?;
    let Some((program, arguments)) = words.split_first() else {
        return Err("`exec=` has no command; write one that prints the servers' addresses".into());
    };
    // The stock `discover` lacks this provider, although users were told to call it so.
    if program.rsplit('/').next() == Some("discover") && arguments.iter().any(|word| word == "provider=k8s") {
        let pairs: Vec<_> =
            arguments.iter().filter(|word| !["-q", "addrs"].contains(&word.as_str())).cloned().collect();
        return parse_pod_query(&pairs).map(Source::Pods);
    }
    Ok(Source::Exec(words))
}

fn parse_pod_query(words: &[String]) -> Result<PodQuery, String> {
    let mut pairs = BTreeMap::new();
    for word in words {
        let (key, value) = word
            .split_once('=')
            .filter(|(key, _)| !key.is_empty())
            .ok_or(r#"provider=k8s takes key=value pairs; quote values with spaces: label_selector="app = consul""#)?;
        if pairs.insert(key.to_ascii_lowercase(), input::trim(value)).is_some() {
            return Err(format!("`{key}` is given twice; keep one"));
        }
    }
    let mut take = |key: &str| pairs.remove(key).filter(|value| !value.is_empty());
    if !take("provider").is_some_and(|provider| provider.eq_ignore_ascii_case("k8s")) {
        return Err("only provider=k8s is built in; for others write exec=discover -q addrs provider=...".into());
    }
    let query = PodQuery {
        kubeconfig: take("kubeconfig").map(PathBuf::from),
        namespace: take("namespace").unwrap_or("default").to_ascii_lowercase(),
        label_selector: take("label_selector").map(str::to_owned),
        field_selector: take("field_selector").map(str::to_owned),
        host_network: take("host_network")
            .map_or(Some(false), input::boolean)
            .ok_or("host_network must be true or false")?,
    };
    if !is_dns_label(&query.namespace) {
        return Err(format!("`{}` is no namespace; use letters, digits and dashes", query.namespace));
    }
    match pairs.keys().next() {
        Some(key) => Err(format!(
            "provider=k8s has no `{key}`; use kubeconfig, namespace, label_selector, field_selector or host_network"
        )),
        None => Ok(query),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_read_as_people_paste_them() {
        let ip = |ip: &str| HostName::Ip(ip.parse().unwrap());
        let dns = |name: &str| HostName::Dns(name.into());
        for (text, name, port, https) in [
            (" 10.0.0.1\r\n", ip("10.0.0.1"), None, None),
            ("::1", ip("::1"), None, None),
            ("[::1]", ip("::1"), None, None),
            ("[2001:DB8::1]:8501", ip("2001:db8::1"), Some(8501), None),
            ("Consul.Example:8501", dns("consul.example"), Some(8501), None),
            ("HTTPS://consul.example.:8501/", dns("consul.example."), Some(8501), Some(true)),
            ("\u{feff}http://consul_1", dns("consul_1"), None, Some(false)),
        ] {
            assert_eq!(parse_sources(text), Ok(vec![Source::Host(Host { name, port, https })]), "{text}");
        }
    }

    #[test]
    fn a_command_takes_the_rest_of_the_text() {
        let sources = parse_sources(r#"a, b c,,exec=find "x, y" exec=z"#).unwrap();
        assert_eq!(sources.len(), 4);
        assert_eq!(sources[3], Source::Exec(vec!["find".into(), "x, y".into(), "exec=z".into()]));
    }

    #[test]
    fn discover_for_kubernetes_runs_natively() {
        let query =
            PodQuery { namespace: "default".into(), label_selector: Some("app = a,b".into()), ..PodQuery::default() };
        for start in ["", "exec=discover ", "exec=/bin/discover -q addrs "] {
            let text = format!(r#"{start}provider=k8s label_selector="app = a,b""#);
            assert_eq!(parse_sources(&text), Ok(vec![Source::Pods(query.clone())]));
        }
    }

    #[test]
    fn mistakes_name_their_fix_and_no_secret() {
        for (text, fix) in [
            ("host:0", "1 to 65535"),
            ("10.0.0.256", "no IP address"),
            ("unix:///run/consul", "scheme"),
            ("https://host/ui", "path"),
            ("https://me:hunter2@host", "-token-file"),
            ("exec=", "no command"),
            ("exec=a 'hunter2", "quote"),
            ("provider=aws secret_access_key=hunter2", "exec=discover"),
            ("provider=k8s label_selector=app = a", "quote values"),
            ("provider=k8s labels=a", "label_selector"),
            ("provider=k8s namespace=../x", "no namespace"),
        ] {
            let error = parse_sources(text).unwrap_err();
            assert!(error.contains(fix), "{text}: {error}");
            assert!(!error.contains("hunter2"), "{text}: {error}");
        }
    }
}
