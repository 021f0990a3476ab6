//! Which Services are exported under which Consul names.

use std::collections::{BTreeSet, HashMap, HashSet};

use compact_str::CompactString;

use super::naming::name_service;
use crate::{
    catalog::NodeStore, consul::ServiceName, kubernetes::Cluster, object_key::ObjectKey, status::Condition,
    to_consul::config::Rules,
};

/// The names of each Service, and the Services of each name. Whoever plans owns it, and updates it before planning.
#[derive(Default)]
pub struct NameIndex {
    by_service: HashMap<ObjectKey, Vec<ServiceName>>,
    by_name: HashMap<ServiceName, Vec<ObjectKey>>,
    /// Services with a name that can't be told and isn't remembered either, as after a restart.
    nameless: BTreeSet<ObjectKey>,
    /// Names that a Service of this namespace has given up.
    former: HashSet<(ServiceName, CompactString)>,
}

pub struct Reindexed {
    /// The names that the Service had or has.
    pub names: Vec<ServiceName>,
    /// What is wrong with its naming.
    pub conditions: Vec<Condition>,
}

impl NameIndex {
    pub fn of(cluster: &Cluster, rules: &Rules) -> Self {
        let mut index = Self::default();
        for key in cluster.services.objects().keys() {
            index.update(key, cluster, rules);
        }
        index
    }

    /// Sorted, so that the lowest namespace and name comes first.
    pub fn services_of(&self, name: &ServiceName) -> &[ObjectKey] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn names_of(&self, service: &ObjectKey) -> &[ServiceName] {
        self.by_service.get(service).map_or(&[], Vec::as_slice)
    }

    pub fn names(&self) -> impl Iterator<Item = &ServiceName> {
        self.by_name.keys()
    }

    pub fn nameless(&self) -> impl Iterator<Item = &ObjectKey> {
        self.nameless.iter()
    }

    /// Whether a Service of the namespace has the name, or was seen to give it up.
    pub fn has_come_from(&self, name: &ServiceName, namespace: &str) -> bool {
        self.services_of(name).iter().any(|service| service.namespace == namespace)
            || self.former.contains(&(name.clone(), namespace.into()))
    }

    /// A name that was given up matters only while Consul has instances of it.
    pub fn forget_former(&mut self, nodes: &NodeStore) {
        self.former.retain(|(name, _)| nodes.named(name).next().is_some());
    }

    /// Every Service that the cluster has, or had when it was last indexed.
    pub fn known_services(&self, cluster: &Cluster) -> BTreeSet<ObjectKey> {
        cluster.services.objects().keys().chain(self.by_service.keys()).chain(&self.nameless).cloned().collect()
    }

    pub fn update(&mut self, key: &ObjectKey, cluster: &Cluster, rules: &Rules) -> Reindexed {
        let naming =
            cluster.services.objects().get(key).map(|service| name_service(key, service, rules)).unwrap_or_default();
        let before = self.by_service.remove(key).unwrap_or_default();
        let mut now: Vec<_> = naming.exports.into_iter().map(|export| export.name).collect();
        let dropped: Vec<_> = before.into_iter().filter(|name| !now.contains(name)).collect();
        let names = [now.as_slice(), &dropped].concat();
        if !naming.name_unknown {
            self.nameless.remove(key);
            self.former.extend(dropped.into_iter().map(|name| (name, key.namespace.clone())));
        } else if dropped.is_empty() {
            self.nameless.insert(key.clone());
        } else {
            now.extend(dropped);
        }
        for name in &names {
            let services = self.by_name.entry(name.clone()).or_insert_with(|| Vec::with_capacity(1));
            match (services.binary_search(key), now.contains(name)) {
                (Err(place), true) => services.insert(place, key.clone()),
                (Ok(place), false) => drop(services.remove(place)),
                _ => {}
            }
            if services.is_empty() {
                self.by_name.remove(name);
            }
        }
        if !now.is_empty() {
            now.shrink_to_fit();
            self.by_service.insert(key.clone(), now);
        }
        Reindexed { names, conditions: naming.conditions }
    }
}
