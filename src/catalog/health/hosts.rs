//! Resolves the host names that instances have as their address, and follows their TTL.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use compact_str::CompactString;
use futures::{StreamExt, stream};
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    cache::{HealthCache, HealthChange, Purpose},
    store::{Health, Resolution},
};
use crate::{
    backoff::Backoff,
    consul::{ImportedInstance, ServiceRef},
    dns::{HostRecords, host_name},
    status::Diagnosis,
};

const SHORTEST_TTL: Duration = Duration::from_secs(1);
const LONGEST_TTL: Duration = Duration::from_mins(5);
const CONCURRENT_LOOKUPS: usize = 32;
/// A look-up that takes longer gives its turn to the next.
const LONGEST_TURN: Duration = Duration::from_millis(200);

/// The services that have each host name. A name stays until its task has seen that it has none.
pub(super) type HostUsers = HashMap<CompactString, BTreeSet<ServiceRef>>;

fn hosts_of(health: Option<&Health>) -> BTreeSet<CompactString> {
    let members = health.into_iter().flat_map(|health| &health.members);
    members.flat_map(ImportedInstance::addresses).filter_map(host_name).collect()
}

/// What is known after a look-up, and for how long. A family that fails keeps its last addresses.
fn resolution(records: HostRecords, last: &[IpAddr]) -> (Resolution, Duration) {
    let (mut addresses, mut ttl, mut error) = (Vec::new(), LONGEST_TTL, None);
    let (mut has_answer, mut is_outdated) = (false, false);
    for (records, is_ipv4) in records.into_iter().zip([true, false]) {
        match records {
            Ok(records) if records.addresses.is_empty() => {}
            Ok(records) => {
                addresses.extend(records.addresses.iter().map(IpAddr::to_canonical));
                (ttl, has_answer) = (ttl.min(records.ttl), true);
            }
            Err(why) => {
                let kept = last.iter().filter(|ip| ip.is_ipv4() == is_ipv4);
                is_outdated |= kept.clone().next().is_some();
                addresses.extend(kept);
                error = Some(why);
            }
        }
    }
    if !has_answer {
        let failure = error.unwrap_or_else(|| Diagnosis::new("no such name"));
        return (Resolution { addresses: last.into(), failure: Some(failure) }, ttl);
    }
    addresses.sort_unstable();
    addresses.dedup();
    // Some resolvers never answer for AAAA, and that is no failure of a name that had none.
    let failure = if is_outdated { error } else { None };
    (Resolution { addresses: addresses.into(), failure }, ttl.max(SHORTEST_TTL))
}

impl HealthCache {
    /// To be called when a service's instances change.
    pub(super) fn note_hosts(&self, service: &ServiceRef, before: Option<&Health>, now: Option<&Health>) {
        if self.purpose == Purpose::Drains {
            return;
        }
        let (before, now) = (hosts_of(before), hosts_of(now));
        let mut users = self.host_users.lock();
        for host in before.difference(&now) {
            users.get_mut(host).map(|services| services.remove(service));
        }
        for host in now.difference(&before) {
            if !users.contains_key(host) {
                self.added_hosts.publish([host.clone()]);
            }
            users.entry(host.clone()).or_default().insert(service.clone());
        }
    }

    /// Returns how long the answer holds, or `None` if the look-up has failed.
    async fn resolve(&self, host: &CompactString) -> Option<Duration> {
        let records = self.consul.servers.look_up_host(host).await;
        let mut store = self.store();
        let (now, ttl) = resolution(records, store.hosts.get(host).map_or(&[], |known| &known.addresses));
        let lifetime = now.failure.is_none().then_some(ttl);
        if store.hosts.get(host) != Some(&now) {
            store.hosts.insert(host.clone(), now);
            let services = self.host_users.lock().get(host).cloned().unwrap_or_default();
            self.changes.publish(services.into_iter().map(HealthChange::Changed));
        }
        lifetime
    }

    /// Looks up each that has not been yet, for a command.
    pub(super) async fn load_hosts(&self) {
        let mut hosts: Vec<_> = self.host_users.lock().keys().cloned().collect();
        hosts.retain(|host| !self.store().hosts.contains_key(host));
        let look_up = async |host: CompactString| _ = self.resolve(&host).await;
        stream::iter(hosts).for_each_concurrent(CONCURRENT_LOOKUPS * 4, look_up).await;
    }

    /// Drops the name if no service has it.
    fn is_host_needed(&self, host: &CompactString) -> bool {
        let (mut store, mut users) = (self.store(), self.host_users.lock());
        let is_needed = users.get(host).is_some_and(|services| !services.is_empty());
        if !is_needed {
            users.remove(host);
            store.hosts.remove(host);
        }
        is_needed
    }
}

/// Names that fail wait in a line of their own, so that they delay no other.
struct Turns {
    working: Semaphore,
    failing: Semaphore,
}

async fn follow_host(host: CompactString, cache: Arc<HealthCache>, turns: Arc<Turns>) {
    let mut backoff = Backoff::between(SHORTEST_TTL, cache.interval.max(SHORTEST_TTL * 2));
    while cache.is_host_needed(&host) {
        let line = if backoff.failures() == 0 { &turns.working } else { &turns.failing };
        let turn = line.acquire().await;
        let mut lookup = pin!(cache.resolve(&host));
        let early = timeout(LONGEST_TURN, &mut lookup).await;
        drop(turn);
        let lifetime = match early {
            Ok(lifetime) => lifetime,
            Err(_) => lookup.await,
        };
        lifetime.inspect(|_| backoff.reset());
        sleep(lifetime.unwrap_or_else(|| backoff.fail())).await;
    }
}

/// Never ends.
pub(super) async fn follow_hosts(cache: &Arc<HealthCache>) {
    let turns =
        Arc::new(Turns { working: Semaphore::new(CONCURRENT_LOOKUPS), failing: Semaphore::new(CONCURRENT_LOOKUPS) });
    let (added, mut tasks) = (cache.added_hosts.subscribe(), JoinSet::new());
    loop {
        tokio::select! {
            () = added.changed() => {}
            Some(_) = tasks.join_next() => {}
        }
        for host in added.take().into_keys() {
            tasks.spawn(follow_host(host, cache.clone(), turns.clone()));
        }
    }
}
