//! Compares what one name should hold with what it does.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use compact_str::CompactString;

use super::{
    desired::{Basis, Desired, Found},
    drain::{Drainer, Draining, remarked},
    evidence::Slices,
    inputs::{Circumstances, Inputs, Repairs},
    readiness,
    refusals::Refusals,
    step::{Registration, Step},
};
use crate::{
    catalog::{DrainScope, NodeStore, Shard, is_drained_check, is_silence_check},
    consul::{Check, Instance, ServiceName},
    kubernetes::{Cluster, Dependency, NodeLookup},
    reconcile::{Cause, Fate, Hold, Proposal, Standing},
    status::{Action, Condition, Diagnosis, Reason, Subject},
    to_consul::{node::drain_mark, select::NAMESPACE_LEFT_OUT, translate::Candidate},
};

const NO_ADDRESS: &str =
    "its Service has no address of the kind that -node-port-sync-type or -sync-lb-services-endpoints asks for";

/// What it takes to bring one name in step. Nothing changes it afterwards.
#[derive(Default)]
pub struct Plan {
    /// In the order in which they are safe to write.
    pub steps: Vec<Step>,
    pub fate: Fate<ServiceName>,
    /// More becomes possible once these steps are written.
    pub unfinished: bool,
    /// Everything that the name's Services ask for, whether Consul has it or not.
    pub wanted: Vec<Registration>,
    /// The earlier refusals of steps that are still needed.
    pub refusals: Refusals,
    /// An instance has the check of a silent cluster.
    pub has_given_way: bool,
    pub draining: Draining,
    pub found: Found,
}

impl Proposal<ServiceName> for Plan {
    fn fate(&self) -> &Fate<ServiceName> {
        &self.fate
    }
}

/// What is wrong with a name is wrong with each of its Services.
fn conditions_of(name: &ServiceName, services: &[Subject], reason: Reason, diagnosis: &Diagnosis) -> Vec<Condition> {
    let unfed = services.is_empty().then(|| Subject::ConsulService(name.to_string()));
    services.iter().cloned().chain(unfed).map(|subject| Condition::new(subject, reason, diagnosis.clone())).collect()
}

fn readiness_checks<'a>(nodes: &'a NodeStore, shard: Shard, instance: &Instance) -> impl Iterator<Item = &'a Check> {
    nodes.checks(shard, &instance.key()).iter().filter(|check| readiness::namespace_of(check, instance).is_some())
}

fn registration(nodes: &NodeStore, shard: Shard, instance: &Arc<Instance>, check: Option<&Check>) -> Registration {
    let checks = nodes.checks(shard, &instance.key());
    let same_id = check.and_then(|check| checks.iter().find(|old| old.id.eq_ignore_ascii_case(&check.id)));
    Registration {
        shard,
        instance: instance.clone(),
        check: same_id.or_else(|| readiness_checks(nodes, shard, instance).next()).cloned(),
        silence: checks.iter().find(|check| is_silence_check(check)).cloned(),
        drained: checks.iter().find(|check| is_drained_check(check)).cloned(),
    }
}

