//! Lets a controller remove whole names only once it is known how many one comparison removes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, mem,
};

use tracing::warn;

use super::{
    limit::{Comparison, Loss, RemovalLimit, summarise},
    preflight::Preflight,
};
use crate::{display::printable, status::Reporter};

/// The controller tells it of every plan, and has it judge whenever no key waits. Without a limit it only warns.
pub struct Limiter<'a, K> {
    first: &'a Preflight,
    /// Those that wait to be judged, or are held.
    losses: BTreeMap<K, Loss>,
    /// Those that may go, for as long as their plans ask for that.
    cleared: BTreeSet<K>,
    /// Counted before the comparison, since names that it adds must not water down those that it removes.
    total: Option<usize>,
    is_due: bool,
    reporter: Reporter,
}

impl<'a, K: Ord + Clone + fmt::Display> Limiter<'a, K> {
    pub fn new(first: &'a Preflight) -> Self {
        let reporter = first.status.conditions.reporter();
        Self { first, losses: BTreeMap::new(), cleared: BTreeSet::new(), total: None, is_due: true, reporter }
    }

    /// Everything is about to be compared, and the side has this many names of ours.
    pub fn begin(&mut self, total: usize) {
        self.is_due = true;
        if self.losses.is_empty() {
            self.total = Some(total);
        }
        // A first install has nothing to lose, and need not wait for its whole load.
        if self.first.limit.is_some_and(|limit| !limit.is_exceeded(total, total)) {
            self.first.conclude(None);
        }
    }

    pub fn may_remove(&self, name: &K) -> bool {
        self.first.limit.is_none() || self.cleared.contains(name)
    }

    pub fn is_counting(&self, name: &K) -> bool {
        self.losses.contains_key(name)
    }

    /// For a name whose source was seen to go.
    pub fn exempt(&mut self, name: &K) {
        self.is_due |= self.losses.remove(name).is_some();
        self.cleared.insert(name.clone());
    }

    /// Takes in a plan. `total` counts the names of ours.
    pub fn observe(&mut self, name: &K, loss: Option<Loss>, total: impl FnOnce() -> usize) {
        let earlier = self.losses.get(name).copied();
        match loss {
            // Without a limit it has been removed by now, and still has to be counted.
            None if self.first.limit.is_none() && earlier == Some(Loss::Certain) => {}
            None => {
                self.cleared.remove(name);
                self.is_due |= self.losses.remove(name).is_some();
            }
            Some(_) if self.cleared.contains(name) || loss <= earlier => {}
            Some(loss) => {
                self.total.get_or_insert_with(total);
                self.losses.insert(name.clone(), loss);
                self.is_due = true;
            }
        }
    }

    pub fn is_due(&self) -> bool {
        self.is_due
    }

    /// Returns the names that may go now, to be planned again. `explain` gives the causes for those that are held.
    pub fn judge(&mut self, explain: impl FnOnce(&[&K]) -> BTreeMap<K, String>) -> Vec<K> {
        let Preflight { side, limit, ref status, .. } = *self.first;
        let total = self.total.unwrap_or_default();
        let certain: Vec<_> =
            self.losses.iter().filter(|(_, loss)| **loss == Loss::Certain).map(|(name, _)| name).collect();
        self.is_due = false;
        let exceeded = limit.filter(|limit| limit.is_exceeded(certain.len(), total));
        let could_exceed = |limit: RemovalLimit| limit.is_exceeded(self.losses.len(), total);
        let answers_matter = limit.is_some_and(could_exceed) || could_exceed(RemovalLimit::HALF);
        if exceeded.is_none() && certain.len() < self.losses.len() && answers_matter {
            return Vec::new();
        }
        let hold = exceeded.and_then(|limit| Comparison { side, total, lost: explain(&certain) }.hold(limit));
        self.first.conclude(hold.as_ref());
        self.reporter.set(hold);
        if exceeded.is_some() {
            return Vec::new();
        }
        if RemovalLimit::HALF.is_exceeded(certain.len(), total) {
            let summary = summarise(side, certain.iter(), total);
            warn!("one comparison removes {}; -removal-limit=30% would hold that", printable(&summary));
            status.metrics.note_mass_removal(side);
        }
        self.total = None;
        let released: Vec<_> = mem::take(&mut self.losses).into_keys().collect();
        self.cleared.extend(released.iter().cloned());
        released
    }
}
