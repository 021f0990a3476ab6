//! What a replica does for exports: as the leader, and as a standby.

use std::sync::{Arc, OnceLock, atomic::Ordering};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{forever::forever, standby::keep_proving};
use crate::{
    catalog::{Catalog, Shard},
    consul::Consul,
    failover::{heartbeat_obstacle, key_of},
    kubernetes::{ClusterIdentity, ClusterInformer, OwnerSetting, Reflector},
    reconcile::{HeartbeatSignals, Preflight, RemovalGuard, Standing},
    status::{Condition, Side, Status},
    to_consul,
    to_consul::{Config, NameTracker, Parts, denial, report_old_agents, report_stranded, respect_claim, survey},
};

/// The parts of exports that outlast a term as the leader.
pub struct Exports {
    pub config: Config,
    pub informer: Arc<ClusterInformer>,
    /// With `-owner-id=auto`.
    pub identity: Option<ClusterIdentity>,
    pub heartbeat: HeartbeatSignals,
    tracker: OnceLock<NameTracker>,
    preflight: Preflight,
    status: Status,
}

impl Exports {
    pub fn new(config: Config, guard: RemovalGuard, mut reflector: Reflector) -> Self {
        reflector.identity = (config.owner == OwnerSetting::Auto).then(ClusterIdentity::default);
        Self {
            identity: reflector.identity.clone(),
            heartbeat: HeartbeatSignals::default(),
            tracker: OnceLock::new(),
            preflight: Preflight::new(Side::Consul, guard, &reflector.status),
            status: reflector.status.clone(),
            informer: Arc::new(ClusterInformer::new(reflector, config.selection.clone())),
            config,
        }
    }

    /// Not before the servers have been reached, since the token may decide the Consul namespace of every name.
    pub fn tracker(&self, catalog: &Catalog) -> &NameTracker {
        self.tracker.get_or_init(|| NameTracker::new(&self.config, self.informer.clone(), catalog.namespace()))
    }

    pub fn heartbeat_key(&self) -> String {
        key_of(&self.config.rules.node.0, &self.config.rules.tag)
    }

    async fn owner(&self) -> Option<String> {
        match &self.identity {
            Some(identity) => identity.next(None).await.id,
            None => self.config.owner.named(),
        }
    }

    /// Waits until the node has been read, and the owner is known.
    pub async fn foreign_claim(&self, catalog: &Catalog) -> Option<Condition> {
        catalog.nodes.until_loaded().await;
        let owner = self.owner().await;
        let claim = respect_claim(catalog.nodes.store().record(Shard::BASE), &self.config.rules.tag, owner.as_deref());
        claim.err().map(|claimed| *claimed)
    }

    /// What the last term has said about the heartbeat no longer holds.
    pub fn begin_term(&self) {
        let standing = if self.config.rules.has_heartbeat { Standing::Suspended } else { Standing::Serving };
        self.heartbeat.standing.send_replace(standing);
        self.heartbeat.is_stalled.store(false, Ordering::Relaxed);
    }

    /// Exports for one owner, until `stop`.
    pub async fn lead(&self, owner: Option<&str>, catalog: &Catalog, stop: &CancellationToken) {
        let (tracker, status) = (self.tracker(catalog), &self.status);
        let Config { rules, interval, .. } = &tracker.config;
        let parts = Parts { tracker, catalog, preflight: &self.preflight, heartbeat: &self.heartbeat, status };
        tokio::select! {
            biased;
            () = to_consul::run(parts, owner, stop) => {}
            () = forever(owner.map(|owner| report_stranded(catalog, rules, owner, *interval, status))) => {}
            () = report_old_agents(catalog, rules, *interval, status) => {}
        }
    }

    /// Keeps the cache warm, and is ready only while it could lead.
    pub async fn stand_by(&self, consul: &Consul, catalog: &Catalog) {
        let (tracker, key) = (self.tracker(catalog), self.heartbeat_key());
        let Config { rules, interval, .. } = &tracker.config;
        let mut blocker = self.status.blocker();
        blocker.wait_for("Consul: the token's rights have not been checked yet");
        catalog.nodes.load_until_done().await;
        let obstacle = || async {
            if let Some(claimed) = self.foreign_claim(catalog).await {
                return Ok(Some(claimed));
            }
            match denial(rules, &self.informer, catalog).await? {
                None => heartbeat_obstacle(consul, &rules.node.0, &key, rules.has_heartbeat).await,
                denied => Ok(denied),
            }
        };
        let survey =
            || async { survey(tracker, &catalog.nodes, self.owner().await.as_deref(), self.preflight.guard).await };
        let forget = async {
            loop {
                sleep(*interval).await;
                tracker.lock().index.forget(&catalog.nodes.store(), |_| false);
            }
        };
        tokio::join!(keep_proving(blocker, *interval, obstacle), self.preflight.run(survey), forget);
    }
}
