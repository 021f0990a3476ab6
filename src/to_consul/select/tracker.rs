//! Keeps the `NameIndex` current for as long as the replica runs, so that a standby's watch is a witness too.

use std::{collections::BTreeSet, mem, sync::Arc};

use compact_str::CompactString;
use parking_lot::{Mutex, MutexGuard};

use super::{
    index::{NameIndex, Witness},
    origin::{needs_tracing, still_followed, trace},
};
use crate::{
    catalog::{NAMESPACE_META, NodeStore, POD_NAME_META, Shard, tag_in_key},
    consul::{ImportedInstance, Namespace, ServiceName},
    kubernetes::{Changed, Cluster, ClusterInformer, Dependency, Owner},
    object_key::ObjectKey,
    reconcile::{Exported, ExportedNames},
    subscription::{Publisher, Subscription},
    to_consul::{config::Config, node::respect_claim, plan::Inputs},
};

/// The watched cluster with its index. The controller, the survey and the imports all read both through it.
pub struct NameTracker {
    pub config: Config,
    pub informer: Arc<ClusterInformer>,
    index: Mutex<NameIndex>,
    changes: Arc<Subscription<Changed<Dependency>>>,
    /// The Consul namespace that imports come from.
    imported: Namespace,
    given_up: Publisher<Changed<CompactString>>,
    /// As they stand in keys. `None` while a new leader has yet to look.
    former_tags: Mutex<Option<Vec<String>>>,
    /// `None` until our nodes have been read, the former ones too.
    owner: Mutex<Option<Owner>>,
}

/// The cluster, and an index that has taken in all of its changes.
pub struct Tracked<'a> {
    pub cluster: MutexGuard<'a, Cluster>,
    pub index: MutexGuard<'a, NameIndex>,
    config: &'a Config,
}

impl NameTracker {
    /// `implied` is the namespace that calls to Consul are in, which is known once the token is.
    pub fn new(config: &Config, informer: Arc<ClusterInformer>, implied: Option<&str>) -> Self {
        let tracker = Self {
            config: config.in_namespace(implied),
            changes: informer.cluster.subscribe(),
            informer,
            index: Mutex::default(),
            imported: CompactString::from(implied.unwrap_or_default()).into(),
            given_up: Publisher::default(),
            former_tags: Mutex::new(Some(Vec::new())),
            owner: Mutex::default(),
        };
        tracker.lock().reindex();
        tracker
    }

    pub fn lock(&self) -> Tracked<'_> {
        let mut tracked =
            Tracked { cluster: self.informer.cluster.lock(), index: self.index.lock(), config: &self.config };
        let changes = self.changes.take();
        for changed in changes.keys() {
            if let Changed::Key(Dependency::Service(key)) = changed {
                let given_up = tracked.index.update(key, Witness::Watch, &tracked.cluster, &self.config.rules);
                self.given_up.publish(given_up.into_iter().map(|name| Changed::Key(name.name)));
            }
        }
        if changes.contains_key(&Changed::All) {
            tracked.reindex();
            self.given_up.publish([Changed::All]);
        }
        tracked
    }

    pub fn former_tags(&self) -> Option<Vec<String>> {
        self.former_tags.lock().clone()
    }

    pub fn set_former_tags(&self, tags: Option<Vec<String>>) {
        let mut known = self.former_tags.lock();
        if mem::replace(&mut *known, tags) != *known {
            self.given_up.publish([Changed::All]);
        }
    }

    /// For a new term. The last leader may have moved our instances.
    pub fn forget_owner(&self) {
        *self.owner.lock() = None;
    }

    pub fn set_owner(&self, owner: &Owner) {
        if self.owner.lock().replace(owner.clone()).as_ref() != Some(owner) {
            self.given_up.publish([Changed::All]);
        }
    }

    /// Takes in each change as it comes. Never ends.
    pub async fn run(&self) {
        loop {
            self.changes.changed().await;
            drop(self.lock());
        }
    }
}