pub fn plan(name: &ServiceName, inputs: Inputs, circumstances: Circumstances) -> Plan {
    let basis = match (circumstances.hold, inputs.index.origin(name)) {
        (Hold::Off, _) => Basis::Flags,
        (Hold::On, Some(origin)) => Basis::Origin(origin),
        (Hold::On, None) => Basis::AnyAddress,
    };
    let home = Shard::of(&name.name, inputs.rules.shards);
    let compare = |shard| Comparer { name, shard, basis, inputs, circumstances, plan: Plan::default() }.run();
    let mut plan = compare(home);
    plan.fate = fate(name, &mut plan, inputs);
    if circumstances.hold == Hold::On && inputs.index.origin(name).is_none() && inputs.ours(name).next().is_none() {
        // It would replace a name that is held.
        return Plan { found: plan.found, ..Plan::default() };
    }

    if let Some(earlier) = circumstances.refusals {
        // A name that has yet to move to another shard can be kept current where it is.
        let shards: BTreeSet<_> = inputs.ours(name).map(|(shard, _)| shard).collect();
        let in_place = shards.first().filter(|_| !shards.contains(&home)).map(|shard| compare(*shard).steps);
        plan.refusals = earlier.among(plan.steps.iter().chain(in_place.iter().flatten()));
        if circumstances.is_backing_off {
            plan.steps = plan.refusals.work_around(plan.steps, in_place);
        }
    }
    let Found { services, conditions, .. } = &mut plan.found;
    if let Some(why) = plan.refusals.first() {
        conditions.extend(conditions_of(name, services, Reason::Refused, why));
    }
    if let Some(why) = plan.draining.diagnosis() {
        conditions.extend(conditions_of(name, services, Reason::Degraded, &why));
    }
    if circumstances.repairs != Repairs::Uncontested {
        let why = Diagnosis::new("another writer keeps changing its instances, so repairs are slowed down")
            .with_advice("Look for a second sync with this node name and tag, or a Consul agent with this node name");
        conditions.extend(conditions_of(name, services, Reason::Fight, &why));
    }
    if circumstances.repairs == Repairs::Paused {
        plan.steps.clear();
    }
    plan
}

fn awaits_node(found: &Found, cluster: &Cluster) -> bool {
    found.dependencies.iter().filter_map(Dependency::node).any(|node| matches!(cluster.node(node), NodeLookup::Pending))
}

/// It adds to the plan's dependencies whatever else it reads.
fn fate(name: &ServiceName, plan: &mut Plan, inputs: Inputs) -> Fate<ServiceName> {
    let Inputs { cluster, index, rules, .. } = inputs;
    let is_stored = inputs.ours(name).next().is_some();
    // A flag has taken a Service from the name. That counts even while the name has others, or that one has no pods.
    if let Some(origin) = index.origin(name).filter(|origin| !origin.feeds.is_empty()) {
        return Fate::Goes(origin.cause.clone());
    }
    let is_left_out = |step: &Step| {
        let Registration { instance, check, .. } = &step.subject;
        let namespace = check.as_ref().and_then(|check| readiness::namespace_of(check, instance));
        step.action == Action::Remove && namespace.is_some_and(|namespace| !rules.source_namespaces.admits(namespace))
    };
    // The same for a namespace that isn't even watched. Another's Service must not get its name through a typo.
    if !index.services_of(name).is_empty() && plan.steps.iter().any(is_left_out) {
        return Fate::Goes(Cause::Excluded(NAMESPACE_LEFT_OUT.into()));
    }
    if !plan.wanted.is_empty() {
        return match index.predecessor(name) {
            Some(old) if !is_stored => Fate::Replaces(old.clone()),
            _ => Fate::Stays,
        };
    }
    let removes = plan.steps.iter().any(|step| step.action == Action::Remove);

    match index.origin(name) {
        _ if !is_stored => Fate::Absent,
        Some(origin) if removes => Fate::Goes(origin.cause.clone()),
        None if removes && index.services_of(name).is_empty() => Fate::Goes(Cause::Missing),
        None if removes => {
            let mut lenient = Desired::of(name, Basis::AnyAddress, inputs);
            let has_address = !lenient.assign_ids().is_empty();
            plan.found.dependencies.extend(lenient.finish().dependencies);
            Fate::Goes(if has_address { Cause::Excluded(NO_ADDRESS.into()) } else { Cause::SourceEmpty })
        }
        _ if awaits_node(&plan.found, cluster) => Fate::Unconfirmed,
        _ => Fate::Unknown,
    }
}

/// Compares a name's instances with what it should have on one shard.
struct Comparer<'a> {
    name: &'a ServiceName,
    shard: Shard,
    basis: Basis<'a>,
    inputs: Inputs<'a>,
    circumstances: Circumstances<'a>,
    plan: Plan,
}

type Copies<'a> = Vec<(Shard, &'a Arc<Instance>)>;

