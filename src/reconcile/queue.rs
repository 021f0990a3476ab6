//! The keys that a controller has to look at, and when.

use std::{
    collections::{HashMap, VecDeque},
    hash::Hash,
    time::Duration,
};

use futures::FutureExt;
use tokio::time::{Instant, sleep_until};

use super::{
    conflicts::Conflicts,
    retries::Retries,
    trigger::{Lane, Trigger},
};
use crate::status::Liveness;

/// One controller's work, for as long as it leads. A key waits at most once however often it is added, and is never
/// handed out while it is in flight. `P` is a part of a key, by which conflicts are told.
pub struct WorkQueue<K, P> {
    waiting: HashMap<K, Trigger>,
    /// By `Lane`. A key that has moved to a faster lane is skipped in the slower one.
    lanes: [VecDeque<K>; 3],
    /// With what has triggered each of them meanwhile.
    in_flight: HashMap<K, Option<Trigger>>,
    retries: Retries<K>,
    conflicts: Conflicts<K, P>,
    resync_interval: Duration,
    next_resync: Instant,
}

impl<K: Hash + Eq + Clone, P: Hash + Eq> WorkQueue<K, P> {
    pub fn new(resync_interval: Duration) -> Self {
        Self {
            waiting: HashMap::new(),
            lanes: Default::default(),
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
            self.lanes[trigger.lane() as usize].push_back(key.clone());
        }
        self.waiting.insert(key, merged(earlier));
    }

    /// The oldest key of the fastest lane, down to `slowest`.
    pub fn pop(&mut self, slowest: Lane) -> Option<(K, Trigger)> {
        loop {
            let key = self.lanes[..=slowest as usize].iter_mut().find_map(VecDeque::pop_front)?;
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
        let urgent: Vec<_> = from_fn(|| queue.pop(Lane::Retry)).collect();
        assert_eq!(urgent, [("promoted", Trigger::Event(first)), ("retry", Trigger::Retry)]);
        assert_eq!(from_fn(|| queue.pop(Lane::Bulk)).collect::<Vec<_>>(), [("load", Trigger::Load)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_in_flight_comes_again_only_when_it_is_finished() {
        let mut queue = queue();
        queue.start(&"web");
        queue.add("web", Trigger::Drift);
        assert_eq!((queue.pop(Lane::Bulk), queue.pending()), (None, 1));
        assert_eq!(queue.finish(&"web"), Some(Trigger::Drift));
        assert_eq!(queue.pop(Lane::Bulk), Some(("web", Trigger::Drift)));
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
            assert_eq!((queue.pop(Lane::Bulk), queue.pending()), (Some((key, Trigger::Retry)), 0));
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
