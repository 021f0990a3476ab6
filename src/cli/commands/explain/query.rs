//! Reads whatever name a person has at hand.

use compact_str::CompactString;

use crate::{
    consul::{ServiceRef, Site},
    input,
    object_key::ObjectKey,
    status::Diagnosis,
};

const MAX_BYTES: usize = 1024;

#[derive(Debug, PartialEq)]
pub enum Query {
    /// `shop/web`.
    Service(ObjectKey),
    /// `web.shop.svc.cluster.local`.
    InCluster(ObjectKey),
    /// `primary.db.service.eu2.consul`.
    InConsul(ConsulQuery),
    /// `web`, which may be of either side.
    Name(CompactString),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConsulQuery {
    pub service: ServiceRef,
    pub tag: Option<CompactString>,
    pub port: Option<CompactString>,
}

impl From<ServiceRef> for ConsulQuery {
    fn from(service: ServiceRef) -> Self {
        Self { service, tag: None, port: None }
    }
}

impl ConsulQuery {
    /// As Consul's DNS takes it.
    pub fn dns_name(&self, domain: &str) -> String {
        let Self { service: ServiceRef { site, name }, tag, port } = self;
        let scope = match (site, port) {
            (Site::Own, _) => None,
            (Site::Datacenter(datacenter), None) => Some(datacenter.to_string()),
            (Site::Datacenter(datacenter), Some(_)) => Some(format!("{datacenter}.dc")),
            (Site::Peer(peer), _) => Some(format!("{peer}.peer")),
            (Site::Namespace(namespace), _) => Some(format!("{}.ns", namespace.as_str())),
        };
        let port = port.as_ref().map(|port| format!("{port}.port"));
        let labels = [tag.as_deref(), Some(name), Some("service"), port.as_deref(), scope.as_deref(), Some(domain)];
        labels.into_iter().flatten().collect::<Vec<_>>().join(".")
    }

    /// `before` and `after` are the labels around `service`, without the domain.
    fn parse(before: &[&str], after: &[&str]) -> Option<Self> {
        let (name, tag) = match before {
            // RFC 2782, where the protocol stands for no tag.
            [name, tag] if name.starts_with('_') && tag.starts_with('_') => {
                (&name[1..], Some(tag[1..].into()).filter(|tag| tag != "tcp"))
            }
            [tag @ .., name] => (*name, (!tag.is_empty()).then(|| CompactString::from(tag.join(".")))),
            [] => return None,
        };
        let (mut site, mut port) = (Site::Own, None);
        for pair in after.chunks(2) {
            match *pair {
                [datacenter] | [datacenter, "dc"] => site = Site::parse(datacenter)?,
                [peer, "peer"] => site = Site::parse(&format!("peer:{peer}"))?,
                ["default", "ns" | "ap"] => {}
                [namespace, "ns"] if site == Site::Own => site = Site::Namespace(CompactString::from(namespace).into()),
                [name, "port"] => port = Some(name.into()),
                _ => return None,
            }
        }
        (!name.is_empty()).then(|| Self { service: ServiceRef { site, name: name.into() }, tag, port })
    }
}

/// The host of a URL or of `HOST:PORT`, as they are pasted from an error.
fn host(text: &str) -> &str {
    let host = text.split_once("://").map_or(text, |(_, rest)| rest.split(['/', '?']).next().unwrap_or(rest));
    let host = host.rsplit('@').next().unwrap_or(host);
    let without_port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    without_port.map_or(host, |(host, _)| host).trim_end_matches('.')
}

impl Query {
    /// A URL may hold a password, which must not be printed again.
    pub fn shown(typed: &str) -> &str {
        let typed = input::trim(typed);
        if typed.contains("://") { host(typed) } else { typed }
    }

