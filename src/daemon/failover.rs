//! What a replica does for heartbeats. The leader publishes its own, and watches the others'.

use std::{sync::atomic::Ordering, time::Duration};

use tokio::time::{sleep, timeout};

use super::exports::Exports;
use crate::{
    catalog::{Catalog, Shard},
    consul::Consul,
    failover::{Installation, Publisher, Roster, Watcher, withdraw},
    status::Status,
    to_consul::can_write_nothing,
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
    pub status: &'a Status,
}

impl Failover<'_> {
    /// For one term.
    pub async fn lead(self) {
        let key = self.exports.map(Exports::heartbeat_key);
        if let Some(limit) = self.limit {
            let watch = Watcher::new(self.consul, self.status, key, None).run(self.roster, self.interval);
            tokio::join!(watch, self.publish(limit));
        } else if let Some((exports, key)) = self.exports.zip(key) {
            while exports.foreign_claim(self.catalog).await.is_some() {
                sleep(self.interval).await;
            }
            withdraw(self.consul, &key, &exports.heartbeat, self.status).await;
        }
    }

    async fn publish(self, limit: Duration) {
        let Some(exports) = self.exports else { return };
        let own = Installation {
            node: exports.config.rules.node.0.clone(),
            tag: exports.config.rules.tag.clone(),
            seconds: limit.as_secs(),
            namespaces: self.consul.has_namespaces(),
        };
        let publisher = Publisher { consul: self.consul, own, signals: &exports.heartbeat };
        publisher.run(self.roster, self.status, |limit| self.health_crosses(exports, limit)).await;
    }

    async fn health_crosses(self, exports: &Exports, limit: Duration) -> bool {
        // In this order, since a list that is in view has also told which cluster this is.
        exports.informer.sees_health(limit).await
            && exports.foreign_claim(self.catalog).await.is_none()
            && self.catalog.nodes.store().record(Shard::BASE).is_some()
            && !exports.heartbeat.is_stalled.load(Ordering::Relaxed)
            && timeout(limit, can_write_nothing(exports.tracker(self.catalog), self.catalog)).await != Ok(Ok(true))
    }
}
