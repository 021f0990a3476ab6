//! What a replica does for exports: as the leader, and as a standby.

use std::{
    future::pending,
    sync::{Arc, OnceLock, atomic::Ordering},
    time::Duration,
};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{moves::Moves, standby::keep_proving};
use crate::{
    backoff::Backoff,
    catalog::{Catalog, Shard},
    consul::Consul,
    failover::{heartbeat_obstacle, key_of},
    kubernetes::{ClusterIdentity, ClusterInformer, Owner, OwnerSetting, Reflector, Selection},
    reconcile::{HeartbeatSignals, Preflight, RemovalGuard, Standing},
    status::{Condition, Side, Status},
    to_consul,
    to_consul::{
        Config, NameTracker, Parts, denial, gates,
        gates::{PodInformer, Progress},
        other_claims, report_old_agents, respect_claim, survey, take_over,
    },
};

/// New imports wait at most this long to hear which tags were ours before.
const LONGEST_LOOK: Duration = Duration::from_secs(10);

/// The parts of exports that outlast a term as the leader.
pub struct Exports {
    pub config: Config,
    pub informer: Arc<ClusterInformer>,
    /// With `-owner-id=auto`.
    pub identity: Option<ClusterIdentity>,
    pub heartbeat: HeartbeatSignals,
    /// With `-readiness-gates`.
    pub gated_pods: Option<PodInformer>,
    progress: Progress,
    /// The hash of the API server's CA.
    authority: String,
    tracker: OnceLock<NameTracker>,
    preflight: Preflight,
    status: Status,
}

impl Exports {
    pub fn new(config: Config, guard: RemovalGuard, mut reflector: Reflector, authority: String) -> Self {
        let Selection { readiness_gates, namespaces, .. } = &config.selection;
        let gated_pods = readiness_gates.then(|| PodInformer::of_labelled(reflector.clone(), namespaces));
        reflector.identity = (config.owner == OwnerSetting::Auto).then(ClusterIdentity::default);
        Self {
            identity: reflector.identity.clone(),
            heartbeat: HeartbeatSignals::default(),
            gated_pods,
            progress: Progress::default(),
            authority,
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

    pub async fn owner(&self) -> Owner {
        match &self.identity {
            Some(identity) => identity.next(None).await,
            None => self.config.owner.as_given(),
        }
    }

    /// Adds what tells this installation, or where there is no election, what consul-k8s's cleanup Job can check.
    async fn in_full(&self, owner: &Owner) -> Owner {
        let Some(lease) = &self.config.lease else {
            return Owner { authority: Some(self.authority.clone()), ..owner.clone() };
        };
        let mut backoff = Backoff::fast();
        loop {
            match owner.clone().with_lease(lease, self.informer.cluster.reflector.client.clone()).await {
                Ok(owner) => return owner,
                // The election reports a Lease that can't be read.
                Err(_) => sleep(backoff.fail()).await,
            }
        }
    }

    /// Waits until the node has been read, and the owner is known.
    pub async fn foreign_claim(&self, catalog: &Catalog) -> Option<Condition> {
        catalog.nodes.until_loaded().await;
        let owner = self.owner().await;
        let claim = respect_claim(catalog.nodes.store().record(Shard::BASE), &self.config.rules, &owner);
        claim.err().map(|claimed| *claimed)
    }

    /// What the last term has said about the heartbeat and about earlier tags no longer holds.
    pub fn begin_term(&self, catalog: &Catalog) {
        self.tracker(catalog).forget_owner();
        if self.config.lease.is_some() && self.config.owner != OwnerSetting::Nobody {
            self.tracker(catalog).set_former_tags(None);
        }
        let standing = if self.config.rules.has_heartbeat { Standing::Suspended } else { Standing::Serving };
        self.heartbeat.standing.send_replace(standing);
        self.heartbeat.is_stalled.store(false, Ordering::Relaxed);
    }

    /// Lets imports go on if exports can't start. Never ends.
    pub async fn limit_the_look(&self, catalog: &Catalog) {
        sleep(LONGEST_LOOK).await;
        let tracker = self.tracker(catalog);
        tracker.set_former_tags(Some(tracker.former_tags().unwrap_or_default()));
        pending::<()>().await;
    }

    /// Exports for one owner, until `stop`.
    pub async fn lead(&self, owner: &Owner, consul: &Consul, catalog: &Catalog, stop: &CancellationToken) {
        let (tracker, status) = (self.tracker(catalog), &self.status);
        let Config { rules, interval, .. } = &tracker.config;
        let Some(owner) = &stop.run_until_cancelled(self.in_full(owner)).await else { return };
        let (mut moves, mut outage) = (Moves::new(tracker, catalog, consul, owner, status), catalog.outage());
        let staying = loop {
            match stop.run_until_cancelled(Box::pin(moves.take_over())).await {
                None => return,
                Some(Ok(staying)) => break staying,
                Some(Err(error)) => drop(stop.run_until_cancelled(outage.wait_out(&error)).await),
            }
        };
        outage.end();
        tracker.set_owner(owner);
        let parts = Parts {
            tracker,
            catalog,
            preflight: &self.preflight,
            heartbeat: &self.heartbeat,
            progress: &self.progress,
            status,
        };
        tokio::select! {
            biased;
            () = to_consul::run(parts, owner, stop) => {}
            () = Box::pin(moves.run(staying)) => {}
            () = report_old_agents(catalog, rules, *interval, status) => {}
        }
    }

    /// For one term. Never ends.
    pub async fn open_gates(&self, pods: &PodInformer, catalog: &Catalog) {
        let Self { config, informer, tracker, progress, status, .. } = self;
        gates::run(gates::Parts { config, pods, cluster: informer, tracker, catalog, progress, status }).await;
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
        let survey = || async {
            let owner = self.in_full(&self.owner().await).await;
            catalog
                .outage()
                .retry(|| async { take_over(other_claims(catalog, rules, &owner).await?, catalog).await })
                .await;
            survey(tracker, &catalog.nodes, &owner, self.preflight.guard).await
        };
        let forget = async {
            loop {
                sleep(*interval).await;
                tracker.lock().index.forget(&catalog.nodes.store(), |_| false);
            }
        };
        tokio::join!(keep_proving(blocker, *interval, obstacle), self.preflight.run(survey), forget);
    }
}
