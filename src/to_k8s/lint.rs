//! Flags for imports that match nothing or do harm, and so are surely not what was meant.

use compact_str::CompactString;

use super::{
    config::Rules,
    translate::{Eligibility, names_for, translate},
};
use crate::{
    catalog::Listed,
    consul::ListedName,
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

/// The search path turns `db.service.consul` into `db.service.consul.NAMESPACE.svc.cluster.local`.
///
/// The defaults make such an import, and the sync is none the worse for it. So this is a warning, and no problem.
pub fn shadowing_import(rules: &Rules, list: &Listed) -> Option<Diagnosis> {
    let service = rules.domain.rsplit('.').next()?;
    let is_imported = |(name, spellings): &(&CompactString, &[ListedName])| {
        translate(name, spellings, rules, &list.datacenter) == Eligibility::Import
    };
    let (name, _) = names_for(service, &list.names, rules).into_iter().find(is_imported)?;
    let cause = format!(
        "on some CoreDNS versions, this import catches every name that ends in .{service} through the search path of \
         the pods beside it"
    );
    let why = Diagnosis::new(cause).with_fix(format!("set -import-deny={name} (Helm: syncCatalog.imports.deny)"));
    Some(why.about(Subject::Import(ObjectKey::new(&rules.namespace, service))))
}
