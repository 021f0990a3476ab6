//! Keeps one service current.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{
    cache::HealthCache,
    coverage::{Earlier, FilterHeaders, assess},
    shared_backoff::SharedBackoff,
};
use crate::{
    catalog::budget::{Cost, TokenBucket},
    consul::{Answer, Blocking, Consul, ImportedInstance, ServiceRef},
    servers::Error,
    status::Diagnosis,
};

/// How far one service's reads may run ahead of their share. Only a large one that keeps changing gets that far.
const BURST: Duration = Duration::from_secs(5);
/// A query that comes back sooner than this with nothing new was not held at all.
const SHORTEST_HOLD: Duration = Duration::from_millis(500);
const UNHELD_BEFORE_POLLING: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Each service has a blocking query.
    Watch,
    /// Each is read when the poller says so.
    Poll,
}

/// One task of a session. Only it reads its service, so replies can't overtake each other.
pub struct Follower {
    pub service: ServiceRef,
    pub mode: Mode,
    pub cache: Arc<HealthCache>,
    pub connection: Arc<Consul>,
    pub backoff: Arc<SharedBackoff>,
    pub filter_headers: Arc<FilterHeaders>,
    pub wake: Arc<Notify>,
}

impl Follower {
    /// Ends when the service is no longer needed.
    pub async fn run(self) {
        let (mut next_index, mut bucket, mut unheld) = (None, TokenBucket::new(BURST), 0);
        while self.cache.is_needed(&self.service) {
            let (wait, sent) = (self.cache.wait(&self.service), Instant::now());
            let asked = next_index.take();
            let outcome = match asked {
                None => Box::pin(self.backoff.read(self.read(None))).await,
                Some(index) => tokio::select! {
                    outcome = self.read(Some(Blocking { index, wait })) => {
                        outcome.inspect_err(|error| self.backoff.note(error))
                    }
                    () = self.wake.notified() => continue,
                },
            };
            let (index, cost) = match outcome {
                Ok(read) => read,
                Err(error) if error.blames_request() => {
                    self.cache.refuse(&self.service, &error);
                    sleep(self.cache.wait(&self.service)).await;
                    continue;
                }
                Err(_) => continue,
            };
            // A restore ends a query early with the old data, and the true index may be lower.
            let ended_early = asked.is_some_and(|asked| index <= asked) && sent.elapsed() < wait;
            self.cache.finish_read(&self.service, sent, ended_early);
            if asked.is_some() {
                unheld = if ended_early && sent.elapsed() < SHORTEST_HOLD { unheld + 1 } else { 0 };
            }
            if unheld >= UNHELD_BEFORE_POLLING {
                self.backoff.give_up_watching(Diagnosis::new("blocking queries come back at once"));
                sleep(wait).await;
            }
            let pause = bucket.charge(cost.0);
            if !pause.is_zero() {
                sleep(pause).await;
            }
            match self.mode {
                // Consul doesn't block on index 0.
                Mode::Watch => next_index = (!ended_early).then_some(index.max(1)),
                Mode::Poll => {
                    let spread = self.cache.wait(&self.service).mul_f64(1.0 - fastrand::f64() / 2.0);
                    timeout(spread, self.wake.notified()).await.ok();
                }
            }
        }
    }

    /// Puts the reply into the cache, and returns its index.
    async fn read(&self, blocking: Option<Blocking>) -> Result<(u64, Cost), Error> {
        let reply = self.connection.members(&self.service, blocking).await?;
        Box::pin(self.take_in(reply)).await
    }

    async fn take_in(&self, reply: Answer<Box<[ImportedInstance]>>) -> Result<(u64, Cost), Error> {
        let earlier = self.cache.store().known.get(&self.service).map(Earlier::new);
        let health = assess(&self.cache.consul, &self.filter_headers, &self.service, earlier, reply).await?;
        let read = (health.index, Cost::of_reply(health.bytes));
        self.cache.put(&self.service, health);
        Ok(read)
    }
}
