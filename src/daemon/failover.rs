//! What a replica does for heartbeats: it publishes its own, and as the leader watches the others'.

use std::time::Duration;

use tokio::time::sleep;

use super::exports::Exports;
use crate::{
    catalog::{Catalog, Shard},
    consul::Consul,
    failover::{Fitness, Installation, Publisher, Roster, Watcher, key_of, withdraw},
    kubernetes::Leadership,
    status::Status,
};

/// The parts of a replica that heartbeats need.
#[derive(Clone, Copy)]
pub struct Failover<'a> {
    /// The value of `-heartbeat`.
    pub limit: Option<Duration>,
    pub interval: Duration,
    pub roster: &'a Roster,
    pub exports: Option<&'a Exports>,
    pub consul: &'a Consul,
    pub catalog: &'a Catalog,
    pub leadership: &'a Leadership,
    pub status: &'a Status,
}

impl Failover<'_> {
    /// For every replica.
    pub async fn run(self) {
        let Some(limit) = self.limit else { return };
        let publish = async {
            let Some(exports) = self.exports else { return };
            let (rules, namespaces) = (&exports.config.rules, self.consul.has_namespaces());
            let own = Installation {
                node: rules.node.0.clone(),
                tag: rules.tag.clone(),
                seconds: limit.as_secs(),
                namespaces,
            };
            let publisher = Publisher { consul: self.consul, own, presence: &self.catalog.presence };
            publisher.run(self.roster, self.status, |limit| self.fitness(exports, limit)).await;
        };
        tokio::join!(self.roster.watch(self.consul, self.interval, self.status), publish);
    }

    async fn fitness(&self, exports: &Exports, limit: Duration) -> Fitness {
        // In this order, since a list that is in view has also told which cluster this is.
        let is_fit = exports.informer.is_in_view(limit).await
            && exports.foreign_claim(self.catalog).await.is_none()
            && self.catalog.nodes.store().record(Shard::BASE).is_some();
        match (is_fit, self.leadership.role().is_leading()) {
            (false, _) => Fitness::Unfit,
            (true, false) => Fitness::Standby,
            (true, true) => Fitness::Leader,
        }
    }

    /// For one term.
    pub async fn lead(self) {
        let key = self.exports.map(|on| key_of(&on.config.rules.node.0, &on.config.rules.tag));
        if self.limit.is_some() {
            return Watcher::new(self.consul, self.status, key, None).run(self.roster, self.interval).await;
        }
        let Some((exports, key)) = self.exports.zip(key) else { return };
        while exports.foreign_claim(self.catalog).await.is_some() {
            sleep(self.interval).await;
        }
        withdraw(self.consul, &key, &self.catalog.presence, self.status).await;
    }
}
