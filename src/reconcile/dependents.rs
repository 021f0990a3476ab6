//! Which keys to plan again when something that they were planned from changes.

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
    marker::PhantomData,
    sync::Arc,
};

use ahash::RandomState;

/// What the last plan of each key `K` depended on, so that a change wakes only those keys.
///
/// Only a hash of each dependency `D` is kept, which saves most of the memory. A collision costs one needless plan.
pub struct Dependents<D, K> {
    by_key: HashMap<Arc<K>, Box<[u64]>>,
    /// `None` sorts before every key, and is only there to start a range.
    by_dependency: BTreeSet<(u64, Option<Arc<K>>)>,
    hasher: RandomState,
    of: PhantomData<fn(D)>,
}

impl<D: Hash, K: Hash + Ord + Clone> Dependents<D, K> {
    pub fn new() -> Self {
        Self { by_key: HashMap::new(), by_dependency: BTreeSet::new(), hasher: RandomState::new(), of: PhantomData }
    }

    pub fn set(&mut self, key: &K, dependencies: &[D]) {
        let hashes: Box<[_]> = dependencies.iter().map(|dependency| self.hasher.hash_one(dependency)).collect();
        if self.by_key.get(key).map_or(&[][..], |known| known) == &*hashes {
            return;
        }
        let (key, old) = self.by_key.remove_entry(key).unwrap_or_else(|| (Arc::new(key.clone()), Box::default()));
        for hash in old {
            self.by_dependency.remove(&(hash, Some(key.clone())));
        }
        self.by_dependency.extend(hashes.iter().map(|hash| (*hash, Some(key.clone()))));
        if !hashes.is_empty() {
            self.by_key.insert(key, hashes);
        }
    }

    /// Those whose last plan depended on anything.
    pub fn keys(&self) -> Vec<K> {
        self.by_key.keys().map(|key| K::clone(key)).collect()
    }

    pub fn of(&self, dependency: &D) -> Vec<K> {
        let wanted = self.hasher.hash_one(dependency);
        let entries = self.by_dependency.range((wanted, None)..).take_while(|(hash, _)| *hash == wanted);
        entries.filter_map(|(_, key)| key.as_deref().cloned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_plan_counts() {
        let mut dependents = Dependents::new();
        dependents.set(&"web", &[1, 2]);
        dependents.set(&"db", &[2]);
        assert_eq!(dependents.of(&2), ["db", "web"]);
        dependents.set(&"web", &[1]);
        dependents.set(&"db", &[]);
        assert_eq!((dependents.of(&1), dependents.of(&2)), (vec!["web"], vec![]));
        assert_eq!((dependents.by_key.len(), dependents.by_dependency.len()), (1, 1));
    }
}
