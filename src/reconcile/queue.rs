//! The keys that a controller has to look at, and when.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    hash::Hash,
    ops::Bound,
    time::Duration,
};

use compact_str::CompactString;
use futures::FutureExt;
use tokio::time::{Instant, sleep_until};

use super::{
    conflicts::Conflicts,
    retries::Retries,
    trigger::{Lane, Trigger},
};
use crate::{consul::ServiceName, object_key::ObjectKey, status::Liveness};

/// Of this many writes in a row, one is for retries and one for bulk work, if those wait.
const TURNS: u32 = 8;

pub trait Key: Hash + Eq + Clone {
    /// Namespaces take turns within each lane.
    fn namespace(&self) -> &str;
}

impl Key for ObjectKey {
    fn namespace(&self) -> &str {
        &self.namespace
    }
}

impl Key for ServiceName {
    fn namespace(&self) -> &str {
        self.namespace.as_str()
    }
}

/// The keys of one lane, in the order of their arrival within each namespace.
struct RoundRobin<K> {
    by_namespace: BTreeMap<CompactString, VecDeque<K>>,
    last: CompactString,
}

impl<K> Default for RoundRobin<K> {
    fn default() -> Self {
        Self { by_namespace: BTreeMap::new(), last: CompactString::default() }
    }
}

impl<K: Key> RoundRobin<K> {
    fn push(&mut self, key: K) {
        self.by_namespace.entry(key.namespace().into()).or_default().push_back(key);
    }

    fn pop(&mut self, admits: &impl Fn(&str) -> bool) -> Option<K> {
        let later = self.by_namespace.range::<CompactString, _>((Bound::Excluded(&self.last), Bound::Unbounded));
        let earlier = self.by_namespace.range::<CompactString, _>(..=&self.last);
        self.last = later.chain(earlier).map(|(namespace, _)| namespace).find(|namespace| admits(namespace))?.clone();
        let keys = self.by_namespace.get_mut(&self.last)?;
        let key = keys.pop_front();
        if keys.is_empty() {
            self.by_namespace.remove(&self.last);
        }
        key
    }

    fn is_empty(&self) -> bool {
        self.by_namespace.is_empty()
    }
}

/// One controller's work, for as long as it leads. A key waits at most once however often it is added, and is never
/// handed out while it is in flight. Each lane and each namespace gets its turn. `P` is a part of a key, by which
/// conflicts are told.
pub struct WorkQueue<K, P> {
    waiting: HashMap<K, Trigger>,
    /// By `Lane`. A key that has moved to a faster lane is skipped in the slower one.
    lanes: [RoundRobin<K>; 3],
    /// How many keys have been started since the slower lanes were last empty.
    turn: u32,
    /// With what has triggered each of them meanwhile.
    in_flight: HashMap<K, Option<Trigger>>,
    retries: Retries<K>,
    conflicts: Conflicts<K, P>,
    resync_interval: Duration,
    next_resync: Instant,
}

impl<K: Key, P: Hash + Eq> WorkQueue<K, P> {
    pub fn new(resync_interval: Duration) -> Self {
        Self {
            waiting: HashMap::new(),
            lanes: Default::default(),
            turn: 0,
            in_flight: HashMap::new(),
            retries: Retries::new(),
            conflicts: Conflicts::new(),
            resync_interval,
            next_resync: Instant::now() + resync_interval,
        }
    }

    pub fn add(&mut self, key: K, trigger: Trigger) {
        let merged = |earlier: Option<Trigger>| earlier.map_or(trigger, |earlier| earlier.and(trigger));
        if let Some(meanwhile) = self.in_flight.get_mut(&key) {
            *meanwhile = Some(merged(*meanwhile));
            return;
        }
        let earlier = self.waiting.get(&key).copied();
        if earlier.is_none_or(|earlier| trigger.lane() < earlier.lane()) {
            self.lanes[trigger.lane() as usize].push(key.clone());
        }
        self.waiting.insert(key, merged(earlier));
    }

    /// The next key of the lanes down to `slowest`, from a namespace that `admits` lets through.
    pub fn pop(&mut self, slowest: Lane, admits: impl Fn(&str) -> bool) -> Option<(K, Trigger)> {
        let first = match self.turn % TURNS {
            turn if turn == TURNS / 2 - 1 => Lane::Retry,
            turn if turn == TURNS - 1 => Lane::Bulk,
            _ => Lane::Event,
        };
        loop {
            let mut lanes = [first, Lane::Event, Lane::Retry, Lane::Bulk].into_iter().filter(|lane| *lane <= slowest);
            let key = lanes.find_map(|lane| self.lanes[lane as usize].pop(&admits))?;
            if let Some(entry) = self.waiting.remove_entry(&key) {
                return Some(entry);
            }
        }
    }

