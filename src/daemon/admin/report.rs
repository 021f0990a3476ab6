//! Gathers the state of the running sync, when somebody asks.

use compact_str::CompactString;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use strum::VariantArray;

use crate::{
    failover::{Beat, Roster},
    kubernetes::{Leadership, Role, host_of},
    servers::{ServerState, ServerStatus, Servers},
    status::{Condition, Reason, RecentChange, Status},
    to_consul::DrainState,
    to_k8s::Served,
};

#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub services: usize,
    pub instances: usize,
    pub imports: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared_imports: Option<usize>,
    /// In the slices of both forms of import.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoints: Option<usize>,
    /// Pods whose containers are ready, and whose gate is shut. Only the leader counts them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_gates: Option<i64>,
}

/// What the admin port reads.
pub struct Observed {
    pub status: Status,
    pub servers: Servers,
    pub leadership: Leadership,
    /// `None` without `-heartbeat`.
    pub roster: Option<Roster>,
    pub counts: Box<dyn Fn() -> Counts + Send + Sync>,
    pub drain: Box<dyn Fn() -> Option<DrainState> + Send + Sync>,
    pub sources: Box<dyn Fn() -> Vec<Served> + Send + Sync>,
    /// That of the Lease, where the chart has the pods too.
    pub namespace: Option<CompactString>,
}

#[derive(Serialize)]
pub struct Leader {
    /// Whether there is an election at all.
    pub elected: bool,
    pub leading: bool,
    pub holder: Option<String>,
    /// On a standby: what makes the leader's page available.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

/// The JSON of `/status`.
#[derive(Serialize)]
pub struct Report {
    pub version: &'static str,
    pub ready: bool,
    pub missing: Vec<String>,
    pub leader: Leader,
    pub servers: Vec<ServerStatus>,
    pub grpc: String,
    pub counts: Counts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeats: Option<Vec<Beat>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<DrainState>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<Served>,
    pub changes: Vec<RecentChange>,
    pub problems: Vec<Condition>,
}

impl Observed {
    /// `port` is the admin port, which all replicas have alike.
    pub fn report_for_a_reader(&self, port: u16) -> Report {
        let mut report = Report { sources: (self.sources)(), ..self.report() };
        let pod = report.leader.holder.as_deref().filter(|_| !report.leader.leading).and_then(host_of);
        report.leader.command = pod
            .zip(self.namespace.as_ref())
            .map(|(pod, namespace)| format!("kubectl -n {namespace} port-forward pod/{pod} {port}"));
        report
    }

    fn report(&self) -> Report {
        let (role, missing) = (self.leadership.role(), self.status.readiness.missing());
        let (elected, leading) = (role != Role::Sole, role.is_leading());
        let holder = match role {
            Role::Standby { holder } | Role::Leading { holder, .. } => Some(holder),
            Role::Undecided | Role::Sole => None,
        };
        let grpc = self.servers.grpc_state().borrow().to_string();
        Report {
            version: env!("CARGO_PKG_VERSION"),
            ready: missing.is_empty(),
            missing,
            leader: Leader { elected, leading, holder, command: None },
            servers: self.servers.statuses(),
            grpc,
            counts: (self.counts)(),
            heartbeats: self.roster.as_ref().map(Roster::beats),
            drain: (self.drain)(),
            sources: Vec::new(),
            changes: self.status.changes.recent(),
            problems: self.status.conditions.list(),
        }
    }

    pub fn metrics(&self) -> prometheus::Result<String> {
        let (report, metrics) = (self.report(), &self.status.metrics);
        let set = |gauges: &prometheus::IntGaugeVec, label: &str, count: usize| {
            gauges.with_label_values(&[label]).set(count.try_into().unwrap_or(i64::MAX));
        };
        let Counts { services, instances, imports, declared_imports, endpoints, .. } = report.counts;
        for (kind, count) in [("services", services), ("instances", instances), ("imports", imports)] {
            set(&metrics.objects, kind, count);
        }
        for (kind, count) in [("declared_imports", declared_imports), ("endpoints", endpoints)] {
            count.inspect(|count| set(&metrics.objects, kind, *count));
        }
        let DrainState { since, draining, drained } = report.drain.unwrap_or_default();
        for (kind, count) in [("draining", draining), ("drained", drained)] {
            set(&metrics.objects, kind, count);
        }
        // A mark that somebody has written by hand counts as old.
        metrics.drain_start.set(since.map_or(0, |text| text.parse().map_or(1, Timestamp::as_second)));
        for reason in Reason::VARIANTS {
            set(
                &metrics.problems,
                reason.into(),
                report.problems.iter().filter(|problem| problem.reason == *reason).count(),
            );
        }
        for state in ServerState::VARIANTS {
            set(&metrics.servers, state.into(), report.servers.iter().filter(|server| server.state == *state).count());
        }
        metrics.heartbeats.reset();
        for beat in report.heartbeats.iter().flatten() {
            metrics.heartbeats.with_label_values(&[&beat.node, beat.tag.as_str()]).set(beat.alive.into());
        }
        metrics.consul_status.set(self.servers.has_healthy().into());
        metrics.leader.set(report.leader.leading.into());
        metrics.ready.set(report.ready.into());
        metrics.render()
    }
}
