//! The pods that have our label, and their watch.

use compact_str::CompactString;
use k8s_openapi::jiff::Timestamp;

use crate::{
    backoff::Retry,
    input,
    kubernetes::{Decoded, Informer, Labels, NamespaceFilter, PodManifest, Reach, Reflector, Sink, Store, Stored},
    object_key::ObjectKey,
    status::Diagnosis,
};

pub const GATE: &str = "catalog-sync/registered";
pub const GATE_LABEL: &str = "catalog-sync/gate";

/// Next to nothing is kept of a pod, unless its gate is shut.
#[derive(Clone, Debug, PartialEq)]
pub enum GatedPod {
    Shut(Box<ShutPod>),
    /// Its gate is open, or it will never be ready again.
    Done,
    /// It has the gate without the label, so the daemon doesn't see it.
    Unlabelled,
    /// It has no gate.
    Ungated,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ShutPod {
    pub uid: CompactString,
    pub version: CompactString,
    pub labels: Labels,
    pub addresses: Vec<CompactString>,
    pub are_containers_ready: bool,
    /// Our condition, if it has one yet.
    pub said: Option<Said>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Said {
    pub reason: CompactString,
    pub message: String,
    pub since: Option<Timestamp>,
}

impl Stored for GatedPod {}

impl GatedPod {
    fn new(decoded: Decoded<PodManifest>) -> Self {
        let Ok(PodManifest { metadata, spec, status }) = decoded else { return Self::Ungated };
        if !spec.readiness_gates.iter().flatten().any(|gate| gate.condition_type == GATE) {
            return Self::Ungated;
        }
        let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
        let holds = |kind| condition(kind).is_some_and(|condition| condition.status == "True");
        let has_ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        if holds(GATE) || has_ended || metadata.deletion_timestamp.is_some() {
            return Self::Done;
        }
        let label = metadata.labels.as_ref().and_then(|labels| labels.get(GATE_LABEL));
        if label.and_then(|value| input::boolean(value)) != Some(true) {
            return Self::Unlabelled;
        }
        let mut addresses: Vec<_> = status.pod_ips.iter().flatten().map(|one| CompactString::from(&one.ip)).collect();
        addresses.extend(status.pod_ip.as_ref().filter(|_| addresses.is_empty()).map(CompactString::from));
        Self::Shut(Box::new(ShutPod {
            uid: metadata.uid.unwrap_or_default().into(),
            version: metadata.resource_version.unwrap_or_default().into(),
            labels: Labels::new(metadata.labels.as_ref()),
            addresses,
            are_containers_ready: holds("ContainersReady"),
            said: condition(GATE).map(|ours| Said {
                reason: ours.reason.as_deref().unwrap_or_default().into(),
                message: ours.message.clone().unwrap_or_default(),
                since: ours.last_transition_time.as_ref().map(|time| time.0),
            }),
        }))
    }

    pub fn shut(&self) -> Option<&ShutPod> {
        if let Self::Shut(pod) = self { Some(pod) } else { None }
    }
}

/// It runs on a standby too.
pub struct PodInformer {
    pub pods: Informer<Store<GatedPod>, ObjectKey>,
    reach: Reach,
}

impl PodInformer {
    /// Where it may, it watches the whole cluster: a gate in a namespace that isn't exported has to be opened too.
    pub fn of_labelled(mut reflector: Reflector, exported: &NamespaceFilter) -> Self {
        reflector.labels = Some(GATE_LABEL);
        Self::of_all(reflector, exported)
    }

    /// For `doctor`.
    pub fn of_all(reflector: Reflector, exported: &NamespaceFilter) -> Self {
        let reach = exported.listed().map_or(Reach::Cluster, |others| Reach::ClusterOr { special: Vec::new(), others });
        Self { pods: Informer::new(reflector, Store::default()), reach }
    }

    /// Never ends.
    pub async fn run(&self) {
        let deliver = |scope: &_, update| self.pods.update(|pods| pods.apply(scope, update));
        let sink = Sink { admits: &|_| true, convert: &GatedPod::new, deliver: &deliver };
        self.pods.reflector.follow_in(self.reach.clone(), &sink).await;
    }

    /// Reads them once, for a command.
    pub async fn load(&self) -> Result<(), (Diagnosis, Retry)> {
        tokio::select! {
            () = self.run() => Ok(()),
            outcome = self.pods.until_listed(|pods| pods.states().collect()) => outcome,
        }
    }
}
