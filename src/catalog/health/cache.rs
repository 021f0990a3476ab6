//! Which services are followed, and their last replies.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use compact_str::CompactString;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{
    coverage::{Inquiries, assess},
    hosts::HostUsers,
    only_passing::OnlyPassing,
    store::{Coverage, Health, HealthStore},
};
use crate::{
    backoff::Retry,
    catalog::budget::{Cost, list_wait},
    consul::{Answer, Consul, ImportedInstance, Peering, ServiceRef, Site},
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

/// Each has a cache of its own, which costs nothing while it follows no service.
#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum Purpose {
    #[strum(serialize = "imported services")]
    Imports,
    #[strum(serialize = "draining services")]
    Drains,
}

/// What is needed of a service.
#[derive(Clone, Copy, PartialEq)]
pub enum Interest {
    /// It is the only source, whose endpoints stay whatever becomes of its site.
    Sole,
    /// Traffic is switched by it. So it is probed where it is remote, and outdated when our server is lost.
    Ranked,
}

/// The two ways to have a follower read.
#[derive(Default)]
pub(super) struct Wake {
    /// Its service is known to have changed.
    pub now: Notify,
    /// It may have. Under a rate limit, such reads give way.
    pub in_turn: Notify,
    /// No read of it has begun since the catalog last changed.
    pub is_unswept: Mutex<bool>,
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

/// The instances of the services that imports or drains need. It lives for one term as the leader.
pub struct HealthCache {
    pub(super) purpose: Purpose,
    pub(super) consul: Consul,
    pub(super) status: Status,
    pub(super) interval: Duration,
    pub(super) followed: Mutex<BTreeMap<ServiceRef, Followed>>,
    pub(super) added: Publisher<ServiceRef>,
    /// How often each site is followed with `Interest::Ranked`.
    pub(super) ranked: watch::Sender<HashMap<Site, usize>>,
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
    pub(in crate::catalog) fn new(purpose: Purpose, consul: &Consul, status: &Status, interval: Duration) -> Self {
        Self {
            purpose,
            consul: consul.clone(),
            status: status.clone(),
            interval,
            followed: Mutex::default(),
            added: Publisher::default(),
            ranked: watch::Sender::default(),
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
    pub fn retain(&self, service: &ServiceRef, interest: Interest) {
        if interest == Interest::Ranked {
            self.ranked.send_modify(|sites| *sites.entry(service.site.clone()).or_default() += 1);
        }
        let mut followed = self.followed.lock();
        if !followed.contains_key(service) {
            self.added.publish([service.clone()]);
        }
        followed.entry(service.clone()).or_default().users += 1;
    }

    pub fn release(&self, service: &ServiceRef, interest: Interest) {
        if interest == Interest::Ranked {
            self.ranked.send_modify(|sites| {
                sites.entry(service.site.clone()).and_modify(|count| *count -= 1);
                sites.retain(|_, count| *count > 0);
            });
        }
        if let Some(followed) = self.followed.lock().get_mut(service) {
            followed.users = followed.users.saturating_sub(1);
        }
    }

    pub(super) fn is_ranked(&self, site: &Site) -> bool {
        self.ranked.borrow().contains_key(site)
    }

    pub fn read_again(&self, service: &ServiceRef) {
        if let Some(followed) = self.followed.lock().get(service) {
            followed.wake.now.notify_one();
        }
    }

    /// Whether every service has been read, and can be. One datacenter that is out of reach has its own report.
    pub fn is_current(&self) -> bool {
        let (followed, store) = (self.followed.lock(), self.store());
        let is_answered = |service| !store.is_unread(service);
        !store.outages.contains_key(&Site::Own)
            && (followed.len() == store.known.len() || followed.keys().all(is_answered))
    }

    /// Reads each once, for a command. A site that hangs holds up no other, and is given up at its first failure.
    pub async fn load(&self, services: impl IntoIterator<Item = ServiceRef>) -> Result<(), Error> {
        let (inquiries, mut by_site) = (Inquiries::default(), BTreeMap::<_, Vec<_>>::new());
        for service in services {
            by_site.entry(service.site.clone()).or_default().push(service);
        }
        let read = async |service: ServiceRef| {
            let health = async {
                let reply = self.consul.members(&service, None).await?;
                assess(self, &inquiries, &service, None, reply).await
            };
            match health.await {
                Ok(health) => _ = self.put(&service, health),
                Err(error) if error.blames_request() => self.refuse(&service, &error),
                Err(error) => return Err(error),
            }
            Ok(())
        };
        let read_site = async |(site, services): (Site, Vec<_>)| {
            match stream::iter(services).map(read).buffer_unordered(CONCURRENT_READS).try_collect().await {
                Err(error) if site != Site::Own => self.set_outage(&site, Some(&error.diagnosis())),
                outcome => return outcome,
            }
            Ok(())
        };
        try_join_all(by_site.into_iter().map(read_site)).await?;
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
            store.outdated.remove(service);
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

    fn store_health(&self, service: &ServiceRef, mut health: Health) {
        let mut store = self.store();
        if health.coverage.is_partial()
            && self.is_ranked(&service.site)
            && let Some(earlier) = store.known.get(service)
        {
            let is_lacking = |one: &&ImportedInstance| {
                health.members.binary_search_by_key(&(&one.node, &one.id), |seen| (&seen.node, &seen.id)).is_err()
            };
            health.out_of_sight =
                earlier.members.iter().chain(&earlier.out_of_sight).filter(is_lacking).cloned().collect();
        }
        let was_refused = store.refusals.remove(service).is_some();
        let was_outdated = store.outdated.remove(service);
        let change = match store.known.get(service) {
            Some(known) if *known != health => HealthChange::Changed,
            Some(_) if !was_refused && !was_outdated => return,
            _ => HealthChange::Loaded,
        };
        self.note_hosts(service, store.known.get(service), Some(&health));
        store.known.insert(service.clone(), health);
        self.changes.publish([change(service.clone())]);
        self.version.send_replace(());
    }

    /// Our server is lost, so no source may be preferred to another for its last reply.
    pub(super) fn outdate(&self) {
        let store = &mut *self.store();
        store.outdated = store.known.keys().filter(|service| self.is_ranked(&service.site)).cloned().collect();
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

    fn announce(&self, change: fn(ServiceRef) -> HealthChange, is_concerned: impl Fn(&Site) -> bool) {
        let followed = self.followed.lock();
        self.changes.publish(followed.keys().filter(|service| is_concerned(&service.site)).cloned().map(change));
    }

    pub(super) fn set_outage(&self, site: &Site, why: Option<&Diagnosis>) {
        let has_changed = set(&mut self.store().outages, site, why);
        if has_changed {
            self.announce(HealthChange::Loaded, |other| other == site);
        }
    }

    pub(super) fn set_no_server(&self, why: Option<Diagnosis>) {
        let has_changed = {
            let known = &mut self.store().no_server;
            mem::replace(known, why) != *known
        };
        if has_changed {
            self.announce(HealthChange::Loaded, |_| true);
        }
    }

    pub(super) fn has_failed_probe(&self, site: &Site) -> bool {
        self.store().failed_probes.contains_key(site)
    }

    pub(super) fn set_failed_probe(&self, site: &Site, why: Option<&Diagnosis>) {
        let has_changed = set(&mut self.store().failed_probes, site, why);
        if has_changed {
            self.announce(HealthChange::Loaded, |other| other == site);
        }
    }

    pub(super) fn set_peering(&self, site: &Site, peering: &Peering) {
        if !set(&mut self.store().peerings, site, Some(peering)) {
            return;
        }
        self.announce(HealthChange::Changed, |other| other == site);
        // What was read under another state may count now, and no query wakes for that.
        let (followed, store) = (self.followed.lock(), self.store());
        for (service, followed) in followed.iter().filter(|(service, _)| service.site == *site) {
            if store.known.get(service).is_some_and(|health| health.coverage == Coverage::Unpeered) {
                followed.wake.now.notify_one();
            }
        }
    }

    /// To be called before the first reply of any other datacenter is stored, since that may be the servers' own.
    pub(super) async fn learn_own_datacenter(&self) -> Result<(), Error> {
        if self.store().own_datacenter.is_some() {
            return Ok(());
        }
        let own = match self.consul.own_datacenter().await {
            Ok(own) => own,
            Err(Error::Status(status, _)) if Retry::after(status) == Retry::Useless => String::new(),
            Err(error) => return Err(error),
        };
        self.store().own_datacenter = Some(own.as_str().into());
        self.announce(HealthChange::Loaded, |site| site.datacenter() == Some(&own));
        Ok(())
    }
}

/// Returns whether that is a change.
fn set<T: Clone + PartialEq>(by_site: &mut HashMap<Site, T>, site: &Site, value: Option<&T>) -> bool {
    let earlier = match value {
        Some(value) => by_site.insert(site.clone(), value.clone()),
        None => by_site.remove(site),
    };
    earlier.as_ref() != value
}
