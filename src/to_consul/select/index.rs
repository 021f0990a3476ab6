//! Which Services are exported under which Consul names, and what became of the names that none asks for.

use std::collections::{BTreeSet, HashMap, HashSet};

use compact_str::CompactString;

use super::{
    naming::name_service,
    origin::{Feed, Origin},
};
use crate::{
    catalog::NodeStore,
    consul::{Namespace, ServiceName},
    kubernetes::{Cluster, Service},
    object_key::ObjectKey,
    reconcile::Cause,
    to_consul::config::Rules,
};

/// The names of each Service, and the Services of each name.
#[derive(Default)]
pub struct NameIndex {
    by_service: HashMap<ObjectKey, Vec<ServiceName>>,
    by_name: HashMap<ServiceName, Vec<ObjectKey>>,
    /// Services with a name that can't be told and isn't remembered either, as after a restart.
    nameless: BTreeSet<ObjectKey>,
    /// Names that a Service of this namespace has given up.
    former: HashSet<(ServiceName, CompactString)>,
    /// Of the names that no Service asks for, or that a flag has taken a Service from.
    origins: HashMap<ServiceName, Origin>,
    /// The names in `origins` that each Service may be a feed of.
    fed: BTreeSet<(ObjectKey, ServiceName)>,
}

/// How a change became known.
#[derive(Clone, Copy, PartialEq)]
pub enum Witness {
    Watch,
    /// A list says what is there, and not what has happened.
    List,
}

impl NameIndex {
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

    pub fn origin(&self, name: &ServiceName) -> Option<&Origin> {
        self.origins.get(name)
    }

    /// Whether no Service asks for a name that Consul holds, and no watch has shown why.
    pub fn is_unexplained(&self, name: &ServiceName) -> bool {
        !self.by_name.contains_key(name) && self.origin(name).is_none_or(|origin| origin.cause != Cause::Seen)
    }

    /// Feeds that were found earlier stay, since the instances that showed them may be gone by now.
    pub fn set_origin(&mut self, name: ServiceName, mut origin: Origin) {
        if let Some(mut earlier) = self.origins.remove(&name).filter(|earlier| !earlier.feeds.is_empty()) {
            origin.feeds.retain(|feed| earlier.feeds.iter().all(|known| known.service != feed.service));
            earlier.feeds.extend(origin.feeds);
            earlier.namespaces.extend(origin.namespaces);
            origin = earlier;
        }
        self.fed.extend(origin.feeds.iter().map(|feed| (feed.service.clone(), name.clone())));
        self.origins.insert(name, origin);
    }

    pub fn note_withdrawn(&mut self, name: &ServiceName, id: CompactString) {
        if let Some(origin) = self.origins.get_mut(name) {
            origin.withdrawn.insert(id);
        }
    }

    /// Drops the name's other feeds, and its origin with the last.
    pub fn keep_feeds(&mut self, name: &ServiceName, services: &[ObjectKey]) {
        let Some(origin) = self.origins.get_mut(name).filter(|origin| !origin.feeds.is_empty()) else { return };
        origin.feeds.retain(|feed| services.contains(&feed.service));
        if origin.feeds.is_empty() {
            self.origins.remove(name);
        }
    }

    pub fn fed_by(&self, service: &ObjectKey) -> impl Iterator<Item = &ServiceName> {
        let first = (service.clone(), ServiceName::new(&Namespace::default(), ""));
        self.fed.range(first..).take_while(move |(key, _)| key == service).map(|(_, name)| name)
    }

    /// The name that this one would replace, since a flag has renamed one of its Services.
    pub fn predecessor(&self, name: &ServiceName) -> Option<&ServiceName> {
        let leads_here = |old: &&ServiceName| {
            self.origin(old).is_some_and(|origin| origin.feeds.iter().any(|feed| feed.successor == *name))
        };
        self.services_of(name).iter().flat_map(|service| self.fed_by(service)).find(leads_here)
    }

    /// What became of a name matters only while Consul has instances of it, or while `is_kept`.
    pub fn forget(&mut self, nodes: &NodeStore, is_kept: impl Fn(&ServiceName) -> bool) {
        let is_stored = |name: &ServiceName| nodes.named(name).next().is_some();
        let has_services = |name: &ServiceName| self.by_name.contains_key(name);
        // A new leader keeps nothing yet, and the pods by which it traced a rename as a standby may be gone.
        let awaits_rename = |feed: &Feed| has_services(&feed.successor) && !is_stored(&feed.successor);
        self.former.retain(|(name, _)| is_stored(name) || is_kept(name));
        self.origins.retain(|name, origin| {
            is_kept(name) || is_stored(name) && (!has_services(name) || origin.feeds.iter().any(awaits_rename))
        });
        self.fed.retain(|(_, name)| self.origins.contains_key(name));
    }

    /// Every Service that the cluster has, or had when it was last indexed.
    pub fn known_services(&self, cluster: &Cluster) -> BTreeSet<ObjectKey> {
        let indexed = self.by_service.keys().chain(&self.nameless).chain(self.fed.iter().map(|(key, _)| key));
        cluster.services.objects().keys().chain(indexed).cloned().collect()
    }

    /// Returns the names that have lost their last Service.
    pub fn update(&mut self, key: &ObjectKey, witness: Witness, cluster: &Cluster, rules: &Rules) -> Vec<ServiceName> {
        let service = cluster.services.objects().get(key);
        self.update_feeds(key, service, witness, rules);
        let naming = service.map(|service| name_service(key, service, rules)).unwrap_or_default();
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
        let mut given_up = Vec::new();
        for name in names {
            let is_fed_by_another = self.origins.get_mut(&name).is_some_and(|origin| {
                origin.feeds.retain(|feed| feed.service != *key);
                !origin.feeds.is_empty()
            });
            if !is_fed_by_another {
                self.origins.remove(&name);
            }
            let services = self.by_name.entry(name.clone()).or_insert_with(|| Vec::with_capacity(1));
            match (services.binary_search(key), now.contains(&name)) {
                (Err(place), true) => services.insert(place, key.clone()),
                (Ok(place), false) => drop(services.remove(place)),
                _ => {}
            }
            if services.is_empty() {
                self.by_name.remove(&name);
                if !is_fed_by_another {
                    self.note_end(&name, witness);
                }
                given_up.push(name);
            }
        }
        if !now.is_empty() {
            now.shrink_to_fit();
            self.by_service.insert(key.clone(), now);
        }
        given_up
    }

    /// Drops the feeds that the Service itself has ended.
    fn update_feeds(&mut self, key: &ObjectKey, service: Option<&Service>, witness: Witness, rules: &Rules) {
        let goes_on =
            |feed: &Feed| feed.service != *key || service.is_some_and(|one| feed.export(one, rules).is_some());
        for name in self.fed_by(key).cloned().collect::<Vec<_>>() {
            let Some(origin) = self.origins.get_mut(&name).filter(|origin| !origin.feeds.is_empty()) else { continue };
            origin.feeds.retain(goes_on);
            if origin.feeds.is_empty() {
                self.note_end(&name, witness);
            }
        }
    }

    /// For a name that has lost its last source. After a list, `trace` has to find out why.
    fn note_end(&mut self, name: &ServiceName, witness: Witness) {
        match witness {
            Witness::Watch if !self.by_name.contains_key(name) => {
                self.origins.insert(name.clone(), Origin::untraced(Cause::Seen))
            }
            Witness::Watch | Witness::List => self.origins.remove(name),
        };
    }
}
