//! Everything that exports are made from, as plain data.

use std::collections::BTreeSet;

use compact_str::CompactString;

use super::dependency::Dependency;
use crate::{
    kubernetes::{
        gateway_api::GatewayStores,
        informer::{Changed, Scope, Store, SyncState, Update},
        resources::{Ingress, Node, NodeAddresses, Service, Slice},
    },
    object_key::ObjectKey,
};

/// One store for each watched kind. The `ClusterInformer` owns it, and plans read it through a `View`.
#[derive(Default)]
pub struct Cluster {
    pub services: Store<Service>,
    pub slices: Store<Slice>,
    /// `None` without `-enable-ingress`.
    pub ingresses: Option<Store<Ingress>>,
    /// `None` without `-enable-gateway-api`.
    pub gateway_api: Option<Box<GatewayStores>>,
    /// Each address of each Service, by which a Gateway's Service is found. Empty without Gateway API.
    pub by_address: BTreeSet<(CompactString, ObjectKey)>,
    pub nodes: Store<Node>,
    /// Where Nodes may only be fetched one by one: those that turned out not to exist.
    pub absent_nodes: BTreeSet<CompactString>,
}

pub enum NodeLookup<'a> {
    Found(&'a NodeAddresses),
    Gone,
    Pending,
    Failed(String),
}

fn at_address((address, _): &(CompactString, ObjectKey)) -> Changed<Dependency> {
    Changed::Key(Dependency::ServicesAt(address.clone()))
}

impl Cluster {
    /// The state of the watch behind a dependency. Each lookup of a Node or in Gateway API speaks for itself.
    pub fn state(&self, dependency: &Dependency) -> Option<&SyncState> {
        match dependency {
            Dependency::Service(key) => Some(self.services.state(&key.namespace)),
            Dependency::SlicesOf(key) => Some(self.slices.state(&key.namespace)),
            Dependency::IngressesOf(key) => Some(self.ingresses.as_ref()?.state(&key.namespace)),
            _ => None,
        }
    }

    /// Nodes and Gateway API are left out: only some Services need them.
    pub fn states(&self) -> impl Iterator<Item = &SyncState> {
        self.services.states().chain(self.slices.states()).chain(self.ingresses.iter().flat_map(Store::states))
    }

    pub fn is_settled(&self) -> bool {
        self.services.is_settled() && self.slices.is_settled() && self.ingresses.iter().all(Store::is_settled)
    }

    /// Whether a Service that is not here is known to be gone, in one namespace or in any. That takes the watch of
    /// Services, and a first list of every kind.
    pub fn knows_what_is_gone(&self, namespace: Option<&str>) -> bool {
        let Some(namespace) = namespace else {
            return self.services.states().all(SyncState::is_synced) && self.states().all(SyncState::has_listed);
        };
        self.services.state(namespace).is_synced()
            && self.slices.state(namespace).has_listed()
            && self.ingresses.iter().all(|ingresses| ingresses.state(namespace).has_listed())
    }

    pub fn has_several_slices(&self, service: &ObjectKey) -> bool {
        self.slices.of_service(service).nth(1).is_some()
    }

    /// Sorted by key.
    pub fn services_at<'a>(&'a self, address: &str) -> impl Iterator<Item = (&'a ObjectKey, &'a Service)> {
        let from = self.by_address.range((address.into(), ObjectKey::new("", ""))..);
        from.take_while(move |(own, _)| own == address)
            .filter_map(|(_, key)| self.services.objects().get_key_value(key))
    }

    /// The entries of `by_address` that the Service should have.
    fn address_entries(&self, key: &ObjectKey) -> Vec<(CompactString, ObjectKey)> {
        match self.services.objects().get(key) {
            Some(service) if self.gateway_api.is_some() => {
                service.addresses().map(|address| (address.clone(), key.clone())).collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn apply_to_services(&mut self, scope: &Scope, update: Update<Service>) -> Vec<Changed<Dependency>> {
        let single = if let Update::Put(key, _) | Update::Delete(key) = &update { Some(key.clone()) } else { None };
        let before = single.as_ref().map(|key| self.address_entries(key)).unwrap_or_default();
        let changed = self.services.apply(scope, update);
        let mut changed: Vec<_> = changed.into_iter().map(|changed| changed.map(Dependency::Service)).collect();
        match single {
            _ if changed.is_empty() => {}
            Some(key) => {
                let after = self.address_entries(&key);
                changed.extend(before.iter().chain(&after).map(at_address));
                for entry in &before {
                    self.by_address.remove(entry);
                }
                self.by_address.extend(after);
            }
            None => {
                self.by_address = self.services.objects().keys().flat_map(|key| self.address_entries(key)).collect();
            }
        }
        changed
    }

    pub fn apply_to_slices(&mut self, scope: &Scope, update: Update<Slice>) -> Vec<Changed<Dependency>> {
        let (pods, addresses) = match &update {
            Update::Put(key, slice) => (self.changed_pods(key, Some(slice)), self.changed_ports(key, Some(slice))),
            Update::Delete(key) => (self.changed_pods(key, None), self.changed_ports(key, None)),
            _ => (None, Vec::new()),
        };
        let changed = self.slices.apply(scope, update);
        let mut changed =
            pods.unwrap_or_else(|| changed.into_iter().map(|changed| changed.map(Dependency::SlicesOf)).collect());
        changed.extend(addresses);
        changed
    }

    /// The addresses of the slice's Service, if its ports change.
    fn changed_ports(&self, key: &ObjectKey, new: Option<&Slice>) -> Vec<Changed<Dependency>> {
        let old = self.slices.objects().get(key);
        if old.map(|slice| (&slice.service, &slice.ports)) == new.map(|slice| (&slice.service, &slice.ports)) {
            return Vec::new();
        }
        let services = old.into_iter().chain(new).filter_map(|slice| slice.service.as_deref());
        let entries = services.flat_map(|service| self.address_entries(&ObjectKey::new(&key.namespace, service)));
        entries.map(|entry| at_address(&entry)).collect()
    }

    fn changed_pods(&self, key: &ObjectKey, new: Option<&Slice>) -> Option<Vec<Changed<Dependency>>> {
        let old = self.slices.objects().get(key);
        let service = ObjectKey::new(&key.namespace, new.or(old)?.service.as_deref()?);
        let pods = self.has_several_slices(&service).then(|| Slice::changed_pods([old, new]))??;
        Some(pods.into_iter().map(|address| Changed::Key(Dependency::PodOf(service.clone(), address))).collect())
    }

    pub fn node(&self, name: &str) -> NodeLookup<'_> {
        match (self.nodes.objects().get(&ObjectKey::new("", name)), self.nodes.state("")) {
            (Some(Ok(addresses)), _) => NodeLookup::Found(addresses),
            (Some(Err(why)), _) => NodeLookup::Failed(why.clone()),
            (None, SyncState::Failed(why) | SyncState::Stale(why)) => NodeLookup::Failed(why.to_string()),
            (None, SyncState::Synced) => NodeLookup::Gone,
            (None, SyncState::Listing) if self.absent_nodes.contains(name) => NodeLookup::Gone,
            (None, SyncState::Listing) => NodeLookup::Pending,
        }
    }
}
