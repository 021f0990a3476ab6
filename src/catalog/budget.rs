//! How much of Consul's time our reads may take. Our own writes wake our watches and each reply is whole, so without
//! a pause between reads churn would turn into a storm of them.
//!
//! The list has three buckets, and measures its cost. With one bucket and estimates alone, 200 pod changes a second
//! took nearly three times as long to cross, and imports meanwhile 40% longer.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout, timeout_at},
};

/// A node's watches only notice drift, and get a thirtieth of a Consul core each.
const NODE_SHARE: u32 = 30;
/// The shards together get that too, unless a sweep over them would then pause for longer than this...
const LONGEST_SWEEP: Duration = Duration::from_secs(36);
/// ...but never more than this part of a core.
const LARGEST_SHARD_SHARE: u32 = 5;
/// ...and only this part while the last change of the catalog is a bulk load of ours, since they then show little else.
const SHARE_AFTER_BULK: u32 = 60;
/// What an instance and its check add to a node's replies.
const BYTES_PER_INSTANCE: usize = 1000;
/// Each watch that carries imports gets a tenth.
const LIST_SHARE: u32 = 10;
/// While nothing changes, the reply that ends each wait costs this part of a core.
const IDLE_SHARE: u32 = 600;
/// How far reads of the list may run ahead of their share, so that only lasting churn delays an import. Those that
/// bring a change to imports have a bucket of their own.
const USEFUL_BURST: Duration = Duration::from_mins(1);
const SPURIOUS_BURST: Duration = Duration::from_secs(30);
const EARLY_BURST: Duration = Duration::from_secs(10);
const LONGEST_LIST_PAUSE: Duration = Duration::from_secs(2);
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// Consul's own limit.
const LONGEST_WAIT: Duration = Duration::from_mins(10);
/// After this many spurious wake-ups in quick succession, the list's cost is measured instead of estimated.
const CHURN: u32 = 8;
/// A transaction of this size is the sign of a bulk load.
const BULK_OPS: usize = 60;
/// A bulk load is over when there has been no such transaction for this long.
const BULK_GAP: Duration = Duration::from_secs(1);
/// The longest that a node's watch waits for a bulk load to end.
const LONGEST_BULK_PAUSE: Duration = Duration::from_secs(30);

/// The server time that a reply took. A blocking query hides it, so it is estimated from figures of Consul 1.16.
#[derive(Clone, Copy, Default)]
pub struct Cost(pub(super) Duration);

impl Cost {
    pub fn of_reply(bytes: usize) -> Self {
        Self(Duration::from_micros(500) + Duration::from_nanos(60) * u32::try_from(bytes).unwrap_or(u32::MAX))
    }

    /// The list is short, but Consul walks every instance to make it.
    pub(super) fn of_list(bytes: usize, instances: usize) -> Self {
        Self(Self::of_reply(bytes).0 + Duration::from_nanos(1500) * u32::try_from(instances).unwrap_or(u32::MAX))
    }

