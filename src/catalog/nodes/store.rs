//! What Consul holds on our nodes, foreign entries included, indexed by service name.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use compact_str::CompactString;
use tokio::time::Instant;

use super::{
    client::Op,
    former::Former,
    merge_map::{MergeMap, OpenRead},
    shards::{NodeName, Shard},
};
use crate::consul::{
    Check, Index, Instance, InstanceKey, Namespace, Node, NodeChecks, NodeServices, ServiceName, Write,
};

#[derive(Default)]
struct NodeContents {
    record: MergeMap<(), Node>,
    instances: MergeMap<InstanceKey, Arc<Instance>>,
    checks: MergeMap<InstanceKey, Arc<[Check]>>,
    /// ACLs hid some of its instances.
    partial: bool,
    /// How many operations of ours it has taken.
    writes: u64,
}

/// What Consul holds on our nodes, as plain data for plans. In the daemon, only the `NodeCache` changes it.
#[derive(Default)]
pub struct NodeStore {
    shards: BTreeMap<Shard, NodeContents>,
    by_name: HashMap<ServiceName, BTreeSet<(Shard, CompactString)>>,
    own_node: NodeName,
    own_tag: CompactString,
    /// Each with its nodes, the one with the claim first.
    formers: Vec<(Former, Vec<Shard>)>,
    /// The names of the shards that are `Shard::is_former`. A number is never given to another name.
    former_nodes: BTreeMap<Shard, String>,
    has_seen_ports: bool,
}

/// What somebody else changed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Drift {
    Service(ServiceName),
    /// The instance with this ID has left that name. It comes with a `Service`.
    Removed(ServiceName, CompactString),
    Node,
}

#[derive(Default)]
pub struct Merged {
    pub drift: Vec<Drift>,
    pub ambiguous: bool,
}

pub struct OpenServicesRead(OpenRead<()>, OpenRead<InstanceKey>);

impl NodeStore {
    pub fn new(own_node: NodeName, own_tag: CompactString) -> Self {
        Self { own_node, own_tag, ..Self::default() }
    }

    pub fn node_name(&self, shard: Shard) -> String {
        self.former_nodes.get(&shard).cloned().unwrap_or_else(|| self.own_node.of(shard))
    }

    pub fn is_ours(&self, shard: Shard, instance: &Instance) -> bool {
        !shard.is_former() && instance.has_tag(&self.own_tag)
            || self.formers().any(|(former, shards)| shards.contains(&shard) && former.is_first_of(&instance.tags))
    }

    /// The same for an instance that another read has shown.
    pub fn is_our_export(&self, node: &str, tags: &[CompactString]) -> bool {
        let is_formers = |(former, _): (&Former, _)| {
            former.nodes().any(|name| name.eq_ignore_ascii_case(node)) && former.is_first_of(tags)
        };
        self.own_node.shard_named(node).is_some() && tags.contains(&self.own_tag) || self.formers().any(is_formers)
    }

    /// The earlier claims that still stand, each with its nodes.
    pub fn formers(&self) -> impl Iterator<Item = (&Former, &[Shard])> {
        let stands = |(former, shards): &&(Former, Vec<Shard>)| {
            shards.first().and_then(|base| self.record(*base)).is_some_and(|node| former.is_marked_on(node))
        };
        self.formers.iter().filter(stands).map(|(former, shards)| (former, &shards[..]))
    }

    /// Returns the nodes that have to be read for it, or `None` if nothing has changed.
    pub fn set_formers(&mut self, formers: Vec<Former>) -> Option<Vec<Shard>> {
        if self.formers.len() == formers.len() && self.formers().map(|(former, _)| former).eq(&formers) {
            return None;
        }
        let mut outdated: BTreeSet<_> = self.formers.drain(..).flat_map(|(_, shards)| shards).collect();
        for former in formers {
            let shards: Vec<_> = former.nodes().map(|name| self.shard_for(name)).collect();
            outdated.extend(&shards);
            self.formers.push((former, shards));
        }
        Some(outdated.into_iter().collect())
    }

    fn shard_for(&mut self, name: &str) -> Shard {
        let known = self.former_nodes.iter().find(|(_, known)| *known == name).map(|(shard, _)| *shard);
        self.own_node.shard_named(name).or(known).unwrap_or_else(|| {
            let last = self.former_nodes.keys().next_back();
            let shard = Shard(last.map_or(Shard::MAX_COUNT, |last| last.0.saturating_add(1)));
            self.former_nodes.insert(shard, name.into());
            shard
        })
    }

    /// A node that we have left counts as empty, whatever a reply says. So it drops out of the cache.
    fn unless_left<T: Default>(&self, shard: Shard, reply: T) -> T {
        let is_left = shard.is_former() && self.formers.iter().all(|(_, shards)| !shards.contains(&shard));
        if is_left { T::default() } else { reply }
    }

    /// Whether any of our instances has `Ports`, or has had them since this process started.
    pub fn has_seen_ports(&self) -> bool {
        self.has_seen_ports
    }