impl<'a> Comparer<'a> {
    fn run(mut self) -> Plan {
        let Inputs { nodes, rules, .. } = self.inputs;
        let mut desired = Desired::of(self.name, self.basis, self.inputs);
        let (candidates, mut stored) = (desired.assign_ids(), mem::take(&mut desired.stored));
        let has_given_way =
            |(shard, one): &(Shard, &Arc<Instance>)| nodes.checks(*shard, &one.key()).iter().any(is_silence_check);
        self.plan.has_given_way = stored.values().flatten().any(has_given_way);

        let mut drainer = Drainer::new(self.circumstances.rivals, self.circumstances.clock, &candidates, nodes);
        let mut taken = None;
        let former_tag = self.former_tag();
        for Candidate { mut instance, ready, service, .. } in candidates {
            if let Some(tag) = former_tag {
                instance.tags = Arc::new([tag].into_iter().chain(instance.tags.iter().skip(1)).cloned().collect());
            }
            let check = ready.map(|ready| readiness::check(&service.namespace, &instance, ready));
            let copies = stored.remove(instance.id.as_str()).unwrap_or_default();
            let mut drained = None;
            if DrainScope::of(&instance.meta).is_some() {
                let first = copies.iter().find(|(shard, _)| *shard == self.shard).or(copies.last());
                let first = first.map(|(shard, copy)| registration(nodes, *shard, copy, None));
                drained = drainer.check_for(&instance, first.as_ref());
            }
            let wanted =
                Registration { shard: self.shard, instance: Arc::new(instance), check, silence: None, drained };
            self.plan.wanted.push(wanted.clone());
            match nodes.instance(self.shard, &wanted.instance.key()) {
                Some(foreign) if !nodes.is_ours(self.shard, foreign) => _ = taken.get_or_insert(foreign),
                // Newer servers rename no instance, so the old one has to go first.
                Some(renamed) if (&renamed.name, &renamed.id) != (&wanted.instance.name, &wanted.instance.id) => {
                    stored.remove(renamed.id.as_str());
                    self.plan.steps.push(Step::remove(registration(nodes, self.shard, renamed, None)));
                    self.plan.unfinished = true;
                }
                current => self.place(wanted, current, copies),
            }
        }
        let mut orphans: Vec<_> = stored.into_values().flatten().collect();
        orphans.sort_by_key(|(shard, instance)| (*shard, &instance.id));
        self.settle_orphans(orphans, &desired, &mut drainer);
        self.plan.unfinished |= drainer.found.is_marking;
        self.plan.draining = drainer.found;
        order(&mut self.plan.steps, &self.plan.wanted);

        let mut found = desired.finish();
        if let Some(foreign) = taken {
            let (id, node, tag) = (&foreign.id, nodes.node_name(self.shard), &rules.tag);
            let cause = format!("instance {id} on node {node} lacks the tag {tag}, so it is not ours to overwrite");
            let why = Diagnosis::new(cause).with_fix("deregister it, or purge the earlier tag if that has changed");
            found.conditions.extend(conditions_of(self.name, &found.services, Reason::Taken, &why));
        }
        Plan { found, ..self.plan }
    }

