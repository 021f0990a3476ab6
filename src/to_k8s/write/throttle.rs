//! Slows all writes down while the API server is in trouble, which no backoff of a single Service would.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    backoff::Backoff,
    kubernetes::client,
    status::{Condition, Diagnosis, Reason, Reporter, Status, Subject},
};

const CONCURRENT_WRITES: usize = 16;
/// Short, since one Service that a webhook keeps failing pauses the others too.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const PAUSES_BEFORE_REPORT: u32 = 3;

/// How many writes may be in flight: none during a pause, then one, and one more with each that is answered.
pub struct Throttle {
    window: usize,
    paused_until: Instant,
    backoff: Backoff,
    reporter: Reporter,
}

impl Throttle {
    pub fn new(status: &Status) -> Self {
        Self {
            window: CONCURRENT_WRITES,
            paused_until: Instant::now(),
            backoff: Backoff::between(Duration::from_millis(50), LONGEST_PAUSE),
            reporter: status.conditions.reporter(),
        }
    }

    fn is_paused(&self) -> bool {
        Instant::now() < self.paused_until
    }

    pub fn admits(&self, in_flight: usize) -> bool {
        in_flight < self.window && !self.is_paused()
    }

    pub fn observe(&mut self, outcome: &kube::Result<()>) {
        match outcome.as_ref().err().filter(|error| client::is_overload(error)) {
            // It was sent before the pause began.
            _ if self.is_paused() => {}
            None => {
                self.window = CONCURRENT_WRITES.min(self.window + 1);
                self.backoff.reset();
                self.reporter.clear();
            }
            Some(error) => {
                (self.window, self.paused_until) = (1, Instant::now() + client::pause_after(error, &mut self.backoff));
                if client::is_throttled(error) && self.backoff.failures() >= PAUSES_BEFORE_REPORT {
                    let diagnosis = Diagnosis::new("it throttles the writes of imports")
                        .with_fix("give this account a larger share under API Priority and Fairness");
                    self.reporter.set([Condition::new(Subject::Kubernetes, Reason::Unavailable, diagnosis)]);
                }
            }
        }
    }

    /// For when no write is left to be throttled.
    pub fn idle(&mut self) {
        self.reporter.clear();
    }

    /// When the pause ends, if there is one.
    pub fn resumes(&self) -> Option<Instant> {
        self.is_paused().then_some(self.paused_until)
    }
}
