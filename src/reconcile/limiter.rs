//! A controller's `RemovalPolicy`, and what is reported about it.

use std::{fmt, time::Duration};

use tracing::warn;

use super::{limit::RemovalLimit, policy::RemovalPolicy, preflight::Preflight};
use crate::{
    display::printable,
    status::{Reporter, Side},
};

/// By then, agents have registered again what Consul has lost.
const INTERVALS_OF_A_HOLD: u32 = 20;

/// Reports the policy's verdicts as problems, in the log and in readiness. It lives for one term as the leader.
pub struct Limiter<'a, K> {
    pub policy: RemovalPolicy<K>,
    preflight: &'a Preflight,
    interval: Duration,
    reporter: Reporter,
}

impl<'a, K: Ord + Clone + fmt::Display> Limiter<'a, K> {
    pub fn new(preflight: &'a Preflight, interval: Duration) -> Self {
        let policy = RemovalPolicy::new(preflight.side, preflight.guard, interval);
        let mut limiter = Self { policy, preflight, interval, reporter: preflight.status.conditions.reporter() };
        limiter.let_holds_end();
        limiter
    }

    /// Once our flags have passed a comparison, a hold of imports can only be for something that Consul has lost.
    fn let_holds_end(&mut self) {
        if self.preflight.side == Side::Kubernetes && self.preflight.has_passed() {
            self.policy.hold_period = Some(self.interval * INTERVALS_OF_A_HOLD);
        }
    }

    /// To be called only while every list is in. Returns the keys to plan again.
    pub fn judge(&mut self) -> Vec<K> {
        let verdict = self.policy.judge();
        if let Some(allowed) = verdict.allowed.filter(|allowed| allowed.exceeds(RemovalLimit::HALF)) {
            warn!("one comparison removes {}", printable(&allowed.summary()));
            self.preflight.status.metrics.note_mass_removal(allowed.side);
        }
        let holds = self.policy.holds();
        if !self.policy.is_comparing() {
            self.preflight.conclude(holds.first());
            self.let_holds_end();
        }
        self.reporter.set(holds);
        verdict.replan
    }
}
