//! What one Consul name should hold: the instances of all its Services, and what must be left alone.

use std::{collections::BTreeSet, mem, sync::Arc};

use ahash::AHashMap;
use compact_str::{CompactString, format_compact};

use super::{evidence, inputs::Inputs};
use crate::{
    catalog::Shard,
    consul::{Instance, InstanceKey, ServiceName},
    kubernetes::{Dependency, View},
    object_key::ObjectKey,
    reconcile::{Grounds, guard},
    status::{Condition, Subject},
    to_consul::{
        node::{PodPort, last_port, writes_ports},
        select::name_service,
        translate::{Candidate, Existing, instance_id, translate},
    },
};

/// One mistake can repeat in hundreds of slices or annotations. The rest show as the first are mended.
const MAX_FAULTS_PER_SERVICE: usize = 10;

/// The translation of every Service of one name. It lives for one plan.
pub struct Desired<'a> {
    inputs: Inputs<'a>,
    /// See `Plan::is_of_pods`.
    pub is_of_pods: bool,
    pub pod_port: Option<PodPort>,
    /// The name's instances that have our tag, by ID, on each shard that has one.
    pub stored: AHashMap<&'a str, Vec<(Shard, &'a Arc<Instance>)>>,
    candidates: Vec<Candidate<'a>>,
    /// The namespaces of those Services whose instances can't all be told.
    unsure: BTreeSet<&'a str>,
    dependencies: Vec<Dependency>,
    /// For what is read about orphans.
    orphan_view: View<'a>,
    pub services: Vec<Subject>,
    pub conditions: Vec<Condition>,
    pub hints: Vec<String>,
}

