//! Applies `-removal-limit` to the controller's plans.

use std::collections::BTreeMap;

use super::{
    plan::{Inputs, Plan},
    select::{Origin, trace},
};
use crate::{
    consul::ServiceName,
    kubernetes::NamespaceFilter,
    reconcile::{Limiter, Preflight, Trigger},
};

/// The controller owns it.
pub struct Holds<'a> {
    pub limiter: Limiter<'a, ServiceName>,
    namespaces: &'a NamespaceFilter,
    /// Of the held names, so that their pods and Services are still seen to go.
    origins: BTreeMap<ServiceName, Origin>,
}

impl<'a> Holds<'a> {
    pub fn new(first: &'a Preflight, namespaces: &'a NamespaceFilter) -> Self {
        Self { limiter: Limiter::new(first), namespaces, origins: BTreeMap::new() }
    }

    /// Takes the removals out of the plan that have to wait, or are held.
    pub fn review(&mut self, name: &ServiceName, trigger: Trigger, plan: &mut Plan, inputs: Inputs) {
        let (loss, is_seen) = (plan.loss(inputs.cluster), matches!(trigger, Trigger::Event(_)));
        // An event on a name that is held need have nothing to do with why it is.
        let has_gone = |origin: &Origin| origin.has_gone(inputs.cluster);
        if loss.is_some()
            && is_seen
            && (!self.limiter.is_counting(name) || self.origins.get(name).is_some_and(has_gone))
        {
            self.limiter.exempt(name);
        }
        self.limiter.observe(name, loss, || inputs.exported_names().count());
        if loss.is_none() || self.limiter.may_remove(name) {
            self.origins.remove(name);
            return;
        }
        let origin = self.origins.get(name);
        plan.dependencies.extend(origin.into_iter().flat_map(Origin::dependencies));
        let departures = origin.filter(|_| is_seen).map(|origin| origin.departures(inputs.cluster));
        plan.steps.retain(|step| departures.as_ref().is_some_and(|has_left| has_left(&step.subject.instance)));
    }

    /// Whether its removal waits to be judged.
    pub fn is_undecided(&self, name: &ServiceName) -> bool {
        self.limiter.is_counting(name) && !self.limiter.may_remove(name) && !self.origins.contains_key(name)
    }

    /// Returns the names to plan again.
    pub fn judge(&mut self, inputs: Inputs) -> Vec<ServiceName> {
        let mut newly_held = Vec::new();
        let released = self.limiter.judge(|held| {
            let untraced: Vec<_> = held.iter().copied().filter(|name| !self.origins.contains_key(name)).collect();
            self.origins.extend(trace(&untraced, inputs));
            newly_held.extend(untraced.into_iter().cloned());
            let origins = held.iter().filter_map(|name| self.origins.get_key_value(name));
            origins.map(|(name, origin)| (name.clone(), origin.cause(name, self.namespaces, inputs))).collect()
        });
        [released, newly_held].concat()
    }
}
