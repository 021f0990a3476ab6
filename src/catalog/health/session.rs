//! Runs the followers on one server, and starts them over when that server or its leader is lost.

use std::{
    collections::{HashMap, hash_map::Entry},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::info;

use super::{
    cache::HealthCache,
    coverage::Inquiries,
    follower::{Follower, Mode},
    hosts::follow_hosts,
    poller::Poller,
    probe::Probe,
    shared_backoff::SharedBackoff,
};
use crate::{
    catalog::outage::Outage,
    consul::{Consul, ServiceRef, Site},
    servers::Pinned,
    status::{Condition, Diagnosis, Reason, Reporter, Subject},
};

/// Consul allows 250 and counts cancelled ones too. Proxies allow as few as 100, and make the rest wait unnoticed.
const WATCHES_PER_CONNECTION: usize = 100;
/// That takes half of the 200 connections that Consul allows one client.
const MOST_WATCHES: usize = 10_000;
const WATCH_AGAIN_AFTER: Duration = Duration::from_mins(10);
/// To be without a server for less is routine.
const LONGEST_ELECTION: Duration = Duration::from_secs(15);
const POLLING_COSTS: &str =
    "at 1,000 services, health and instances that come or go cross within seconds, and any other change within 30 s";

/// Keeps the cache current, and costs nothing until it has a service. Never ends.
pub async fn follow_health(cache: Arc<HealthCache>) {
    // The hosts come first, so that they miss no name.
    tokio::join!(biased; follow_hosts(&cache), follow_services(&cache));
}

async fn follow_services(cache: &Arc<HealthCache>) {
    let first = cache.added.subscribe();
    if cache.followed.lock().is_empty() {
        first.changed().await;
    }
    drop(first);
    let (mut reporter, mut has_told) = (cache.status.conditions.reporter(), false);
    loop {
        let pinned = next_server(cache).await;
        if !pinned.is_http2 && !std::mem::replace(&mut has_told, true) {
            info!(
                "without TLS and HTTP/2, Consul allows too few connections to watch each of the {}, so they \
                 are polled: {POLLING_COSTS}",
                cache.purpose
            );
        }
        tokio::select! {
            () = pinned.lost() => reporter.clear(),
            () = follow_on(cache, &pinned, &mut reporter) => {}
        }
        cache.outdate();
    }
}

async fn next_server(cache: &HealthCache) -> Pinned {
    let outage = Outage::new(&cache.consul, &cache.status);
    let mut pinned = pin!(outage.retry(|| cache.consul.servers.pin()));
    if let Ok(pinned) = timeout(LONGEST_ELECTION, &mut pinned).await {
        return pinned;
    }
    cache.set_no_server(Some(Diagnosis::new("no Consul server is usable")));
    let pinned = pinned.await;
    cache.set_no_server(None);
    pinned
}

/// Watches where that works, and polls where it doesn't.
async fn follow_on(cache: &Arc<HealthCache>, pinned: &Pinned, reporter: &mut Reporter) {
    if !pinned.is_http2 {
        Session::new(cache, pinned, Mode::Poll).run().await;
    }
    let why = Session::new(cache, pinned, Mode::Watch).run().await;
    let why = why.about(format_args!("{} are polled, since each can't have its own watch", cache.purpose));
    reporter.set([Condition::new(
        Subject::Consul,
        Reason::Degraded,
        why.meanwhile(&format!("Meanwhile {POLLING_COSTS}")),
    )]);
    let time_to_watch = async {
        sleep(WATCH_AGAIN_AFTER).await;
        while cache.followed.lock().len() > MOST_WATCHES {
            sleep(WATCH_AGAIN_AFTER).await;
        }
    };
    tokio::select! {
        _ = Session::new(cache, pinned, Mode::Poll).run() => {}
        () = time_to_watch => reporter.clear(),
    }
}

/// What the followers of one site share.
struct Shared {
    backoff: Arc<SharedBackoff>,
    followers: usize,
    /// Its poller and its probe.
    _tasks: JoinSet<()>,
}

/// The followers of one mode on one server. Dropping it ends them, and closes their connections.
struct Session<'a> {
    cache: &'a Arc<HealthCache>,
    pinned: &'a Pinned,
    mode: Mode,
    /// Each follower holds one, so its count of references is its load.
    connections: Vec<Arc<Consul>>,
    sites: HashMap<Site, Shared>,
    /// Asked anew in each session, since servers change only by restarting.
    inquiries: Arc<Inquiries>,
    give_up: watch::Sender<Option<Diagnosis>>,
    followers: JoinSet<Site>,
}

