//! The parts of the status, as one value to hand around.

use std::sync::Arc;

use super::{
    change_log::ChangeLog,
    conditions::Conditions,
    liveness::Liveness,
    metrics::Metrics,
    notices::{Notice, Notices},
    readiness::{Blocker, Readiness},
};

/// All that the process says about itself. Each part reports into it, and the admin port reads it.
#[derive(Clone)]
pub struct Status {
    pub conditions: Conditions,
    pub readiness: Readiness,
    pub liveness: Liveness,
    pub changes: ChangeLog,
    pub notices: Notices,
    pub metrics: Arc<Metrics>,
}

impl Status {
    pub fn new() -> prometheus::Result<Self> {
        let (conditions, readiness, liveness, changes, notices) = Default::default();
        Ok(Self { conditions, readiness, liveness, changes, notices, metrics: Arc::new(Metrics::new()?) })
    }

    pub fn announce(&self, notice: Notice) {
        self.metrics.count(notice.kind);
        self.notices.record(notice);
    }

    pub fn blocker(&self) -> Blocker {
        self.readiness.blocker(self.conditions.reporter())
    }
}
