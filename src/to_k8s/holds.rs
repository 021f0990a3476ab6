//! Applies `-removal-limit` to the controller's plans.

use std::collections::HashMap;

use super::resources::Informers;
use crate::{
    object_key::ObjectKey,
    reconcile::{Limiter, Loss, Preflight},
};

/// The controller owns it.
pub struct Holds<'a> {
    limiter: Limiter<'a, ObjectKey>,
    informers: &'a Informers,
    /// Why each Service would go that certainly would.
    causes: HashMap<ObjectKey, String>,
}

impl<'a> Holds<'a> {
    pub fn new(first: &'a Preflight, informers: &'a Informers) -> Self {
        Self { limiter: Limiter::new(first), informers, causes: HashMap::new() }
    }

    /// Everything is about to be compared.
    pub fn begin(&mut self) {
        if self.informers.are_settled() {
            self.limiter.begin(self.informers.total());
        }
    }

    pub fn may_remove(&self, service: &ObjectKey) -> bool {
        self.limiter.may_remove(service)
    }

    pub fn observe(&mut self, service: &ObjectKey, loss: Option<(Loss, String)>) {
        self.limiter.observe(service, loss.as_ref().map(|(loss, _)| *loss), || self.informers.total());
        match loss {
            Some((Loss::Certain, cause)) => drop(self.causes.insert(service.clone(), cause)),
            Some((Loss::Possible, _)) => {}
            None => drop(self.causes.remove(service)),
        }
    }

    /// For when a comparison has been through every Service. Returns those to plan again.
    pub fn judge(&mut self) -> Vec<ObjectKey> {
        if !self.limiter.is_due() || !self.informers.are_settled() {
            return Vec::new();
        }
        let cause = |service: &&ObjectKey| Some(((*service).clone(), self.causes.get(service)?.clone()));
        self.limiter.judge(|held| held.iter().filter_map(cause).collect())
    }
}
