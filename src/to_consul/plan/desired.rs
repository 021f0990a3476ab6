//! What one Consul name should hold: the instances of all its Services, and what must be left alone.

use std::{collections::BTreeSet, mem, sync::Arc};

use ahash::AHashMap;
use compact_str::format_compact;

use super::{evidence::evidence, inputs::Inputs, sharing::Sharing};
use crate::{
    catalog::{DrainScope, POD_NAME_META, Shard, instance_id},
    consul::{Instance, ServiceName},
    kubernetes::{Dependency, Service, SyncState, View},
    object_key::ObjectKey,
    reconcile::{Evidence, Hold},
    status::{Condition, Subject},
    to_consul::{
        config::NodeAddressType,
        node::{Holders, PodPort, drain_mark, last_port, writes_ports},
        select::{Export, Feed, Origin, Source, name_service},
        translate::{Candidate, Existing, translate},
    },
};

/// One mistake can repeat in hundreds of slices or annotations. The rest show as the first are mended.
const MAX_FAULTS_PER_SERVICE: usize = 10;

/// Which exports a name's instances come from.
#[derive(Clone, Copy)]
pub enum Basis<'a> {
    /// Those that have the name.
    Flags,
    /// The same, at whichever address there is, if the flags choose a kind that there is none of.
    AnyAddress,
    /// The same, and those that had the name under other flags.
    Origin(&'a Origin),
}

/// The translation of every Service of one name. It lives for one plan.
pub struct Desired<'a> {
    inputs: Inputs<'a>,
    /// The name's instances that have our tag, by ID, on each shard that has one.
    pub stored: AHashMap<&'a str, Vec<(Shard, &'a Arc<Instance>)>>,
    candidates: Vec<Candidate<'a>>,
    /// The Services whose instances can't all be told.
    pub unsure: Vec<&'a ObjectKey>,
    /// The Services that have an instance for each pod.
    pub by_pod: Vec<&'a ObjectKey>,
    /// For what is read about orphans.
    pub orphan_view: View<'a>,
    pub found: Found,
}

/// What a translation brings to light, besides instances.
#[derive(Default)]
pub struct Found {
    /// Both for the `Records`.
    pub pod_port: Option<PodPort>,
    pub holders: Holders,
    pub services: Vec<Subject>,
    pub conditions: Vec<Condition>,
    pub hints: Vec<String>,
    /// What was read in Kubernetes. A change to any of it calls for a new plan.
    pub dependencies: Vec<Dependency>,
}

/// The export with whatever addresses the Service has. `were_pods` is whether Consul holds pods under its name.
fn at_any_address(export: Export, were_pods: bool) -> Export {
    let source = match export.source {
        Some(Source::Nodes(_)) => Some(Source::Nodes(NodeAddressType::ExternalFirst)),
        Some(Source::Balancer) if were_pods => Some(Source::FrontOrPods),
        other => other,
    };
    Export { source, ..export }
}

