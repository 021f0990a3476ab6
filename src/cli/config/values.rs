//! Parsers for single flag values. Each error is the fix, and the caller names the flag.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ipnet::IpNet;
use rustls::pki_types::ServerName;
use tracing::Level;
use wildmatch::WildMatch;

use crate::{
    catalog::Shard,
    failover::HeartbeatSetting,
    input,
    kubernetes::{OwnerSetting, is_dns_label, is_dns_name},
    reconcile::RemovalLimit,
    servers::discovery::source::{Source, parse_sources},
};

type Parsed<T> = Result<T, String>;

pub const DEFAULT_LIMIT: &str = "30%";
/// Keeps sums of durations far from overflowing.
const LONGEST_DURATION: Duration = Duration::from_hours(24 * 365);

fn require(holds: bool, fix: &str) -> Parsed<()> {
    if holds { Ok(()) } else { Err(fix.to_owned()) }
}

pub fn boolean(value: &str) -> Parsed<bool> {
    input::boolean(value).ok_or_else(|| "write true or false".into())
}

pub fn duration(value: &str) -> Parsed<Duration> {
    // No sane duration is this long, and the parser isn't made for numbers that are.
    let short = value.len() <= 32 && value.split(|c: char| !c.is_ascii_digit()).all(|digits| digits.len() <= 9);
    let parsed = short.then(|| value.to_lowercase().replace(' ', "").parse::<kube::core::Duration>().ok()).flatten();
    let duration = parsed.filter(|parsed| !parsed.is_negative()).map(Duration::from);
    duration.filter(|duration| !duration.is_zero() && *duration <= LONGEST_DURATION).ok_or_else(|| {
        "write a duration above zero and up to a year, with its unit, such as 500ms, 30s or 1m30s".into()
    })
}

pub fn interval(value: &str) -> Parsed<Duration> {
    Ok(duration(value)?.max(Duration::from_millis(100)))
}

pub fn lease_duration(value: &str) -> Parsed<Duration> {
    let duration = duration(value)?;
    require(duration >= Duration::from_secs(2), "write at least 2s").map(|()| duration)
}

/// Twice what Consul allows as a session's TTL.
pub fn heartbeat(value: &str) -> Parsed<HeartbeatSetting> {
    match input::boolean(value) {
        _ if value.is_empty() => return Ok(HeartbeatSetting::Off),
        _ if value.eq_ignore_ascii_case("auto") => return Ok(HeartbeatSetting::Auto),
        Some(false) => return Ok(HeartbeatSetting::Off),
        Some(true) | None => {}
    }
    let is_allowed = |duration: &Duration| (Duration::from_secs(20)..=Duration::from_hours(48)).contains(duration);
    duration(value)
        .ok()
        .filter(is_allowed)
        .map(HeartbeatSetting::On)
        .ok_or_else(|| "write auto, off, or from 20s to 48h, with its unit, such as 2m".into())
}

/// An empty value, as from a variable that is not set, must not switch a guard off.
pub fn removal_limit(value: &str) -> Result<RemovalLimit, &'static str> {
    if value.is_empty() { DEFAULT_LIMIT } else { value }.parse()
}

pub fn port(value: &str) -> Parsed<u16> {
    value.parse().ok().filter(|port| *port > 0).ok_or_else(|| "write a port from 1 to 65535".into())
}

pub fn shards(value: &str) -> Parsed<u16> {
    let count = value.parse().ok().filter(|count| (1..=Shard::MAX_COUNT).contains(count));
    count.ok_or_else(|| "write a number from 1 to 1024".into())
}

/// `None` for the host stands for every interface.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listen {
    pub host: Option<IpAddr>,
    pub port: u16,
}

pub fn listen(value: &str) -> Parsed<Listen> {
    let value = value.to_ascii_lowercase().replace("localhost:", "127.0.0.1:");
    let everywhere = value.strip_prefix(':').and_then(|port| port.parse().ok()).map(|port| Listen { host: None, port });
    let somewhere =
        || value.parse().ok().map(|address: SocketAddr| Listen { host: Some(address.ip()), port: address.port() });
    everywhere.or_else(somewhere).ok_or_else(|| "write :PORT or IP:PORT, such as :8080 or 127.0.0.1:8080".into())
}

