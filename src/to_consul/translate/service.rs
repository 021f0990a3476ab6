//! Turns one Service into the instances that it asks for under one name.

use std::{collections::BTreeMap, sync::Arc};

use compact_str::{CompactString, ToCompactString, format_compact};

use super::{existing::Existing, ports::PortRule};
use crate::{
    catalog::{
        DRAINING_META, DrainScope, GIVE_WAY_META, NAMESPACE_META, POD_NAME_META, ROUTE_META, SOURCE_META, instance_id,
    },
    consul::{Index, Instance, Meta},
    display,
    kubernetes::{Pod, Service, Spec, TargetPort, View, annotation_keys::PORT},
    object_key::ObjectKey,
    status::{Diagnosis, Reason},
    to_consul::{
        config::Rules,
        node::PodPort,
        select::{
            Export, Source,
            annotations::{Annotations, Options, PortChoice},
        },
        sources::{Findings, Search, Target, balancer, gateway, ingress, node_port, pods},
    },
};

const MAX_META_PAIRS: usize = 64;

/// An instance with its plain ID, before it has met those of other Services.
pub struct Candidate<'a> {
    pub instance: Instance,
    pub key: &'a str,
    pub ready: Option<bool>,
    /// Whether it stands for one pod, and not for a route or another address in front of all of them.
    pub is_pod: bool,
    pub service: &'a ObjectKey,
}

pub fn translate<'a>(
    key: &'a ObjectKey,
    service: &'a Service,
    export: &Export,
    view: &View<'a>,
    existing: &Existing<'a>,
    rules: &'a Rules,
) -> (Vec<Candidate<'a>>, Findings) {
    let unknown = || (Vec::new(), Findings { incomplete: true, ..Findings::default() });
    let (Ok(spec), Some(source)) = (&service.spec, export.source) else { return unknown() };
    let annotations = Annotations(&service.annotations);
    // The Service's naming reports the mistake.
    let Ok(options) = annotations.options(&spec.ports) else { return unknown() };
    let mut mistakes = Vec::new();
    if spec.ports.is_empty() && annotations.get(PORT).is_some_and(|value| !value.is_empty()) {
        let cause = format!("the annotation {PORT} counts only on a Service with ports");
        mistakes.push(Diagnosis::new(cause).with_fix("add one"));
    }
    let only_port = export.port.and_then(|place| spec.ports.get(place));
    let ports = PortRule {
        choice: only_port.map_or(options.port, |port| PortChoice::Named(&port.name)),
        kept: None,
        multiport: existing.have_ports,
    };
    let mut search = Search {
        key,
        spec,
        route_port: options.route_port,
        view,
        rules,
        existing,
        ports,
        only_port,
        findings: Findings::default(),
    };
    let mut targets = find(source, &mut search);
    if let Some((name, number)) = existing.port_to_keep(&targets) {
        search.ports.kept = spec.ports.iter().map(|port| port.name.as_str()).find(|port| *port == name);
        if search.ports.kept.is_some() {
            search.findings = Findings::default();
            search.findings.faults.push((Reason::Degraded, kept_port(&name, number, spec)));
            targets = find(source, &mut search);
        }
    }
    search.findings.pod_port = pod_port(&targets, &search);

    let (tags, left_out) = annotations.tags();
    mistakes.extend(left_out);
    let tags: Arc<Vec<_>> = Arc::new([rules.tag.clone()].into_iter().chain(tags).collect());
    let own_pairs = targets.iter().map(|target| own_meta(target).count()).max();
    let drain = if options.drains {
        Some(DrainScope::Service)
    } else {
        existing.is_draining.then_some(DrainScope::Installation)
    };
    let room = MAX_META_PAIRS - own_pairs.unwrap_or(0) - usize::from(drain.is_some());
    let mut shared = service_meta(key, spec, (annotations, options), room, &mut mistakes);
    shared.extend(drain.map(|scope| (DRAINING_META.into(), <&str>::from(scope).into())));
    let candidate = |target: Target<'a>| {
        let shared = shared.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let meta = Meta::new(shared.chain(own_meta(&target)));
        // An Ingress's instance has a pod too, but is not that pod's.
        let pod = target.pod.filter(|pod| pod.address == target.key);
        let pod_tag =
            pod.filter(|_| options.has_pod_tags).and_then(Pod::name).filter(|name| !tags.iter().any(|tag| tag == name));
        let instance = Instance {
            namespace: export.name.namespace.clone(),
            id: instance_id(&export.spelling, target.key),
            name: export.spelling.clone(),
            address: target.address.into(),
            port: target.ports.main,
            ports: target.ports.all,
            tags: pod_tag.map_or_else(|| tags.clone(), |name| Arc::new([&tags[..], &[name.into()]].concat())),
            meta,
            weights: options.weights,
            index: Index::ABSENT,
        };
        Candidate { instance, key: target.key, ready: target.ready, is_pod: pod.is_some(), service: key }
    };
    let candidates = targets.into_iter().map(candidate).collect();
    search.findings.faults.extend(mistakes.into_iter().map(|why| (Reason::Invalid, why)));
    (candidates, search.findings)
}

