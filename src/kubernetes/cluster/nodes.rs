//! Follows Nodes, from when a Service first needs one: by a watch, or one by one where only `get` is granted.

use std::{collections::HashMap, time::Duration};

use compact_str::CompactString;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use tracing::info;

use super::{
    dependency::Dependency,
    stores::{Cluster, NodeLookup},
};
use crate::{
    backoff::Backoff,
    kubernetes::{
        client,
        informer::{Changed, IfForbidden, Informer, Sink, Store, Update},
        resources,
    },
    object_key::ObjectKey,
};

const CONCURRENT_GETS: usize = 8;
/// Every full comparison asks again for the Nodes that are in use. One that misses this many is dropped.
const UNUSED_REFRESHES: u32 = 10;

type SharedCluster = Informer<Cluster, Dependency>;

/// Part of the `ClusterInformer`. The controller tells it which Nodes its plans depend on.
#[derive(Default)]
pub struct NodeInformer {
    /// With the time when each was last asked for.
    wanted: Mutex<HashMap<CompactString, Instant>>,
    newly_wanted: Notify,
}

impl NodeInformer {
    pub fn want<'a>(&self, names: impl IntoIterator<Item = &'a CompactString>) {
        for name in names {
            if self.wanted.lock().insert(name.clone(), Instant::now()).is_none() {
                self.newly_wanted.notify_one();
            }
        }
    }

    pub async fn run(&self, shared: &SharedCluster, refresh: Duration) {
        self.newly_wanted.notified().await;
        let reflector = &shared.reflector;
        let sink = Sink {
            admits: &|_| true,
            convert: &resources::node,
            deliver: &|_, update| {
                self.take_unused(refresh);
                let lost = matches!(update, Update::Lost(_)).then_some(Changed::All);
                shared.update(|cluster| {
                    if cluster.nodes.lacking(&None, &update).any(|(key, _)| cluster.has_pods_on(&key.name)) {
                        shared.doubt_services(cluster);
                    }
                    apply(cluster, update).into_iter().chain(lost).collect()
                });
            },
        };
        reflector.follow(&None, IfForbidden::GiveUp, &sink).await;
        info!("Nodes may not be watched, so those in use are fetched every {refresh:?}");
        shared.update(|cluster| {
            cluster.nodes = Store::default();
            vec![Changed::All]
        });
        self.poll(&Api::all(reflector.client.clone()), shared, refresh).await;
    }

    async fn poll(&self, api: &Api<Node>, shared: &SharedCluster, refresh: Duration) {
        let (mut backoff, mut next_refresh) = (Backoff::fast(), Instant::now());
        loop {
            let refreshing = Instant::now() >= next_refresh;
            if refreshing {
                next_refresh = Instant::now() + refresh;
                let cluster = &mut *shared.lock();
                for name in self.take_unused(refresh) {
                    apply(cluster, Update::Delete(ObjectKey::new("", &name)));
                    cluster.absent_nodes.remove(&name);
                }
            }
            let mut due: Vec<_> = self.wanted.lock().keys().cloned().collect();
            due.retain(|name| {
                refreshing || matches!(shared.lock().node(name), NodeLookup::Pending | NodeLookup::Failed(_))
            });
            let fetched: Vec<_> = stream::iter(due)
                .map(|name| fetch(api, shared, name))
                .buffer_unordered(CONCURRENT_GETS)
                .collect()
                .await;
            let wake = if fetched.contains(&false) {
                next_refresh.min(Instant::now() + backoff.fail())
            } else {
                backoff.reset();
                next_refresh
            };
            timeout_at(wake, self.newly_wanted.notified()).await.ok();
        }
    }

    fn take_unused(&self, refresh: Duration) -> Vec<CompactString> {
        let mut wanted = self.wanted.lock();
        wanted.extract_if(|_, asked| asked.elapsed() > refresh * UNUSED_REFRESHES).map(|(name, _)| name).collect()
    }
}

fn apply(cluster: &mut Cluster, update: Update<resources::Node>) -> Vec<Changed<Dependency>> {
    let changed = cluster.nodes.apply(&None, update).into_iter();
    changed.map(|changed| changed.map(|key| Dependency::Node(key.name))).collect()
}

/// Returns whether there was an answer.
async fn fetch(api: &Api<Node>, shared: &SharedCluster, name: CompactString) -> bool {
    let outcome = client::within(client::CALL_LIMIT, api.get_opt(&name)).await;
    let (key, answered) = (ObjectKey::new("", &name), outcome.is_ok());
    shared.update(|cluster| match outcome {
        Ok(Some(node)) => apply(cluster, Update::Put(key, resources::node(Ok(node)))),
        Ok(None) => {
            if cluster.nodes.objects().contains_key(&key) && cluster.has_pods_on(&name) {
                shared.doubt_services(cluster);
            }
            let mut changed = apply(cluster, Update::Delete(key));
            changed.extend(cluster.absent_nodes.insert(name.clone()).then_some(Changed::Key(Dependency::Node(name))));
            changed
        }
        // The last good address goes on serving.
        Err(_) if matches!(cluster.node(&name), NodeLookup::Found(_)) => Vec::new(),
        Err(error) => apply(cluster, Update::Put(key, Err(client::diagnose(&error).to_string()))),
    });
    answered
}
