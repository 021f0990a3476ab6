//! Follows a whole datacenter with five blocking queries, where there is no room for one for each service.
//!
//! The checks that don't pass show which services' health has changed. Any other change only moves an index. The `Census` then
//! finds the instances that came or went, and for the rest all services are read again, at a tenth of a Consul core. Those lists
//! ignore `peer`, so a peer's services are read in turn all the time.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{cache::HealthCache, census::Census, shared_backoff::SharedBackoff};
use crate::{
    catalog::{
        budget::{Cost, TokenBucket, list_wait},
        query::BlockingQuery,
    },
    consul::{Answer, Blocking, ChecksInState, Consul, HealthStatus, ImportedInstance, ServiceRef, Table},
    servers::Error,
    status::{Condition, Reason, Subject},
};

/// A few hundred services are read again at once.
const BURST: Duration = Duration::from_secs(3);
const COMPARE_AT_MOST_EVERY: Duration = Duration::from_millis(20);
/// While no check is in a state, its query wakes for every change of any check.
const RARER_STATES_EVERY: Duration = Duration::from_millis(500);
const BETWEEN_PEER_SWEEPS: Duration = Duration::from_millis(500);

/// One task of a session, for as long as the site has followers. It wakes them, and reads no service itself.
pub struct Poller {
    cache: Arc<HealthCache>,
    connection: Arc<Consul>,
    backoff: Arc<SharedBackoff>,
    /// Each state from its first reply.
    checks: Mutex<BTreeMap<HealthStatus, ChecksInState>>,
    /// Held during a sweep.
    sweeps: tokio::sync::Mutex<TokenBucket>,
    /// Starts a sweep that nobody waits for.
    sweep_is_due: Notify,
}

impl Poller {
    pub fn new(cache: Arc<HealthCache>, connection: Arc<Consul>, backoff: Arc<SharedBackoff>) -> Self {
        let sweeps = TokenBucket::new(BURST).into();
        Self { cache, connection, backoff, checks: Mutex::default(), sweeps, sweep_is_due: Notify::new() }
    }

    /// Never ends.
    pub async fn run(self) {
        while self.backoff.site.peer().is_some() {
            sleep(BETWEEN_PEER_SWEEPS).await;
            self.note_change();
            self.sweep(0).await;
        }
        tokio::join!(
            self.watch_checks(HealthStatus::Critical, Duration::ZERO),
            self.watch_checks(HealthStatus::Maintenance, RARER_STATES_EVERY),
            self.watch_checks(HealthStatus::Warning, RARER_STATES_EVERY),
            self.compare(),
            self.sweep_when_due(),
            self.watch_table(Table::Services),
            self.watch_table(Table::Nodes)
        );
    }

    fn concerns(&self, service: &ServiceRef) -> bool {
        service.site == self.backoff.site
    }

    /// Tries until there is a reply.
    async fn next<T, F>(&self, query: &mut BlockingQuery, read: impl Fn(Option<Blocking>) -> F) -> Answer<T>
    where
        F: Future<Output = Result<Answer<T>, Error>>,
    {
        let mut refusal = self.cache.status.conditions.reporter();
        loop {
            let sent = Instant::now();
            let read = async |blocking: Option<Blocking>| match blocking {
                None => self.backoff.read(read(None)).await,
                blocking => read(blocking).await,
            };
            match query.next(list_wait(self.cache.interval), &read).await {
                Ok(answer) => {
                    self.cache.note_reply(sent, answer.connected);
                    if query.was_interrupted() {
                        // A restore ends every query, and any of them may be the first to have a service read again.
                        self.cache.interrupt(|service| self.concerns(service));
                    }
                    return answer;
                }
                Err(error) if error.blames_request() => {
                    let why =
                        error.diagnosis().about(format_args!("changes to {} can't be watched", self.cache.purpose));
                    refusal.set([Condition::new(Subject::Consul, Reason::Degraded, why)]);
                    sleep(list_wait(self.cache.interval)).await;
                }
                Err(error) => self.backoff.note(&error),
            }
        }
    }

