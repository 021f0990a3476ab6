//! Keeps one service current.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    cache::{HealthCache, Wake},
    coverage::{Earlier, Inquiries, assess},
    shared_backoff::SharedBackoff,
};
use crate::{
    catalog::{
        budget::{Cost, TokenBucket},
        query::BlockingQuery,
    },
    consul::{Answer, Blocking, Consul, ImportedInstance, ServiceRef},
    servers::Error,
    status::Diagnosis,
};

/// How far one service's reads may run ahead of their share. Only a large one that keeps changing gets that far.
const BURST: Duration = Duration::from_secs(5);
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
    pub inquiries: Arc<Inquiries>,
    pub wake: Arc<Wake>,
}

impl Follower {
    /// Ends when the service is no longer needed.
    pub async fn run(self) {
        let (mut query, mut bucket) = (BlockingQuery::default(), TokenBucket::new(BURST));
        let mut is_urgent = false;
        while self.cache.is_needed(&self.service) {
            let mut turn = None;
            if self.mode == Mode::Poll && !is_urgent {
                tokio::select! {
                    biased;
                    () = self.wake.now.notified() => is_urgent = true,
                    granted = self.backoff.background_turn() => turn = granted,
                }
            }
            let (wait, sent, will_block) = (self.cache.wait(&self.service), Instant::now(), query.will_block());
            *self.wake.is_unswept.lock() = false;
            let outcome = tokio::select! {
                outcome = query.next(wait, |blocking| self.read(blocking)) => outcome,
                () = self.wake.now.notified(), if will_block => continue,
            };
            drop(turn);
            let cost = match outcome {
                Ok(answer) => Cost::of_reply(answer.bytes),
                Err(error) if error.blames_request() => {
                    self.cache.refuse(&self.service, &error);
                    sleep(self.cache.wait(&self.service)).await;
                    continue;
                }
                Err(_) => continue,
            };
            self.cache.finish_read(&self.service, sent, will_block && query.was_interrupted());
            if query.unheld_in_a_row() >= UNHELD_BEFORE_POLLING {
                self.backoff.give_up_watching(Diagnosis::new("blocking queries come back at once"));
                sleep(wait).await;
            }
            let pause = bucket.charge(cost.0);
            if !pause.is_zero() {
                sleep(pause).await;
            }
            if self.mode == Mode::Poll {
                query.reset();
                let spread = self.cache.wait(&self.service).mul_f64(1.0 - fastrand::f64() / 2.0);
                is_urgent = tokio::select! {
                    biased;
                    () = self.wake.now.notified() => true,
                    () = self.wake.in_turn.notified() => false,
                    () = sleep(spread) => false,
                };
            }
        }
    }

    /// Puts the reply into the cache.
    async fn read(&self, blocking: Option<Blocking>) -> Result<Answer<()>, Error> {
        let read = async {
            let sent = Instant::now();
            let reply = self.connection.members(&self.service, blocking).await?;
            self.cache.note_reply(sent, reply.connected);
            Box::pin(self.take_in(reply)).await
        };
        match blocking {
            None => Box::pin(self.backoff.read(read)).await,
            Some(_) => read.await.inspect_err(|error| self.backoff.note(error)),
        }
    }

    async fn take_in(&self, reply: Answer<Box<[ImportedInstance]>>) -> Result<Answer<()>, Error> {
        let earlier = self.cache.store().known.get(&self.service).map(Earlier::new);
        let health = assess(&self.cache, &self.inquiries, &self.service, earlier, reply).await?;
        Ok(self.cache.put(&self.service, health))
    }
}
