//! The informer: watched state, between the reflectors that change it and the controller that reads it.

use std::{hash::Hash, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::{
    reflector::Reflector,
    store::{Changed, SyncState},
};
use crate::{
    backoff::Retry,
    status::Diagnosis,
    subscription::{Publisher, Subscription},
};

/// Keeps state `S` current, on a standby too, and announces its changes by key `K`. Each direction has one, with a
/// store in `S` for each kind of object that it follows.
pub struct Informer<S, K> {
    pub reflector: Reflector,
    state: Mutex<S>,
    changes: Publisher<Changed<K>>,
    /// Fires on every update, also one that changes no object.
    updated: Notify,
}

impl<S, K: Hash + Eq + Clone> Informer<S, K> {
    pub fn new(reflector: Reflector, state: S) -> Self {
        Self { reflector, state: Mutex::new(state), changes: Publisher::default(), updated: Notify::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, S> {
        self.state.lock()
    }

    pub fn subscribe(&self) -> Arc<Subscription<Changed<K>>> {
        self.changes.subscribe()
    }

    pub fn update(&self, apply: impl FnOnce(&mut S) -> Vec<Changed<K>>) {
        let changed = apply(&mut self.lock());
        self.changes.publish(changed);
        self.updated.notify_waiters();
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

    /// For a command, while the watches run: waits for the first lists, and fails as soon as one does.
    pub async fn until_listed(&self, states: impl Fn(&S) -> Vec<&SyncState>) -> Result<(), (Diagnosis, Retry)> {
        let failure = |state: &S| states(state).into_iter().find_map(SyncState::failure).cloned();
        self.until(|state| failure(state).is_some() || !states(state).contains(&&SyncState::Listing)).await;
        failure(&self.lock()).map_or(Ok(()), |why| Err((why, self.reflector.last_retry())))
    }
}