    async fn watch_checks(&self, status: HealthStatus, shortest_pause: Duration) {
        let (mut query, mut bucket) = (BlockingQuery::reporting(&self.cache.status), TokenBucket::new(BURST));
        loop {
            let read = |blocking| self.connection.checks_in_state(status, &self.backoff.site, blocking);
            let answer = self.next(&mut query, read).await;
            self.checks.lock().insert(status, answer.value);
            self.cache.version.send_replace(());
            sleep(bucket.charge(Cost::of_reply(answer.bytes).0).max(shortest_pause)).await;
        }
    }

    /// Compares states and not changes, so that a check that flips twice between two replies is not missed.
    async fn compare(&self) {
        let mut version = self.cache.version.subscribe();
        while version.changed().await.is_ok() {
            let started = Instant::now();
            for service in self.disagreeing() {
                self.cache.read_again(&service);
            }
            sleep(COMPARE_AT_MOST_EVERY.max(started.elapsed() * 10)).await;
        }
    }

    fn disagreeing(&self) -> Vec<ServiceRef> {
        let (checks, store) = (self.checks.lock(), self.cache.store());
        let disagrees = |member: &ImportedInstance| {
            let worst = checks.iter().rev().find(|(_, in_state)| in_state.cover(member));
            match worst {
                Some((status, _)) if *status >= member.status => *status != member.status,
                _ => checks.contains_key(&member.status),
            }
        };
        let known = store.known.iter().filter(|(service, _)| self.concerns(service));
        known.filter(|(_, health)| health.members.iter().any(disagrees)).map(|(service, _)| service.clone()).collect()
    }

    async fn watch_table(&self, table: Table) {
        let (mut query, mut last_index) = (BlockingQuery::reporting(&self.cache.status), None);
        let mut census = Census::new();
        loop {
            let read = |blocking| self.connection.table_index(table, &self.backoff.site, blocking);
            let answer = self.next(&mut query, read).await;
            let earlier = last_index.replace(answer.index);
            if earlier == Some(answer.index) && !query.was_interrupted() {
                continue;
            }
            self.note_change();
            if earlier.is_none() {
                self.sweep_is_due.notify_one();
            } else if matches!(table, Table::Services) && census.beats(self.sweep_cost()) {
                self.sweep_is_due.notify_one();
                census.take(&self.backoff.site, &self.connection, &self.cache).await;
            } else {
                self.sweep(answer.bytes).await;
            }
        }
    }

    fn note_change(&self) {
        for (_, followed) in self.cache.followed.lock().iter().filter(|(service, _)| self.concerns(service)) {
            *followed.wake.is_unswept.lock() = true;
        }
    }

    fn sweep_cost(&self) -> Duration {
        let followed = self.cache.followed.lock();
        followed.iter().filter(|(service, _)| self.concerns(service)).map(|(_, followed)| followed.cost.0).sum()
    }

    async fn sweep_when_due(&self) {
        loop {
            self.sweep_is_due.notified().await;
            self.sweep(0).await;
        }
    }

    /// Has every service read again that has not been since the last change.
    async fn sweep(&self, table_bytes: usize) {
        let mut bucket = self.sweeps.lock().await;
        let reads: Vec<_> = {
            let followed = self.cache.followed.lock();
            let here = followed.iter().filter(|(service, _)| self.concerns(service));
            here.map(|(_, followed)| (followed.wake.clone(), followed.cost)).collect()
        };
        let instances = self.cache.store().known.values().map(|health| health.members.len()).sum();
        for (wake, cost) in reads {
            // Otherwise a new service would wait behind all of them.
            drop(self.backoff.background_turn().await);
            if !std::mem::take(&mut *wake.is_unswept.lock()) {
                continue;
            }
            wake.in_turn.notify_one();
            let pause = bucket.charge(cost.0);
            if !pause.is_zero() {
                sleep(pause).await;
            }
        }
        sleep(bucket.charge(Cost::of_list(table_bytes, instances).0)).await;
    }
}
