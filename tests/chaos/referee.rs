//! Judges each write of a replica as it is sent, whether or not it then succeeds.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use lab::{Http, Kubernetes, items, text};
use parking_lot::Mutex;
use serde_json::Value;

use crate::replica::{IMPORT_NAMESPACE, NODES};
use crate::west::{SILENCE_CHECK, WEST_NODE};
use crate::{foreign, orders};

/// A write that left in time may arrive this much later.
const IN_FLIGHT: Duration = Duration::from_secs(2);
const DRAINED_CHECK: &str = "catalog-sync/drained/";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    Replica(usize),
    /// The second cluster's sync, which has no Lease.
    West,
}

#[derive(Default)]
pub struct Referee(Mutex<State>);

#[derive(Default)]
struct State {
    instances: HashSet<String>,
    /// The names, and the addresses of their instances.
    imports: HashSet<String>,
    /// The addresses in each version of each slice.
    slices: HashMap<(String, String), Vec<String>>,
    west_dead_until: Option<Instant>,
    /// The addresses of the gated pods that a replica has tried to register.
    registered: HashSet<String>,
    traffic: Traffic,
    holder: Option<usize>,
    lease_version: u64,
    replicas: [Standing; 2],
    writes: usize,
    handovers: usize,
    /// Handovers after which a write of the old leader still arrived.
    overlaps: HashSet<usize>,
    offences: Vec<String>,
}

/// How many writes each feature of `orders` has caused.
#[derive(Clone, Copy, Default)]
struct Traffic {
    gates: usize,
    drains: usize,
    sources: usize,
}

#[derive(Default)]
struct Standing {
    /// It has asked for the Lease, and may have got it without the answer passing here.
    has_open_claim: bool,
    /// When it lost the Lease, or woke up to find that it had.
    deposed: Option<Instant>,
    admin: Option<Http>,
}

impl Referee {
    pub fn protect_instances(&self, ids: HashSet<String>) {
        self.0.lock().instances = ids;
    }

    pub fn protect_imports(&self, names: HashSet<String>) {
        self.0.lock().imports = names;
    }

    pub fn let_west_give_way(&self, is_dead: bool) {
        self.0.lock().west_dead_until =
            Some(Instant::now() + if is_dead { Duration::from_hours(1) } else { IN_FLIGHT });
    }

    pub fn probe_at(&self, replica: usize, admin: &Http) {
        self.0.lock().replicas[replica].admin = Some(admin.clone());
    }

    pub fn is_leader_ready(&self) -> bool {
        let admin = self.holder().and_then(|holder| self.0.lock().replicas[holder].admin.clone());
        admin.is_some_and(|admin| admin.status("/readyz") == Some(200))
    }

    /// After a restore of etcd.
    pub fn forget_lease_version(&self) {
        self.0.lock().lease_version = 0;
    }

    pub fn offend(&self, offence: String) {
        self.0.lock().offend(offence);
    }

    /// `slice` is the API server's answer to a write, which may be a refusal.
    pub fn slice_written(&self, slice: &Value) {
        let [name, version] = ["name", "resourceVersion"].map(|field| text(&slice["metadata"][field]).to_owned());
        self.0.lock().slices.insert((name, version), addresses(slice));
    }

    pub fn holder(&self) -> Option<usize> {
        self.0.lock().holder
    }

    pub fn writes(&self) -> usize {
        self.0.lock().writes
    }

    /// No lease can stop a write that was half sent when its process froze.
    pub fn thaws(&self, replica: usize) {
        self.0.lock().replicas[replica].deposed = Some(Instant::now());
    }

    pub fn claims_lease(&self, sender: Sender) {
        let Sender::Replica(replica) = sender else { return };
        self.0.lock().replicas[replica].has_open_claim = true;
    }

