//! A map that takes both whole replies and our own writes, although nothing tells which of two is newer.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    sync::{Arc, Weak},
};

use ahash::AHashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

/// A read that has been sent. It collects the keys that change here until its reply is merged.
pub struct OpenRead<K>(Arc<Mutex<HashSet<K>>>);

/// A cached copy of one part of a node. A key that we wrote while a read was open keeps our value over that reply's.
pub struct MergeMap<K, V> {
    rows: AHashMap<K, V>,
    open_reads: Vec<Weak<Mutex<HashSet<K>>>>,
    last_merge: Option<Instant>,
}

pub struct Merge<K, V> {
    /// With the value from before.
    pub changed: Vec<(K, Option<V>)>,
    /// The reply contradicts something newer than its request, so only another read can tell who is right.
    pub ambiguous: bool,
}

impl<K, V> Default for MergeMap<K, V> {
    fn default() -> Self {
        Self { rows: AHashMap::new(), open_reads: Vec::new(), last_merge: None }
    }
}

impl<K: Hash + Eq + Clone, V: PartialEq> MergeMap<K, V> {
    pub fn rows(&self) -> &AHashMap<K, V> {
        &self.rows
    }

    /// To be called before the read is sent.
    pub fn begin_read(&mut self) -> OpenRead<K> {
        let read = OpenRead(Arc::default());
        self.open_reads.retain(|read| read.strong_count() > 0);
        self.open_reads.push(Arc::downgrade(&read.0));
        read
    }

    pub fn merge(&mut self, read: OpenRead<K>, reply: HashMap<K, V>) -> Merge<K, V> {
        let touched = Arc::into_inner(read.0).map(Mutex::into_inner).unwrap_or_default();
        let gone: Vec<_> =
            self.rows.keys().filter(|key| !reply.contains_key(key)).map(|key| (key.clone(), None)).collect();
        let mut merge = Merge { changed: Vec::new(), ambiguous: false };
        let growth = reply.len().saturating_sub(self.rows.len());
        self.rows.reserve(growth);
        for (key, value) in gone.into_iter().chain(reply.into_iter().map(|(key, value)| (key, Some(value)))) {
            if self.rows.get(&key) == value.as_ref() {
                continue;
            }
            if touched.contains(&key) {
                merge.ambiguous = true;
            } else {
                merge.changed.push((key.clone(), self.set(key, value)));
            }
        }
        self.last_merge = Some(Instant::now());
        merge
    }

    /// Whether a reply that came while a write was under way may be newer than that write's result.
    pub fn may_be_newer(&self, key: &K, written: Option<&V>, sent: Instant) -> bool {
        self.last_merge.is_some_and(|merged| merged >= sent) && self.rows.get(key) != written
    }

    /// Returns the value from before.
    pub fn set(&mut self, key: K, value: Option<V>) -> Option<V> {
        for read in self.open_reads.iter().filter_map(Weak::upgrade) {
            read.lock().insert(key.clone());
        }
        match value {
            Some(value) => self.rows.insert(key, value),
            None => self.rows.remove(&key),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::advance;

    use super::*;

    fn reply<const N: usize>(rows: [(&'static str, u8); N]) -> HashMap<&'static str, u8> {
        rows.into()
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_reply_undoes_no_write() {
        let mut map = MergeMap::default();
        map.set("deleted", Some(1));
        let slow = map.begin_read();
        map.set("deleted", None);
        map.set("added", Some(2));
        let merge = map.merge(slow, reply([("deleted", 1), ("foreign", 3)]));
        assert!(merge.ambiguous);
        assert_eq!(merge.changed, [("foreign", None)]);
        assert_eq!(map.rows(), &AHashMap::from([("added", 2), ("foreign", 3)]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_reply_that_shows_our_write_is_not_ambiguous() {
        let mut map = MergeMap::default();
        let read = map.begin_read();
        map.set("web", Some(1));
        let merge = map.merge(read, reply([("web", 1)]));
        assert!(!merge.ambiguous);
        assert!(merge.changed.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn the_read_after_an_ambiguous_one_decides() {
        let mut map = MergeMap::default();
        let read = map.begin_read();
        map.set("web", Some(1));
        assert!(map.merge(read, reply([])).ambiguous);
        let again = map.begin_read();
        assert_eq!(map.merge(again, reply([])).changed, [("web", Some(1))]);
    }

    #[tokio::test(start_paused = true)]
    async fn of_two_open_reads_the_slower_undoes_nothing() {
        let mut map = MergeMap::default();
        let (slow, fast) = (map.begin_read(), map.begin_read());
        map.merge(fast, reply([("web", 2)]));
        assert!(map.merge(slow, reply([("web", 1)])).ambiguous);
        assert_eq!(map.rows(), &AHashMap::from([("web", 2)]));
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_reply_during_a_write_may_be_newer() {
        let mut map = MergeMap::default();
        let early = Instant::now();
        let read = map.begin_read();
        map.merge(read, reply([("web", 3)]));
        advance(Duration::from_millis(1)).await;
        assert!(map.may_be_newer(&"web", Some(&2), early));
        assert!(!map.may_be_newer(&"web", Some(&3), early));
        assert!(!map.may_be_newer(&"web", Some(&2), Instant::now()));
    }
}
