//! What a replica does for exports: as the leader, and as a standby.

use tokio_util::sync::CancellationToken;

use super::{forever::forever, standby::keep_proving};
use crate::{
    catalog::{Catalog, Shard},
    kubernetes::{ClusterIdentity, ClusterInformer, OwnerSetting, Reflector},
    reconcile::{Preflight, RemovalLimit},
    status::{Condition, Side, Status},
    to_consul,
    to_consul::{Config, compare, denial, report_old_agents, report_stranded, respect_claim},
};

/// The replica owns it.
pub struct Exports {
    pub config: Config,
    pub informer: ClusterInformer,
    /// With `-owner-id=auto`.
    pub identity: Option<ClusterIdentity>,
    first: Preflight,
    status: Status,
}

impl Exports {
    pub fn new(config: Config, limit: Option<RemovalLimit>, mut reflector: Reflector) -> Self {
        reflector.identity = (config.owner == OwnerSetting::Auto).then(ClusterIdentity::default);
        let (identity, status) = (reflector.identity.clone(), reflector.status.clone());
        let (informer, first) =
            (ClusterInformer::new(reflector, config.selection.clone()), Preflight::new(Side::Consul, limit, &status));
        Self { config, informer, identity, first, status }
    }

    /// Waits until the node has been read, and the owner is known.
    pub async fn foreign_claim(&self, catalog: &Catalog) -> Option<Condition> {
        catalog.nodes.until_loaded().await;
        let owner = match &self.identity {
            Some(identity) => identity.next(None).await.id,
            None => self.config.owner.named(),
        };
        let claim = respect_claim(catalog.nodes.store().record(Shard::BASE), &self.config.rules.tag, owner.as_deref());
        claim.err().map(|claimed| *claimed)
    }

    /// Exports for one owner, until `stop`.
    pub async fn lead(&self, owner: Option<&str>, catalog: &Catalog, stop: &CancellationToken) {
        let (config, status) = (&self.config.in_namespace(catalog.namespace()), &self.status);
        tokio::select! {
            biased;
            () = to_consul::run(config, owner, &self.informer, catalog, &self.first, status, stop) => {}
            () = forever(owner.map(|owner| report_stranded(catalog, &config.rules, owner, config.interval, status))) => {}
            () = report_old_agents(catalog, &config.rules, config.interval, status) => {}
        }
    }

    /// Keeps the cache warm, and is ready only while it could lead.
    pub async fn stand_by(&self, catalog: &Catalog) {
        let config = &self.config.in_namespace(catalog.namespace());
        let mut blocker = self.status.blocker();
        blocker.wait_for("Consul: the token's rights have not been checked yet");
        catalog.nodes.load_until_done().await;
        let obstacle = || async {
            match self.foreign_claim(catalog).await {
                None => denial(&config.rules, &self.informer, catalog).await,
                claimed => Ok(claimed),
            }
        };
        tokio::join!(
            keep_proving(blocker, config.interval, obstacle),
            self.first.rehearse(|| compare(config, &self.informer, &catalog.nodes)),
        );
    }
}