impl<'a> Desired<'a> {
    pub fn of(name: &ServiceName, basis: Basis<'a>, inputs: Inputs<'a>) -> Self {
        let Inputs { cluster, index, nodes, rules } = inputs;
        let mut stored = AHashMap::<_, Vec<_>>::new();
        for (shard, instance) in inputs.ours(name) {
            stored.entry(instance.id.as_str()).or_default().push((shard, instance));
        }
        let hold = if let Basis::Flags = basis { Hold::Off } else { Hold::On };
        let sharing = Sharing::of(name, hold, inputs);
        let (admitted, refused): (Vec<_>, Vec<_>) =
            index.services_of(name).iter().partition(|key| sharing.admits(&key.namespace));
        let mut feeds: Vec<_> = admitted.into_iter().map(|key| (key, None)).collect();
        if let Basis::Origin(origin) = basis {
            feeds.extend(origin.feeds.iter().map(|feed| (&feed.service, Some((origin, feed)))));
            feeds.sort_by_key(|(key, _)| *key);
        }
        let existing = Existing {
            instances: stored.values().flatten().map(|(_, instance): &(_, &'a Arc<Instance>)| &***instance).collect(),
            is_shared: feeds.len() > 1,
            last_port: if stored.is_empty() { last_port(name, nodes, rules) } else { None },
            have_ports: writes_ports(nodes, rules),
            is_draining: drain_mark(nodes, rules).is_some(),
        };
        let were_pods = || existing.instances.iter().any(|instance| instance.meta.get(POD_NAME_META).is_some());
        let mut desired = Self {
            inputs,
            stored,
            candidates: Vec::new(),
            unsure: Vec::new(),
            by_pod: Vec::new(),
            orphan_view: View::new(cluster),
            found: Found {
                conditions: sharing.conditions(),
                dependencies: refused.into_iter().cloned().map(Dependency::Service).collect(),
                ..Found::default()
            },
        };
        for (key, feed) in feeds {
            let view = View::new(cluster);
            let export = view.service(key).and_then(|service| {
                let export = match feed {
                    None => name_service(key, service, rules).exports.into_iter().find(|one| one.name == *name)?,
                    Some((origin, feed)) => {
                        Export { name: name.clone(), spelling: origin.spelling.clone(), ..feed.export(service, rules)? }
                    }
                };
                Some((
                    service,
                    if let Basis::AnyAddress = basis { at_any_address(export, were_pods()) } else { export },
                ))
            });
            if !export.is_some_and(|(service, export)| desired.add((key, service), &export, feed, &view, &existing)) {
                desired.unsure.push(key);
            }
            desired.found.dependencies.extend(view.into_dependencies());
        }
        if hold == Hold::Off && desired.unsure.is_empty() {
            let mut with_instances = BTreeSet::new();
            with_instances.extend(desired.candidates.iter().map(|candidate| candidate.service.namespace.as_str()));
            desired.found.holders = sharing.to_record(&with_instances);
        }
        desired
    }

    /// Returns whether all of the Service's instances can be told.
    fn add(
        &mut self,
        (key, service): (&'a ObjectKey, &'a Service),
        export: &Export,
        feed: Option<(&Origin, &Feed)>,
        view: &View<'a>,
        existing: &Existing<'a>,
    ) -> bool {
        let Inputs { cluster, rules, .. } = self.inputs;
        // A new name may replace an old one, which can only be traced once every kind is listed. And any namespace may
        // have an older Service of that name.
        let is_listing = || {
            cluster.is_listing(&key.namespace) || cluster.services.states().any(|state| *state == SyncState::Listing)
        };
        if self.stored.is_empty() && is_listing() {
            return false;
        }
        let (candidates, findings) = translate(key, service, export, view, existing, rules);
        if findings.are_pods || matches!(export.source, Some(Source::Nodes(_))) {
            self.by_pod.push(key);
        }
        // If Ingresses can't be listed, a pod that is already registered shows that the Service had no Ingress.
        let is_stored = |candidate: &Candidate| self.stored.contains_key(candidate.instance.id.as_str());
        if !view.is_reliable(|| candidates.iter().any(is_stored)) {
            return false;
        }
        let may_arrive = |candidate: &Candidate| {
            feed.is_none_or(|(origin, feed)| feed.takes_arrivals && !origin.withdrawn.contains(&candidate.instance.id))
        };
        self.candidates
            .extend(candidates.into_iter().filter(|candidate| may_arrive(candidate) || is_stored(candidate)));
        if feed.is_some() {
            // The flags leave this Service out, so it gets no Events and no record of its port.
            return !findings.incomplete;
        }
        let found = &mut self.found;
        found.pod_port = findings.pod_port;
        found.services.push(service.subject(key));
        for (reason, diagnosis) in findings.faults.into_iter().take(MAX_FAULTS_PER_SERVICE) {
            let condition = Condition::new(service.subject(key), reason, diagnosis);
            if !found.conditions.contains(&condition) {
                found.conditions.push(condition);
            }
        }
        found.hints.extend(findings.hints.iter().map(|hint| format!("Service {key}: {hint}")));
        !findings.incomplete
    }

    /// For an instance of ours that nothing asks for.
    pub fn is_gone(&self, shard: Shard, stored: &Instance) -> bool {
        evidence(shard, stored, &self.unsure, self.inputs, &self.orphan_view) == Evidence::Gone
    }

    pub fn finish(mut self) -> Found {
        let mut of_orphans = self.orphan_view.into_dependencies();
        of_orphans.sort();
        of_orphans.dedup();
        self.found.dependencies.extend(of_orphans);
        self.found
    }

    /// Merges candidates with one ID and one port, and gives those with one ID and different ports an ID each.
    pub fn assign_ids(&mut self) -> Vec<Candidate<'a>> {
        let mut candidates = mem::take(&mut self.candidates);
        let stored = |id: &str| self.stored.get(id)?.first().copied();
        // The sort is stable, so the lowest namespace and name survives the merge.
        candidates.sort_by(|a, b| (&a.instance.id, a.instance.port).cmp(&(&b.instance.id, b.instance.port)));
        candidates.dedup_by(|other, first| {
            let is_same = first.instance.id == other.instance.id && first.instance.port == other.instance.port;
            // A route in front of several Services, such as a canary and its stable one, serves while any of them does.
            if is_same && !first.is_pod && first.ready.is_some() && other.ready == Some(true) {
                first.ready = Some(true);
            }
            // An address that several Services share drains only if all of them do.
            if is_same
                && DrainScope::of(&first.instance.meta).is_some()
                && DrainScope::of(&other.instance.meta).is_none()
            {
                mem::swap(&mut first.instance.meta, &mut other.instance.meta);
            }
            is_same
        });
        for rivals in candidates.chunk_by_mut(|a, b| a.instance.id == b.instance.id) {
            let with_port = |rival: &Candidate| {
                instance_id(&rival.instance.name, &format_compact!("{}:{}", rival.key, rival.instance.port))
            };
            let stays = |(shard, instance): (_, &Arc<_>)| !self.is_gone(shard, instance);
            let holder = stored(&rivals[0].instance.id);
            let plain = match holder
                .and_then(|(_, instance)| rivals.iter().position(|rival| rival.instance.port == instance.port))
            {
                Some(place) => Some(place),
                None if !self.unsure.is_empty() && holder.is_some_and(stays) => None,
                None => rivals.iter().position(|rival| stored(&with_port(rival)).is_none()),
            };
            for (_, rival) in rivals.iter_mut().enumerate().filter(|(place, _)| Some(*place) != plain) {
                rival.instance.id = with_port(rival);
            }
        }
        candidates
    }
}
