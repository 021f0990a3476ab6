//! Plans every key and writes nothing, to learn what a sync would hold. It serves a standby, `plan` and `doctor`.

use std::{fmt, time::Duration};

use tokio::task::yield_now;

use super::{
    limit::{Comparison, RemovalGuard},
    policy::RemovalPolicy,
    removal::{Hold, Proposal},
};
use crate::status::{Condition, Side};

/// Planning gives way to the watches after this many.
const KEYS_AT_ONCE: usize = 32;

/// One whole comparison, judged by the policy that the controllers use.
pub struct Survey<K> {
    policy: RemovalPolicy<K>,
    /// What a sync would remove for causes that the limit counts, unless it holds that.
    pub allowed: Option<Comparison<K>>,
    /// The problem that a sync would report.
    pub hold: Option<Condition>,
}

impl<K: Ord + Clone + fmt::Display> Survey<K> {
    /// `ours` are the names that the side has. Whatever answers `plan` needs have to be in.
    pub async fn of<P: Proposal<K>>(
        side: Side,
        guard: RemovalGuard,
        ours: Vec<K>,
        mut plan: impl FnMut(&K, Hold) -> P,
    ) -> Self {
        let mut policy = RemovalPolicy::new(side, guard, Duration::ZERO);
        policy.begin(ours.len(), []);
        for some in ours.chunks(KEYS_AT_ONCE) {
            yield_now().await;
            for key in some {
                policy.filter(key, |hold| plan(key, hold));
            }
        }
        let allowed = policy.judge().allowed;
        Self { allowed, hold: policy.holds().pop(), policy }
    }

    pub fn held(&self) -> impl Iterator<Item = &K> {
        self.policy.held()
    }

    /// The plan that would count, and the hold if that is what changes it.
    pub fn filter<P: Proposal<K>>(&mut self, key: &K, mut plan: impl FnMut(Hold) -> P) -> (P, Option<Condition>) {
        let mut last = Hold::Off;
        let plan = self.policy.filter(key, |hold| {
            last = hold;
            plan(hold)
        });
        (plan, if last == Hold::On { self.hold.clone() } else { None })
    }
}
