//! What a replica does for imports: as the leader, and as a standby.

use tokio_util::sync::CancellationToken;

use super::standby::keep_proving;
use crate::{
    catalog::Catalog,
    kubernetes::Reflector,
    reconcile::{ExportedNames, Preflight, RemovalGuard},
    rights::in_write_namespace,
    status::{Condition, Diagnosis, Reason, Side, Status, Subject},
    to_k8s,
    to_k8s::{Config, ImportInformer, Parts, ServedImports},
};

/// The parts of imports that outlast a term as the leader.
pub struct Imports {
    pub config: Config,
    pub informer: ImportInformer,
    pub served: ServedImports,
    preflight: Preflight,
    status: Status,
}

impl Imports {
    pub fn new(config: Config, guard: RemovalGuard, reflector: &Reflector) -> Self {
        Self {
            informer: ImportInformer::new(reflector.clone(), &config.rules),
            preflight: Preflight::new(Side::Kubernetes, guard, &reflector.status),
            served: ServedImports::default(),
            status: reflector.status.clone(),
            config,
        }
    }

    fn parts<'a>(&'a self, catalog: &'a Catalog, exports: Option<&'a dyn ExportedNames>) -> Parts<'a> {
        let Self { config, informer, served, preflight, status } = self;
        Parts { config, informer, catalog, exports, preflight, served, status }
    }

    /// Imports until `stop`.
    pub async fn lead(&self, catalog: &Catalog, exports: Option<&dyn ExportedNames>, stop: &CancellationToken) {
        to_k8s::run(self.parts(catalog, exports), stop).await;
    }

    /// Is ready only while it could lead.
    pub async fn stand_by(&self, catalog: &Catalog, exports: Option<&dyn ExportedNames>) {
        let mut blocker = self.status.blocker();
        blocker.wait_for("Kubernetes: the account's rights have not been checked yet");
        tokio::join!(
            keep_proving(blocker, self.config.interval, || self.denial()),
            self.preflight.run(|| to_k8s::survey(self.parts(catalog, exports))),
        );
    }

    async fn denial(&self) -> kube::Result<Option<Condition>> {
        for access in in_write_namespace(&self.config.rules.features()) {
            if let Some(lack) = access.lacking(&self.informer.stores.reflector.client).await? {
                let why = Diagnosis::new(format!("this account lacks {lack}, so this replica could not lead"));
                return Ok(Some(Condition::new(Subject::Kubernetes, Reason::Refused, why.with_fix("grant it"))));
            }
        }
        Ok(None)
    }
}
