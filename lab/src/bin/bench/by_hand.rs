//! The floor: a sync's writes, from a client that is told each change and never reads.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::iter;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use lab::manifest::{self, Manifest};
use lab::{Consul, Http};
use serde_json::{Value, json};

use crate::workload::{App, Change, address};

const QUEUE: usize = 1024;

/// One writer. Whatever arrives during a transaction forms the next one.
pub struct ByHand {
    nodes: usize,
    writer: Option<(SyncSender<Value>, JoinHandle<()>)>,
}

impl ByHand {
    pub fn new(consul: &Consul, nodes: usize) -> Self {
        let (queue, operations) = sync_channel(QUEUE);
        let api = consul.api.clone();
        let writer = thread::spawn(move || write(&api, &operations));
        Self { nodes, writer: Some((queue, writer)) }
    }

    pub fn create_nodes(&self) {
        for index in 0..self.nodes {
            let node = json!({"Node": format!("node-{index}"), "Address": "127.0.0.1"});
            self.send(json!({"Node": {"Verb": "set", "Node": node}}));
        }
    }

    pub fn register(&self, app: &App) {
        app.pods.clone().for_each(|pod| self.add(app, pod));
    }

    pub fn deregister(&self, app: &App) {
        for pod in app.pods.clone() {
            self.send(self.instance("delete", app, pod));
        }
    }

    /// Registers a service that doesn't come from Kubernetes.
    pub fn register_machine(&self, name: &str) {
        let service = json!({"ID": name, "Service": name, "Port": 8080});
        self.send(json!({"Service": {"Verb": "set", "Node": self.node(name), "Service": service}}));
    }

    pub fn apply(&self, change: Change, app: &App) {
        let pod = app.pods.start;
        match change {
            Change::Unready => self.send(self.check("critical", app, pod)),
            Change::Ready => self.send(self.check("passing", app, pod)),
            Change::Gone => self.send(self.instance("delete", app, pod)),
            Change::Back => self.add(app, pod),
        }
    }

    fn add(&self, app: &App, pod: usize) {
        self.send(self.instance("set", app, pod));
        self.send(self.check("passing", app, pod));
    }

    fn send(&self, operation: Value) {
        let (queue, _) = self.writer.as_ref().expect("a writer");
        queue.send(operation).expect("Consul takes every write");
    }

    fn node(&self, service: &str) -> String {
        let mut hasher = DefaultHasher::new();
        service.hash(&mut hasher);
        format!("node-{}", hasher.finish() % self.nodes as u64)
    }

    fn instance(&self, verb: &str, app: &App, pod: usize) -> Value {
        json!({"Service": {"Verb": verb, "Node": self.node(&app.name), "Service": instance(app, pod)}})
    }

    fn check(&self, status: &str, app: &App, pod: usize) -> Value {
        json!({"Check": {"Verb": "set", "Check": check(&self.node(&app.name), status, app, pod)}})
    }
}

pub fn instance(app: &App, pod: usize) -> Value {
    let address = address(pod);
    json!({
        "ID": instance_id(app, pod),
        "Service": app.name,
        "Address": address,
        "Port": 8080,
        "Tags": ["k8s"],
        "Meta": {
            "external-source": "kubernetes",
            "external-k8s-ns": app.namespace,
            "external-k8s-ref-kind": "Pod",
            "external-k8s-ref-name": format!("pod-{address}"),
            "external-k8s-node-name": "node-a",
            "external-k8s-topology-zone": "zone-a",
            "port-http": "80",
        },
    })
}

pub fn check(node: &str, status: &str, app: &App, pod: usize) -> Value {
    let id = instance_id(app, pod);
    json!({
        "Node": node,
        "CheckID": format!("{}/{id}", app.namespace),
        "Name": "Kubernetes Readiness Check",
        "Status": status,
        "Output": format!("Kubernetes health checks {status}"),
        "ServiceID": id,
        "ServiceName": app.name,
    })
}

/// Waits until everything is written.
impl Drop for ByHand {
    fn drop(&mut self) {
        if let Some((queue, writer)) = self.writer.take() {
            drop(queue);
            assert!(writer.join().is_ok() || thread::panicking());
        }
    }
}

/// The Service that stands for a Consul service.
pub fn import(namespace: &str, name: &str) -> Value {
    let target = format!("{name}.service.consul");
    manifest::service(namespace, name)
        .spec(&json!({"type": "ExternalName", "externalName": target, "ports": null}))
        .label("consul", "true")
        .annotate("service-sync", "false")
}

fn instance_id(app: &App, pod: usize) -> String {
    format!("{}-{pod:012x}", app.name)
}

fn write(api: &Http, operations: &Receiver<Value>) {
    // The release that brought the gRPC API also doubled this limit.
    let limit = if Consul::has_grpc_api() { 128 } else { 64 };
    for first in operations {
        let batch = iter::once(first).chain(operations.try_iter()).take(limit);
        let reply = api.send("PUT", "/v1/txn", Some(&batch.collect()));
        let reply = reply.expect("Consul answers");
        assert!(reply.is_success(), "{}", reply.body);
    }
}
