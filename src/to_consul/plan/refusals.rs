//! The steps that Consul refuses. They wait for their name's backoff, while all that can be done without them goes on.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
};

use compact_str::CompactString;

use super::{name::Plan, step::Step};
use crate::{
    catalog::Shard,
    consul::ServiceName,
    status::{Action, Diagnosis},
};

/// Tells a step from the others of its name, and from others for the same instance.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct StepKey {
    id: CompactString,
    shard: Shard,
    action: Action,
    checks_only: bool,
}

impl StepKey {
    fn of(step: &Step) -> Self {
        Self {
            id: step.id().clone(),
            shard: step.subject.shard,
            action: step.action,
            checks_only: step.writes_checks_only(),
        }
    }
}

/// Why each was refused, by name. The controller owns it.
#[derive(Default)]
pub struct Refusals(HashMap<ServiceName, BTreeMap<StepKey, Diagnosis>>);

impl Refusals {
    pub fn insert(&mut self, name: &ServiceName, step: &Step, why: Diagnosis) {
        self.0.entry(name.clone()).or_default().insert(StepKey::of(step), why);
    }

    /// Forgets those that are no longer planned, and returns the first that is left.
    ///
    /// With `hold_back`, the plan does without them: a name that can't move stays on its shard, and an instance that
    /// can't be written still gets its health.
    pub fn review(&mut self, name: &ServiceName, plan: &mut Plan, hold_back: bool) -> Option<Diagnosis> {
        let refusals = self.0.get_mut(name)?;
        let keys = |step: &Step| step.health_alone().iter().chain([step]).map(StepKey::of).collect::<Vec<_>>();
        let planned: BTreeSet<_> = plan.steps.iter().chain(plan.in_place.iter().flatten()).flat_map(keys).collect();
        refusals.retain(|key, _| planned.contains(key));
        if hold_back {
            let is_refused = |step: &Step| refusals.contains_key(&StepKey::of(step));
            let cannot_move = plan.steps.iter().any(|step| step.arrives() && is_refused(step));
            let steps = plan.in_place.take_if(|_| cannot_move).unwrap_or_else(|| mem::take(&mut plan.steps));
            let instead = |step: Step| {
                if is_refused(&step) { step.health_alone().filter(|step| !is_refused(step)) } else { Some(step) }
            };
            plan.steps = steps.into_iter().filter_map(instead).collect();
        }
        let first = refusals.values().next().cloned();
        if first.is_none() {
            self.0.remove(name);
        }
        first
    }
}
