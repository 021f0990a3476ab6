//! Which services are followed, and their last replies.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use compact_str::CompactString;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{
    coverage::{FilterHeaders, assess},
    hosts::HostUsers,
    only_passing::OnlyPassing,
    store::{Coverage, Health, HealthStore},
};
use crate::{
    catalog::budget::{Cost, list_wait},
    consul::{Answer, Consul, ServiceRef},
    servers::Error,
    status::{Diagnosis, Status},
    subscription::{Publisher, Subscription},
};

/// While nothing changes, one service is read again this often, and each at least every 10 minutes.
const IDLE_READ_EVERY: Duration = Duration::from_millis(300);
/// Agents take up to two minutes, which is this many default intervals, to notice that a restore has dropped them.
const INTERVALS_AFTER_RESTORE: u32 = 4;
pub(super) const CONCURRENT_READS: usize = 8;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum HealthChange {
    /// It has its first reply, or has begun or ceased to fail.
    Loaded(ServiceRef),
    Changed(ServiceRef),
}

/// The two ways to have a follower read.
#[derive(Default)]
pub(super) struct Wake {
    /// Its service is known to have changed.
    pub now: Notify,
    /// It may have. Under a rate limit, such reads give way.
    pub in_turn: Notify,
}

/// It outlives its last user until its follower's query ends, since Consul goes on holding one that is cancelled.
#[derive(Default)]
pub(super) struct Followed {
    users: usize,
    pub wake: Arc<Wake>,
    pub cost: Cost,
    index: u64,
    /// When a query for it ended early, until it has been read anew. A restore does that, and so does a shutdown.
    interrupted: Option<Instant>,
    restored: Option<Instant>,
}

/// Tells a restore from a restart, which both end queries early. Only a restart also ends the connections.
#[derive(Default)]
struct Interruptions {
    last: Option<Instant>,
    /// The last that a connection has been seen to outlive.
    outlived: Option<Instant>,
}

/// The instances of the services that imports need. It lives for one term as the leader.
pub struct HealthCache {
    pub(super) consul: Consul,
    pub(super) status: Status,
    pub(super) interval: Duration,
    pub(super) followed: Mutex<BTreeMap<ServiceRef, Followed>>,
    pub(super) added: Publisher<ServiceRef>,
    /// Moves when any service's instances change.
    pub(super) version: watch::Sender<()>,
    store: Mutex<HealthStore>,
    interruptions: Mutex<Interruptions>,
    pub(super) changes: Publisher<HealthChange>,
    pub(super) host_users: Mutex<HostUsers>,
    pub(super) added_hosts: Publisher<CompactString>,
    pub(super) only_passing: OnlyPassing,
}

impl HealthCache {
    pub(in crate::catalog) fn new(consul: &Consul, status: &Status, interval: Duration) -> Self {
        Self {
            consul: consul.clone(),
            status: status.clone(),
            interval,
            followed: Mutex::default(),
            added: Publisher::default(),
            version: watch::Sender::default(),
            store: Mutex::default(),
            interruptions: Mutex::default(),
            changes: Publisher::default(),
            host_users: Mutex::default(),
            added_hosts: Publisher::default(),
            only_passing: OnlyPassing::default(),
        }
    }

