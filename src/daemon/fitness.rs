//! Tells the election whether this replica is fit to lead.

use futures::{FutureExt, future::BoxFuture};

use crate::{
    consul::Consul,
    kubernetes::Fitness,
    status::{Readiness, Reason},
};

pub struct ReplicaFitness {
    pub consul: Consul,
    pub readiness: Readiness,
}

impl Fitness for ReplicaFitness {
    fn obstacle(&self) -> Option<&'static str> {
        if !self.consul.servers.has_healthy() {
            return Some("cut off from Consul");
        }
        let is_mistaken =
            [Reason::Held, Reason::Claimed].into_iter().any(|reason| self.readiness.is_blocked_by(reason));
        is_mistaken.then_some("stopped by held removals or another's claim")
    }

    fn confirm(&self) -> BoxFuture<'_, bool> {
        self.consul.catalog_version().map(|version| version.is_ok()).boxed()
    }
}
