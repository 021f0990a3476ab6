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
/// How far reads of the list may run ahead of their share, so that only lasting churn delays an import. Those that
/// bring a change to imports have an account of their own.
const NEEDED_BURST: Duration = Duration::from_mins(1);
const NEEDLESS_BURST: Duration = Duration::from_secs(30);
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

    /// Every transaction of a bulk load wakes the list, and Consul's time is better spent on the load.
    pub fn list_rest_during_load(self) -> Duration {
        (self.0 * LIST_SHARE * 5).min(LONGEST_LIST_REST)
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

/// Spreads reads so that they keep to their share in the long run.
struct Account {
    burst: Duration,
    paid_until: Instant,
}

impl Account {
    fn new(burst: Duration) -> Self {
        Self { burst, paid_until: Instant::now() }
    }

    /// Returns the rest that is due.
    fn charge(&mut self, cost: Duration) -> Duration {
        let now = Instant::now();
        let debt =
            (self.paid_until.saturating_duration_since(now) + cost * LIST_SHARE).min(self.burst + LONGEST_LIST_REST);
        self.paid_until = now + debt;
        debt.saturating_sub(self.burst)
    }
}

pub struct ListPace {
    needed: Account,
    needless: Account,
    needless_in_a_row: u32,
    fastest_of_those: Duration,
}

impl ListPace {
    pub fn new() -> Self {
        let (needed, needless) = (Account::new(NEEDED_BURST), Account::new(NEEDLESS_BURST));
        Self { needed, needless, needless_in_a_row: 0, fastest_of_those: Duration::MAX }
    }

    /// Whether the next read should not block, so that its duration shows its cost.
    pub fn wants_measure(&self) -> bool {
        self.needless_in_a_row == CHURN - 1
    }

    /// `needed` tells whether the reply changed anything for imports.
    pub fn rest(&mut self, estimate: Cost, took: Duration, needed: bool) -> Duration {
        if needed {
            return self.needed.charge(estimate.0);
        }
        if took >= SHORTEST_WAIT {
            (self.needless_in_a_row, self.fastest_of_those) = (0, Duration::MAX);
        } else {
            self.needless_in_a_row = self.needless_in_a_row.saturating_add(1);
            self.fastest_of_those = self.fastest_of_those.min(took);
        }
        // Instances on other nodes cost too, and only a measurement sees them.
        let cost = if self.needless_in_a_row >= CHURN { self.fastest_of_those.max(estimate.0) } else { estimate.0 };
        self.needless.charge(cost)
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
        let rests: Vec<_> = (0..99).map(|_| pace.rest(Cost(100 * MS), MS, true)).collect();
        assert_eq!((rests[59], rests[60], rests[98]), (Duration::ZERO, 1000 * MS, LONGEST_LIST_REST));
    }

    #[tokio::test(start_paused = true)]
    async fn churn_is_paced_by_what_reads_really_take() {
        let mut pace = ListPace::new();
        let mut rest = Duration::ZERO;
        for _ in 0..200 {
            rest = pace.rest(Cost(MS), 50 * MS, false);
            tokio::time::advance(rest).await;
        }
        assert_eq!(rest, 500 * MS);
        assert_eq!(pace.rest(Cost(MS), MS, true), Duration::ZERO);
    }
}
