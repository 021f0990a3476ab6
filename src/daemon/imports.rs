//! What a replica does for imports: as the leader, and as a standby.

use tokio_util::sync::CancellationToken;

use super::standby::keep_proving;
use crate::{
    catalog::Catalog,
    kubernetes::Reflector,
    reconcile::{Preflight, RemovalLimit},
    status::{Condition, Diagnosis, Reason, Side, Status, Subject},
    to_k8s,
    to_k8s::{Config, Informers, Writer, compare},
};

/// The replica owns it.
pub struct Imports {
    pub config: Config,
    pub informers: Informers,
    writer: Writer,
    first: Preflight,
    status: Status,
}

impl Imports {
    pub fn new(config: Config, limit: Option<RemovalLimit>, reflector: &Reflector) -> Self {
        Self {
            informers: Informers::new(reflector, &config.rules),
            writer: Writer(reflector.client.clone()),
            first: Preflight::new(Side::Kubernetes, limit, &reflector.status),
            status: reflector.status.clone(),
            config,
        }
    }

    /// Imports until `stop`.
    pub async fn lead(&self, catalog: &Catalog, stop: &CancellationToken) {
        to_k8s::run(&self.config, &self.informers, &self.writer, catalog, &self.first, &self.status, stop).await;
    }

    /// Is ready only while it could lead.
    pub async fn stand_by(&self, catalog: &Catalog) {
        let mut blocker = self.status.blocker();
        blocker.wait_for("Kubernetes: the account's rights have not been checked yet");
        tokio::join!(
            keep_proving(blocker, self.config.interval, || self.denial()),
            self.first.rehearse(|| compare(&self.config, &self.informers, catalog)),
        );
    }

    async fn denial(&self) -> kube::Result<Option<Condition>> {
        for access in self.config.rules.access_at_home().collect::<Vec<_>>() {
            if let Some(lack) = access.lacking(&self.writer.0).await? {
                let why = Diagnosis::new(format!("this account lacks {lack}, so this replica could not lead"));
                return Ok(Some(Condition::new(Subject::Kubernetes, Reason::Refused, why.with_fix("grant it"))));
            }
        }
        Ok(None)
    }
}
