//! Runs the watches that exports need.

use std::time::Duration;

use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::ResourceExt;
use parking_lot::Mutex;

use super::{dependency::Dependency, nodes::NodeInformer, selection::Selection, stores::Cluster};
use crate::{
    kubernetes::{
        client, gateway_api,
        informer::{Changed, Collection, Reflector, Shared, Sink, Store},
        resources::{Decoded, Ingress, Service, Slice},
    },
    object_key::ObjectKey,
    status::{Condition, Diagnosis, Reason, Subject},
};

/// Keeps a `Cluster` current, on a standby too. The replica owns it; the export controller reads it and subscribes.
pub struct ClusterInformer {
    pub cluster: Shared<Cluster, Dependency>,
    pub nodes: NodeInformer,
    reflector: Reflector,
    selection: Selection,
}

impl ClusterInformer {
    pub fn new(reflector: Reflector, selection: Selection) -> Self {
        let cluster = Cluster {
            ingresses: selection.ingresses.then(Store::default),
            gateway_api: selection.gateway_api.then(Box::default),
            ..Cluster::default()
        };
        Self { cluster: Shared::new(cluster), nodes: NodeInformer::default(), reflector, selection }
    }

    /// To go with a relist: until it is done, nothing counts as synced.
    pub fn invalidate(&self) {
        let cluster = &mut *self.cluster.lock();
        cluster.services.invalidate();
        cluster.slices.invalidate();
        cluster.ingresses.iter_mut().for_each(Store::invalidate);
        cluster.gateway_api.iter_mut().for_each(|stores| stores.invalidate());
        cluster.nodes.invalidate();
    }

    /// A watch stays open and quiet when its API server or etcd freezes, so this asks.
    pub async fn is_in_view(&self, limit: Duration) -> bool {
        let scope = {
            let cluster = self.cluster.lock();
            if !cluster.is_settled() {
                return false;
            }
            cluster.services.synced_scope().cloned()
        };
        let Some(scope) = scope else { return true };
        let services = Collection::new::<core::Service>(&self.reflector.client, &scope, None);
        let answer = client::within(limit, services.current_version()).await;
        answer.map_or_else(|error| client::is_throttled(&error), |_| true)
    }

    /// Never ends.
    pub async fn run(&self, node_refresh: Duration) {
        let admits = &|namespace: &str| self.selection.namespaces.admits(namespace);
        let listed = self.selection.namespaces.listed();
        let flawed_ingresses = Mutex::new(self.reflector.status.conditions.reporter());
        let services = Sink {
            admits,
            convert: &|service| Service::new(service, &self.selection.labels),
            deliver: &|scope, update| self.cluster.update(|cluster| cluster.apply_to_services(scope, update)),
        };
        let slices = Sink {
            admits,
            convert: &|slice| self.convert_slice(slice),
            deliver: &|scope, update| self.cluster.update(|cluster| cluster.apply_to_slices(scope, update)),
        };
        let ingresses = Sink {
            admits,
            convert: &Ingress::new,
            deliver: &|scope, update| {
                self.update(Dependency::IngressesOf, |cluster| {
                    let Some(store) = &mut cluster.ingresses else { return Vec::new() };
                    let changed = store.apply(scope, update);
                    flawed_ingresses.lock().set(rules_without_http(store));
                    changed
                });
            },
        };
        tokio::join!(
            self.reflector.follow_widest(listed.as_deref(), &services),
            self.reflector.follow_widest(listed.as_deref(), &slices),
            async {
                if self.selection.ingresses {
                    self.reflector.follow_widest(listed.as_deref(), &ingresses).await;
                }
            },
            Box::pin(self.follow_gateway_api()),
            self.nodes.run(&self.reflector, &self.cluster, node_refresh),
        );
    }

    /// One that is as it was shares its pods with the store, or a relist would hold every pod twice.
    fn convert_slice(&self, decoded: Decoded<EndpointSlice>) -> Slice {
        let key =
            decoded.as_ref().ok().map(|one| ObjectKey::new(&one.namespace().unwrap_or_default(), &one.name_any()));
        let (slice, cluster) = (Slice::new(decoded), self.cluster.lock());
        let stored = key.and_then(|key| cluster.slices.objects().get(&key));
        stored.filter(|stored| **stored == slice).cloned().unwrap_or(slice)
    }

    async fn follow_gateway_api(&self) {
        if self.selection.gateway_api {
            let apply: gateway_api::Apply =
                &|edit| self.cluster.update(|cluster| cluster.gateway_api.as_deref_mut().map(edit).unwrap_or_default());
            gateway_api::follow(&self.reflector, apply).await;
        }
    }

    fn update(&self, kind: fn(ObjectKey) -> Dependency, apply: impl FnOnce(&mut Cluster) -> Vec<Changed<ObjectKey>>) {
        self.cluster.update(|cluster| apply(cluster).into_iter().map(|changed| changed.map(kind)).collect());
    }
}

/// Such a rule names no Service, so no plan could report it.
fn rules_without_http(store: &Store<Ingress>) -> impl Iterator<Item = Condition> {
    store.objects().iter().filter(|(_, ingress)| ingress.has_rule_without_http).map(|(key, _)| {
        let cause = Diagnosis::new("a rule without `http` is passed over");
        Condition::new(
            Subject::Ingress(key.clone()),
            Reason::Invalid,
            cause.with_fix("give it the path / to export its host"),
        )
    })
}
