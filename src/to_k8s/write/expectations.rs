//! Writes that the watches have not shown yet. A plan made before they do would repeat them, or miss their undoing.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use compact_str::CompactString;
use tokio::time::Instant;

use crate::{
    object_key::ObjectKey,
    to_k8s::{
        plan::Step,
        resources::{ServiceOwner, Stores},
    },
};

/// A write that changed nothing never shows. Planning too early is harmless, since every write is conditional.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// A slice, or with `None` the Service, and the version that a write replaced.
type Replaced = (Option<CompactString>, Option<CompactString>);

/// The writes that each Service waits to see. It counts as in flight until it is taken out of here.
#[derive(Default)]
pub struct Expectations {
    by_service: HashMap<ObjectKey, (Instant, Vec<Replaced>)>,
    deadlines: VecDeque<(Instant, ObjectKey)>,
}

impl Expectations {
    pub fn add<'a>(&mut self, service: &ObjectKey, written: impl Iterator<Item = &'a Step>) {
        let deadline = Instant::now() + LONGEST_WAIT;
        let replaced = written.map(|step| (step.slice().cloned(), step.version().cloned()));
        self.by_service.insert(service.clone(), (deadline, replaced.collect()));
        self.deadlines.push_back((deadline, service.clone()));
    }

    pub fn services(&self) -> Vec<ObjectKey> {
        self.by_service.keys().cloned().collect()
    }

    /// Returns whether the Service was waiting, and need not any longer.
    pub fn take_if_met(&mut self, service: &ObjectKey, stores: &Stores) -> bool {
        let has_moved_on = |(slice, replaced): &Replaced| {
            let version = match slice {
                Some(name) => {
                    stores.slices.objects().get(&ObjectKey::new(&service.namespace, name)).map(|slice| &slice.version)
                }
                None => match stores.services.objects().get(service) {
                    Some(ServiceOwner::Ours(import) | ServiceOwner::Anothers(import)) => Some(&import.version),
                    Some(ServiceOwner::Declared(_) | ServiceOwner::Undeclared(_) | ServiceOwner::Foreign) => {
                        return true;
                    }
                    None => None,
                },
            };
            version != replaced.as_ref()
        };
        self.by_service.get(service).is_some_and(|(_, replaced)| replaced.iter().all(has_moved_on))
            && self.by_service.remove(service).is_some()
    }

    /// When the next that still waits has waited long enough.
    pub fn next_deadline(&mut self) -> Option<Instant> {
        let is_over = |(deadline, service): &mut (Instant, ObjectKey)| {
            self.by_service.get(service).is_none_or(|(current, _)| current != deadline)
        };
        while self.deadlines.pop_front_if(is_over).is_some() {}
        self.deadlines.front().map(|(deadline, _)| *deadline)
    }

    pub fn take_overdue(&mut self) -> Option<ObjectKey> {
        self.next_deadline().filter(|deadline| *deadline <= Instant::now())?;
        let (_, service) = self.deadlines.pop_front()?;
        self.by_service.remove(&service);
        Some(service)
    }
}
