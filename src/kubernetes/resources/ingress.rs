//! An Ingress, as the hosts that lead to Services.

use compact_str::CompactString;
use k8s_openapi::api::networking::v1 as networking;

use super::{
    decoded::{Decoded, compact},
    service::ServicePort,
};
use crate::kubernetes::informer::{Concerns, Stored};

/// A rule whose path `/` leads to a Service.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub service: CompactString,
    port: Option<networking::ServiceBackendPort>,
    pub host: Option<CompactString>,
    pub tls: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ingress {
    pub routes: Result<Vec<Route>, String>,
    pub balancer: Option<CompactString>,
    pub has_rule_without_http: bool,
}

impl Route {
    pub fn leads_to(&self, port: &ServicePort) -> bool {
        self.port.as_ref().is_some_and(|own| own.number == Some(port.port) || own.name.as_deref() == Some(&port.name))
    }
}

/// As in a certificate, a wildcard stands for exactly one label.
fn covers(pattern: &str, host: &str) -> bool {
    pattern == host
        || pattern.strip_prefix("*.").is_some_and(|domain| host.split_once('.').is_some_and(|(_, rest)| rest == domain))
}

impl Ingress {
    pub fn new(decoded: Decoded<networking::Ingress>) -> Self {
        let (spec, status) = match decoded {
            Ok(ingress) => (ingress.spec.unwrap_or_default(), ingress.status),
            Err(failure) => return Self { routes: Err(failure.1), balancer: None, has_rule_without_http: false },
        };
        let secured: Vec<_> = spec.tls.into_iter().flatten().filter_map(|tls| tls.hosts).flatten().collect();
        let rules = spec.rules.unwrap_or_default();
        let has_rule_without_http = rules.iter().any(|rule| rule.http.is_none());
        let route = |rule: networking::IngressRule| {
            let roots = rule.http?.paths.into_iter().filter(|path| path.path.as_deref() == Some("/"));
            let backend = roots.filter_map(|path| path.backend.service).next_back()?;
            let tls = rule.host.as_ref().is_some_and(|host| secured.iter().any(|pattern| covers(pattern, host)));
            Some(Route { service: backend.name.into(), port: backend.port, host: compact(rule.host), tls })
        };
        let mut entries = status.and_then(|status| status.load_balancer?.ingress).into_iter().flatten();
        Self {
            routes: Ok(rules.into_iter().filter_map(route).collect()),
            balancer: entries.find_map(|entry| compact(entry.ip).or(compact(entry.hostname))),
            has_rule_without_http,
        }
    }
}

impl Stored for Ingress {
    fn concerns(&self) -> Concerns<'_> {
        match &self.routes {
            Ok(routes) => Concerns::Services(routes.iter().map(|route| &*route.service).collect()),
            Err(_) => Concerns::AnyService,
        }
    }
}
