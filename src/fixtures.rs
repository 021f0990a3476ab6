//! Builders for tests: settings from a command line, and a cluster from manifests.

#![cfg_attr(fuzzing, allow(dead_code, reason = "fuzzing uses only some"))]

use std::{collections::BTreeMap, sync::Arc};

use kube::core::Selector;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    cli::{
        config,
        config::{Cli, Refusal, Settings},
    },
    consul::{Check, CheckState, Index, Instance, Meta, Namespace, Weights},
    kubernetes::{Cluster, Decoded, Service, Slice, Update},
    object_key::ObjectKey,
};

pub fn try_settings(flags: &[&str], variables: &[(&str, &str)]) -> Result<Settings, String> {
    let arguments: Vec<_> = ["sync-catalog"].iter().chain(flags).map(ToString::to_string).collect();
    let variable = |name: &str| variables.iter().find(|(set, _)| *set == name).map(|(_, value)| value.to_string());
    match config::parse(&arguments, variable) {
        Ok(Cli::SyncCatalog { flags, .. }) => Settings::new(flags),
        Err(Refusal::Wrong(why)) => Err(why),
        Ok(_) | Err(Refusal::Show(_)) => Err("help was asked for".into()),
    }
}

pub fn settings(flags: &[&str]) -> Settings {
    try_settings(flags, &[("CONSUL_ADDRESSES", "127.0.0.1")]).unwrap()
}

/// One without any tag, which is nobody's.
pub fn instance(name: &str, id: &str) -> Instance {
    Instance {
        namespace: Namespace::default(),
        id: id.into(),
        name: name.into(),
        address: "192.0.2.99".into(),
        port: 1,
        ports: Box::default(),
        tags: Arc::default(),
        meta: Meta::new([]),
        weights: Weights::default(),
        index: Index::ABSENT,
    }
}

pub fn check(id: &str) -> Check {
    Check { id: id.into(), state: CheckState::new("any", "critical", ""), index: Index::ABSENT }
}

fn metadata(key: &str) -> Value {
    let (namespace, name) = key.split_once('/').unwrap_or(("", key));
    json!({"namespace": namespace, "name": name})
}

/// Sets the fields of `changes` that are not objects, and merges those that are.
pub fn merged(mut base: Value, changes: Value) -> Value {
    match (base.as_object_mut(), changes) {
        (Some(fields), Value::Object(changes)) => {
            for (name, change) in changes {
                let old = fields.remove(&name).unwrap_or_default();
                fields.insert(name, merged(old, change));
            }
            base
        }
        (_, changes) => changes,
    }
}

/// An annotation without a slash is under `consul.hashicorp.com/service-`.
pub fn service(key: &str, annotations: &[(&str, &str)], changes: Value) -> Value {
    let full =
        |name: &str| if name.contains('/') { name.to_owned() } else { format!("consul.hashicorp.com/service-{name}") };
    let annotations: BTreeMap<_, _> = annotations.iter().map(|(name, value)| (full(name), value)).collect();
    let ports = json!([{"name": "http", "port": 80}, {"name": "rpc", "port": 90}]);
    let metadata = merged(metadata(key), json!({"annotations": annotations}));
    merged(
        json!({"kind": "Service", "metadata": metadata, "spec": {"clusterIP": "10.96.0.1", "ports": ports}}),
        changes,
    )
}

/// The slice `NAMESPACE/SERVICE.PART`. A pod is its address, with `!` in front if it is not ready.
pub fn slice(key: &str, pods: &[&str]) -> Value {
    let endpoint = |pod: &&str| {
        let address = pod.trim_start_matches('!');
        let (ready, target) = (address == *pod, json!({"kind": "Pod", "name": format!("pod-{address}")}));
        json!({"addresses": [address], "conditions": {"ready": ready}, "nodeName": "node-a", "targetRef": target})
    };
    let owner = key.split(['/', '.']).nth(1);
    json!({
        "kind": "EndpointSlice",
        "metadata": merged(metadata(key), json!({"labels": {"kubernetes.io/service-name": owner}})),
        "addressType": "IPv4",
        "ports": [{"name": "http", "port": 8080}, {"name": "rpc", "port": 9090}],
        "endpoints": pods.iter().map(endpoint).collect::<Vec<_>>(),
    })
}

/// It has our label and our gate, and the label `app`.
pub fn gated_pod(key: &str, app: &str, address: &str, are_containers_ready: bool) -> Value {
    let condition = json!({"type": "ContainersReady", "status": if are_containers_ready { "True" } else { "False" }});
    json!({
        "kind": "Pod",
        "metadata": merged(metadata(key), json!({"labels": {"app": app, "catalog-sync/gate": "true"}})),
        "spec": {"containers": [], "readinessGates": [{"conditionType": "catalog-sync/registered"}]},
        "status": {"podIP": address, "conditions": [condition]},
    })
}

/// The status and the reason of a Service's `catalog-sync/Ready`, and its message. Both are empty without one.
pub fn ready_of(service: &Value) -> (String, String) {
    let conditions = service["status"]["conditions"].as_array().into_iter().flatten();
    let ours = conditions.into_iter().find(|one| one["type"] == "catalog-sync/Ready");
    ours.map(|one| (format!("{} {}", text(&one["status"]), text(&one["reason"])), text(&one["message"]).into()))
        .unwrap_or_default()
}

/// Our condition of a pod, or null.
pub fn gate_of(pod: &Value) -> Value {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == "catalog-sync/registered").cloned().unwrap_or_default()
}

pub fn node(name: &str, addresses: &[(&str, &str)]) -> Value {
    let addresses: Vec<_> = addresses.iter().map(|(kind, address)| json!({"type": kind, "address": address})).collect();
    json!({"kind": "Node", "metadata": metadata(name), "status": {"addresses": addresses}})
}

pub fn ingress(key: &str, host: &str, backend: &str) -> Value {
    let path = json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": backend}}});
    json!({"kind": "Ingress", "metadata": metadata(key), "spec": {"rules": [{"host": host, "http": {"paths": [path]}}]}})
}

/// A cluster whose watches have all listed, with one Service and one slice.
pub fn cluster_with(service: Value, slice: Value) -> Cluster {
    fn listed<K: DeserializeOwned, T>(manifest: Value, convert: impl Fn(Decoded<K>) -> T) -> Update<T> {
        let key = ObjectKey::new(text(&manifest["metadata"]["namespace"]), text(&manifest["metadata"]["name"]));
        let objects = [(key, convert(Ok(serde_json::from_value(manifest).unwrap())))].into();
        Update::Listed { objects, except: [].into() }
    }
    let mut cluster = Cluster::default();
    cluster.services.apply(&None, listed(service, |service| Service::new(service, &Selector::default(), false)));
    cluster.slices.apply(&None, listed(slice, Slice::new));
    cluster
}

/// A JSON string, or nothing.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
