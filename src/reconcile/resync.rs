//! Spreads the periodic comparison of a large installation over several intervals.

use std::hash::Hash;

use ahash::RandomState;

/// So many instances or names are compared in each interval, as long as that takes no more than `MOST_TURNS`.
const AT_ONCE: usize = 10_000;
/// Nodes that no plan has asked for in ten intervals are dropped.
const MOST_TURNS: u64 = 8;

/// Says which keys are compared again in each interval. That is only a second look at the caches, and no change waits for it.
#[derive(Default)]
pub struct Resync {
    turn: u64,
    hasher: RandomState,
}

impl Resync {
    /// Starts the next turn, and returns whether a key belongs to it.
    pub fn next<K: Hash>(&mut self, size: usize) -> impl Fn(&K) -> bool + use<K> {
        self.turn += 1;
        // With powers of two, no key is passed over when the size changes.
        let turns = (size.div_ceil(AT_ONCE) as u64).clamp(1, MOST_TURNS).next_power_of_two();
        let (hasher, turn) = (self.hasher.clone(), self.turn % turns);
        move |key| hasher.hash_one(key) % turns == turn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_has_its_turn_however_the_size_changes() {
        let mut resync = Resync::default();
        assert!((0..100).all(|key| resync.next(AT_ONCE)(&key)));
        let turns = [11, 90, 30, 900, 25, 50, 19, 70].map(|thousands| resync.next(thousands * 1000));
        assert!((0..1000).all(|key| turns.iter().any(|is_due| is_due(&key))));
        assert!((0..1000).filter(&turns[3]).count() < 250);
    }
}
