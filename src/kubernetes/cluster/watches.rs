//! Runs the watches that exports need.

use std::{collections::BTreeSet, mem, time::Duration};

use compact_str::CompactString;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use parking_lot::Mutex;

use super::{dependency::Dependency, nodes::NodeInformer, selection::Selection, stores::Cluster};
use crate::{
    kubernetes::{
        client, gateway_api,
        informer::{Changed, Collection, Informer, Reach, Reflector, Sink, Store, SyncState},
        resources::{Decoded, Ingress, Service, Slice},
    },
    object_key::ObjectKey,
    status::{Condition, Diagnosis, Reason, Subject},
};

/// The informer of exports, with the kinds that it follows.
pub struct ClusterInformer {
    pub cluster: Informer<Cluster, Dependency>,
    pub nodes: NodeInformer,
    selection: Selection,
}

impl ClusterInformer {
    pub fn new(reflector: Reflector, selection: Selection) -> Self {
        let cluster = Cluster {
            ingresses: selection.ingresses.then(Store::default),
            gateway_api: selection.gateway_api.then(Box::default),
            ..Cluster::default()
        };
        Self { cluster: Informer::new(reflector, cluster), nodes: NodeInformer::default(), selection }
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

    /// Also follows these namespaces, which the flags leave out, where the watches span the cluster anyway.
    pub fn also_watch(&self, mut namespaces: BTreeSet<CompactString>) {
        namespaces.retain(|namespace| !self.selection.namespaces.admits(namespace));
        let needs_list = {
            let cluster = &mut *self.cluster.lock();
            if !cluster.services.is_cluster_wide() || !cluster.slices.is_cluster_wide() {
                return;
            }
            let earlier = mem::replace(&mut cluster.also_watched, namespaces);
            !cluster.also_watched.is_subset(&earlier)
        };
        if needs_list {
            self.invalidate();
            self.cluster.reflector.relist.send_replace(());
        }
    }

    /// Whether the pods' readiness reaches us. A watch stays open and quiet when etcd freezes, so this asks.
    pub async fn sees_health(&self, limit: Duration) -> bool {
        let scope = {
            let Cluster { services, slices, .. } = &*self.cluster.lock();
            let knows_services = services.is_settled() || services.states().any(SyncState::has_listed);
            if !slices.is_settled() || !knows_services {
                return false;
            }
            slices.synced_scope().cloned()
        };
        let Some(scope) = scope else { return true };
        let slices = Collection::new::<EndpointSlice>(&self.cluster.reflector.client, &scope, None);
        let answer = client::within(limit, slices.current_version()).await;
        answer.map_or_else(|error| client::is_throttled(&error), |_| true)
    }

    /// Never ends.
    pub async fn run(&self, node_refresh: Duration) {
        let (reflector, filter) = (&self.cluster.reflector, &self.selection.namespaces);
        let admits =
            &|namespace: &str| filter.admits(namespace) || self.cluster.lock().also_watched.contains(namespace);
        let reach = filter.listed().map_or(Reach::Cluster, |others| Reach::ClusterOr { special: Vec::new(), others });
        let flawed_ingresses = Mutex::new(reflector.status.conditions.reporter());
        let services = Sink {
            admits,
            convert: &|service| Service::new(service, &self.selection.labels, self.selection.readiness_gates),
            deliver: &|scope, update| self.cluster.update(|cluster| cluster.apply_to_services(scope, update)),
        };
        let slices = Sink {
            admits,
            convert: &|slice| self.convert_slice(slice),
            deliver: &|scope, update| {
                self.cluster.update(|cluster| {
                    if cluster.slices.lacking(scope, &update).any(|(key, slice)| cluster.has_service_of(key, slice)) {
                        self.cluster.doubt_services(cluster);
                    }
                    cluster.apply_to_slices(scope, update)
                });
            },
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
            reflector.follow_in(reach.clone(), &services),
            reflector.follow_in(reach.clone(), &slices),
            async {
                if self.selection.ingresses {
                    reflector.follow_in(reach.clone(), &ingresses).await;
                }
            },
            Box::pin(self.follow_gateway_api()),
            self.nodes.run(&self.cluster, node_refresh),
        );
    }

    /// A slice that is unchanged shares its pods with the store, or a relist would hold every pod twice.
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
            gateway_api::follow(&self.cluster.reflector, apply).await;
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
