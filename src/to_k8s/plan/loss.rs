//! Tells when an import is about to lose all its endpoints at once, which `-removal-limit` counts as its removal.

use super::model::{Inputs, Plan, Verdict};
use crate::{
    catalog::Health,
    consul::{ImportedInstance, ServiceRef},
    reconcile::Loss,
    to_k8s::{resources::Slice, translate::parse_ip},
};

pub const NOT_LISTED: &str = "Consul no longer lists its service, or this is another Consul";
const OUT_OF_RANGE: &str = "-import-allow-cidr or -import-deny-cidr leaves out all its addresses";

/// Returns whether the endpoints have to stay as they are. `health` is `None` until it has been read.
pub fn keeps_endpoints(source: &ServiceRef, health: Option<&Health>, inputs: Inputs, plan: &mut Plan) -> bool {
    let Inputs { list, rules, .. } = inputs;
    let mut endpoints = inputs.stored_slices().flat_map(Slice::endpoints).peekable();
    if endpoints.peek().is_none()
        || !inputs.knows_slices()
        || health.is_none() && inputs.health.failure(source).is_some()
    {
        return false;
    }
    let is_in_range =
        |member: &ImportedInstance| parse_ip(&member.address).is_some_and(|ip| rules.ranges.check(ip).is_ok());
    if endpoints.all(|(endpoint, _)| rules.ranges.check(endpoint.ip).is_err()) {
        return match health {
            Some(health) if health.members.iter().any(is_in_range) => false,
            Some(_) => plan.lose(Loss::Certain, OUT_OF_RANGE, inputs),
            None => plan.lose(Loss::Possible, OUT_OF_RANGE, inputs),
        };
    }
    // Only a list shows how many names go together.
    if source.datacenter.as_deref() != list.datacenter.remote() || health.is_some_and(|one| one.coverage.is_partial()) {
        return false;
    }
    match (list.names.contains_key(&source.name), health.is_some_and(|health| health.members.is_empty())) {
        (false, true) => plan.lose(Loss::Certain, NOT_LISTED, inputs),
        (false, false) => plan.lose(Loss::Possible, NOT_LISTED, inputs),
        (true, true) if !inputs.may_remove => {
            plan.verdict = Verdict::Wait;
            true
        }
        (true, _) => false,
    }
}

/// For a declared import that the flags rule out. Returns whether its slices have to stay.
pub fn keeps_slices(cause: &str, inputs: Inputs, plan: &mut Plan) -> bool {
    inputs.stored_slices().any(|slice| slice.is_written_by(&inputs.rules.namespace))
        && plan.lose(Loss::Certain, cause, inputs)
}
