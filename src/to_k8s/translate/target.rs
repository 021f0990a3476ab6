//! The name in Consul's DNS that an import points at. It also records which datacenter the import came from.

use crate::{
    catalog::Datacenter,
    to_k8s::{config::Rules, resources::Import},
};

pub fn target(name: &str, rules: &Rules, from: &Datacenter) -> String {
    let domain = &rules.domain;
    let Datacenter::Remote { name: datacenter, own } = from else { return format!("{name}.service.{domain}") };
    // The domain may name a datacenter already.
    let bare = [datacenter, own].iter().find_map(|named| domain.strip_prefix(&format!("{named}."))).unwrap_or(domain);
    format!("{name}.service.{datacenter}.{bare}")
}

/// The Consul service that an import stands for: the one that it records, or else the one that it is called after.
pub fn name_of<'a>(service: &'a str, import: &'a Import, rules: &Rules) -> Option<&'a str> {
    let recorded = import.shape.source.as_ref().map(|source| source.name.as_str()).filter(|name| !name.is_empty());
    recorded.or(service.strip_prefix(&rules.prefix))
}

/// The name in a plain import's target, which tells its Consul service also under another prefix.
pub fn made_from<'a>(service: &str, import: &'a Import) -> Option<&'a str> {
    let (None, Some(target)) = (&import.shape.source, &import.shape.external_name) else { return None };
    target.split('.').next().filter(|name| service.ends_with(name))
}

/// The datacenter that an import came from. `None` is the servers' own.
pub fn datacenter_of<'a>(import: &'a Import, rules: &Rules, listed: &Datacenter) -> Option<&'a str> {
    match &import.shape.source {
        Some(source) => source.site.datacenter(),
        None => datacenter_in(import.shape.external_name.as_deref()?, rules, listed),
    }
}

fn datacenter_in<'a>(target: &'a str, rules: &Rules, listed: &Datacenter) -> Option<&'a str> {
    let (first, rest) = target.split_once(".service.")?.1.split_once('.')?;
    match listed {
        Datacenter::Remote { name: wanted, .. } | Datacenter::InsteadOf(wanted) if first == wanted => Some(first),
        _ => (rest == rules.domain).then_some(first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{catalog::Datacenter, fixtures::settings};

    #[test]
    fn a_target_names_another_datacenter_once() {
        let remote = Datacenter::Remote { name: "east".into(), own: "west".into() };
        for (domain, from, expected) in [
            ("consul", &Datacenter::Own, "db.service.consul"),
            ("corp.example", &Datacenter::InsteadOf("east".into()), "db.service.corp.example"),
            ("consul", &remote, "db.service.east.consul"),
            ("east.consul", &remote, "db.service.east.consul"),
            ("west.consul", &remote, "db.service.east.consul"),
            ("eastern.example", &remote, "db.service.east.eastern.example"),
        ] {
            let rules = settings(&["-consul-domain", domain]).imports.unwrap().rules;
            assert_eq!(target("db", &rules, from), expected);
            assert_eq!(datacenter_in(expected, &rules, from), from.remote());
        }
    }
}
