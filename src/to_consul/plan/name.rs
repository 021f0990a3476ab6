//! Compares what one name should hold with what it does.

use std::{collections::BTreeSet, mem, sync::Arc};

use compact_str::CompactString;

use super::{
    desired::Desired,
    inputs::Inputs,
    readiness,
    step::{Registration, Step},
};
use crate::{
    catalog::{NodeStore, Shard},
    consul::{Check, Instance, ServiceName},
    kubernetes::{Cluster, Dependency, NodeLookup},
    reconcile::{Grounds, Loss, guard},
    status::{Action, Condition, Diagnosis, Reason, Subject},
    to_consul::node::PodPort,
};

/// What it takes to bring one name in step.
#[derive(Default)]
pub struct Plan {
    /// In the order in which they are safe to write.
    pub steps: Vec<Step>,
    /// For a name that has yet to move to another shard: the steps that keep it current where it is.
    pub in_place: Option<Vec<Step>>,
    /// More becomes possible once these steps are written.
    pub unfinished: bool,
    /// Once it is written, the name has one Service's pods and nothing else, each as an instance that depends on no
    /// other pod, and nothing is wrong with it.
    pub is_of_pods: bool,
    /// For the `PortMemory`.
    pub pod_port: Option<PodPort>,
    /// Everything that the name should hold, whether it does or not.
    pub wanted: Vec<Registration>,
    pub services: Vec<Subject>,
    pub conditions: Vec<Condition>,
    pub hints: Vec<String>,
    /// What was read in Kubernetes. A change to any of it calls for a new plan.
    pub dependencies: Vec<Dependency>,
}

impl Plan {
    /// Whether it takes the whole name out of Consul.
    pub fn loss(&self, cluster: &Cluster) -> Option<Loss> {
        if !self.wanted.is_empty() {
            return None;
        }
        if !self.steps.is_empty() {
            return Some(Loss::Certain);
        }
        self.awaits_node(cluster).then_some(Loss::Possible)
    }

    pub fn awaits_node(&self, cluster: &Cluster) -> bool {
        let mut nodes = self.dependencies.iter().filter_map(Dependency::node);
        nodes.any(|node| matches!(cluster.node(node), NodeLookup::Pending))
    }
}

/// What is wrong with a name is wrong with each of its Services.
pub fn conditions_of(
    name: &ServiceName,
    services: &[Subject],
    reason: Reason,
    diagnosis: &Diagnosis,
) -> Vec<Condition> {
    let unfed = services.is_empty().then(|| Subject::ConsulService(name.to_string()));
    services.iter().cloned().chain(unfed).map(|subject| Condition::new(subject, reason, diagnosis.clone())).collect()
}

fn readiness_checks<'a>(nodes: &'a NodeStore, shard: Shard, instance: &Instance) -> impl Iterator<Item = &'a Check> {
    nodes.checks(shard, &instance.key()).iter().filter(|check| readiness::namespace_of(check, instance).is_some())
}

pub fn registration(nodes: &NodeStore, shard: Shard, instance: &Arc<Instance>, check: Option<&Check>) -> Registration {
    let same_id = check.and_then(|check| {
        nodes.checks(shard, &instance.key()).iter().find(|old| old.id.eq_ignore_ascii_case(&check.id))
    });
    Registration {
        shard,
        instance: instance.clone(),
        check: same_id.or_else(|| readiness_checks(nodes, shard, instance).next()).cloned(),
    }
}

fn removal(stored: Registration, grounds: Grounds) -> Option<Step> {
    guard(stored, grounds).removal().map(Step::remove)
}

pub fn plan(name: &ServiceName, inputs: Inputs) -> Plan {
    let home = Shard::of(&name.name, inputs.rules.shards);
    let mut plan = plan_on(home, name, None, inputs);
    if plan.steps.iter().any(Step::arrives) {
        let ours = inputs.nodes.named(name).filter(|(_, instance)| instance.has_tag(&inputs.rules.tag));
        let shards: BTreeSet<_> = ours.map(|(shard, _)| shard).collect();
        plan.in_place =
            shards.first().filter(|_| !shards.contains(&home)).map(|shard| plan_on(*shard, name, None, inputs).steps);
    }
    plan
}