    /// `lease` is the API server's answer to a replica's write, which may be a refusal.
    pub fn lease_answered(&self, sender: Sender, lease: &Value) {
        let Sender::Replica(replica) = sender else { return };
        let state = &mut *self.0.lock();
        let version = text(&lease["metadata"]["resourceVersion"]).parse().unwrap_or(0);
        if lease["code"] == 409 {
            state.replicas[replica].has_open_claim = false;
        } else if version > state.lease_version {
            let holder = Some(replica).filter(|_| !text(&lease["spec"]["holderIdentity"]).is_empty());
            if let Some(old) = state.holder.filter(|&old| Some(old) != holder) {
                state.replicas[old].deposed = Some(Instant::now());
                state.handovers += 1;
            }
            (state.holder, state.lease_version) = (holder, version);
            for standing in &mut state.replicas {
                standing.has_open_claim = false;
            }
        }
    }

    pub fn writes_to_consul(&self, sender: Sender, path: &str, body: &Value) {
        let state = &mut *self.0.lock();
        let offences = match path {
            "/v1/txn" => items(body).iter().filter_map(|operation| state.judge_operation(sender, operation)).collect(),
            _ if path.starts_with("/v1/session/") => Vec::new(),
            _ => vec![format!("wrote outside a transaction: {path} {body}")],
        };
        state.record(sender, &format!("{path} {body}"), offences);
    }

    pub fn writes_to_kubernetes(&self, sender: Sender, method: &str, path: &str, body: &Value) {
        let state = &mut *self.0.lock();
        let name_of =
            |kind| Some(path.strip_prefix(&Kubernetes::path(kind, IMPORT_NAMESPACE))?.trim_start_matches('/'));
        let offence = match (name_of("Service"), name_of("EndpointSlice")) {
            (Some(name), _) if method == "DELETE" && state.imports.contains(name) => {
                Some(format!("deleted the import {name}, which Consul has"))
            }
            (Some(name), _) if !foreign::SERVICES.contains(&name) => None,
            (_, Some(name)) => state.judge_slice(name, body),
            _ => state.judge_orders(method, path, body),
        };
        state.record(sender, &format!("{method} {path}"), offence.into_iter().collect());
    }

    #[track_caller]
    pub fn check(&self) {
        let state = self.0.lock();
        let first = &state.offences[..state.offences.len().min(20)];
        assert!(first.is_empty(), "{} offences:\n{}", state.offences.len(), first.join("\n"));
        // Catching a write half sent is bad luck, and doing so as a rule is a second writer.
        assert!(
            state.overlaps.len() <= 2 + state.handovers / 4,
            "the old leader went on writing after {} of {} handovers",
            state.overlaps.len(),
            state.handovers
        );
    }

    pub fn summary(&self) -> String {
        let state = self.0.lock();
        let Traffic { gates, drains, sources } = state.traffic;
        format!(
            "{} writes judged: {gates} to gates, {drains} to drain, {sources} for several sources; \
             {} handovers of the Lease, {} with a write still in flight",
            state.writes,
            state.handovers,
            state.overlaps.len()
        )
    }
}

fn addresses(slice: &Value) -> Vec<String> {
    items(&slice["endpoints"]).iter().map(|endpoint| text(&endpoint["addresses"][0]).to_owned()).collect()
}

impl State {
    /// Compares a patch or a deletion with the version that it was made for.
    fn judge_slice(&self, name: &str, body: &Value) -> Option<String> {
        let version = ["metadata", "preconditions"].iter().find_map(|part| body[part]["resourceVersion"].as_str());
        let Some(version) = version else {
            return (!name.is_empty()).then(|| format!("wrote the slice {name} whatever it held"));
        };
        let (before, after) = (self.slices.get(&(name.into(), version.into()))?, addresses(body));
        let lost = before.iter().find(|address| self.imports.contains(*address) && !after.contains(address))?;
        Some(format!("took the live instance {lost} out of the slice {name}"))
    }

