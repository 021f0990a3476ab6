//! Reads the cluster, and notes what was read.

use std::cell::RefCell;

use super::{
    dependency::Dependency,
    stores::{Cluster, NodeLookup},
};
use crate::{
    kubernetes::{
        gateway_api::GatewayStores,
        informer::SyncState,
        resources::{Ingress, Service, Slice},
    },
    object_key::ObjectKey,
};

/// How a plan looks at the `Cluster`. It records each dependency as it is read, so none can be forgotten.
pub struct View<'a> {
    cluster: &'a Cluster,
    read: RefCell<Vec<Dependency>>,
}

impl<'a> View<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, read: RefCell::default() }
    }

    pub fn service(&self, key: &ObjectKey) -> Option<&'a Service> {
        self.read.borrow_mut().push(Dependency::Service(key.clone()));
        self.cluster.services.objects().get(key)
    }

    /// Sorted by name.
    pub fn slices_of(&self, service: &ObjectKey) -> impl Iterator<Item = (&'a ObjectKey, &'a Slice)> + use<'a> {
        self.read.borrow_mut().push(Dependency::SlicesOf(service.clone()));
        self.cluster.slices.of_service(service)
    }

    /// Those that can't be decoded and might lead to the Service, then those that do, sorted by name.
    pub fn ingresses_of(&self, service: &ObjectKey) -> Vec<(&'a ObjectKey, &'a Ingress)> {
        let Some(ingresses) = &self.cluster.ingresses else { return Vec::new() };
        self.read.borrow_mut().push(Dependency::IngressesOf(service.clone()));
        ingresses.unattributed(&service.namespace).chain(ingresses.of_service(service)).collect()
    }

    pub fn node(&self, name: &str) -> NodeLookup<'a> {
        self.read.borrow_mut().push(Dependency::Node(name.into()));
        self.cluster.node(name)
    }

    /// `None` while it is off. Whoever reads these stores says which part, again for each.
    pub fn gateway_api(&self, part: Dependency) -> Option<&'a GatewayStores> {
        let stores = self.cluster.gateway_api.as_deref()?;
        let mut read = self.read.borrow_mut();
        if !read.contains(&part) {
            read.push(part);
        }
        Some(stores)
    }

    /// The Services that have this address, each with its slices.
    pub fn services_at(&self, address: &str) -> Vec<(&'a Service, Vec<&'a Slice>)> {
        self.read.borrow_mut().push(Dependency::ServicesAt(address.into()));
        let slices = &self.cluster.slices;
        let with_slices = |(key, service)| (service, slices.of_service(key).map(|(_, slice)| slice).collect());
        self.cluster.services_at(address).map(with_slices).collect()
    }

    /// The states of the watches behind `services_at`, which may find a Service in any namespace.
    pub fn service_states(&self) -> impl Iterator<Item = &'a SyncState> + use<'a> {
        self.cluster.services.states().chain(self.cluster.slices.states())
    }

    /// Whether what was read may be acted on.
    ///
    /// Health comes from the slices. While their watch is up, the last that was known of the rest will do. Ingresses
    /// that can't be listed at all count as none if `has_no_ingress` can tell that from elsewhere.
    pub fn is_reliable(&self, has_no_ingress: impl Fn() -> bool) -> bool {
        let read = self.read.borrow();
        let states = || read.iter().filter_map(|dependency| Some((dependency, self.cluster.state(dependency)?)));
        let follows_slices = states().any(|read| matches!(read, (Dependency::SlicesOf(_), SyncState::Synced)));
        states().all(|read| match read {
            (_, SyncState::Synced) => true,
            (_, SyncState::Stale(_)) => follows_slices,
            (Dependency::IngressesOf(_), SyncState::Failed(_)) => follows_slices && has_no_ingress(),
            (_, SyncState::Failed(_) | SyncState::Listing) => false,
        })
    }

    pub fn into_dependencies(self) -> Vec<Dependency> {
        self.read.into_inner()
    }
}
