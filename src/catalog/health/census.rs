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
/// They get this part of a core once that is spent.
const SPURIOUS_SHARE: u32 = 20;

/// It belongs to the poller of one site.
pub struct Census {
    useful: TokenBucket,
    spurious: TokenBucket,
    /// The cost of a read. A slower one may only have waited for its turn.
    fastest: Option<Duration>,
    /// The end of the pause that the last read has earned.
    not_before: Instant,
    has_failed: bool,
}

impl Census {
    pub fn new() -> Self {
        let (useful, spurious) = (TokenBucket::new(USEFUL_BURST), TokenBucket::new(SPURIOUS_BURST));
        Self { useful, spurious, fastest: None, not_before: Instant::now(), has_failed: false }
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
        let pause = if !differing.is_empty() {
            self.useful.charge(cost)
        } else if self.spurious.charge(cost * 2).is_zero() {
            Duration::ZERO
        } else {
            cost * SPURIOUS_SHARE
        };
        self.not_before = Instant::now() + pause;
    }
}
