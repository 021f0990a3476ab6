//! The set of known servers, and which of them are healthy.

use std::{
    collections::BTreeMap,
    mem,
    net::SocketAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};
use tracing::{debug, info};

use super::{
    error::Error,
    server::{Health, Server},
    transport::{Endpoint, Transport},
};
use crate::{
    backoff::Backoff,
    display,
    status::{Blocker, Condition, Diagnosis, Reason, Subject},
};

const PROBE_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// The source at this position in `-addresses`.
    Configured(usize),
    Learned,
}

#[derive(Default)]
struct Members {
    by_origin: BTreeMap<Origin, Vec<Endpoint>>,
    servers: BTreeMap<SocketAddr, (Origin, Arc<Server>)>,
}

/// Every known server. Discovery and the server watch set the members, and a probe for each sets its health.
pub struct Pool {
    sources: usize,
    pub transport: Arc<dyn Transport>,
    blocker: Mutex<Blocker>,
    members: Mutex<Members>,
    changed: watch::Sender<()>,
    /// Moves when open requests can no longer be trusted to end: a follower holds them for a frozen leader.
    pub(super) failover: watch::Sender<()>,
    turn: AtomicUsize,
    ever_connected: AtomicBool,
}

impl Pool {
    pub fn new(sources: usize, transport: Arc<dyn Transport>, mut blocker: Blocker) -> Self {
        blocker.wait_for("Consul: no server has answered yet");
        Self {
            sources,
            transport,
            blocker: Mutex::new(blocker),
            members: Mutex::default(),
            changed: watch::Sender::new(()),
            failover: watch::Sender::new(()),
            turn: AtomicUsize::new(0),
            ever_connected: AtomicBool::new(false),
        }
    }

    pub fn set_members(self: &Arc<Self>, origin: Origin, endpoints: Vec<Endpoint>) {
        let mut members = self.members.lock();
        members.by_origin.insert(origin, endpoints);
        let mut servers = BTreeMap::new();
        for (origin, endpoint) in
            members.by_origin.iter().flat_map(|(origin, all)| all.iter().map(|one| (*origin, one)))
        {
            servers.entry(endpoint.address).or_insert_with(|| match members.servers.get(&endpoint.address) {
                Some((_, known)) => (origin, known.clone()),
                None => (origin, self.admit(endpoint.clone())),
            });
        }
        // Nobody probes a server that has left, so nothing may go on waiting for it.
        let left = members.servers.iter().any(|(address, (_, old))| old.is_healthy() && !servers.contains_key(address));
        members.servers = servers;
        drop(members);
        self.publish(left);
    }

    /// Notes that a source has been tried, without changing its last answer.
    pub fn keep_members(&self, origin: Origin) {
        self.members.lock().by_origin.entry(origin).or_default();
        self.publish(false);
    }

    fn admit(self: &Arc<Self>, endpoint: Endpoint) -> Arc<Server> {
        let server = Arc::new(Server::new(endpoint, self.transport.clone()));
        tokio::spawn(keep_probing(self.clone(), Arc::downgrade(&server)));
        server
    }

    pub fn servers(&self) -> Vec<(Origin, Arc<Server>)> {
        self.members.lock().servers.values().cloned().collect()
    }

    pub fn healthy(&self) -> Vec<Arc<Server>> {
        self.servers().into_iter().map(|(_, server)| server).filter(|server| server.is_healthy()).collect()
    }

    pub fn has_healthy(&self) -> bool {
        self.members.lock().servers.values().any(|(_, server)| server.is_healthy())
    }

    pub fn ever_connected(&self) -> bool {
        self.ever_connected.load(Ordering::Relaxed)
    }

    /// Whether every source has been tried, and every server probed.
    pub fn is_probed(&self) -> bool {
        let members = self.members.lock();
        (0..self.sources).all(|number| members.by_origin.contains_key(&Origin::Configured(number)))
            && members.servers.values().all(|(_, server)| *server.health.lock() != Health::Unknown)
    }

    /// Waits until there is a healthy server, or it is plain that there is none.
    pub async fn settled(&self) {
        self.until(|pool| pool.has_healthy() || pool.is_probed()).await;
    }

    pub async fn until(&self, holds: impl Fn(&Self) -> bool) {
        self.changed.subscribe().wait_for(|()| holds(self)).await.ok();
    }

    /// Takes the healthy servers in turn, passing over those that have just turned a request away.
    pub async fn pick(&self) -> Result<Arc<Server>, Error> {
        self.settled().await;
        let mut healthy = self.healthy();
        if healthy.iter().any(|server| !server.is_cooling_down()) {
            healthy.retain(|server| !server.is_cooling_down());
        }
        let turn = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(healthy.len());
        turn.map(|turn| healthy.swap_remove(turn)).ok_or_else(|| Error::NoServer(self.why_none()))
    }

    pub fn set_health(&self, server: &Server, health: Health) {
        let before = mem::replace(&mut *server.health.lock(), health.clone());
        if before == health {
            return;
        }
        let address = server.endpoint.address;
        let was_healthy = matches!(before, Health::Healthy { .. });
        match health {
            Health::Healthy { .. } if !was_healthy => {
                self.ever_connected.store(true, Ordering::Relaxed);
                info!("using Consul server {address}");
            }
            Health::Failing(why) if was_healthy => {
                server.drop_connections();
                info!("no longer using Consul server {address}: {}", display::printable(&why.to_string()));
            }
            other => debug!("Consul server {address}: {other:?}"),
        }
        self.publish(was_healthy);
    }

    fn publish(&self, failover: bool) {
        if self.has_healthy() {
            self.blocker.lock().pass();
        } else if self.is_probed() {
            self.blocker.lock().fail(Condition::new(Subject::Consul, Reason::Unavailable, self.why_none()));
        }
        if failover {
            self.failover.send_replace(());
        }
        self.changed.send_replace(());
    }

    fn why_none(&self) -> Diagnosis {
        let mut causes = BTreeMap::<Diagnosis, Vec<String>>::new();
        for (_, server) in self.servers() {
            let why = match &*server.health.lock() {
                Health::Failing(why @ Error::Connect(_)) => why.diagnosis().with_fix("check -addresses and -http-port"),
                Health::Failing(why) => why.diagnosis(),
                Health::Unknown | Health::Healthy { .. } => continue,
            };
            causes.entry(why).or_default().push(server.endpoint.address.to_string());
        }
        if causes.is_empty() {
            return Diagnosis::new("no server is known yet").with_fix("check -addresses");
        }
        let causes = causes.into_iter().map(|(why, addresses)| why.about(addresses.join(", ")));
        causes.fold(Diagnosis::new("no server is usable"), |all, next| all.followed_by(next))
    }
}

/// Ends when the server has left the pool.
async fn keep_probing(pool: Arc<Pool>, server: Weak<Server>) {
    let mut backoff = Backoff::between(Duration::from_millis(100), PROBE_EVERY);
    while let Some(server) = server.upgrade() {
        let mut outcome = server.probe().await;
        // One bad reply, as from a proxy, is no reason to drop every open request. Silence is.
        if server.is_healthy() && matches!(outcome, Err(Error::Status(..))) {
            outcome = server.probe().await;
        }
        let pause = match outcome {
            Ok(leader) => {
                pool.set_health(&server, Health::Healthy { leader });
                backoff.reset();
                PROBE_EVERY
            }
            // It is busy, not broken.
            Err(Error::RateLimited) if server.is_healthy() => PROBE_EVERY,
            Err(why) => {
                pool.set_health(&server, Health::Failing(why));
                backoff.fail()
            }
        };
        drop(server);
        sleep(pause).await;
    }
}
