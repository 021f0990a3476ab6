//! Decides what one Consul name asks of Kubernetes.

use compact_str::{CompactString, format_compact};

use super::target::target;
use crate::{
    catalog::Datacenter,
    consul::{ListedName, ServiceList},
    display,
    kubernetes::is_dns_label,
    status::Diagnosis,
    to_k8s::config::{MAPPED, Rules},
};

const MAX_TARGET_BYTES: usize = 253;

#[derive(Debug, PartialEq)]
pub enum Eligibility {
    Import,
    /// No import is made, but removing one would cut off its callers.
    KeepOnly(NotNew),
    /// The rule that leaves it out, and how to change that.
    Filtered(String),
    Invalid(Diagnosis),
}

#[derive(Debug, PartialEq)]
pub enum NotNew {
    /// It carries our tag, so importing it would loop.
    Exported,
    /// See `Rules::shadowing_service`.
    NamedLikeTheDomain,
}

/// `name` is lower-cased, and `spellings` are the forms in which Consul lists it.
pub fn translate(name: &str, spellings: &[ListedName], rules: &Rules, from: &Datacenter) -> Eligibility {
    if let Some(rule) = rules.name_filter(name) {
        return Eligibility::Filtered(rule);
    }
    let foreign = || spellings.iter().filter(|spelling| !spelling.tags.contains(&rules.own_tag));
    let tagged =
        |spelling: &ListedName| rules.tags.is_empty() || rules.tags.iter().any(|tag| spelling.tags.contains(tag));
    if !foreign().any(tagged) {
        if foreign().count() < spellings.len() {
            return Eligibility::KeepOnly(NotNew::Exported);
        }
        return Eligibility::Filtered(format!(
            "it has none of the tags of -import-tag ({}); give it one",
            rules.tags.join(", ")
        ));
    }
    let service = rules.service_for(name);
    if !is_dns_label(&service) {
        return Eligibility::Invalid(invalid_name(&service));
    }
    if service == rules.shadowing_service() && !rules.asks_for(name) {
        return Eligibility::KeepOnly(NotNew::NamedLikeTheDomain);
    }
    if rules.endpoints {
        return Eligibility::Import;
    }
    let target = target(name, rules, from);
    if !is_dns_label(name) || target.len() > MAX_TARGET_BYTES {
        return Eligibility::Invalid(invalid_name(&service));
    }
    if !target.split('.').all(is_dns_label) {
        let cause = format!("it is not imported, since Kubernetes refuses the datacenter's name in {target}");
        return Eligibility::Invalid(Diagnosis::new(cause).with_fix("import through that datacenter's own servers"));
    }
    Eligibility::Import
}

/// The listed names that ask for this Service, with their spellings. One that needs no mapping comes first.
pub fn names_for<'a>(
    service: &str,
    list: &'a ServiceList,
    rules: &Rules,
) -> Vec<(&'a CompactString, &'a [ListedName])> {
    let Some(name) = service.strip_prefix(&rules.prefix) else { return Vec::new() };
    let mut spelt = vec![CompactString::from(name)];
    // A dash may stand for another character. Only beginnings that the list has are followed up.
    for (place, _) in name.match_indices('-').filter(|_| rules.endpoints) {
        let variants = |base: &CompactString| {
            ['-']
                .into_iter()
                .chain(MAPPED)
                .map(|c| format_compact!("{}{c}{}", &base[..place], &base[place + 1..]))
                .collect::<Vec<_>>()
        };
        let has_beginning = |variant: &CompactString| {
            let beginning = CompactString::from(&variant[..=place]);
            list.range::<CompactString, _>(&beginning..).next().is_some_and(|(name, _)| name.starts_with(&*beginning))
        };
        spelt = spelt.iter().flat_map(variants).filter(has_beginning).collect();
    }
    let listed = spelt.iter().filter_map(|name| list.get_key_value(name));
    listed
        .filter(|(name, _)| rules.service_for(name) == service)
        .map(|(name, spellings)| (name, &**spellings))
        .collect()
}

pub fn starts_with_digit(service: &str) -> bool {
    service.starts_with(|c: char| c.is_ascii_digit())
}

pub fn invalid_name(service: &str) -> Diagnosis {
    let cause = format!(
        "it is not imported, since `{}` is no valid Service name or DNS label: use at most 63 letters, digits and \
         inner dashes, starting with a letter",
        display::excerpt(service, 80)
    );
    Diagnosis::new(cause).with_advice("Rename it, or leave it out with -import-deny")
}