/// Only for the pods at these addresses. It is right if both it and the name's last plan are `is_of_pods`.
pub fn plan_pods(name: &ServiceName, addresses: &BTreeSet<CompactString>, inputs: Inputs) -> Plan {
    plan_on(Shard::of(&name.name, inputs.rules.shards), name, Some(addresses), inputs)
}

fn plan_on(home: Shard, name: &ServiceName, only_pods: Option<&BTreeSet<CompactString>>, inputs: Inputs) -> Plan {
    let Inputs { nodes, rules, .. } = inputs;
    let tag = &rules.tag;
    let mut desired = Desired::of(name, only_pods, inputs);
    let (candidates, mut stored) = (desired.assign_ids(), mem::take(&mut desired.stored));
    let mut plan = Plan::default();
    let mut taken = None;

    for candidate in candidates {
        let check =
            candidate.ready.map(|ready| readiness::check(&candidate.service.namespace, &candidate.instance, ready));
        let wanted = Registration { shard: home, instance: Arc::new(candidate.instance), check };
        plan.wanted.push(wanted.clone());
        let mut copies = stored.remove(wanted.instance.id.as_str()).unwrap_or_default();
        copies.retain(|(shard, _)| *shard != home);
        let at_home = nodes.instance(home, &wanted.instance.key());
        match at_home.map(|instance| registration(nodes, home, instance, wanted.check.as_ref())) {
            Some(foreign) if !foreign.instance.has_tag(tag) => {
                taken.get_or_insert(foreign.instance);
                continue;
            }
            // Newer servers rename no instance, so the old one has to go first.
            Some(renamed)
                if (&renamed.instance.name, &renamed.instance.id) != (&wanted.instance.name, &wanted.instance.id) =>
            {
                stored.remove(renamed.instance.id.as_str());
                plan.steps.extend(removal(renamed, Grounds::Replaced));
                plan.unfinished = true;
                continue;
            }
            Some(current) => {
                let is_wanted =
                    |old: &&Check| wanted.check.as_ref().is_some_and(|check| check.id.eq_ignore_ascii_case(&old.id));
                let obsolete =
                    readiness_checks(nodes, home, &current.instance).filter(|old| !is_wanted(old)).cloned().collect();
                plan.steps.extend(Step::update(current, wanted, obsolete));
            }
            None => plan.steps.extend(match copies.pop() {
                Some((shard, instance)) => {
                    let old = guard(registration(nodes, shard, instance, wanted.check.as_ref()), Grounds::Replaced);
                    old.removal().map(|old| Step::relocate(old, wanted))
                }
                None => Some(Step::create(wanted)),
            }),
        }
        for (shard, copy) in copies {
            plan.steps.extend(removal(registration(nodes, shard, copy, None), Grounds::Replaced));
        }
    }

    let mut orphans: Vec<_> = stored.into_values().flatten().collect();
    orphans.sort_by_key(|(shard, instance)| (*shard, &instance.id));
    for (shard, orphan) in orphans {
        let step = removal(registration(nodes, shard, orphan, None), desired.orphaned(shard, orphan));
        desired.is_of_pods &= step.is_some();
        plan.steps.extend(step);
    }
    order(&mut plan.steps, &plan.wanted);

    if let Some(foreign) = taken {
        let (id, node) = (&foreign.id, rules.node.of(home));
        let cause = format!("instance {id} on node {node} lacks the tag {tag}, so it is not ours to overwrite");
        let diagnosis = Diagnosis::new(cause).with_fix("deregister it, or purge the earlier tag if that has changed");
        desired.conditions.extend(conditions_of(name, &desired.services, Reason::Taken, &diagnosis));
    }
    plan.is_of_pods = desired.is_of_pods && desired.conditions.is_empty();
    plan.pod_port = desired.pod_port;
    plan.dependencies = desired.take_dependencies();
    Plan { services: desired.services, conditions: desired.conditions, hints: desired.hints, ..plan }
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
