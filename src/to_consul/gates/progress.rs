//! What the export controller tells the gates: whether writes get through, and for which names something has happened.

use std::{collections::HashMap, mem, sync::Arc};

use parking_lot::Mutex;

use crate::{
    consul::ServiceName,
    kubernetes::Changed,
    status::Diagnosis,
    subscription::{Publisher, Subscription},
};

#[derive(Default, PartialEq)]
enum Writing {
    /// No controller has got through its first pass.
    #[default]
    NotYet,
    Works,
    Fails(Diagnosis),
}

#[derive(Default)]
pub struct Progress {
    writing: Mutex<Writing>,
    refused: Mutex<HashMap<ServiceName, Diagnosis>>,
    changes: Publisher<Changed<ServiceName>>,
}

/// The controller's end. Dropping it says that nothing is exported any more.
pub struct Reporting<'a>(&'a Progress);

impl Progress {
    pub fn reporting(&self) -> Reporting<'_> {
        Reporting(self)
    }

    pub(super) fn subscribe(&self) -> Arc<Subscription<Changed<ServiceName>>> {
        self.changes.subscribe()
    }

    /// Why a change of any pod's health would not reach Consul.
    pub(super) fn obstacle(&self) -> Option<Diagnosis> {
        match &*self.writing.lock() {
            Writing::NotYet => Some(Diagnosis::new("exports have not started")),
            Writing::Works => None,
            Writing::Fails(why) => Some(why.clone()),
        }
    }

    pub(super) fn refusal(&self, name: &ServiceName) -> Option<Diagnosis> {
        self.refused.lock().get(name).cloned()
    }

    fn set(&self, writing: Writing) {
        let known = &mut *self.writing.lock();
        if mem::replace(known, writing) != *known {
            self.changes.publish([Changed::All]);
        }
    }
}

impl Reporting<'_> {
    pub fn set_obstacle(&self, why: Option<Diagnosis>) {
        self.0.set(why.map_or(Writing::Works, Writing::Fails));
    }

    pub fn planned(&self, name: &ServiceName, refusal: Option<&Diagnosis>) {
        let refused = &mut *self.0.refused.lock();
        match refusal {
            Some(why) => drop(refused.insert(name.clone(), why.clone())),
            None if refused.is_empty() => {}
            None => drop(refused.remove(name)),
        }
        self.wrote(name);
    }

    pub fn wrote(&self, name: &ServiceName) {
        self.0.changes.publish([Changed::Key(name.clone())]);
    }
}

impl Drop for Reporting<'_> {
    fn drop(&mut self) {
        self.0.refused.lock().clear();
        self.0.set(Writing::NotYet);
    }
}
