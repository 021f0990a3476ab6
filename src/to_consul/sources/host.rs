//! Which hosts of Ingresses and routes are no address.

use std::fmt;

use crate::{display, status::Diagnosis, to_consul::config::Rules};

/// Why the host of this Ingress or route can't be exported, if it can't.
pub fn unusable(host: &str, owner: impl fmt::Display, rules: &Rules) -> Option<Diagnosis> {
    let (what, fix) = if host.starts_with('*') {
        ("a wildcard host".into(), "add a whole host name")
    } else if [&rules.consul_domain, "consul"].iter().any(|domain| is_under(host, domain)) {
        // Consul looks such an address up itself, and answers an instance's own name with its node's 127.0.0.1.
        (format!("the host {} under Consul's own domain", display::excerpt(host, 253)), "add a host outside it")
    } else {
        return None;
    };
    let cause = format!("{owner} has {what}, which is no address, so the pods are exported");
    Some(Diagnosis::new(cause).with_fix(format!("{fix}, or set -loadBalancer-ips")))
}

fn is_under(host: &str, domain: &str) -> bool {
    let mut labels = host.trim_end_matches('.').rsplit('.');
    domain.rsplit('.').all(|wanted| labels.next().is_some_and(|label| label.eq_ignore_ascii_case(wanted)))
}
