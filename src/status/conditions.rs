//! The current conditions, and the handles through which they are reported.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::Hash,
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::{info, warn};

use super::condition::{Condition, Reason};
use crate::display::printable;

/// An outage can alternate between a few causes. Each is logged once, up to this many.
const CAUSES_PER_OUTAGE: usize = 8;

#[derive(Default)]
struct Registry {
    last_id: u64,
    by_reporter: BTreeMap<u64, Arc<[Condition]>>,
    changed: watch::Sender<()>,
}

/// Everything that is wrong right now. Clones share it; only a `Reporter` changes it.
#[derive(Clone, Default)]
pub struct Conditions(Arc<Mutex<Registry>>);

impl Conditions {
    pub fn reporter(&self) -> Reporter {
        let mut registry = self.0.lock();
        registry.last_id += 1;
        Reporter { id: registry.last_id, all: self.clone(), current: Arc::default(), logged_causes: Vec::new() }
    }

    /// Sorted by subject, and without repeats: several watches can meet the same outage.
    pub fn list(&self) -> Vec<Condition> {
        let (registry, mut seen) = (self.0.lock(), HashSet::new());
        let all = registry.by_reporter.values().flat_map(|conditions| conditions.iter());
        let mut list: Vec<_> = all.filter(|condition| seen.insert(*condition)).cloned().collect();
        list.sort_by(|a, b| a.subject.cmp(&b.subject));
        list
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.lock().changed.subscribe()
    }
}

/// The conditions of whoever holds it. Dropping it withdraws them without a log line, as on losing the Lease.
pub struct Reporter {
    id: u64,
    all: Conditions,
    current: Arc<[Condition]>,
    logged_causes: Vec<Condition>,
}

impl Reporter {
    /// Replaces its conditions. Each is logged when it appears and when it ends, never in between.
    pub fn set(&mut self, conditions: impl IntoIterator<Item = Condition>) {
        let conditions: Vec<_> = conditions.into_iter().collect();
        if *conditions == *self.current {
            return;
        }
        let mut registry = self.all.0.lock();
        for condition in conditions.iter().filter(|condition| !self.current.contains(condition)) {
            if matches!(condition.reason, Reason::Unavailable | Reason::Degraded) {
                if self.logged_causes.contains(condition) || self.logged_causes.len() >= CAUSES_PER_OUTAGE {
                    continue;
                }
                self.logged_causes.push(condition.clone());
            }
            warn!(reason = <&str>::from(condition.reason), "{}", printable(&condition.to_string()));
        }
        for ended in self.current.iter().filter(|old| conditions.iter().all(|new| new.subject != old.subject)) {
            info!("{}: no longer {}", printable(&ended.subject.to_string()), ended.reason);
        }
        registry.changed.send_replace(());
        self.current = conditions.into();
        if self.current.is_empty() {
            self.logged_causes.clear();
            registry.by_reporter.remove(&self.id);
        } else {
            registry.by_reporter.insert(self.id, self.current.clone());
        }
    }

    pub fn clear(&mut self) {
        self.set(None);
    }

    pub fn is_clear(&self) -> bool {
        self.current.is_empty()
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.all.0.lock().by_reporter.remove(&self.id);
    }
}

/// A `Reporter` for each key that has conditions. The others cost nothing.
pub struct KeyedReporter<K> {
    all: Conditions,
    by_key: HashMap<K, Reporter>,
}

impl<K: Hash + Eq + Clone> KeyedReporter<K> {
    pub fn new(all: &Conditions) -> Self {
        Self { all: all.clone(), by_key: HashMap::new() }
    }

    /// Those that have conditions.
    pub fn keys(&self) -> Vec<K> {
        self.by_key.keys().cloned().collect()
    }

    pub fn set(&mut self, key: &K, conditions: impl IntoIterator<Item = Condition>) {
        let mut conditions = conditions.into_iter().peekable();
        if conditions.peek().is_some() {
            self.by_key.entry(key.clone()).or_insert_with(|| self.all.reporter()).set(conditions);
        } else if let Some(mut ended) = self.by_key.remove(key) {
            ended.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        object_key::ObjectKey,
        status::{
            condition::{Condition, Reason, Subject},
            diagnosis::Diagnosis,
        },
    };

    fn bad_weight() -> Condition {
        let web = Subject::Service(ObjectKey::new("shop", "web"), "1".into());
        Condition::new(web, Reason::Invalid, Diagnosis::new("bad weight").with_fix("correct it"))
    }

    #[test]
    fn a_condition_is_a_change_when_it_starts_and_when_it_ends() {
        let conditions = Conditions::default();
        let (mut changes, mut reporter) = (conditions.changes(), conditions.reporter());
        let sets = [Some(bad_weight()), Some(bad_weight()), None, None].map(|condition| {
            reporter.set(condition);
            changes.borrow_and_update().has_changed()
        });
        assert_eq!(sets, [true, false, true, false]);
    }

    #[test]
    fn a_shared_condition_is_listed_once_until_its_last_reporter_goes() {
        let conditions = Conditions::default();
        let mut reporters = vec![conditions.reporter(), conditions.reporter()];
        for reporter in &mut reporters {
            reporter.set([bad_weight()]);
        }
        let json = r#"[{"subject":"Service shop/web","reason":"invalid","message":"bad weight; correct it"}]"#;
        while !reporters.is_empty() {
            assert_eq!(serde_json::to_string(&conditions.list()).unwrap(), json);
            reporters.pop();
        }
        assert!(conditions.list().is_empty());
    }
}
