//! Flags for imports that match nothing or do harm, and so are surely not what was meant.

use super::{config::Rules, resources::Stores, translate::name_of};
use crate::{
    catalog::Listed,
    display,
    object_key::ObjectKey,
    status::{Condition, Diagnosis, Reason, Subject},
};

/// `list` is `None` until it has been read.
pub fn lint(rules: &Rules, list: Option<&Listed>) -> Vec<Condition> {
    let mut found = Vec::new();
    let mut report = |subject, cause: String, fix: &str| {
        found.push(Condition::new(subject, Reason::Degraded, Diagnosis::new(cause).with_fix(fix)));
    };
    // A guard that guards nothing must not pass for one that does.
    if rules.ranges.are_set() && !rules.imports_endpoints() {
        let flags = Subject::Flag("-import-allow-cidr and -import-deny-cidr");
        report(flags, "they apply to endpoints, and none are imported".into(), "set -import-endpoints");
    }
    let Some(list) = list else { return found };
    for tag in &rules.tags {
        if !list.names.values().flatten().any(|spelling| spelling.tags.contains(tag)) {
            let cause = format!("no Consul service has the tag `{}`", display::excerpt(tag, 255));
            report(Subject::Flag("-import-tag"), cause, "check its spelling and its letter case");
        }
    }
    for pattern in rules.allow.iter().filter(|pattern| !list.names.keys().any(|name| pattern.matches(name))) {
        report(Subject::Flag("-import-allow"), format!("no Consul service matches `{pattern}`"), "check its spelling");
    }
    found
}

/// For an import from before, or one that `-import-allow` asks for. The sync is none the worse for it, so this is a
/// warning, and no problem.
pub fn shadowing_import(rules: &Rules, stores: &Stores) -> Option<Diagnosis> {
    let service = ObjectKey::new(&rules.namespace, rules.shadowing_service());
    let name = name_of(&service.name, stores.services.objects().get(&service)?.import()?, rules)?;
    let cause = format!(
        "on some CoreDNS versions, this import catches every name that ends in .{} through the search path of \
         the pods beside it",
        service.name
    );
    let fix = if rules.asks_for(name) {
        format!("take {name} off -import-allow")
    } else {
        "delete it, and it is not made again".into()
    };
    Some(Diagnosis::new(cause).with_fix(fix).about(Subject::Import(service)))
}
