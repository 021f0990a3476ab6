//! The Prometheus metrics. Every label takes its values from a closed set, or names an installation.

use k8s_openapi::jiff::Timestamp;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result,
    TextEncoder, core::Collector,
};

use super::{Action, NoticeKind, Side};

const LAG_BUCKETS: [f64; 13] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0];

/// consul-k8s's four counters for one direction.
struct Writes {
    register: IntCounter,
    deregister: IntCounter,
    register_error: IntCounter,
    deregister_error: IntCounter,
}

/// Every metric of the process. `Recorder` feeds the private ones, and the admin port sets the rest on each scrape.
pub struct Metrics {
    registry: Registry,
    to_consul: Writes,
    to_k8s: Writes,
    pub(super) lag: HistogramVec,
    pub(super) last_sync: GaugeVec,
    last_mass_removal: GaugeVec,
    pub(super) pending: IntGaugeVec,
    switches: IntCounterVec,
    gate_timeouts: IntCounter,
    pub shut_gates: IntGauge,
    pub drain_start: IntGauge,
    pub consul_status: IntGauge,
    pub objects: IntGaugeVec,
    pub problems: IntGaugeVec,
    pub servers: IntGaugeVec,
    pub heartbeats: IntGaugeVec,
    pub leader: IntGauge,
    pub ready: IntGauge,
}

pub(super) fn unix_time() -> f64 {
    Timestamp::now().as_duration().as_secs_f64()
}

fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: Result<M>) -> Result<M> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let ours = |name: &str, help: &str| Opts::new(format!("catalog_sync_{name}"), help);
        let gauge = |name, help| add(&registry, IntGauge::with_opts(ours(name, help)));
        let gauges = |name, help, label| add(&registry, IntGaugeVec::new(ours(name, help), &[label]));
        let writes = |side: Side| -> Result<Writes> {
            let counter = |name: &str, help: &str| {
                add(&registry, IntCounter::new(format!("consul_sync_catalog_{}_{name}", side.direction()), help))
            };
            Ok(Writes {
                register: counter("register", "Objects created or updated")?,
                deregister: counter("deregister", "Objects removed")?,
                register_error: counter("register_error", "Creations and updates that failed")?,
                deregister_error: counter("deregister_error", "Removals that failed")?,
            })
        };
        let lag = HistogramOpts::from(ours("lag_seconds", "Time from seeing a change to having written it"));
        let last_sync = ours("last_sync_timestamp_seconds", "When a direction was last known to be in step");
        let mass_removal =
            ours("last_mass_removal_timestamp_seconds", "When one comparison last removed over half of the names");
        let last_mass_removal = add(&registry, GaugeVec::new(mass_removal, &["direction"]))?;
        for side in [Side::Consul, Side::Kubernetes] {
            last_mass_removal.with_label_values(&[side.direction()]);
        }
        let switches = ours("import_switches_total", "Times that the calls of an import have gone to another source");
        let switches = add(&registry, IntCounterVec::new(switches, &["kind"]))?;
        for kind in ["failover", "failback"] {
            switches.with_label_values(&[kind]);
        }
        gauges("build_info", "The running version", "version")?.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        Ok(Self {
            to_consul: writes(Side::Consul)?,
            to_k8s: writes(Side::Kubernetes)?,
            lag: add(&registry, HistogramVec::new(lag.buckets(LAG_BUCKETS.into()), &["direction"]))?,
            last_sync: add(&registry, GaugeVec::new(last_sync, &["direction"]))?,
            pending: gauges("pending", "Names that wait to be compared or written", "direction")?,
            consul_status: add(
                &registry,
                IntGauge::new("consul_sync_catalog_to_consul_status", "1 while a Consul server is usable"),
            )?,
            objects: gauges(
                "objects",
                "Services watched, instances exported, and services and endpoints imported",
                "kind",
            )?,
            problems: gauges("problems", "Current problems", "reason")?,
            servers: gauges("servers", "Known Consul servers", "state")?,
            heartbeats: add(
                &registry,
                IntGaugeVec::new(
                    ours("heartbeat_alive", "1 while an installation renews its heartbeat"),
                    &["node", "tag"],
                ),
            )?,
            leader: gauge("leader", "1 on the replica that writes")?,
            ready: gauge("ready", "1 while /readyz succeeds")?,
            last_mass_removal,
            switches,
            gate_timeouts: add(
                &registry,
                IntCounter::with_opts(ours("gate_timeouts_total", "Gates that were opened without Consul")),
            )?,
            shut_gates: gauge("gates_waiting", "Pods whose containers are ready, and whose gate has to wait")?,
            drain_start: gauge("drain_start_timestamp_seconds", "When this installation began to drain, or 0")?,
            registry,
        })
    }

    pub(super) fn count(&self, notice: NoticeKind) {
        match notice {
            NoticeKind::ImportFailedOver => self.switches.with_label_values(&["failover"]).inc(),
            NoticeKind::ImportFailedBack => self.switches.with_label_values(&["failback"]).inc(),
            NoticeKind::ImportNotReady => {}
            NoticeKind::GateTimedOut => self.gate_timeouts.inc(),
        }
    }

    /// A time and not a count, since it tends to happen before the first scrape.
    pub fn note_mass_removal(&self, side: Side) {
        self.last_mass_removal.with_label_values(&[side.direction()]).set(unix_time());
    }

    pub(super) fn writes(&self, side: Side, action: Action, succeeded: bool) -> &IntCounter {
        let writes = match side {
            Side::Consul => &self.to_consul,
            Side::Kubernetes => &self.to_k8s,
        };
        match (action, succeeded) {
            (Action::Remove, true) => &writes.deregister,
            (Action::Remove, false) => &writes.deregister_error,
            (_, true) => &writes.register,
            (_, false) => &writes.register_error,
        }
    }

    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
