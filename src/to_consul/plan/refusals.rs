//! The steps that Consul refuses. They wait for their name's backoff, while all that can be done without them goes on.

use std::collections::BTreeMap;

use compact_str::CompactString;

use super::step::Step;
use crate::{
    catalog::Shard,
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

/// The refused steps of one name, each with Consul's reason.
#[derive(Default)]
pub struct Refusals(BTreeMap<StepKey, Diagnosis>);

impl Refusals {
    pub fn insert(&mut self, step: &Step, why: Diagnosis) {
        self.0.insert(StepKey::of(step), why);
    }

    pub fn first(&self) -> Option<&Diagnosis> {
        self.0.values().next()
    }

    /// Those that concern these steps, or their changes of health.
    pub(super) fn among<'a>(&self, steps: impl Iterator<Item = &'a Step>) -> Self {
        let keys = steps.flat_map(|step| [step.health_alone().as_ref().map(StepKey::of), Some(StepKey::of(step))]);
        Self(keys.flatten().filter_map(|key| self.0.get(&key).cloned().map(|why| (key, why))).collect())
    }

    /// Does without the refused steps: a name that can't move takes the steps `in_place`, and an instance that can't be
    /// written still gets its health.
    pub(super) fn work_around(&self, steps: Vec<Step>, in_place: Option<Vec<Step>>) -> Vec<Step> {
        let is_refused = |step: &Step| self.0.contains_key(&StepKey::of(step));
        let steps = match in_place {
            Some(in_place) if steps.iter().any(|step| step.arrives() && is_refused(step)) => in_place,
            _ => steps,
        };
        let instead = |step: Step| {
            if is_refused(&step) { step.health_alone().filter(|step| !is_refused(step)) } else { Some(step) }
        };
        steps.into_iter().filter_map(instead).collect()
    }
}