    /// A name that has to stay on an earlier node keeps that node's tag, or its claim would no longer cover it.
    fn former_tag(&self) -> Option<&'a CompactString> {
        let mut here = self.inputs.ours(self.name).filter(|(shard, _)| shard.is_former() && *shard == self.shard);
        here.next()?.1.tags.first()
    }

    /// An instance whose health is known loses the check of a silent cluster, unless a watcher would put it back.
    fn silence_for(&self, stored: &Registration) -> Option<Check> {
        match self.circumstances.standing {
            Standing::Serving => None,
            Standing::Suspended => stored.silence.clone(),
        }
    }

    /// `current` is what its shard has under its ID, and `copies` are ours under that ID on any shard.
    fn place(&mut self, mut wanted: Registration, current: Option<&Arc<Instance>>, mut copies: Copies) {
        let nodes = self.inputs.nodes;
        copies.retain(|(shard, _)| *shard != self.shard);
        let kept = wanted.clone();
        if let Some(current) = current {
            let current = registration(nodes, self.shard, current, wanted.check.as_ref());
            let is_wanted =
                |old: &&Check| wanted.check.as_ref().is_some_and(|check| check.id.eq_ignore_ascii_case(&old.id));
            let obsolete = readiness_checks(nodes, self.shard, &current.instance).filter(|old| !is_wanted(old));
            let obsolete = obsolete.cloned().collect();
            wanted.silence = self.silence_for(&current);
            self.plan.steps.extend(Step::update(current, wanted, obsolete));
        } else if let Some((shard, instance)) = copies.pop() {
            let old = registration(nodes, shard, instance, wanted.check.as_ref());
            wanted.silence = self.silence_for(&old);
            self.plan.steps.push(Step::relocate(old, wanted));
        } else {
            self.plan.steps.push(Step::create(wanted));
        }
        self.plan.steps.extend(
            copies.into_iter().map(|(shard, copy)| Step::remove_copy(registration(nodes, shard, copy, None), &kept)),
        );
    }

    /// Removes those whose source is known to be gone. The others stay, with their pods' readiness where that is known.
    fn settle_orphans(&mut self, orphans: Copies<'a>, desired: &Desired<'a>, drainer: &mut Drainer) {
        let Inputs { cluster, nodes, rules, .. } = self.inputs;
        // By the namespace whose slices may tell their health.
        let mut staying = BTreeMap::<_, Copies>::new();
        for (shard, orphan) in orphans {
            if !self.is_followed(readiness::likely_namespace(nodes, shard, orphan)) {
                staying.entry(None).or_default().push((shard, orphan));
            } else if desired.is_gone(shard, orphan) {
                self.plan.steps.push(Step::remove(registration(nodes, shard, orphan, None)));
            } else {
                staying.entry(readiness::namespace(nodes, shard, orphan)).or_default().push((shard, orphan));
            }
        }
        for (namespace, orphans) in staying {
            // With a first list or a Node on its way, the true plan is a moment off.
            let namespace = namespace.filter(|one| !cluster.is_listing(one) && !awaits_node(&desired.found, cluster));
            let instances: Vec<_> = orphans.iter().map(|(_, orphan)| &***orphan).collect();
            let slices = namespace
                .and_then(|one| Slices::of(one, &instances, &desired.unsure, self.inputs, &desired.orphan_view));
            let is_draining = drain_mark(nodes, rules).is_some();
            for (shard, orphan) in orphans {
                let ready = slices.as_ref().and_then(|slices| slices.readiness(orphan, self.inputs));
                let check = namespace.zip(ready).map(|(namespace, ready)| readiness::check(namespace, orphan, ready));
                let stored = registration(nodes, shard, orphan, check.as_ref());
                let mut wanted = Registration { instance: remarked(orphan, is_draining), ..stored.clone() };
                wanted.drained = drainer.check_for(&wanted.instance, Some(&stored));
                if check.is_some() {
                    (wanted.check, wanted.silence) = (check, self.silence_for(&stored));
                }
                self.plan.steps.extend(Step::update(stored, wanted, Vec::new()));
            }
        }
    }

    /// Under a hold, an instance that no Service speaks for stays as it is.
    fn is_followed(&self, namespace: Option<&str>) -> bool {
        match self.basis {
            Basis::Flags => true,
            Basis::AnyAddress => {
                !self.inputs.index.services_of(self.name).is_empty()
                    && namespace.is_none_or(|namespace| self.inputs.rules.source_namespaces.admits(namespace))
            }
            Basis::Origin(origin) => {
                let mut services =
                    origin.feeds.iter().map(|feed| &feed.service).chain(self.inputs.index.services_of(self.name));
                services.any(|service| Some(service.namespace.as_str()) == namespace)
            }
        }
    }
}

/// A plan can span transactions, and the name must have a passing instance between any two if it has one before
/// and after. Within that, changes of health go first.
fn order(steps: &mut [Step], wanted: &[Registration]) {
    let arrives = |step: &&Step| step.arrives() && step.subject.is_passing();
    let some_stay_passing =
        wanted.iter().filter(|registration| registration.is_passing()).count() > steps.iter().filter(arrives).count();
    steps.sort_by_key(|step| match (step.action, step.subject.is_passing()) {
        (Action::Remove, _) => 4,
        (_, true) if step.flips_health() => 0,
        (_, false) if step.flips_health() && some_stay_passing => 1,
        (_, true) => 2,
        (_, false) => 3,
    });
}