    /// Out of turn, if it waits for an event.
    pub fn pop_event(&mut self, key: &K) -> Option<(K, Trigger)> {
        self.waiting.get(key).filter(|trigger| trigger.lane() == Lane::Event)?;
        self.waiting.remove_entry(key)
    }

    /// Holds back a key that was popped, until `finish`.
    pub fn start(&mut self, key: &K) {
        self.in_flight.insert(key.clone(), None);
        let slower_ones_wait = self.lanes[Lane::Retry as usize..].iter().any(|lane| !lane.is_empty());
        self.turn = if slower_ones_wait { self.turn.wrapping_add(1) } else { 0 };
    }

    /// If the key was added while in flight, it now waits again, and this returns why.
    pub fn finish(&mut self, key: &K) -> Option<Trigger> {
        let trigger = self.in_flight.remove(key)??;
        self.add(key.clone(), trigger);
        Some(trigger)
    }

    /// Adds the key again after its backoff.
    pub fn retry_later(&mut self, key: &K) {
        self.retries.schedule(key);
    }

    pub fn is_backing_off(&self, key: &K) -> bool {
        self.retries.is_scheduled(key)
    }

    /// Whether a write has to wait for the key's backoff. A real change never does.
    pub fn must_wait(&self, key: &K, trigger: Trigger) -> bool {
        self.is_backing_off(key) && trigger.lane() != Lane::Event
    }

    pub fn keeps_failing(&self, key: &K) -> bool {
        self.retries.is_persistent(key)
    }

    /// Resets the key's backoff, unless another writer contests it.
    pub fn succeeded(&mut self, key: &K) {
        if !self.is_contested(key) {
            self.retries.forget(key);
        }
    }

    /// Notes a write that was made. Without a change behind it, it is a repair, and too many of those are a conflict.
    pub fn wrote(&mut self, key: &K, part: P, trigger: Trigger) {
        if matches!(trigger, Trigger::Drift | Trigger::Retry) {
            self.was_overwritten(key, part);
        }
    }

    /// Notes that somebody else changed the part. Returns whether that is a conflict by now, which backs the key off.
    pub fn was_overwritten(&mut self, key: &K, part: P) -> bool {
        let is_conflict = self.conflicts.record(key, part);
        if is_conflict {
            self.retry_later(key);
        }
        is_conflict
    }

    pub fn forget_repairs(&mut self, key: &K, part: P) {
        self.conflicts.forget(key, part);
    }

    pub fn is_contested(&self, key: &K) -> bool {
        self.conflicts.is_contested(key)
    }

    /// Adds the keys whose backoff or conflict has ended. Returns whether it is time to compare everything again.
    pub fn poll_timers(&mut self) -> bool {
        while let Some(key) = self.retries.next_due().now_or_never() {
            self.add(key, Trigger::Retry);
        }
        let is_due = Instant::now() >= self.next_resync;
        if is_due {
            self.next_resync = Instant::now() + self.resync_interval;
            for key in self.conflicts.expire() {
                self.add(key, Trigger::Load);
            }
        }
        is_due
    }

    /// Sleeps until a timer is due, or until the controller has to show that it is alive. It is safe to cancel.
    pub async fn sleep(&mut self) {
        tokio::select! {
            key = self.retries.next_due() => self.add(key, Trigger::Retry),
            () = sleep_until(self.next_resync.min(Instant::now() + Liveness::PERIOD)) => {}
        }
    }

    pub fn is_waiting(&self, key: &K) -> bool {
        self.waiting.contains_key(key)
    }

    pub fn waiting(&self) -> impl Iterator<Item = &K> {
        self.waiting.keys()
    }

