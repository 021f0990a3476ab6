//! Chooses the plan that fits what holds a Service's name.

use compact_str::CompactString;

use super::{
    declared::{Slices, plan_declared, plan_undeclared},
    import::plan_import,
    model::{Inputs, Plan, Verdict},
    step::Step,
};
use crate::{
    kubernetes::Liveness,
    object_key::ObjectKey,
    reconcile::Fate,
    to_k8s::{
        config::Rules,
        resources::{ServiceOwner, Slice, Stores},
        translate::{Eligibility, names_for, translate},
    },
};

pub fn plan(inputs: Inputs) -> Plan {
    let (mut plan, namespace) = (Plan::default(), &inputs.service.namespace);
    if !inputs.services.state(namespace).is_synced() {
        return Plan { verdict: Verdict::Unsynced, ..plan };
    }
    if *namespace == inputs.rules.namespace {
        plan_import(inputs, &mut plan);
    }
    if let Some(ServiceOwner::Undeclared(undeclared)) = inputs.service_owner() {
        plan_undeclared(undeclared, inputs, &mut plan);
    }
    let slices = match inputs.service_owner() {
        Some(ServiceOwner::Declared(declaration)) => plan_declared(declaration, inputs, &mut plan),
        Some(ServiceOwner::Ours(_) | ServiceOwner::Anothers(_)) => Slices::InUse,
        // An import that is about to be made again takes them over.
        None if plan.source().is_some() => Slices::InUse,
        // An import that was just made may show later than its slices, and one for this name would stay.
        None if would_stay(inputs) => {
            plan.fate = Fate::Absent;
            Slices::InUse
        }
        Some(ServiceOwner::Undeclared(_) | ServiceOwner::Foreign) | None => {
            if !matches!(plan.fate, Fate::Replaces(_)) {
                plan.fate = Fate::Absent;
            }
            Slices::Surplus
        }
    };
    if slices == Slices::Surplus && inputs.knows_slices() {
        // Slices outlive a change of type and their annotation, and without a garbage collector their Service too.
        plan.remove_slices(inputs.stored_slices().filter(|slice| slice.is_ours(inputs.rules)));
    }
    plan
}

fn would_stay(Inputs { service, list, rules, .. }: Inputs) -> bool {
    let is_kept = |(name, spellings): (&CompactString, &[_])| {
        matches!(translate(name, spellings, rules, &list.datacenter), Eligibility::KeepOnly(_))
    };
    rules.endpoints
        && service.namespace == rules.namespace
        && names_for(&service.name, &list.names, rules).into_iter().any(is_kept)
}

/// What `purge` removes: an import with its slices, and of any other Service only the slices that we wrote.
///
/// Without `-leader-elect`, the flags need not name the Lease of the sync that is gone, so any that has lapsed will do.
pub fn purge(service: &ObjectKey, stores: &Stores, rules: &Rules) -> Vec<Step> {
    let is_left = |installation: Option<&CompactString>| {
        !rules.is_elected && installation.and_then(|one| *stores.installations.get(one)?) == Some(Liveness::Lapsed)
    };
    let import = stores.services.objects().get(service).and_then(|owner| match owner {
        ServiceOwner::Anothers(import) if is_left(owner.other_installation()) => Some(&**import),
        _ => owner.import(),
    });
    let import = import.filter(|import| !import.terminating);
    let mut plan = Plan { steps: import.cloned().map(Step::Remove).into_iter().collect(), ..Plan::default() };
    let goes = |slice: &&Slice| {
        slice.is_ours(rules)
            || is_left(slice.installation()) && slice.owner().is_some_and(|owner| owner.importer == rules.namespace)
    };
    plan.remove_slices(stores.slices.of_service(service).map(|(_, slice)| slice).filter(goes));
    plan.steps
}
