//! Tells when an import is about to lose all its endpoints at once, which `-removal-limit` counts as its removal.

use std::{collections::BTreeSet, net::IpAddr};

use super::model::{Inputs, Plan, Verdict};
use crate::{
    catalog::Health,
    consul::{ImportedInstance, ServiceRef, Site},
    object_key::ObjectKey,
    reconcile::{Cause, Exported, Fate, Hold},
    status::Subject,
    to_k8s::resources::{ServiceOwner, Slice},
};

const OUT_OF_RANGE: &str = "-import-allow-cidr or -import-deny-cidr leaves out all its addresses";

/// What the endpoints of an import follow.
pub enum Following<'a> {
    /// Their instances. The ranges don't apply to the `spared` addresses, which a hold keeps.
    Instances { health: &'a Health, spared: BTreeSet<IpAddr> },
    /// They stay as they are.
    Nothing,
}

/// Sets the plan's fate, as far as the endpoints tell it.
pub fn follow_endpoints<'a>(
    source: &ServiceRef,
    subject: &Subject,
    inputs: Inputs<'a>,
    plan: &mut Plan,
) -> Following<'a> {
    let health = plan.follow(source, subject, inputs);
    let stored: BTreeSet<_> =
        inputs.stored_slices().flat_map(Slice::endpoints).map(|(endpoint, _)| endpoint.ip).collect();
    plan.fate = fate(source, health, &stored, inputs);
    let Some(health) = health else { return Following::Nothing };
    let is_empty = health.members.is_empty();
    let spared = match (inputs.hold, &plan.fate) {
        (Hold::On, Fate::Unconfirmed) if is_empty => {
            plan.verdict = Verdict::Wait;
            return Following::Nothing;
        }
        (Hold::On, Fate::Goes(cause)) if is_empty && cause.is_counted() => return Following::Nothing,
        // The ranges are a guard, so a hold lets no further address past them.
        (Hold::On, Fate::Goes(Cause::Excluded(_))) => stored,
        _ => BTreeSet::new(),
    };
    Following::Instances { health, spared }
}

/// `health` is `None` until it has been read.
fn fate(source: &ServiceRef, health: Option<&Health>, stored: &BTreeSet<IpAddr>, inputs: Inputs) -> Fate<ObjectKey> {
    let Inputs { list, rules, .. } = inputs;
    if !inputs.knows_slices() || health.is_none() && inputs.health.failure(source).is_some() {
        return Fate::Unknown;
    }
    let has_instances = health.map(|health| !health.members.is_empty());
    if stored.is_empty() {
        return if has_instances == Some(true) { Fate::Stays } else { Fate::Absent };
    }
    if has_instances != Some(false) && stored.iter().all(|ip| rules.ranges.check(*ip).is_err()) {
        let locator = inputs.locator();
        let is_in_range = |one: &ImportedInstance| locator.ips(one).any(|ip| rules.ranges.check(ip).is_ok());
        return match health {
            Some(health) if health.members.iter().any(is_in_range) => Fate::Stays,
            Some(_) => Fate::Goes(Cause::Excluded(OUT_OF_RANGE.into())),
            None => Fate::Unconfirmed,
        };
    }
    // Only a list shows how many names go together.
    if source.site != Site::of_datacenter(list.datacenter.remote()) {
        return if has_instances == Some(true) { Fate::Stays } else { Fate::Unknown };
    }
    if health.is_some_and(|health| health.coverage.is_partial()) {
        return Fate::Unknown;
    }
    match (list.names.contains_key(&source.name), has_instances) {
        (true, Some(true)) => Fate::Stays,
        (true, None) => Fate::Unknown,
        _ => match inputs.exported(&source.name, source.site.datacenter()) {
            // A Service's own pods are never among its imported endpoints, so their going explains nothing.
            Exported::WithoutPods if !inputs.service_owner().is_some_and(ServiceOwner::has_own_pods) => {
                Fate::Goes(Cause::SourceEmpty)
            }
            Exported::No | Exported::WithPods | Exported::WithoutPods
                if has_instances == Some(false) && !list.names.contains_key(&source.name) =>
            {
                Fate::Goes(Cause::Missing)
            }
            _ => Fate::Unconfirmed,
        },
    }
}
