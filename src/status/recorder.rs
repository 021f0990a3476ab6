//! What a controller records while it runs.

use tokio::time::Instant;

use super::{
    change::{Action, Change, Side},
    metrics::unix_time,
    notices::Notice,
    registry::Status,
};

/// One controller's writes, lag and backlog. Dropping it withdraws the gauges, as on losing the Lease.
pub struct Recorder {
    status: Status,
    side: Side,
}

impl Recorder {
    pub fn new(status: &Status, side: Side) -> Self {
        status.metrics.lag.with_label_values(&[side.direction()]);
        status.metrics.last_sync.with_label_values(&[side.direction()]);
        Self { status: status.clone(), side }
    }

    pub fn written(&self, change: Change) {
        // A Consul node has no service name, and consul-k8s doesn't count it.
        if !change.name.is_empty() {
            self.status.metrics.writes(self.side, change.action, true).inc();
        }
        self.status.changes.record(change);
    }

    pub fn announce(&self, notice: Notice) {
        self.status.announce(notice);
    }

    pub fn failed(&self, action: Action) {
        self.status.metrics.writes(self.side, action, false).inc();
    }

    /// For a change that was seen at this time and is written now.
    pub fn observe_lag(&self, seen: Instant) {
        self.status.metrics.lag.with_label_values(&[self.side.direction()]).observe(seen.elapsed().as_secs_f64());
    }

    /// To be called on every pass through the loop, and at least every `Liveness::PERIOD`.
    pub fn tick(&self, pending: usize) {
        self.status.liveness.tick(self.side);
        let gauge = self.status.metrics.pending.with_label_values(&[self.side.direction()]);
        gauge.set(pending.try_into().unwrap_or(i64::MAX));
    }

    /// Nothing is left to write, and both sides are in view.
    pub fn in_sync(&self) {
        self.status.metrics.last_sync.with_label_values(&[self.side.direction()]).set(unix_time());
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.status.liveness.stop(self.side);
        let (metrics, direction) = (&self.status.metrics, [self.side.direction()]);
        metrics.last_sync.remove_label_values(&direction).ok();
        metrics.pending.with_label_values(&direction).set(0);
    }
}
