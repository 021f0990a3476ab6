//! Everything that exports are made from, as plain data.

use std::collections::BTreeSet;

use compact_str::CompactString;

use super::dependency::Dependency;
use crate::{
    kubernetes::{
        gateway_api::GatewayStores,
        informer::{Changed, Informer, Scope, Store, SyncState, Update},
        resources::{Ingress, Node, NodeAddresses, Pod, Service, Slice},
    },
    object_key::ObjectKey,
};

/// One store for each watched kind. Plans read it through a `View`.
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
    /// Namespaces that the flags leave out, and that are watched because names that are held came from there.
    pub also_watched: BTreeSet<CompactString>,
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

    /// Whether a first list of the namespace is still on its way.
    pub fn is_listing(&self, namespace: &str) -> bool {
        let ingresses = self.ingresses.as_ref().map(|ingresses| ingresses.state(namespace));
        [Some(self.services.state(namespace)), Some(self.slices.state(namespace)), ingresses]
            .contains(&Some(&SyncState::Listing))
    }

    /// Those of the slices that can be decoded.
    pub fn pods_of<'a>(&'a self, service: &ObjectKey) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.slices.of_service(service).flat_map(|(_, slice)| slice.pods.as_deref().unwrap_or_default())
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

    pub(super) fn has_service_of(&self, key: &ObjectKey, slice: &Slice) -> bool {
        let service = slice.service.as_deref().map(|service| ObjectKey::new(&key.namespace, service));
        service.is_some_and(|service| self.services.objects().contains_key(&service))
    }

    pub(super) fn has_pods_on(&self, node: &str) -> bool {
        let mut pods = self.slices.objects().values().flat_map(|slice| slice.pods.as_deref().unwrap_or_default());
        pods.any(|pod| pod.node() == Some(node))
    }

    pub fn apply_to_slices(&mut self, scope: &Scope, update: Update<Slice>) -> Vec<Changed<Dependency>> {
        let addresses = match &update {
            Update::Put(key, slice) => self.changed_ports(key, Some(slice)),
            Update::Delete(key) => self.changed_ports(key, None),
            _ => Vec::new(),
        };
        let changed = self.slices.apply(scope, update).into_iter();
        changed.map(|changed| changed.map(Dependency::SlicesOf)).chain(addresses).collect()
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

impl Informer<Cluster, Dependency> {
    /// For when slices or Nodes in use have vanished unseen. After a restore of etcd their Services are gone too, and
    /// must not pass for Services without pods, which no limit holds. So those are listed again first.
    pub(super) fn doubt_services(&self, cluster: &mut Cluster) {
        if cluster.services.states().any(SyncState::has_listed) {
            cluster.services.invalidate();
            self.reflector.relist.send_replace(());
        }
    }
}
