//! Stands in for a kubelet that runs an application: each pod is a server that says its name.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{Http, Kubernetes, items, text};

const STEP: Duration = Duration::from_millis(20);

/// Runs a step again and again on a thread of its own, until it is dropped.
pub struct Repeating {
    is_dropped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Repeating {
    pub fn every(pause: Duration, mut step: impl FnMut() + Send + 'static) -> Self {
        let is_dropped = Arc::<AtomicBool>::default();
        let flag = is_dropped.clone();
        let thread = thread::spawn(move || {
            while !flag.load(Ordering::Relaxed) {
                step();
                sleep(pause);
            }
        });
        Self { is_dropped, thread: Some(thread) }
    }
}

impl Drop for Repeating {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Relaxed);
        let has_ended_well = self.thread.take().is_some_and(|thread| thread.join().is_ok());
        assert!(has_ended_well || thread::panicking(), "a step has failed");
    }
}

/// Says `name` to every caller. Once it is dropped, callers are refused.
pub fn serve_name(address: &str, port: u16, name: String) -> Repeating {
    let listener = TcpListener::bind((address, port)).expect("a local address");
    listener.set_nonblocking(true).expect("a socket");
    Repeating::every(Duration::from_millis(1), move || {
        while let Ok((mut caller, _)) = listener.accept() {
            caller.write_all(name.as_bytes()).ok();
        }
    })
}

struct App {
    address: String,
    /// When the pod was first seen to be deleted.
    deleted: Option<Instant>,
    _server: Repeating,
}

struct AppKubelet {
    api: Http,
    pods: String,
    last_address: Ipv4Addr,
    /// By UID.
    apps: BTreeMap<String, App>,
}

/// Runs the pods of a namespace, each on its first `containerPort` and on a new address after `last_address`. Those
/// have to be local, which takes a network namespace. A deleted pod serves for as long as its `preStop` sleeps.
pub fn run_apps(kubernetes: &Kubernetes, namespace: &str, last_address: Ipv4Addr) -> Repeating {
    let (api, pods) = (kubernetes.api.clone(), Kubernetes::path("Pod", namespace));
    let mut kubelet = AppKubelet { api, pods, last_address, apps: BTreeMap::new() };
    Repeating::every(STEP, move || kubelet.step())
}

impl AppKubelet {
    fn step(&mut self) {
        let Some(list) = self.api.try_get(&self.pods) else { return };
        let pods = items(&list["items"]);
        self.apps.retain(|uid, _| pods.iter().any(|pod| pod["metadata"]["uid"] == **uid));
        for pod in pods {
            self.sync(pod);
        }
    }

    fn sync(&mut self, pod: &Value) {
        let (metadata, container) = (&pod["metadata"], &pod["spec"]["containers"][0]);
        let (name, uid) = (text(&metadata["name"]), text(&metadata["uid"]));
        let is_deleted = metadata["deletionTimestamp"].is_string();
        if !is_deleted && !self.apps.contains_key(uid) {
            self.last_address = Ipv4Addr::from_bits(self.last_address.to_bits() + 1);
            let port = container["ports"][0]["containerPort"].as_u64().and_then(|port| port.try_into().ok());
            let address = self.last_address.to_string();
            let server = serve_name(&address, port.expect("a containerPort"), name.into());
            self.apps.insert(uid.into(), App { address, deleted: None, _server: server });
        }
        let pause = Duration::from_secs(container["lifecycle"]["preStop"]["sleep"]["seconds"].as_u64().unwrap_or(0));
        let has_ended = |app: &mut App| is_deleted && app.deleted.get_or_insert_with(Instant::now).elapsed() >= pause;
        let path = format!("{}/{name}", self.pods);
        if self.apps.get_mut(uid).is_none_or(has_ended) {
            self.apps.remove(uid);
            self.api.send("DELETE", &format!("{path}?gracePeriodSeconds=0"), None).ok();
        } else if let Some(status) = status_change(pod, &self.apps[uid].address) {
            self.api.send("PATCH", &format!("{path}/status"), Some(&status)).ok();
        }
    }
}

/// As the real one's `GeneratePodReadyCondition`: a pod is ready if its containers are, and each gate's condition is
/// there and true. The conditions of others stay, and the version keeps this write from losing a newer one.
fn status_change(pod: &Value, address: &str) -> Option<Value> {
    let stored = items(&pod["status"]["conditions"]);
    let holds = |kind: &Value| stored.iter().any(|one| one["type"] == *kind && one["status"] == "True");
    let is_ready = items(&pod["spec"]["readinessGates"]).iter().all(|gate| holds(&gate["conditionType"]));
    if pod["status"]["podIP"] == address && holds(&json!("Ready")) == is_ready {
        return None;
    }
    let ready = if is_ready {
        json!({"type": "Ready", "status": "True"})
    } else {
        json!({"type": "Ready", "status": "False", "reason": "ReadinessGatesNotReady"})
    };
    let others = stored.iter().filter(|one| one["type"] != "Ready" && one["type"] != "ContainersReady").cloned();
    let conditions: Value = others.chain([json!({"type": "ContainersReady", "status": "True"}), ready]).collect();
    Some(json!({
        "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
        "status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": conditions},
    }))
}
