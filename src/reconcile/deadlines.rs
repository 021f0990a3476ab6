//! Keys that are to be planned again at a given time.

use std::collections::BTreeSet;

use tokio::time::Instant;

/// A key may have several.
pub struct Deadlines<K>(BTreeSet<(Instant, K)>);

impl<K> Default for Deadlines<K> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Ord> Deadlines<K> {
    pub fn add(&mut self, due: Instant, key: K) {
        self.0.insert((due, key));
    }

    pub fn remove(&mut self, due: Instant, key: K) {
        self.0.remove(&(due, key));
    }

    pub fn next(&self) -> Option<Instant> {
        self.0.first().map(|(due, _)| *due)
    }

    /// The earliest, if its time has come.
    pub fn take_due(&mut self) -> Option<(Instant, K)> {
        self.next().filter(|due| *due <= Instant::now())?;
        self.0.pop_first()
    }
}
