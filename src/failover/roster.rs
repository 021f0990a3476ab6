//! Every heartbeat that Consul holds.

use std::{sync::Arc, time::Duration};

use compact_str::CompactString;
use serde::Serialize;
use tokio::sync::watch;

use super::installation::{Installation, PREFIX};
use crate::{
    backoff::Backoff,
    catalog::{BlockingQuery, list_wait},
    consul::{Consul, Index},
    status::{Condition, Reason, Status, Subject},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Heartbeat {
    pub installation: Installation,
    pub is_alive: bool,
    /// Its key's, which moves whenever it falls silent or returns.
    pub index: Index,
}

#[derive(PartialEq)]
pub struct Listing {
    pub heartbeats: Vec<Heartbeat>,
    /// ACLs hid some.
    pub is_partial: bool,
}

/// A heartbeat on the status page.
#[derive(Serialize)]
pub struct Beat {
    pub node: String,
    pub tag: CompactString,
    pub seconds: u64,
    pub alive: bool,
}

/// `None` while they can't be read. Clones share it, and only `watch` changes it.
#[derive(Clone, Default)]
pub struct Roster(watch::Sender<Option<Arc<Listing>>>);

impl Roster {
    pub(super) fn subscribe(&self) -> watch::Receiver<Option<Arc<Listing>>> {
        self.0.subscribe()
    }

    pub fn beats(&self) -> Vec<Beat> {
        let beat = |Heartbeat { installation: Installation { node, tag, seconds, .. }, is_alive, .. }| Beat {
            node,
            tag,
            seconds,
            alive: is_alive,
        };
        self.0.borrow().iter().flat_map(|listing| listing.heartbeats.clone()).map(beat).collect()
    }

    fn set(&self, listing: Option<Listing>) {
        if self.0.borrow().as_deref() != listing.as_ref() {
            self.0.send_replace(listing.map(Arc::new));
        }
    }

    /// Never ends.
    pub async fn watch(&self, consul: &Consul, interval: Duration, status: &Status) {
        let mut query = BlockingQuery::on_any_server(consul, status);
        let (mut backoff, mut reporter) = (Backoff::fast(), status.conditions.reporter());
        loop {
            match query.next(list_wait(interval), |blocking| consul.keys(PREFIX, blocking)).await {
                Ok(answer) => {
                    let heartbeats = answer.value.iter().filter_map(|entry| {
                        let installation = Installation::of(entry)?;
                        Some(Heartbeat { installation, is_alive: entry.session.is_some(), index: entry.index })
                    });
                    self.set(Some(Listing { heartbeats: heartbeats.collect(), is_partial: answer.filtered }));
                    backoff.reset();
                    reporter.clear();
                }
                Err(error) => {
                    self.set(None);
                    if backoff.is_persistent() && consul.servers.has_healthy() {
                        let why = error.diagnosis().about("the heartbeats can't be read");
                        reporter.set([Condition::new(Subject::Flag("-heartbeat"), Reason::Unavailable, why)]);
                    }
                    consul.servers.recover(&mut backoff).await;
                }
            }
        }
    }
}
