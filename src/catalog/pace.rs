//! How long a watch rests between reads. Our own writes wake our watches and each reply is whole, so without a rest
//! churn would turn into a storm of reads.

use std::time::Duration;

use tokio::time::Instant;

/// A node's watches only notice drift, and get a thirtieth of a Consul core each.
const NODE_SHARE: u32 = 30;
/// The service list carries imports, and gets a tenth.
const LIST_SHARE: u32 = 10;
/// While nothing changes, the reply that ends each wait costs this part of a core.
const IDLE_SHARE: u32 = 600;
/// Changes to imports may run this far ahead of their share.
const LIST_BURST: Duration = Duration::from_secs(30);
const LONGEST_LIST_REST: Duration = Duration::from_secs(2);
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// Consul's own limit.
const LONGEST_WAIT: Duration = Duration::from_mins(10);
/// After this many needless wake-ups in quick succession, the list's cost is measured instead of estimated.
const CHURN: u32 = 8;

/// The server time that a reply took. A blocking query hides it, so it is estimated from figures of Consul 1.16.
#[derive(Clone, Copy, Default)]
pub struct Cost(Duration);

impl Cost {
    pub fn of_reply(bytes: usize) -> Self {
        Self(Duration::from_micros(500) + Duration::from_nanos(60) * u32::try_from(bytes).unwrap_or(u32::MAX))
    }

    /// The list is short, but Consul walks every instance to make it.
    pub fn of_list(bytes: usize, instances: usize) -> Self {
        Self(Self::of_reply(bytes).0 + Duration::from_nanos(1500) * u32::try_from(instances).unwrap_or(u32::MAX))
    }

    pub fn node_rest(self) -> Duration {
        self.0 * NODE_SHARE
    }

    pub fn node_wait(self, interval: Duration) -> Duration {
        list_wait(interval.max(self.0 * IDLE_SHARE))
    }
}

/// A change of policy wakes no query, so the list is read again every interval.
pub fn list_wait(interval: Duration) -> Duration {
    interval.clamp(SHORTEST_WAIT, LONGEST_WAIT)
}

/// Every transaction of a bulk load wakes the list, and the load is what Consul's time is better spent on.
pub fn during_bulk_load(rest: Duration) -> Duration {
    (rest * 5).min(LONGEST_LIST_REST)
}

pub struct ListPace {
    paid_until: Instant,
    needless_in_a_row: u32,
    fastest_of_those: Duration,
}

impl ListPace {
    pub fn new() -> Self {
        Self { paid_until: Instant::now(), needless_in_a_row: 0, fastest_of_those: Duration::MAX }
    }

    /// Whether the next read should not block, so that its duration shows its cost.
    pub fn wants_measure(&self) -> bool {
        self.needless_in_a_row == CHURN - 1
    }

    /// `needed` tells whether the reply changed anything for imports.
    pub fn rest(&mut self, estimate: Cost, took: Duration, needed: bool) -> Duration {
        let now = Instant::now();
        if needed {
            self.paid_until = self.paid_until.max(now) + estimate.0 * LIST_SHARE;
            return (self.paid_until - now).saturating_sub(LIST_BURST);
        }
        if took >= SHORTEST_WAIT {
            (self.needless_in_a_row, self.fastest_of_those) = (0, Duration::MAX);
        } else {
            self.needless_in_a_row = self.needless_in_a_row.saturating_add(1);
            self.fastest_of_those = self.fastest_of_those.min(took);
        }
        // Instances on other nodes cost too, and only a measurement sees them.
        let cost = if self.needless_in_a_row >= CHURN { self.fastest_of_those.max(estimate.0) } else { estimate.0 };
        (cost * LIST_SHARE).min(LONGEST_LIST_REST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn a_large_node_is_read_less_often_than_a_small_one() {
        let (small, large, interval) = (Cost::of_reply(1000), Cost::of_reply(5_000_000), 30_000 * MS);
        assert!(small.node_rest() < 50 * MS && large.node_rest() > 5000 * MS);
        assert!(small.node_wait(interval) == interval && large.node_wait(interval) > 4 * interval);
    }

    #[tokio::test(start_paused = true)]
    async fn imports_are_not_held_back_until_their_burst_is_spent() {
        let mut pace = ListPace::new();
        let rests: Vec<_> = (0..32).map(|_| pace.rest(Cost(100 * MS), MS, true)).collect();
        assert_eq!((rests[29], rests[31]), (Duration::ZERO, 2000 * MS));
    }

    #[tokio::test(start_paused = true)]
    async fn churn_is_paced_by_what_reads_really_take() {
        let mut pace = ListPace::new();
        let rests: Vec<_> = (0..CHURN).map(|_| pace.rest(Cost(MS), 50 * MS, false)).collect();
        assert_eq!((rests[0], rests[7]), (10 * MS, 500 * MS));
        assert_eq!(pace.rest(Cost(MS), 5000 * MS, false), 10 * MS);
    }
}