    pub fn node_pause(self) -> Duration {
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
pub(super) struct TokenBucket {
    burst: Duration,
    paid_until: Instant,
}

impl TokenBucket {
    pub fn new(burst: Duration) -> Self {
        Self { burst, paid_until: Instant::now() }
    }

    /// Returns the pause that is due.
    pub fn charge(&mut self, cost: Duration) -> Duration {
        let now = Instant::now();
        let debt =
            (self.paid_until.saturating_duration_since(now) + cost * LIST_SHARE).min(self.burst + LONGEST_LIST_PAUSE);
        self.paid_until = now + debt;
        debt.saturating_sub(self.burst)
    }
}

struct State {
    /// On our nodes.
    instances: usize,
    last_bulk_write: Option<Instant>,
    /// The highest Raft index that a bulk load has taken.
    last_bulk_index: u64,
    /// For replies of the list that changed something for imports.
    useful: TokenBucket,
    spurious: TokenBucket,
    spurious_in_a_row: u32,
    fastest_of_those: Duration,
    /// For reads that cut a pause short.
    early: TokenBucket,
    /// The last Raft index that a transaction of ours returned, and how many we have made since.
    last_index: Option<u64>,
    transactions_since: u64,
    /// When that index came.
    last_index_at: Instant,
    /// Somebody else may have written since the list was last asked for.
    has_gap: bool,
}

impl State {
    fn is_loading_bulk(&self) -> bool {
        self.last_bulk_write.is_some_and(|at| at.elapsed() < BULK_GAP)
    }
}

/// Shared by the catalog's watches. The node cache tells it what we store and write, and each watch asks it when to
/// read again.
pub struct ReadBudget {
    state: Mutex<State>,
    /// Fires when somebody else has written between two of our transactions.
    others_wrote: Notify,
}

impl ReadBudget {
    pub fn new() -> Self {
        let state = State {
            instances: 0,
            last_bulk_write: None,
            last_bulk_index: 0,
            useful: TokenBucket::new(USEFUL_BURST),
            spurious: TokenBucket::new(SPURIOUS_BURST),
            spurious_in_a_row: 0,
            fastest_of_those: Duration::MAX,
            early: TokenBucket::new(EARLY_BURST),
            last_index: None,
            transactions_since: 0,
            last_index_at: Instant::now(),
            has_gap: true,
        };
        Self { state: Mutex::new(state), others_wrote: Notify::new() }
    }

    pub fn set_instances(&self, instances: usize) {
        self.state.lock().instances = instances;
    }

    /// Each transaction takes one Raft index, though one that only deletes doesn't tell which.
    pub fn note_transaction(&self, ops: usize, index: Option<u64>) {
        let state = &mut *self.state.lock();
        if ops >= BULK_OPS {
            state.last_bulk_write = Some(Instant::now());
        }
        state.transactions_since += 1;
        let Some(index) = index.filter(|index| *index > 0) else { return };
        if state.is_loading_bulk() {
            state.last_bulk_index = state.last_bulk_index.max(index);
        }
        let expected = state.last_index.replace(index).map(|last| last.saturating_add(state.transactions_since));
        (state.transactions_since, state.last_index_at) = (0, Instant::now());
        state.has_gap |= expected.is_none_or(|expected| index > expected);
        if expected.is_some_and(|expected| index > expected) && !state.is_loading_bulk() {
            self.others_wrote.notify_one();
        }
    }

    /// The pause after reading one part of a shard. `last_change` is the catalog's index.
    pub fn shard_pause(&self, Cost(cost): Cost, last_change: u64) -> Duration {
        let state = self.state.lock();
        if last_change == state.last_bulk_index {
            return cost * SHARE_AFTER_BULK;
        }
        let Cost(sweep) = Cost::of_reply(state.instances.saturating_mul(BYTES_PER_INSTANCE));
        cost.mul_f64(LONGEST_SWEEP.div_duration_f64(sweep).clamp(LARGEST_SHARD_SHARE.into(), NODE_SHARE.into()))
    }

    /// Sleeps for `pause`. Our own churn is what makes it long, so it ends early when somebody else has written.
    pub async fn before_list_read(&self, pause: Duration, bytes: usize) {
        let early = async {
            self.others_wrote.notified().await;
            let pause = {
                let state = &mut *self.state.lock();
                state.early.charge(Cost::of_list(bytes, state.instances).0)
            };
            if !pause.is_zero() {
                sleep(pause).await;
            }
        };
        // Even a sleep of no time would cost a tick of the timer.
        if !pause.is_zero() {
            timeout(pause, early).await.ok();
        }
    }

    /// Sleeps for as long as our transactions take every Raft index, since the list can then show only our own changes.
    /// The next one has to come within about the time that a read would take.
    pub async fn while_only_we_write(&self, list_bytes: usize) {
        let latest = Instant::now() + LONGEST_LIST_PAUSE;
        let proven_until = || {
            let state = self.state.lock();
            let until = latest.min(state.last_index_at + Cost::of_list(list_bytes, state.instances).0);
            (!state.has_gap && Instant::now() < until).then_some(until)
        };
        while let Some(until) = proven_until() {
            timeout_at(until, self.others_wrote.notified()).await.ok();
        }
        self.state.lock().has_gap = false;
    }

    /// Sleeps for `pause`, and on through a bulk load: reading a node while it is being filled slows the load, and
    /// shows little but our own writes.
    pub async fn before_node_read(&self, pause: Duration) {
        sleep(pause).await;
        let latest = Instant::now() + LONGEST_BULK_PAUSE;
        while self.state.lock().is_loading_bulk() && Instant::now() < latest {
            sleep(BULK_GAP / 4).await;
        }
    }

    /// Whether the next read of the list should not block, so that its duration shows its cost.
    pub fn wants_list_measured(&self) -> bool {
        self.state.lock().spurious_in_a_row == CHURN - 1
    }

    /// The pause after a reply of the list. `useful` tells whether it changed anything for imports.
    pub fn after_list_read(&self, bytes: usize, took: Duration, useful: bool) -> Duration {
        let state = &mut *self.state.lock();
        let Cost(estimate) = Cost::of_list(bytes, state.instances);
        if useful {
            return state.useful.charge(estimate);
        }
        // Every transaction of a bulk load wakes the list, and Consul's time is better spent on the load.
        if state.is_loading_bulk() {
            return (estimate * LIST_SHARE * 5).min(LONGEST_LIST_PAUSE);
        }
        if took >= SHORTEST_WAIT {
            (state.spurious_in_a_row, state.fastest_of_those) = (0, Duration::MAX);
        } else {
            state.spurious_in_a_row = state.spurious_in_a_row.saturating_add(1);
            state.fastest_of_those = state.fastest_of_those.min(took);
        }
        // Instances on other nodes cost too, and only a measurement sees them.
        let cost = if state.spurious_in_a_row >= CHURN { state.fastest_of_those.max(estimate) } else { estimate };
        state.spurious.charge(cost)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn a_large_node_is_read_less_often_than_a_small_one() {
        let (small, large, interval) = (Cost::of_reply(1000), Cost::of_reply(5_000_000), 30_000 * MS);
        assert!(small.node_pause() < 50 * MS);
        assert!(large.node_pause() > 5000 * MS);
        assert_eq!(small.node_wait(interval), interval);
        assert!(large.node_wait(interval) > 4 * interval);
    }

    #[tokio::test(start_paused = true)]
    async fn imports_are_not_held_back_until_their_burst_is_spent() {
        let budget = ReadBudget::new();
        // A list then costs 300.5 ms, and is charged ten times that.
        budget.set_instances(200_000);
        let pauses: Vec<_> = (0..30).map(|_| budget.after_list_read(0, MS, true)).collect();
        assert_eq!((pauses[18], pauses[19], pauses[29]), (Duration::ZERO, 100 * MS, LONGEST_LIST_PAUSE));
    }

    #[tokio::test(start_paused = true)]
    async fn churn_is_charged_what_reads_really_take() {
        let budget = ReadBudget::new();
        let mut pause = Duration::ZERO;
        for _ in 0..200 {
            pause = budget.after_list_read(0, 50 * MS, false);
            tokio::time::advance(pause).await;
        }
        assert_eq!(pause, 500 * MS);
        assert_eq!(budget.after_list_read(0, MS, true), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn a_sweep_of_the_shards_is_hurried_up_to_a_limit_unless_a_load_of_ours_came_last() {
        let budget = ReadBudget::new();
        let sweep = |instances: usize| {
            budget.set_instances(instances);
            budget.shard_pause(Cost::of_reply(instances * BYTES_PER_INSTANCE), 9).as_secs_f64().round().to_string()
        };
        budget.note_transaction(128, Some(8));
        assert_eq!([10_000, 100_000, 1_000_000].map(sweep), ["18", "36", "300"]);
        budget.note_transaction(3, Some(9));
        assert_eq!(sweep(100_000), "360");
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_gap_in_our_indexes_ends_a_pause_of_the_list_and_only_within_its_share() {
        let budget = ReadBudget::new();
        budget.set_instances(200_000);
        let pause_after = async |indexes: &[Option<u64>]| {
            for index in indexes {
                budget.note_transaction(1, *index);
            }
            let started = Instant::now();
            budget.before_list_read(500 * MS, 0).await;
            started.elapsed()
        };
        assert_eq!(pause_after(&[Some(7), Some(8), None, Some(10)]).await, 500 * MS);
        for index in [12, 14, 16] {
            assert_eq!(pause_after(&[Some(index)]).await, Duration::ZERO);
        }
        assert_eq!(pause_after(&[Some(18)]).await, 500 * MS);
    }

    #[tokio::test(start_paused = true)]
    async fn the_list_is_not_read_while_our_transactions_follow_each_other_without_a_gap() {
        let budget = ReadBudget::new();
        // A list then costs 20 ms.
        budget.set_instances(13_000);
        let pause_amid = async |indexes: Vec<u64>| {
            let started = Instant::now();
            budget.note_transaction(1, Some(indexes[0]));
            let writes = async {
                for index in &indexes[1..] {
                    sleep(10 * MS).await;
                    budget.note_transaction(1, Some(*index));
                }
            };
            let pause = async {
                budget.while_only_we_write(0).await;
                started.elapsed()
            };
            tokio::join!(pause, writes).0
        };
        assert_eq!(pause_amid(vec![1]).await, Duration::ZERO);
        assert_eq!(pause_amid(vec![2, 3, 4]).await, 40 * MS);
        assert_eq!(pause_amid(vec![5, 6, 8, 9]).await, 20 * MS);
        assert_eq!(pause_amid((10..500).collect()).await, LONGEST_LIST_PAUSE);
    }

    #[tokio::test(start_paused = true)]
    async fn a_bulk_load_slows_both_watches_but_no_import() {
        let (budget, started) = (ReadBudget::new(), Instant::now());
        budget.note_transaction(128, None);
        assert!(!budget.after_list_read(0, MS, false).is_zero());
        assert!(budget.after_list_read(0, MS, true).is_zero());
        budget.before_node_read(MS).await;
        assert!(started.elapsed() >= BULK_GAP);
    }
}
