//! Keeps a replica from being ready while it would hold removals, so that a bad rollout stalls.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{limit::RemovalGuard, survey::Survey};
use crate::{
    backoff::Backoff,
    status::{Blocker, Condition, Side, Status},
};

/// A standby's comparisons take at most one part in this many of the time.
const COMPARISON_SHARE: u32 = 20;
/// A comparison may have been slow only because it waited for a list.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// One direction's limit, and its say in readiness: a replica is ready only once a whole comparison has held nothing.
///
/// Once passed, it stays so: a hold that starts later is no fault of this replica's flags.
pub struct Preflight {
    pub(super) side: Side,
    pub guard: RemovalGuard,
    pub(super) status: Status,
    blocker: Mutex<Option<Blocker>>,
}

impl Preflight {
    pub fn new(side: Side, guard: RemovalGuard, status: &Status) -> Self {
        let mut blocker = status.blocker();
        blocker.wait_for("-removal-limit: the first comparison has not ended yet");
        Self { side, guard, status: status.clone(), blocker: Mutex::new(Some(blocker)) }
    }

    pub(super) fn has_passed(&self) -> bool {
        self.blocker.lock().is_none()
    }

    /// Takes the outcome of a whole comparison.
    pub fn conclude(&self, hold: Option<&Condition>) {
        let mut blocker = self.blocker.lock();
        match hold {
            Some(hold) => blocker.iter_mut().for_each(|blocker| blocker.block(hold)),
            None => *blocker = None,
        }
    }

    /// For a standby: surveys again and again, until nothing would be held.
    pub async fn run<K, F: Future<Output = Survey<K>>>(&self, survey: impl Fn() -> F) {
        let mut reporter = self.status.conditions.reporter();
        let mut backoff = Backoff::between(Duration::from_secs(1), Duration::from_secs(10));
        while !self.has_passed() {
            let started = Instant::now();
            let hold = survey().await.hold;
            self.conclude(hold.as_ref());
            reporter.set(hold);
            if !reporter.is_clear() {
                sleep(backoff.fail().max(started.elapsed() * COMPARISON_SHARE).min(LONGEST_PAUSE)).await;
            }
        }
    }
}
