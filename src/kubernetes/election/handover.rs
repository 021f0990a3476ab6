//! Lets a leader that is unfit hand over to a standby that is ready.
//!
//! The leader puts an empty annotation on the Lease, a standby fills in its name, and the leader releases the Lease. With
//! no such standby the leader keeps it, and keeps all that its controllers remember.

use std::time::Duration;

use futures::future::BoxFuture;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tokio::time::{Instant, timeout};

use crate::status::Readiness;

const SUCCESSOR: &str = "catalog-sync/successor";
/// After an outage that hit all, the leader is back within this time of a standby.
const READY_FOR: Duration = Duration::from_secs(5);
const CONFIRM_LIMIT: Duration = Duration::from_secs(2);

/// Whether this replica can do the leader's work.
pub trait Fitness: Send + Sync {
    /// What keeps it from that, for the log.
    fn obstacle(&self) -> Option<&'static str>;
    /// Asks, since a standby may be later than the leader to notice an outage that hits both.
    fn confirm(&self) -> BoxFuture<'_, bool>;
}

/// This replica's side of a handover, as the leader or as a standby.
pub struct Handover {
    fitness: Box<dyn Fitness>,
    readiness: Readiness,
    /// How long the leader has to be unfit before it asks for a successor.
    patience: Duration,
    unfit_since: Option<Instant>,
    last_unready: Instant,
}

impl Handover {
    pub fn new(fitness: Box<dyn Fitness>, readiness: Readiness, patience: Duration) -> Self {
        Self { fitness, readiness, patience, unfit_since: None, last_unready: Instant::now() }
    }

    /// To be called in every round.
    pub fn observe(&mut self) {
        let now = Instant::now();
        self.unfit_since = self.fitness.obstacle().map(|_| self.unfit_since.unwrap_or(now));
        if !self.readiness.is_ready() {
            self.last_unready = now;
        }
    }

    /// For the log.
    pub fn cause(&self) -> &'static str {
        self.fitness.obstacle().unwrap_or("unfit to lead")
    }

    fn wants_successor(&self) -> bool {
        self.unfit_since.is_some_and(|since| since.elapsed() >= self.patience)
    }

    /// For the holder: the standby that it should make way for.
    pub fn successor(&self, lease: &Lease) -> Option<String> {
        lease.annotations().get(SUCCESSOR).filter(|name| self.wants_successor() && !name.is_empty()).cloned()
    }

    /// For whoever is about to write the Lease. `stays` is whether it does so as its holder.
    pub fn annotate(&self, lease: &mut Lease, stays: bool) {
        if stays && self.wants_successor() {
            lease.annotations_mut().insert(SUCCESSOR.into(), String::new());
        } else if let Some(annotations) = &mut lease.metadata.annotations {
            annotations.remove(SUCCESSOR);
        }
    }

    /// For a standby: the Lease with its name in it, if a successor is wanted and it would be a good one.
    pub async fn volunteer(&self, lease: &Lease, identity: &str) -> Option<Lease> {
        let is_wanted = lease.annotations().get(SUCCESSOR).is_some_and(String::is_empty);
        if !is_wanted
            || self.last_unready.elapsed() < READY_FOR
            || timeout(CONFIRM_LIMIT, self.fitness.confirm()).await != Ok(true)
        {
            return None;
        }
        let mut lease = lease.clone();
        lease.annotations_mut().insert(SUCCESSOR.into(), identity.into());
        Some(lease)
    }
}
