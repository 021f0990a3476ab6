//! Decides when a key without a session is believed.

use std::{collections::HashMap, mem, time::Duration};

use tokio::time::Instant;

use super::roster::{Heartbeat, Listing};
use crate::consul::Index;

/// A server that thaws or is restored can drop the session of a live cluster, which then makes a new one.
const GRACE: Duration = Duration::from_secs(5);
/// After an outage of our own, others may take this long to reach Consul again.
const LONGEST_RECOVERY: Duration = Duration::from_secs(15);

/// Since when each key has been without a session.
#[derive(Default)]
pub struct Grace {
    /// By key: its index when it was seen silent, and from when that counts.
    seen: HashMap<String, (Index, Instant)>,
    blind_since: Option<Instant>,
    recovered: Option<Instant>,
}

impl Grace {
    /// `None` is a failed read.
    pub fn observe(&mut self, listing: Option<&Listing>) {
        let now = Instant::now();
        let Some(listing) = listing else {
            self.blind_since.get_or_insert(now);
            return self.seen.retain(|_, (_, from)| *from <= now);
        };
        if let Some(since) = self.blind_since.take() {
            self.recovered = self.recovered.max(Some(now + (now - since).min(LONGEST_RECOVERY)));
        }
        let (earlier, from) = (mem::take(&mut self.seen), self.recovered.unwrap_or(now).max(now + GRACE));
        for heartbeat in listing.heartbeats.iter().filter(|heartbeat| !heartbeat.is_alive) {
            let key = heartbeat.installation.key();
            let known = earlier.get(&key).copied().filter(|(index, _)| *index == heartbeat.index);
            self.seen.insert(key, known.unwrap_or((heartbeat.index, from)));
        }
    }

    pub fn is_believed(&self, heartbeat: &Heartbeat) -> bool {
        self.seen.get(&heartbeat.installation.key()).is_some_and(|(_, from)| *from <= Instant::now())
    }

    /// When the next one will be believed.
    pub fn next(&self) -> Option<Instant> {
        self.seen.values().map(|(_, from)| *from).filter(|from| *from > Instant::now()).min()
    }
}