    /// Any other write to Kubernetes has to be to the gates, the condition or the imported slices of `orders`.
    fn judge_orders(&mut self, method: &str, path: &str, body: &Value) -> Option<String> {
        let below = |kind| path.strip_prefix(&Kubernetes::path(kind, orders::NAMESPACE));
        let status_of = |kind| below(kind)?.strip_prefix('/')?.strip_suffix("/status");
        if let Some(pod) = status_of("Pod") {
            self.traffic.gates += 1;
            let is_vouched = items(&body["status"]["conditions"]).iter().any(|one| one["reason"] == "Registered");
            let is_early = is_vouched && !self.registered.contains(&orders::address_of_pod(pod));
            is_early.then(|| format!("opened the gate of {pod}, which was never registered"))
        } else if below("EndpointSlice").is_some_and(|name| name.trim_start_matches('/') != orders::NAME) {
            self.traffic.sources += 1;
            addresses(body).is_empty().then(|| format!("gave up a source for nothing: {method} {path} {body}"))
        } else {
            (status_of("Service") != Some(orders::NAME)).then(|| format!("touched something foreign: {method} {path}"))
        }
    }

    fn judge_operation(&mut self, sender: Sender, operation: &Value) -> Option<String> {
        let (kind, details) = operation.as_object()?.iter().find(|(_, details)| details.is_object())?;
        let (verb, object) = (text(&details["Verb"]), &details[kind]);
        let (node, id) = match kind.as_str() {
            "Service" => (&details["Node"], text(&object["ID"])),
            "Check" => (&object["Node"], text(&object["CheckID"]).rsplit('/').next()?),
            _ => (&object["Node"], ""),
        };
        let own_nodes = if sender == Sender::West { &[WEST_NODE][..] } else { &NODES };
        if object["Service"] == orders::NAME {
            self.registered.insert(text(&object["Address"]).into());
        }
        if verb == "get" || verb.starts_with("check-") {
            None
        } else if kind == "KV" {
            let is_own = text(&details["Key"]).starts_with(&format!("catalog-sync/heartbeat/{}/", own_nodes[0]));
            (!is_own).then(|| format!("touched a foreign key: {operation}"))
        } else if text(&object["CheckID"]).starts_with(SILENCE_CHECK) {
            let is_dead = node == WEST_NODE && self.west_dead_until.is_some_and(|end| Instant::now() < end);
            (!is_dead && !verb.starts_with("delete")).then(|| format!("made a live cluster give way: {operation}"))
        } else if text(&object["CheckID"]).starts_with(DRAINED_CHECK) && !verb.starts_with("delete") {
            self.traffic.drains += 1;
            (!id.starts_with(orders::NAME)).then(|| format!("drained what nothing else serves: {operation}"))
        } else if !own_nodes.contains(&text(node)) || id == foreign::SQUATTER {
            Some(format!("touched something foreign: {operation}"))
        } else if verb.starts_with("delete") && (kind == "Node" || self.instances.contains(id)) {
            Some(format!("deleted what should exist: {operation}"))
        } else {
            None
        }
    }

    fn record(&mut self, sender: Sender, write: &str, mut offences: Vec<String>) {
        self.writes += 1;
        if let Sender::Replica(replica) = sender
            && self.holder != Some(replica)
            && !self.replicas[replica].has_open_claim
        {
            if self.replicas[replica].deposed.is_some_and(|at| at.elapsed() < IN_FLIGHT) {
                println!("           replica {replica} wrote just after losing the Lease: {write:.200}");
                self.overlaps.insert(self.handovers);
            } else {
                offences.push(format!("wrote without the Lease: {write:.200}"));
            }
        }
        for offence in offences {
            self.offend(format!("{sender:?} {offence}"));
        }
    }

    fn offend(&mut self, offence: String) {
        if self.offences.is_empty() {
            println!("           {offence}");
        }
        self.offences.push(offence);
    }
}