    /// `domain` is Consul's.
    pub fn parse(typed: &str, domain: &str) -> Result<Self, Diagnosis> {
        let wrong = |cause: &str| {
            Diagnosis::new(cause).with_fix("give a name such as shop/web, web, web.service.consul or web.shop.svc")
        };
        if typed.len() > MAX_BYTES {
            return Err(wrong("the name to explain is longer than 1 KiB"));
        }
        let text = Self::shown(typed).to_lowercase();
        if let Some((namespace, name)) = text.split_once('/') {
            return Ok(Self::Service(ObjectKey::new(input::trim(namespace), input::trim(name))));
        }
        let host = host(&text);
        let labels: Vec<_> = host.split('.').collect();
        let place_of = |word| labels.iter().rposition(|label| *label == word);
        // Another domain than ours is taken to be one label.
        let domain_labels = if host.ends_with(&format!(".{domain}")) { domain.split('.').count() } else { 1 };
        let without_domain = &labels[..labels.len().saturating_sub(domain_labels)];
        match (without_domain.iter().rposition(|label| *label == "service"), place_of("svc")) {
            _ if host.is_empty() => Err(wrong("the name to explain is blank")),
            (service, Some(svc @ 2..)) if service < Some(svc) && !host.ends_with(&format!(".{domain}")) => {
                Ok(Self::InCluster(ObjectKey::new(labels[svc - 1], labels[svc - 2])))
            }
            (Some(service @ 1..), _) => {
                ConsulQuery::parse(&labels[..service], &without_domain[service + 1..]).map(Self::InConsul).ok_or_else(
                    || wrong("after `service`, only a datacenter, a peer, a namespace or a port can be followed"),
                )
            }
            _ => Ok(Self::Name(host.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_name_is_read() {
        let key = || ObjectKey::new("shop", "db");
        for (typed, expected) in [
            (" Shop / DB\r\n", Query::Service(key())),
            ("db.shop.svc", Query::InCluster(key())),
            ("\u{feff}db.shop.svc.cluster.local.", Query::InCluster(key())),
            ("_pg._tcp.db.shop.svc.example.org", Query::InCluster(key())),
            ("postgres://me:secret@db.shop.svc:5432/orders?ssl=1", Query::InCluster(key())),
            ("service.shop.svc.cluster.local", Query::InCluster(ObjectKey::new("shop", "service"))),
            ("DB:5432", Query::Name("db".into())),
            ("my.dotted.name", Query::Name("my.dotted.name".into())),
            ("service", Query::Name("service".into())),
        ] {
            assert_eq!(Query::parse(typed, "consul"), Ok(expected), "{typed}");
        }
        for typed in ["", " .", "db.service.a.b.c.consul", "db.service.a&b.consul", &"a".repeat(2000)] {
            assert!(Query::parse(typed, "consul").is_err(), "{typed}");
        }
    }

    #[test]
    fn a_name_in_consuls_dns_is_written_as_it_is_read() {
        for (typed, domain, expected) in [
            ("db.service.consul.", "consul", "db.service.consul"),
            ("Primary.db.service.EU2.consul", "consul", "primary.db.service.eu2.consul"),
            ("v1.2.db.service.eu2.dc.consul", "consul", "v1.2.db.service.eu2.consul"),
            ("_db._tcp.service.consul", "consul", "db.service.consul"),
            ("_db._primary.service.consul", "consul", "primary.db.service.consul"),
            ("db.service.partner.peer.consul", "consul", "db.service.partner.peer.consul"),
            ("db.service.team.ns.default.ap.consul", "consul", "db.service.team.ns.consul"),
            ("db.service.admin.port.consul", "consul", "db.service.admin.port.consul"),
            ("a.b.svc.service.consul", "consul", "a.b.svc.service.consul"),
            ("db.service.corp.example", "corp.example", "db.service.corp.example"),
            ("db.service.consul", "corp.example", "db.service.corp.example"),
        ] {
            let Ok(Query::InConsul(query)) = Query::parse(typed, domain) else { panic!("{typed}") };
            assert_eq!(query.dns_name(domain), expected);
        }
    }
}