    /// How long the oldest change has waited for its turn.
    pub fn longest_wait(&self) -> Duration {
        let waited =
            |trigger: &Trigger| if let Trigger::Event(seen) = trigger { seen.elapsed() } else { Duration::ZERO };
        self.waiting.values().map(waited).max().unwrap_or_default()
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn has_bulk(&self) -> bool {
        self.has_waiting() && !self.lanes[Lane::Bulk as usize].is_empty()
    }

    /// The keys that wait, are in flight or back off.
    pub fn pending(&self) -> usize {
        self.waiting.len() + self.in_flight.len() + self.retries.scheduled()
    }

    /// Gives back the room of a large backlog.
    pub fn shrink(&mut self) {
        if self.waiting.is_empty() {
            (self.waiting, self.lanes) = Default::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter::from_fn;

    use tokio::time::sleep;

    use super::*;
    use crate::reconcile::trigger::{Lane, Trigger};

    const SECOND: Duration = Duration::from_secs(1);

    impl Key for &str {
        fn namespace(&self) -> &str {
            self.split_once('/').map_or("", |(namespace, _)| namespace)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn keys_that_keep_changing_starve_no_other_lane_or_namespace() {
        let (mut queue, event) = (queue(), Trigger::Event(Instant::now()));
        for (key, trigger) in [
            ("a/1", event),
            ("a/2", event),
            ("a/3", event),
            ("b/1", event),
            ("retry", Trigger::Retry),
            ("load", Trigger::Load),
        ] {
            queue.add(key, trigger);
        }
        let next = |()| {
            let (key, _) = queue.pop(Lane::Bulk, |_| true).unwrap();
            queue.start(&key);
            queue.finish(&key);
            if key.starts_with("a/") {
                queue.add(key, event);
            }
            key
        };
        assert_eq!([(); 8].map(next), ["a/1", "b/1", "a/2", "retry", "a/3", "a/1", "a/2", "load"]);
        assert_eq!(queue.pop(Lane::Bulk, |namespace| namespace != "a"), None);
    }

    fn queue() -> WorkQueue<&'static str, u8> {
        WorkQueue::new(100 * SECOND)
    }

    #[tokio::test(start_paused = true)]
    async fn keys_come_once_by_lane_and_keep_the_time_of_their_first_event() {
        let (mut queue, first) = (queue(), Instant::now());
        queue.add("load", Trigger::Load);
        queue.add("promoted", Trigger::Drift);
        queue.add("retry", Trigger::Retry);
        for at in [first, first + SECOND] {
            queue.add("promoted", Trigger::Event(at));
        }
        let urgent: Vec<_> = from_fn(|| queue.pop(Lane::Retry, |_| true)).collect();
        assert_eq!(urgent, [("promoted", Trigger::Event(first)), ("retry", Trigger::Retry)]);
        assert_eq!(from_fn(|| queue.pop(Lane::Bulk, |_| true)).collect::<Vec<_>>(), [("load", Trigger::Load)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_in_flight_comes_again_only_when_it_is_finished() {
        let mut queue = queue();
        queue.start(&"web");
        queue.add("web", Trigger::Drift);
        assert_eq!((queue.pop(Lane::Bulk, |_| true), queue.pending()), (None, 1));
        assert_eq!(queue.finish(&"web"), Some(Trigger::Drift));
        assert_eq!(queue.pop(Lane::Bulk, |_| true), Some(("web", Trigger::Drift)));
    }

    #[tokio::test(start_paused = true)]
    async fn each_key_has_its_own_backoff_which_success_resets() {
        let mut queue = queue();
        let mut next_retry = async |key, succeeded| {
            if succeeded {
                queue.succeeded(&key);
            }
            let start = Instant::now();
            queue.retry_later(&key);
            assert!(queue.must_wait(&key, Trigger::Drift));
            assert!(!queue.must_wait(&key, Trigger::Event(start)));
            queue.sleep().await;
            assert_eq!((queue.pop(Lane::Bulk, |_| true), queue.pending()), (Some((key, Trigger::Retry)), 0));
            start.elapsed()
        };
        for _ in 0..3 {
            next_retry("web", false).await;
        }
        assert!(next_retry("web", false).await >= 4 * SECOND);
        assert!(next_retry("db", false).await < 2 * SECOND);
        assert!(next_retry("web", true).await < 2 * SECOND);
    }

    #[tokio::test(start_paused = true)]
    async fn five_repairs_of_one_part_are_a_conflict_until_a_quiet_minute_has_passed() {
        let mut queue = queue();
        for part in 0..9 {
            queue.wrote(&"web", part, Trigger::Drift);
            queue.wrote(&"web", 0, Trigger::Event(Instant::now()));
        }
        for _ in 0..4 {
            assert!(!queue.is_contested(&"web"));
            queue.wrote(&"web", 0, Trigger::Drift);
        }
        queue.succeeded(&"web");
        assert!(queue.is_contested(&"web"));
        assert!(queue.is_backing_off(&"web"));
        sleep(100 * SECOND).await;
        assert!(queue.poll_timers());
        assert!(!queue.is_contested(&"web"));
        assert!(queue.is_waiting(&"web"));
    }
}
