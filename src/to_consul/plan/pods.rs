//! Which pods of a Service have an instance under one name, for their gates.

use std::collections::HashMap;

use compact_str::CompactString;

use super::{
    desired::{Basis, Desired},
    inputs::Inputs,
};
use crate::{consul::ServiceName, object_key::ObjectKey};

/// What one Service gives to one name.
pub enum PodInstances {
    /// Nothing for a single pod: it has a front, or no right to the name.
    None,
    Each {
        /// By the address of each pod that is to have an instance: whether Consul holds it.
        stored: HashMap<CompactString, bool>,
        /// Any other pod in its slices is known to get none.
        is_complete: bool,
    },
}

pub fn pod_instances(name: &ServiceName, service: &ObjectKey, inputs: Inputs) -> PodInstances {
    // While a hold keeps a Service's old name, its new one is not made, and its pods arrive under the old.
    let held = inputs
        .index
        .predecessor(name)
        .filter(|old| inputs.ours(name).next().is_none() && inputs.ours(old).next().is_some());
    let mut desired = match held.and_then(|old| Some((old, inputs.index.origin(old)?))) {
        Some((old, origin)) => Desired::of(old, Basis::Origin(origin), inputs),
        None => Desired::of(name, Basis::Flags, inputs),
    };
    let is_complete = !desired.unsure.contains(&service);
    if is_complete && !desired.by_pod.contains(&service) {
        return PodInstances::None;
    }
    // Two Services may select one pod, and their instances then merge.
    let candidates = desired.assign_ids();
    let of_pods = candidates.iter().filter(|candidate| candidate.is_pod);
    let mut stored = HashMap::new();
    for candidate in of_pods {
        *stored.entry(candidate.key.into()).or_insert(true) &=
            desired.stored.contains_key(candidate.instance.id.as_str());
    }
    PodInstances::Each { stored, is_complete }
}
