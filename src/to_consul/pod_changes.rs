//! Lets a change to a few pods of a large Service be planned without all its other pods.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
};

use compact_str::CompactString;

use super::plan::{Inputs, Plan, plan_pods};
use crate::{consul::ServiceName, object_key::ObjectKey};

/// The names to which nothing has happened since a plan that `is_of_pods`, except that these pods changed. The
/// controller owns it.
#[derive(Default)]
pub struct PodChanges(HashMap<ServiceName, BTreeSet<CompactString>>);

impl PodChanges {
    /// To be called with each whole plan.
    pub fn observe(&mut self, name: &ServiceName, plan: &Plan, inputs: Inputs) {
        let is_large = |service| inputs.cluster.has_several_slices(service);
        if plan.is_of_pods && !plan.wanted.is_empty() && inputs.index.services_of(name).iter().any(is_large) {
            self.0.insert(name.clone(), BTreeSet::new());
        }
    }

    /// Returns whether that is all that the name's next plan has to look at.
    pub fn add(&mut self, name: &ServiceName, address: &CompactString) -> bool {
        self.0.get_mut(name).map(|pods| pods.insert(address.clone())).is_some()
    }

    /// The name's next plan is a whole one.
    pub fn forget(&mut self, name: &ServiceName) {
        self.0.remove(name);
    }

    /// `None` if it takes a whole plan.
    pub fn plan(&mut self, name: &ServiceName, inputs: Inputs) -> Option<Plan> {
        let pods = mem::take(self.0.get_mut(name)?);
        // Then the name isn't lost, whatever becomes of these.
        let has_others = |service: &ObjectKey| {
            let slices = inputs.cluster.slices.of_service(service);
            slices
                .flat_map(|(_, slice)| slice.pods.as_deref().unwrap_or_default())
                .any(|pod| !pods.contains(&pod.address))
        };
        let is_part = !pods.is_empty() && inputs.index.services_of(name).iter().any(has_others);
        let plan = is_part.then(|| plan_pods(name, &pods, inputs)).filter(|plan| plan.is_of_pods && !plan.unfinished);
        if plan.is_none() {
            self.forget(name);
        }
        plan
    }
}
