//! Finds the services that have gained or lost an instance by one read, where a sweep takes one for each service.
//!
//! That read is internal to Consul's UI, so it only says whom to read first. Without it, the sweep still finds everything.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::cache::HealthCache;
use crate::{
    catalog::budget::{TokenBucket, list_wait},
    consul::{Consul, Headcount, Site},
};

/// A shorter sweep is soon done by itself.
const SHORTEST_SWEEP: Duration = Duration::from_millis(50);
/// How far the reads that find something may run ahead of their share, as in a rollout.
const USEFUL_BURST: Duration = Duration::from_mins(1);
/// The others follow a change that the last read has shown already, or one that nobody imports, such as our own exports.
const SPURIOUS_BURST: Duration = Duration::from_secs(15);
/// At least so many of them fit in, however large the catalog: the sweep may well have been quicker.
const SPURIOUS_READS: u32 = 3;
/// They get this part of a core once that is spent.
const SPURIOUS_SHARE: u32 = 20;

/// It belongs to the poller of one site.
pub struct Census {
    useful: TokenBucket,
    spurious_paid_until: Instant,
    /// The cost of a read. A slower one may only have waited for its turn.
    fastest: Option<Duration>,
    /// The end of the pause that the last read has earned.
    not_before: Instant,
    has_failed: bool,
}

impl Census {
    pub fn new() -> Self {
        let (useful, now) = (TokenBucket::new(USEFUL_BURST), Instant::now());
        Self { useful, spurious_paid_until: now, fastest: None, not_before: now, has_failed: false }
    }

    /// Its cost grows with the whole catalog, and that of a `sweep` only with what is followed.
    pub fn beats(&self, sweep: Duration) -> bool {
        let is_resting = self.has_failed && Instant::now() < self.not_before;
        !is_resting && sweep > SHORTEST_SWEEP.max(self.fastest.unwrap_or_default())
    }

    /// Wakes the followers whose services differ.
    pub async fn take(&mut self, site: &Site, connection: &Consul, cache: &HealthCache) {
        let pause = self.not_before.saturating_duration_since(Instant::now());
        if !pause.is_zero() {
            sleep(pause).await;
        }
        let started = Instant::now();
        let counts = connection.headcounts(site).await;
        self.has_failed = counts.is_err();
        let Ok(counts) = counts else {
            self.not_before = Instant::now() + list_wait(cache.interval);
            return;
        };
        let cost = *self.fastest.insert(self.fastest.unwrap_or(Duration::MAX).min(started.elapsed()));
        let differing: Vec<_> = {
            let store = cache.store();
            let here = store.known.iter().filter(|(service, _)| service.site == *site);
            here.filter(|(service, health)| {
                counts.get(&service.name).copied().unwrap_or_default() != Headcount::of(&health.members)
            })
            .map(|(service, _)| service.clone())
            .collect()
        };
        for service in &differing {
            cache.read_again(service);
        }
        let pause = if differing.is_empty() { self.charge_spurious(cost) } else { self.useful.charge(cost) };
        self.not_before = Instant::now() + pause;
    }

    /// Returns the pause that is due.
    fn charge_spurious(&mut self, cost: Duration) -> Duration {
        let (now, price) = (Instant::now(), cost * SPURIOUS_SHARE);
        let debt = self.spurious_paid_until.saturating_duration_since(now) + price;
        self.spurious_paid_until = now + debt;
        debt.saturating_sub(SPURIOUS_BURST.max(price * SPURIOUS_READS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_reads_that_keep_finding_nothing_earn_a_pause_even_in_a_large_catalog() {
        let (mut census, mut pauses) = (Census::new(), Vec::new());
        for _ in 0..5 {
            let pause = census.charge_spurious(Duration::from_secs(1));
            pauses.push(pause.as_secs());
            sleep(pause).await;
        }
        assert_eq!(pauses, [0, 0, 0, 20, 20]);

        sleep(Duration::from_mins(1)).await;
        assert_eq!(census.charge_spurious(Duration::from_secs(1)), Duration::ZERO);
    }
}
