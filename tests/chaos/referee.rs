//! Judges each write of a replica as it is sent, whether or not it then succeeds.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use lab::{Kubernetes, items, text};
use parking_lot::Mutex;
use serde_json::Value;

use crate::foreign;
use crate::replica::{IMPORT_NAMESPACE, NODES};

/// A write that left in time may arrive this much later.
const IN_FLIGHT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Referee(Mutex<State>);

#[derive(Default)]
struct State {
    instances: HashSet<String>,
    imports: HashSet<String>,
    holder: Option<usize>,
    lease_version: u64,
    replicas: [Standing; 2],
    writes: usize,
    handovers: usize,
    /// Handovers after which a write of the old leader still arrived.
    overlaps: HashSet<usize>,
    offences: Vec<String>,
}

#[derive(Default)]
struct Standing {
    /// It has asked for the Lease, and may have got it without the answer passing here.
    has_open_claim: bool,
    /// When it lost the Lease, or woke up to find that it had.
    deposed: Option<Instant>,
}

impl Referee {
    pub fn protect_instances(&self, ids: HashSet<String>) {
        self.0.lock().instances = ids;
    }

    pub fn protect_imports(&self, names: HashSet<String>) {
        self.0.lock().imports = names;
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

    pub fn claims_lease(&self, replica: usize) {
        self.0.lock().replicas[replica].has_open_claim = true;
    }

    /// `lease` is the API server's answer to a replica's write, which may be a refusal.
    pub fn lease_answered(&self, replica: usize, lease: &Value) {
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

    pub fn writes_to_consul(&self, replica: usize, path: &str, body: &Value) {
        let state = &mut *self.0.lock();
        let offences = match path {
            "/v1/txn" => items(body).iter().filter_map(|operation| state.judge_operation(operation)).collect(),
            _ => vec![format!("wrote outside a transaction: {path} {body}")],
        };
        state.record(replica, &format!("{path} {body}"), offences);
    }

    pub fn writes_to_kubernetes(&self, replica: usize, method: &str, path: &str) {
        let state = &mut *self.0.lock();
        let imports = Kubernetes::path("Service", IMPORT_NAMESPACE);
        let offence = match path.strip_prefix(&imports).map(|name| name.trim_start_matches('/')) {
            Some(name) if method == "DELETE" && state.imports.contains(name) => {
                Some(format!("deleted the import {name}, which Consul has"))
            }
            Some(name) if !foreign::SERVICES.contains(&name) => None,
            _ => Some(format!("touched something foreign: {method} {path}")),
        };
        state.record(replica, &format!("{method} {path}"), offence.into_iter().collect());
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
        format!(
            "{} writes judged; {} handovers of the Lease, {} with a write still in flight",
            state.writes,
            state.handovers,
            state.overlaps.len()
        )
    }
}

impl State {
    fn judge_operation(&self, operation: &Value) -> Option<String> {
        let (kind, details) = operation.as_object()?.iter().find(|(_, details)| details.is_object())?;
        let (verb, object) = (text(&details["Verb"]), &details[kind]);
        let (node, id) = match kind.as_str() {
            "Service" => (&details["Node"], text(&object["ID"])),
            "Check" => (&object["Node"], text(&object["CheckID"]).rsplit('/').next()?),
            _ => (&object["Node"], ""),
        };
        if verb == "get" {
            None
        } else if !NODES.contains(&text(node)) || id == foreign::SQUATTER {
            Some(format!("touched something foreign: {operation}"))
        } else if verb.starts_with("delete") && (kind == "Node" || self.instances.contains(id)) {
            Some(format!("deleted what should exist: {operation}"))
        } else {
            None
        }
    }

    fn record(&mut self, replica: usize, write: &str, mut offences: Vec<String>) {
        self.writes += 1;
        let standing = &self.replicas[replica];
        if self.holder != Some(replica) && !standing.has_open_claim {
            if standing.deposed.is_some_and(|at| at.elapsed() < IN_FLIGHT) {
                println!("           replica {replica} wrote just after losing the Lease: {write:.200}");
                self.overlaps.insert(self.handovers);
            } else {
                offences.push(format!("wrote without the Lease: {write:.200}"));
            }
        }
        for offence in offences {
            let offence = format!("replica {replica} {offence}");
            if self.offences.is_empty() {
                println!("           {offence}");
            }
            self.offences.push(offence);
        }
    }
}