pub fn http_path(value: &str) -> Parsed<String> {
    let plain = value.bytes().all(|c| c.is_ascii_alphanumeric() || b"/-_.~".contains(&c));
    require(plain && value.starts_with('/'), "write a path such as /metrics").map(|()| value.to_owned())
}

pub fn log_level(value: &str) -> Parsed<Level> {
    let name = if value.eq_ignore_ascii_case("warning") { "warn" } else { value };
    name.parse().map_err(|_| "write trace, debug, info, warn or error".into())
}

pub fn node_name(value: &str) -> Parsed<String> {
    let plain = value.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-');
    require(plain && (1..=63).contains(&value.len()), "use 1 to 63 letters, digits and dashes")
        .map(|()| value.to_owned())
}

pub fn tag(value: &str) -> Parsed<String> {
    require((1..=255).contains(&value.len()), "write 1 to 255 characters").map(|()| value.to_owned())
}

pub fn owner(value: &str) -> Parsed<OwnerSetting> {
    require(value.len() <= 255, "write at most 255 characters")?;
    Ok(match value {
        "" => OwnerSetting::Nobody,
        _ if value.eq_ignore_ascii_case("auto") => OwnerSetting::Auto,
        _ => OwnerSetting::Named(value.to_owned()),
    })
}

pub fn namespace(value: &str) -> Parsed<String> {
    let name = if value.is_empty() { "default".to_owned() } else { value.to_ascii_lowercase() };
    require(is_dns_label(&name), "use at most 63 letters, digits and inner dashes").map(|()| name)
}

pub fn namespace_or_all(value: &str) -> Parsed<String> {
    if value == "*" {
        return Ok(value.to_owned());
    }
    namespace(value).map_err(|_| "write one namespace or *, and repeat the flag for more".into())
}

/// Also the name of a Kubernetes object.
pub fn dns_name(value: &str) -> Parsed<String> {
    let name = value.trim_matches('.').to_ascii_lowercase();
    let valid = is_dns_name(&name);
    require(valid, "use letters, digits and inner dashes, with dots between them").map(|()| name)
}

pub fn service_prefix(value: &str) -> Parsed<String> {
    let prefix = value.to_ascii_lowercase();
    let valid = prefix.starts_with(|c: char| c.is_ascii_lowercase()) && is_dns_label(&format!("{prefix}x"));
    require(valid, "use at most 62 letters, digits and dashes, starting with a letter").map(|()| prefix)
}

pub fn server_name(value: &str) -> Parsed<ServerName<'static>> {
    ServerName::try_from(value.to_owned())
        .map_err(|_| "write a host name without a port, such as server.dc1.consul".into())
}

pub fn pattern(value: &str) -> Parsed<WildMatch> {
    let single = value.len() <= 255 && !value.contains(',');
    require(single, "write one name or pattern with *, and repeat the flag for more")
        .map(|()| WildMatch::new(&value.to_lowercase()))
}

/// An address alone is a range of one.
pub fn cidr(value: &str) -> Parsed<IpNet> {
    let range = value.parse().ok().or_else(|| value.parse::<IpAddr>().ok().map(IpNet::from));
    range.ok_or_else(|| "write one range, such as 10.0.0.0/8 or fd00::/8, and repeat the flag for more".into())
}

#[derive(Clone, Debug)]
pub struct Sources(pub Vec<Source>);

pub fn sources(value: &str) -> Parsed<Sources> {
    parse_sources(value).map(Sources)
}

#[derive(Clone, Debug)]
pub struct Pairs(pub Vec<(String, String)>);

/// `k=v`, or several with commas. A part without `=` continues the value before it.
pub fn pairs(value: &str) -> Parsed<Pairs> {
    let mut pairs: Vec<(String, String)> = Vec::new();
    for part in value.split(',').map(input::trim).filter(|part| !part.is_empty()) {
        match (part.split_once('='), pairs.last_mut()) {
            (Some((key, value)), _) if !key.is_empty() => pairs.push((key.trim().into(), value.trim().into())),
            (None, Some((_, value))) => value.extend([",", part]),
            _ => return Err("write key=value".into()),
        }
    }
    Ok(Pairs(pairs))
}