impl<'a> Desired<'a> {
    /// With `only_pods`, the pods at other addresses and their instances are left out.
    pub fn of(name: &ServiceName, only_pods: Option<&'a BTreeSet<CompactString>>, inputs: Inputs<'a>) -> Self {
        let (candidates, unsure, dependencies, services, conditions, hints) = Default::default();
        let orphan_view = View::new(inputs.cluster);
        let mut stored = AHashMap::<_, Vec<_>>::new();
        let all = only_pods.is_none().then(|| inputs.nodes.named(name)).into_iter().flatten();
        let some = only_pods.into_iter().flat_map(|addresses| instances_of_pods(name, addresses, inputs));
        for (shard, instance) in all.chain(some).filter(|(_, instance)| instance.has_tag(&inputs.rules.tag)) {
            stored.entry(instance.id.as_str()).or_default().push((shard, instance));
        }
        let keys = inputs.index.services_of(name);
        let instances = stored.values().flatten().map(|(_, instance): &(_, &'a Arc<Instance>)| &***instance).collect();
        let existing = Existing {
            instances,
            is_shared: keys.len() > 1,
            last_port: if stored.is_empty() { last_port(name, inputs.nodes, inputs.rules) } else { None },
            have_ports: writes_ports(inputs.nodes, inputs.rules),
        };
        let mut desired = Self {
            inputs,
            is_of_pods: keys.len() == 1,
            pod_port: None,
            stored,
            candidates,
            unsure,
            dependencies,
            orphan_view,
            services,
            conditions,
            hints,
        };
        for key in keys {
            let view = View::new(inputs.cluster).with_only(only_pods);
            if !desired.add(name, key, &view, &existing) {
                desired.unsure.insert(&key.namespace);
                desired.is_of_pods = false;
            }
            desired.dependencies.extend(view.into_dependencies());
        }
        desired
    }

    /// Returns whether all of the Service's instances can be told.
    fn add(&mut self, name: &ServiceName, key: &'a ObjectKey, view: &View<'a>, existing: &Existing<'a>) -> bool {
        let (Some(service), rules) = (view.service(key), self.inputs.rules) else { return false };
        let exports = name_service(key, service, rules).exports;
        let Some(export) = exports.iter().find(|export| export.name == *name) else { return false };
        let (candidates, findings) = translate(key, service, export, view, existing, rules);
        // A pod that Consul holds shows that no Ingress stood in front of it when that was last known.
        let is_stored = |candidate: &Candidate| self.stored.contains_key(candidate.instance.id.as_str());
        if !view.is_reliable(|| candidates.iter().any(is_stored)) {
            return false;
        }
        self.candidates.extend(candidates);
        self.is_of_pods &= findings.are_pods;
        self.pod_port = findings.pod_port;
        self.services.push(service.subject(key));
        for (reason, diagnosis) in findings.faults.into_iter().take(MAX_FAULTS_PER_SERVICE) {
            let condition = Condition::new(service.subject(key), reason, diagnosis);
            if !self.conditions.contains(&condition) {
                self.conditions.push(condition);
            }
        }
        self.hints.extend(findings.hints.iter().map(|hint| format!("Service {key}: {hint}")));
        !findings.incomplete
    }

    /// The grounds for removing an instance of ours that nothing asks for.
    pub fn orphaned(&self, shard: Shard, stored: &Instance) -> Grounds {
        Grounds::Orphaned(evidence::evidence(shard, stored, &self.unsure, self.inputs, &self.orphan_view))
    }

    pub fn take_dependencies(&mut self) -> Vec<Dependency> {
        let mut of_orphans = mem::replace(&mut self.orphan_view, View::new(self.inputs.cluster)).into_dependencies();
        of_orphans.sort();
        of_orphans.dedup();
        [mem::take(&mut self.dependencies), of_orphans].concat()
    }

    /// Merges candidates with one ID and one port, and gives those with one ID and different ports an ID each.
    pub fn assign_ids(&mut self) -> Vec<Candidate<'a>> {
        let (mut candidates, mut are_plain) = (mem::take(&mut self.candidates), true);
        let stored = |id: &str| self.stored.get(id)?.first().copied();
        // The sort is stable, so the lowest namespace and name survives the merge.
        candidates.sort_by(|a, b| (&a.instance.id, a.instance.port).cmp(&(&b.instance.id, b.instance.port)));
        candidates.dedup_by(|other, first| {
            let is_same = first.instance.id == other.instance.id && first.instance.port == other.instance.port;
            // A route in front of several Services, such as a canary and its stable one, serves while any of them does.
            if is_same && !first.is_pod && first.ready.is_some() && other.ready == Some(true) {
                first.ready = Some(true);
            }
            is_same
        });
        for rivals in candidates.chunk_by_mut(|a, b| a.instance.id == b.instance.id) {
            let with_port = |rival: &Candidate| {
                instance_id(&rival.instance.name, &format_compact!("{}:{}", rival.key, rival.instance.port))
            };
            let stays = |(shard, held): (_, &Arc<_>)| guard((), self.orphaned(shard, held)).removal().is_none();
            let incumbent = stored(&rivals[0].instance.id);
            let plain = match incumbent
                .and_then(|(_, held)| rivals.iter().position(|rival| rival.instance.port == held.port))
            {
                Some(place) => Some(place),
                None if !self.unsure.is_empty() && incumbent.is_some_and(stays) => None,
                None => rivals.iter().position(|rival| stored(&with_port(rival)).is_none()),
            };
            for (_, rival) in rivals.iter_mut().enumerate().filter(|(place, _)| Some(*place) != plain) {
                rival.instance.id = with_port(rival);
                are_plain = false;
            }
        }
        self.is_of_pods &= are_plain;
        candidates
    }
}

/// Those under the plain IDs of these addresses, on the name's own shard.
fn instances_of_pods<'a>(
    name: &ServiceName,
    addresses: &BTreeSet<CompactString>,
    Inputs { cluster, index, nodes, rules }: Inputs<'a>,
) -> Vec<(Shard, &'a Arc<Instance>)> {
    let services = index.services_of(name).iter().filter_map(|key| cluster.services.objects().get_key_value(key));
    let mut exports = services.flat_map(|(key, service)| name_service(key, service, rules).exports);
    let Some(export) = exports.find(|export| export.name == *name) else { return Vec::new() };
    let home = Shard::of(&name.name, rules.shards);
    let keys =
        addresses.iter().map(|address| InstanceKey::new(&name.namespace, &instance_id(&export.spelling, address)));
    let instances = keys.filter_map(|key| nodes.instance(home, &key));
    instances.filter(|instance| instance.service_name() == *name).map(|instance| (home, instance)).collect()
}