impl Tracked<'_> {
    fn reindex(&mut self) {
        for key in self.index.known_services(&self.cluster) {
            self.index.update(&key, Witness::List, &self.cluster, &self.config.rules);
        }
    }

    pub fn inputs<'a>(&'a self, nodes: &'a NodeStore) -> Inputs<'a> {
        Inputs { cluster: &self.cluster, index: &self.index, nodes, rules: &self.config.rules }
    }

    /// Somebody has removed these instances of `held` names, as `purge -held` does. They were only being kept, so they
    /// are not put back, and a Service that has none left is followed no further.
    pub fn withdraw(&mut self, removed: Vec<(ServiceName, CompactString)>, held: &[ServiceName], nodes: &NodeStore) {
        let mut names = BTreeSet::new();
        for (name, id) in removed {
            self.index.note_withdrawn(&name, id);
            names.insert(name);
        }
        for name in &names {
            let followed = still_followed(name, self.inputs(nodes));
            self.index.keep_feeds(name, &followed);
        }
        // A held name without pods had nothing to remove, and must not make the hold last.
        let is_emptied = |name| still_followed(name, self.inputs(nodes)).is_empty();
        if held.iter().all(is_emptied) {
            for name in held {
                self.index.keep_feeds(name, &[]);
            }
        }
    }

    /// Finds the origin of each of these names that has instances which its Services don't account for.
    pub fn trace<'n>(&mut self, names: impl Iterator<Item = &'n ServiceName>, owner: &Owner, nodes: &NodeStore) {
        let inputs = self.inputs(nodes);
        let orphans = names.filter(|name| needs_tracing(name, inputs));
        for (name, origin) in trace(orphans.cloned().collect(), owner, inputs) {
            self.index.set_origin(name, origin);
        }
    }
}

impl ExportedNames for NameTracker {
    fn look_up(&self, name: &str) -> Exported {
        let Tracked { cluster, index, .. } = &self.lock();
        let services = index.services_of(&ServiceName::new(&self.imported, name));
        if services.iter().any(|service| cluster.pods_of(service).next().is_some()) {
            Exported::WithPods
        } else if !services.is_empty() {
            Exported::WithoutPods
        } else if cluster.services.is_settled() {
            Exported::No
        } else {
            Exported::Unknown
        }
    }

    fn not_exported_by<'m>(
        &self,
        service: &ObjectKey,
        name: &str,
        instances: &'m [ImportedInstance],
        nodes: &NodeStore,
    ) -> Option<Vec<&'m ImportedInstance>> {
        let (Tracked { cluster, index, .. }, owner) = (&self.lock(), self.owner.lock());
        if respect_claim(nodes.record(Shard::BASE), &self.config.rules, owner.as_ref()?).is_err() {
            return Some(instances.iter().collect());
        }
        if !cluster.services.is_settled() {
            return None;
        }
        let exporters = index.services_of(&ServiceName::new(&self.imported, name));
        let others: Vec<_> = exporters.iter().filter(|other| *other != service).collect();
        let pods = others.iter().flat_map(|other| cluster.pods_of(other));
        let pods_of_others: BTreeSet<_> = pods.flat_map(|pod| [pod.target().unzip().1, Some(&pod.address)]).collect();
        // An instance doesn't name its Service. One that no other Service accounts for is this one's, however stale.
        let is_its_own = |instance: &ImportedInstance| match (exporters.contains(service), others.is_empty()) {
            (true, true) => true,
            (true, false) => instance
                .meta
                .get(POD_NAME_META)
                .is_some_and(|pod| ![pod, &instance.address].iter().any(|one| pods_of_others.contains(&Some(one)))),
            (false, true) => instance.meta.get(NAMESPACE_META) == Some(&service.namespace),
            (false, false) => false,
        };
        Some(instances.iter().filter(|one| !(nodes.is_our_export(&one.node, &one.tags) && is_its_own(one))).collect())
    }

    fn may_be_former_tag(&self, tag: &str) -> bool {
        self.former_tags.lock().as_ref().is_none_or(|tags| !tags.is_empty() && tags.contains(&tag_in_key(tag)))
    }

    fn subscribe(&self) -> Arc<Subscription<Changed<CompactString>>> {
        self.given_up.subscribe()
    }
}