impl<'a> Session<'a> {
    fn new(cache: &'a Arc<HealthCache>, pinned: &'a Pinned, mode: Mode) -> Self {
        let (connections, sites, inquiries, give_up, followers) = Default::default();
        Self { cache, pinned, mode, connections, sites, inquiries, give_up, followers }
    }

    /// Only watching ends, with the reason why it doesn't work.
    async fn run(mut self) -> Diagnosis {
        let (added, mut give_up) = (self.cache.added.subscribe(), self.give_up.subscribe());
        let mut new: Vec<_> = self.cache.followed.lock().keys().cloned().collect();
        loop {
            if self.mode == Mode::Watch && self.followers.len() + new.len() > MOST_WATCHES {
                return too_many();
            }
            for service in new {
                self.start(service);
            }
            tokio::select! {
                () = added.changed() => {}
                Some(Ok(site)) = self.followers.join_next() => self.leave(site),
                Ok(why) = give_up.wait_for(Option::is_some), if self.mode == Mode::Watch => {
                    return why.clone().unwrap_or_else(too_many);
                }
            }
            new = added.take().into_keys().collect();
        }
    }

    fn connection(&mut self) -> Arc<Consul> {
        let has_room = |one: &&Arc<Consul>| self.mode == Mode::Poll || Arc::strong_count(one) <= WATCHES_PER_CONNECTION;
        self.connections.iter().find(has_room).cloned().unwrap_or_else(|| {
            let connection = Arc::new(self.cache.consul.only(self.pinned));
            self.connections.push(connection.clone());
            connection
        })
    }

    fn start(&mut self, service: ServiceRef) {
        let Some(wake) = self.cache.followed.lock().get(&service).map(|followed| followed.wake.clone()) else { return };
        let (cache, connection, mode) = (self.cache.clone(), self.connection(), self.mode);
        let (site, inquiries) = (service.site.clone(), self.inquiries.clone());
        let shared = self.sites.entry(site.clone()).or_insert_with(|| {
            let backoff = Arc::new(SharedBackoff::new(&cache, site.clone(), mode, self.give_up.clone()));
            let mut tasks = JoinSet::new();
            if mode == Mode::Poll {
                tasks.spawn(Poller::new(cache.clone(), connection.clone(), backoff.clone()).run());
            }
            if !site.is_local() {
                let (cache, connection, inquiries) = (cache.clone(), connection.clone(), inquiries.clone());
                tasks.spawn(Probe { site: site.clone(), cache, connection, inquiries }.run());
            }
            Shared { backoff, followers: 0, _tasks: tasks }
        });
        shared.followers += 1;
        let follower = Follower { service, mode, cache, connection, backoff: shared.backoff.clone(), inquiries, wake };
        self.followers.spawn(follower.run().map(|()| site));
    }

    fn leave(&mut self, site: Site) {
        if let Entry::Occupied(mut shared) = self.sites.entry(site) {
            shared.get_mut().followers -= 1;
            if shared.get().followers == 0 {
                shared.remove();
            }
        }
    }
}

fn too_many() -> Diagnosis {
    Diagnosis::new(format!("there are more than {MOST_WATCHES}")).with_fix("import fewer with -import-allow")
}