    pub fn store(&self) -> MutexGuard<'_, HealthStore> {
        self.store.lock()
    }

    pub fn subscribe(&self) -> Arc<Subscription<HealthChange>> {
        self.changes.subscribe()
    }

    /// Follows the service until `release` has been called as often.
    pub fn retain(&self, service: &ServiceRef) {
        let mut followed = self.followed.lock();
        if !followed.contains_key(service) {
            self.added.publish([service.clone()]);
        }
        followed.entry(service.clone()).or_default().users += 1;
    }

    pub fn release(&self, service: &ServiceRef) {
        if let Some(followed) = self.followed.lock().get_mut(service) {
            followed.users = followed.users.saturating_sub(1);
        }
    }

    pub fn read_again(&self, service: &ServiceRef) {
        if let Some(followed) = self.followed.lock().get(service) {
            followed.wake.now.notify_one();
        }
    }

    /// Whether every service has been read, and can be. One datacenter that is out of reach has its own report.
    pub fn is_current(&self) -> bool {
        let (followed, store) = (self.followed.lock(), self.store());
        let is_answered = |service| store.known.contains_key(service) || store.failure(service).is_some();
        !store.outages.contains_key(&None) && (followed.len() == store.known.len() || followed.keys().all(is_answered))
    }

    /// Reads each once, for a command.
    pub async fn load(&self, services: impl IntoIterator<Item = ServiceRef>) -> Result<(), Error> {
        let headers = FilterHeaders::default();
        let read = async |service: ServiceRef| {
            let health = async {
                let reply = self.consul.members(&service, None).await?;
                assess(self, &headers, &service, None, reply).await
            };
            match health.await {
                Ok(health) => _ = self.put(&service, health),
                Err(error) if service.datacenter.is_some() || error.blames_request() => self.refuse(&service, &error),
                Err(error) => return Err(error),
            }
            Ok(())
        };
        stream::iter(services).map(read).buffer_unordered(CONCURRENT_READS).try_collect::<()>().await?;
        self.load_hosts().await;
        Ok(())
    }

    /// Drops the service if it has no user left.
    pub(super) fn is_needed(&self, service: &ServiceRef) -> bool {
        let mut followed = self.followed.lock();
        let is_needed = followed.get(service).is_some_and(|followed| followed.users > 0);
        if !is_needed {
            let mut store = self.store();
            followed.remove(service);
            self.note_hosts(service, store.known.remove(service).as_ref(), None);
            store.refusals.remove(service);
        }
        is_needed
    }

    /// The longest until the service is read again. A change of policy wakes no query, so one in doubt waits little.
    pub(super) fn wait(&self, service: &ServiceRef) -> Duration {
        let count = u32::try_from(self.followed.lock().len()).unwrap_or(u32::MAX);
        let store = self.store();
        let is_sound = |health: &Health| health.coverage == Coverage::Whole && !health.members.is_empty();
        let is_in_doubt = !store.known.get(service).is_some_and(is_sound) || store.refusals.contains_key(service);
        list_wait(if is_in_doubt { self.interval } else { self.interval.max(IDLE_READ_EVERY * count) })
    }

    pub(super) fn put(&self, service: &ServiceRef, answer: Answer<Health>) -> Answer<()> {
        let Answer { index, bytes, connected, .. } = answer;
        answer.map(|mut health| {
            self.note_restore(service, &mut health, (index, bytes), connected);
            self.store_health(service, health);
        })
    }

    fn note_restore(
        &self,
        service: &ServiceRef,
        health: &mut Health,
        (index, bytes): (u64, usize),
        connected: Instant,
    ) {
        if let Some(followed) = self.followed.lock().get_mut(service) {
            // A missing service has the index of other writes, which may have moved on since the restore.
            let had_members = || self.store().known.get(service).is_some_and(|known| !known.members.is_empty());
            let is_restore = |at: Instant| connected < at || self.interruptions.lock().outlived >= Some(at);
            if index < followed.index
                || followed.interrupted.is_some_and(is_restore) && health.members.is_empty() && had_members()
            {
                followed.restored = Some(Instant::now());
            }
            let is_recent = |at: Instant| at.elapsed() < self.interval * INTERVALS_AFTER_RESTORE;
            if health.coverage == Coverage::Whole && followed.restored.is_some_and(is_recent) {
                health.coverage = Coverage::Restored;
            }
            (followed.index, followed.cost) = (index, Cost::of_reply(bytes));
        }
    }

    fn store_health(&self, service: &ServiceRef, health: Health) {
        let mut store = self.store();
        let was_refused = store.refusals.remove(service).is_some();
        let change = match store.known.get(service) {
            Some(known) if *known != health => HealthChange::Changed,
            Some(_) if !was_refused => return,
            _ => HealthChange::Loaded,
        };
        self.note_hosts(service, store.known.get(service), Some(&health));
        store.known.insert(service.clone(), health);
        self.changes.publish([change(service.clone())]);
        self.version.send_replace(());
    }

    /// For a request that was sent at `sent`, and answered over a connection that was first used at `connected`.
    pub(super) fn note_reply(&self, sent: Instant, connected: Instant) {
        let interruptions = &mut *self.interruptions.lock();
        if interruptions.last.is_some_and(|at| connected < at && at <= sent) {
            interruptions.outlived = interruptions.last;
        }
    }

    /// A query that covers these services has ended early.
    pub(super) fn interrupt(&self, is_covered: impl Fn(&ServiceRef) -> bool) {
        let now = Some(Instant::now());
        self.interruptions.lock().last = now;
        for (_, followed) in self.followed.lock().iter_mut().filter(|(service, _)| is_covered(service)) {
            followed.interrupted = now;
        }
    }

    /// Notes how a read that was sent at `sent` has ended.
    pub(super) fn finish_read(&self, service: &ServiceRef, sent: Instant, ended_early: bool) {
        if let Some(followed) = self.followed.lock().get_mut(service) {
            followed.interrupted =
                if ended_early { Some(Instant::now()) } else { followed.interrupted.filter(|at| *at > sent) };
        }
    }

    pub(super) fn refuse(&self, service: &ServiceRef, error: &Error) {
        self.store().refusals.insert(service.clone(), error.diagnosis());
        self.changes.publish([HealthChange::Loaded(service.clone())]);
    }

    pub(super) fn set_outage(&self, datacenter: Option<&CompactString>, why: Option<&Diagnosis>) {
        let earlier = match why {
            Some(why) => self.store().outages.insert(datacenter.cloned(), why.clone()),
            None => self.store().outages.remove(&datacenter.cloned()),
        };
        if earlier.as_ref() != why {
            let followed = self.followed.lock();
            let concerned = followed.keys().filter(|service| service.datacenter.as_ref() == datacenter);
            self.changes.publish(concerned.cloned().map(HealthChange::Loaded));
        }
    }
}