    /// For instances that were read before they were known to be ours.
    pub fn look_for_ports(&mut self) {
        let has_ports =
            |shard: &Shard| self.instances_on(*shard).any(|one| !one.ports.is_empty() && self.is_ours(*shard, one));
        self.has_seen_ports |= self.shards.keys().any(has_ports);
    }

    pub fn record(&self, shard: Shard) -> Option<&Node> {
        self.shards.get(&shard)?.record.rows().get(&())
    }

    pub fn instance(&self, shard: Shard, key: &InstanceKey) -> Option<&Arc<Instance>> {
        self.shards.get(&shard)?.instances.rows().get(key)
    }

    pub fn checks(&self, shard: Shard, key: &InstanceKey) -> &[Check] {
        self.shared_checks(shard, key).map_or(&[], |checks| checks)
    }

    pub fn shared_checks(&self, shard: Shard, key: &InstanceKey) -> Option<&Arc<[Check]>> {
        self.shards.get(&shard)?.checks.rows().get(key)
    }

    pub fn named(&self, name: &ServiceName) -> impl Iterator<Item = (Shard, &Arc<Instance>)> + use<'_> {
        let namespace = name.namespace.clone();
        self.by_name.get(name).into_iter().flatten().filter_map(move |(shard, id)| {
            Some((*shard, self.instance(*shard, &InstanceKey { namespace: namespace.clone(), id: id.clone() })?))
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &ServiceName> {
        self.by_name.keys()
    }

    pub fn instances_on(&self, shard: Shard) -> impl Iterator<Item = &Arc<Instance>> {
        self.shards.get(&shard).into_iter().flat_map(|contents| contents.instances.rows().values())
    }

    pub fn ours(&self) -> impl Iterator<Item = (Shard, &Arc<Instance>)> {
        let all = self.shards.keys().flat_map(|shard| self.instances_on(*shard).map(|one| (*shard, one)));
        all.filter(|(shard, one)| self.is_ours(*shard, one))
    }

    /// The nodes that exist, and how many instances each has.
    pub fn sizes(&self) -> impl Iterator<Item = (Shard, usize)> {
        let existing = self.shards.iter().filter(|(_, contents)| !contents.record.rows().is_empty());
        existing.map(|(shard, contents)| (*shard, contents.instances.rows().len()))
    }

    /// Whether deleting the node would delete nothing else, as far as can be told.
    pub fn is_vacant(&self, shard: Shard) -> bool {
        self.shards
            .get(&shard)
            .is_some_and(|on| !on.partial && on.instances.rows().is_empty() && on.checks.rows().is_empty())
    }

    /// Those that belong to no instance.
    pub fn node_checks(&self, shard: Shard) -> &[Check] {
        self.checks(shard, &InstanceKey::new(&Namespace::default(), ""))
    }

    pub fn writes(&self, shard: Shard) -> u64 {
        self.shards.get(&shard).map_or(0, |contents| contents.writes)
    }

    pub fn size(&self) -> usize {
        self.shards.values().map(|contents| contents.instances.rows().len()).sum()
    }

    fn contents(&mut self, shard: Shard) -> &mut NodeContents {
        self.shards.entry(shard).or_default()
    }

    pub fn begin_services(&mut self, shard: Shard) -> OpenServicesRead {
        let contents = self.contents(shard);
        OpenServicesRead(contents.record.begin_read(), contents.instances.begin_read())
    }

    pub fn merge_services(
        &mut self,
        shard: Shard,
        read: OpenServicesRead,
        reply: NodeServices,
        partial: bool,
    ) -> Merged {
        let reply = self.unless_left(shard, reply);
        let contents = self.contents(shard);
        contents.partial = partial;
        let record = contents.record.merge(read.0, reply.node.into_iter().map(|node| ((), node)).collect());
        let instances = contents.instances.merge(read.1, reply.instances);
        let mut drift: Vec<_> = record.changed.iter().map(|_| Drift::Node).collect();
        for (key, before) in instances.changed {
            if let (Some(before), None) = (&before, self.instance(shard, &key)) {
                drift.push(Drift::Removed(before.service_name(), before.id.clone()));
            }
            drift.extend(self.reindex(shard, &key, before.as_deref()).map(Drift::Service));
            drift.dedup();
        }
        Merged { drift, ambiguous: record.ambiguous || instances.ambiguous }
    }

    pub fn begin_checks(&mut self, shard: Shard) -> OpenRead<InstanceKey> {
        self.contents(shard).checks.begin_read()
    }

    pub fn merge_checks(&mut self, shard: Shard, read: OpenRead<InstanceKey>, reply: NodeChecks) -> Merged {
        let reply = self.unless_left(shard, reply);
        let merge = self.contents(shard).checks.merge(read, reply);
        let instances = merge.changed.iter().filter_map(|(key, _)| self.instance(shard, key));
        let of_node = merge.changed.iter().any(|(key, _)| key.id.is_empty()).then_some(Drift::Node);
        Merged {
            drift: instances.map(|instance| Drift::Service(instance.service_name())).chain(of_node).collect(),
            ambiguous: merge.ambiguous,
        }
    }

    /// Returns the names that the instance had and has.
    fn reindex(
        &mut self,
        shard: Shard,
        key: &InstanceKey,
        before: Option<&Instance>,
    ) -> impl Iterator<Item = ServiceName> + use<> {
        let (old, new) = (before.map(Instance::service_name), self.instance(shard, key).map(|now| now.service_name()));
        self.has_seen_ports |=
            self.instance(shard, key).is_some_and(|now| !now.ports.is_empty() && self.is_ours(shard, now));
        let entry = (shard, key.id.clone());
        if let Some(old) = &old
            && let Some(entries) = self.by_name.get_mut(old)
            && entries.remove(&entry)
            && entries.is_empty()
        {
            self.by_name.remove(old);
        }
        if let Some(new) = &new {
            self.by_name.entry(new.clone()).or_default().insert(entry);
        }
        old.into_iter().chain(new)
    }

    /// Records an operation that Consul has applied. Returns whether a reply since `sent` may have been newer.
    pub fn write_through(&mut self, op: &Op, index: Index, sent: Instant) -> bool {
        let contents = self.contents(op.shard);
        contents.writes += 1;
        match &op.write {
            Write::PutNode(node) => {
                let node = Node { index, ..(**node).clone() };
                let ambiguous = contents.record.may_be_newer(&(), Some(&node), sent);
                contents.record.set((), Some(node));
                ambiguous
            }
            Write::RequireInstance(_) => false,
            Write::DeleteNode(_) => {
                contents.record.set((), None);
                false
            }
            Write::PutInstance(instance) => {
                let written = Instance { index, ports: Box::default(), ..(**instance).clone() };
                if instance.index == Index::ABSENT {
                    // Checks that are still cached belonged to an earlier instance with this ID.
                    contents.checks.set(instance.key(), None);
                }
                self.set_instance(op.shard, &instance.key(), Some(written), sent)
            }
            Write::DeleteInstance(instance) => {
                contents.checks.set(instance.key(), None);
                self.set_instance(op.shard, &instance.key(), None, sent)
            }
            Write::PutCheck(instance, check, _) | Write::DeleteCheck(instance, check) => {
                let key = instance.key();
                let mut checks = contents.checks.rows().get(&key).map(|checks| checks.to_vec()).unwrap_or_default();
                checks.retain(|other| !other.id.eq_ignore_ascii_case(&check.id));
                if matches!(op.write, Write::PutCheck(..)) {
                    checks.push(Check { index, ..check.clone() });
                    checks.sort_unstable_by(|a, b| a.id.cmp(&b.id));
                }
                let checks = (!checks.is_empty()).then(|| checks.into());
                let ambiguous = contents.checks.may_be_newer(&key, checks.as_ref(), sent);
                contents.checks.set(key, checks);
                ambiguous
            }
        }
    }

    pub fn set_instance(&mut self, shard: Shard, key: &InstanceKey, instance: Option<Instance>, sent: Instant) -> bool {
        let (instances, instance) = (&mut self.contents(shard).instances, instance.map(Arc::new));
        let ambiguous = instances.may_be_newer(key, instance.as_ref(), sent);
        let before = instances.set(key.clone(), instance);
        self.reindex(shard, key, before.as_deref()).for_each(drop);
        ambiguous
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        catalog::nodes::{client::Op, shards::Shard},
        consul::{CheckType, Index, Instance, NodeChecks, NodeServices, Write},
        fixtures::{check, instance},
    };

    #[tokio::test(start_paused = true)]
    async fn a_slow_reply_revives_no_check_of_a_deleted_instance() {
        let (mut nodes, web) = (NodeStore::default(), Arc::new(instance("web", "web-1")));
        let write = |nodes: &mut NodeStore, write| {
            nodes.write_through(&Op { shard: Shard::BASE, write }, Index(1), Instant::now())
        };
        write(&mut nodes, Write::PutInstance(web.clone()));
        write(&mut nodes, Write::PutCheck(web.clone(), check("shop/web-1"), CheckType("")));
        let reply = NodeChecks::from([(web.key(), nodes.checks(Shard::BASE, &web.key()).into())]);

        let slow = nodes.begin_checks(Shard::BASE);
        write(&mut nodes, Write::DeleteInstance(web.clone()));
        assert!(nodes.merge_checks(Shard::BASE, slow, reply).ambiguous);
        assert!(nodes.checks(Shard::BASE, &web.key()).is_empty());
        assert_eq!(nodes.names().count(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_renamed_instance_is_drift_for_both_names() {
        let mut nodes = NodeStore::default();
        let mut read = |instance: Instance| {
            let reply = NodeServices { node: None, instances: [(instance.key(), Arc::new(instance))].into() };
            let read = nodes.begin_services(Shard::BASE);
            nodes.merge_services(Shard::BASE, read, reply, false).drift
        };
        let (before, after) = (instance("web", "one"), instance("shop", "one"));
        let names = [&before, &after].map(|instance| Drift::Service(instance.service_name()));
        read(before);
        assert_eq!(read(after), names);
    }
}
