//! Watched state, between the reflectors that change it and the controller that reads it.

use std::{hash::Hash, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::store::Changed;
use crate::subscription::{Publisher, Subscription};

/// State `S`, whose changes are announced by key `K`. An informer owns it.
pub struct Shared<S, K> {
    state: Mutex<S>,
    changes: Publisher<Changed<K>>,
    /// Fires on every update, also one that changes no object.
    updated: Notify,
}

impl<S, K: Hash + Eq + Clone> Shared<S, K> {
    pub fn new(state: S) -> Self {
        Self { state: Mutex::new(state), changes: Publisher::default(), updated: Notify::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, S> {
        self.state.lock()
    }

    pub fn subscribe(&self) -> Arc<Subscription<Changed<K>>> {
        self.changes.subscribe()
    }

    pub async fn until(&self, holds: impl Fn(&S) -> bool) {
        loop {
            let updated = self.updated.notified();
            if holds(&self.lock()) {
                return;
            }
            updated.await;
        }
    }

    pub fn update(&self, apply: impl FnOnce(&mut S) -> Vec<Changed<K>>) {
        let changed = apply(&mut self.lock());
        self.changes.publish(changed);
        self.updated.notify_waiters();
    }
}
