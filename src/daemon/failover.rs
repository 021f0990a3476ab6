//! What a replica does for heartbeats. The leader publishes its own, and watches the others'.

use std::{mem, sync::atomic::Ordering, time::Duration};

use tokio::time::{sleep, timeout};

use super::{exports::Exports, forever::forever};
use crate::{
    catalog::{Catalog, Shard},
    consul::Consul,
    failover::{Activation, HeartbeatSetting, Installation, Publisher, Roster, Watcher, follow_silent, withdraw},
    reconcile::Standing,
    status::Status,
    to_consul::can_write_nothing,
};

/// The parts of a replica that heartbeats need.
#[derive(Clone, Copy)]
pub struct Failover<'a> {
    pub setting: HeartbeatSetting,
    pub activation: &'a Activation,
    pub interval: Duration,
    pub roster: &'a Roster,
    pub exports: Option<&'a Exports>,
    pub consul: &'a Consul,
    pub catalog: &'a Catalog,
    pub status: &'a Status,
}

impl Failover<'_> {
    /// For as long as the replica runs. Never ends.
    pub async fn watch(self) {
        if let Some(exports) = self.exports.filter(|_| self.setting == HeartbeatSetting::Auto) {
            let (features, tag) = (exports.config.features(), &exports.config.rules.tag);
            self.activation.await_rights(&features, tag, self.consul, self.interval, self.status).await;
        }
        self.activation.until_on().await;
        self.roster.watch(self.consul, self.interval, self.status).await;
    }

    /// For one term.
    pub async fn lead(self) {
        let for_drains = self.exports.map(|on| follow_silent(self.consul, &on.heartbeat, self.interval, self.status));
        tokio::join!(Box::pin(self.keep_heartbeat()), Box::pin(forever(for_drains)));
    }

    async fn keep_heartbeat(self) {
        if !self.activation.is_on().await {
            tokio::select! {
                () = self.activation.until_on() => {}
                () = forever(self.exports.map(|exports| self.do_without(exports))) => {}
            }
        }
        let Some(limit) = self.setting.limit() else { return };
        let key = self.exports.map(Exports::heartbeat_key);
        let watch = Watcher::new(self.consul, self.status, key, None).run(self.roster, self.interval);
        tokio::join!(watch, self.publish(limit));
    }

    async fn do_without(self, exports: &Exports) {
        exports
            .heartbeat
            .standing
            .send_if_modified(|known| mem::replace(known, Standing::Serving) != Standing::Serving);
        while exports.foreign_claim(self.catalog).await.is_some() {
            sleep(self.interval).await;
        }
        withdraw(self.consul, &exports.heartbeat_key(), &exports.heartbeat, self.status).await;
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
