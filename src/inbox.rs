//! Tells an engine what changed. Repeats collapse, so a slow reader costs no memory.

use std::{
    collections::HashMap,
    hash::Hash,
    mem,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

pub struct Inbox<K> {
    posted: Mutex<HashMap<K, Instant>>,
    arrival: Notify,
}

impl<K> Inbox<K> {
    /// Everything posted since the last call, with the time of its first posting.
    pub fn take(&self) -> HashMap<K, Instant> {
        mem::take(&mut self.posted.lock())
    }

    pub async fn arrival(&self) {
        self.arrival.notified().await;
    }
}

/// Has at most one reader, and keeps nothing while it has none, as on a standby.
pub struct Outbox<K>(Mutex<Weak<Inbox<K>>>);

impl<K> Default for Outbox<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq> Outbox<K> {
    pub fn subscribe(&self) -> Arc<Inbox<K>> {
        let inbox = Arc::new(Inbox { posted: Mutex::default(), arrival: Notify::new() });
        *self.0.lock() = Arc::downgrade(&inbox);
        inbox
    }

    pub fn post(&self, keys: impl IntoIterator<Item = K>) {
        let Some(inbox) = self.0.lock().upgrade() else { return };
        let (mut posted, now) = (inbox.posted.lock(), Instant::now());
        for key in keys {
            posted.entry(key).or_insert(now);
            inbox.arrival.notify_one();
        }
    }
}