fn find<'a>(source: Source, search: &mut Search<'a, '_>) -> Vec<Target<'a>> {
    let pods = |search: &mut Search<'a, '_>| {
        search.findings.are_pods = true;
        pods::targets(search)
    };
    match source {
        Source::Pods => pods(search),
        Source::FrontOrPods => {
            ingress::targets(search).or_else(|| gateway::targets(search)).unwrap_or_else(|| pods(search))
        }
        Source::Nodes(kind) => node_port::targets(kind, search),
        Source::Balancer => balancer::targets(search),
        Source::ExternalIps => balancer::external_ips(search),
        Source::ClusterIp => balancer::cluster_ips(search),
    }
}

fn pod_port(targets: &[Target], search: &Search) -> Option<PodPort> {
    let [first, _, ..] = &*search.spec.ports else { return None };
    if !search.findings.are_pods || search.ports.choice != PortChoice::First || search.existing.is_shared {
        return None;
    }
    if !targets.is_empty() {
        return search.ports.kept.is_none().then_some(PodPort::First);
    }
    if search.findings.incomplete {
        return None;
    }
    let last = search.existing.instances.first()?.port;
    let is_first = matches!(first.target, TargetPort::Number(number) if i64::from(number) == last);
    (!is_first).then_some(PodPort::Last(last))
}

fn kept_port(name: &str, number: i64, spec: &Spec) -> Diagnosis {
    let first = spec.ports.first().map_or("", |port| &port.name);
    Diagnosis::new(format!(
        "its pods stay on the port {name} ({number}), as they were exported, although its first port is {first}"
    ))
    .with_fix(format!("choose one with the annotation {PORT}"))
}

fn service_meta(
    key: &ObjectKey,
    spec: &Spec,
    (annotations, options): (Annotations, Options),
    room: usize,
    mistakes: &mut Vec<Diagnosis>,
) -> BTreeMap<CompactString, CompactString> {
    let mut meta =
        BTreeMap::from([(SOURCE_META.0.into(), SOURCE_META.1.into()), (NAMESPACE_META.into(), key.namespace.clone())]);
    if options.always_gives_way {
        meta.insert(GIVE_WAY_META.0.into(), GIVE_WAY_META.1.into());
    }
    let ports = spec.ports.iter().map(|port| (format_compact!("port-{}", port.name), port.port.to_compact_string()));
    let annotated = annotations.meta().filter_map(|pair| pair.map_err(|why| mistakes.push(why)).ok());
    // With these keys, a pod's instance would pass for a route's, or for one that drains.
    let (annotated, mut dropped) =
        (annotated.filter(|(key, _)| ![ROUTE_META, DRAINING_META].contains(key)), Vec::new());
    for (key, value) in ports.chain(annotated.map(|(key, value)| (key.into(), value.into()))) {
        if meta.len() < room || meta.contains_key(&key) {
            meta.insert(key, value);
        } else {
            dropped.push(key);
        }
    }
    if !dropped.is_empty() {
        let dropped = display::excerpt(&dropped.join(", "), 200);
        let cause = format!("Consul takes {MAX_META_PAIRS} meta pairs, so these are left out: {dropped}");
        mistakes.push(Diagnosis::new(cause).with_fix("remove some"));
    }
    meta
}

fn own_meta<'a>(target: &'a Target) -> impl Iterator<Item = (&'a str, &'a str)> {
    target.pod.into_iter().flat_map(pod_meta).chain(target.route.as_deref().map(|route| (ROUTE_META, route)))
}

fn pod_meta(pod: &Pod) -> impl Iterator<Item = (&str, &str)> {
    let (kind, name) = pod.target().unzip();
    let pairs = [
        ("external-k8s-ref-kind", kind),
        (POD_NAME_META, name),
        ("external-k8s-node-name", pod.node()),
        ("external-k8s-topology-zone", pod.zone()),
    ];
    pairs.into_iter().filter_map(|(key, value)| Some((key, value?)))
}
