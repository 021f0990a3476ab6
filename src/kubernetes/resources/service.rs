//! A Service that may be exported.

use compact_str::CompactString;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::util::intstr::IntOrString};
use kube::core::{Selector, SelectorExt};

use super::{
    decoded::{Decoded, all_compact, compact},
    labels::Labels,
};
use crate::{
    kubernetes::{annotation_keys::Key, informer::Stored},
    object_key::ObjectKey,
    status::Subject,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServiceType {
    ClusterIp,
    NodePort,
    LoadBalancer,
    ExternalName,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServicePort {
    pub name: CompactString,
    pub port: i32,
    pub node_port: Option<i32>,
    pub target: TargetPort,
    pub is_tcp: bool,
}

/// Where a Service's port leads on each pod.
#[derive(Clone, Debug, PartialEq)]
pub enum TargetPort {
    Number(i32),
    /// Only the slices tell its number, and a pod may lack it.
    Named(CompactString),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub kind: ServiceType,
    pub has_selector: bool,
    /// That selector. It is kept only for readiness gates.
    pub selector: Labels,
    pub ports: Box<[ServicePort]>,
    /// Empty for a headless Service.
    pub cluster_ips: Box<[CompactString]>,
    pub external_ips: Box<[CompactString]>,
    pub balancer: Box<[CompactString]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub uid: CompactString,
    /// In seconds since 1970.
    pub created: i64,
    /// Whether `-k8s-service-selector` matches it.
    pub selected: bool,
    /// Sorted by key. A map would take 600 bytes even for the one that each import has.
    pub annotations: Box<[(String, String)]>,
    pub spec: Result<Spec, String>,
}

impl Service {
    pub fn new(decoded: Decoded<core::Service>, selector: &Selector, keeps_pod_selector: bool) -> Self {
        let (meta, spec) = match decoded {
            Ok(service) => {
                let (own, status) = (service.spec.unwrap_or_default(), service.status.unwrap_or_default());
                (service.metadata, spec(own, status, keeps_pod_selector))
            }
            Err(failure) => (failure.0, Err(failure.1)),
        };
        let ours = |(key, _): &(String, String)| Key::of(key) != Key::Unrelated;
        Self {
            uid: compact(meta.uid).unwrap_or_default(),
            created: meta.creation_timestamp.map_or(0, |time| time.0.as_second()),
            selected: selector.matches(&meta.labels.unwrap_or_default()),
            annotations: meta.annotations.into_iter().flatten().filter(ours).collect(),
            spec,
        }
    }

    /// Its balancer's addresses, its external IPs and its cluster IPs.
    pub fn addresses(&self) -> impl Iterator<Item = &CompactString> {
        self.spec.iter().flat_map(|spec| [&spec.balancer, &spec.external_ips, &spec.cluster_ips]).flatten()
    }

    pub fn subject(&self, key: &ObjectKey) -> Subject {
        Subject::Service(key.clone(), self.uid.clone())
    }
}

fn spec(spec: core::ServiceSpec, status: core::ServiceStatus, keeps_selector: bool) -> Result<Spec, String> {
    let kind = match spec.type_.as_deref().unwrap_or("ClusterIP") {
        "ClusterIP" => ServiceType::ClusterIp,
        "NodePort" => ServiceType::NodePort,
        "LoadBalancer" => ServiceType::LoadBalancer,
        "ExternalName" => ServiceType::ExternalName,
        other => return Err(format!("its type {other} is new to this version")),
    };
    let port = |port: core::ServicePort| ServicePort {
        name: compact(port.name).unwrap_or_default(),
        port: port.port,
        node_port: port.node_port.filter(|number| *number > 0),
        is_tcp: port.protocol.is_none_or(|protocol| protocol == "TCP"),
        target: match port.target_port {
            Some(IntOrString::String(name)) => TargetPort::Named(name.into()),
            Some(IntOrString::Int(number)) => TargetPort::Number(number),
            None => TargetPort::Number(port.port),
        },
    };
    let cluster_ips = spec.cluster_ips.unwrap_or_else(|| spec.cluster_ip.into_iter().collect());
    let entries = status.load_balancer.and_then(|balancer| balancer.ingress).unwrap_or_default();
    Ok(Spec {
        kind,
        has_selector: spec.selector.as_ref().is_some_and(|selector| !selector.is_empty()),
        selector: if keeps_selector { Labels::new(spec.selector.as_ref()) } else { Labels::default() },
        ports: spec.ports.into_iter().flatten().map(port).collect(),
        cluster_ips: all_compact(cluster_ips.into_iter().filter(|ip| ip != "None")),
        external_ips: all_compact(spec.external_ips.unwrap_or_default()),
        balancer: entries.into_iter().filter_map(|entry| compact(entry.ip).or(compact(entry.hostname))).collect(),
    })
}

impl Stored for Service {}
