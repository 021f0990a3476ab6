//! Tells that an import's calls go elsewhere now: in the log, in a counter, and as an Event.

use std::{collections::VecDeque, sync::Arc};

use compact_str::CompactString;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::info;

use crate::{display::printable, object_key::ObjectKey};

/// So many wait for their Event. Past that, the oldest has only its log line.
const MOST_WAITING: usize = 5000;

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum SwitchKind {
    /// To a source that is less preferred.
    Failover,
    Failback,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Switch {
    pub service: ObjectKey,
    pub uid: CompactString,
    pub kind: SwitchKind,
    /// Where calls go, and why.
    pub message: String,
}

/// The switches that have no Event yet. Clones share it.
#[derive(Clone, Default)]
pub struct Switches(Arc<(Mutex<VecDeque<Switch>>, Notify)>);

impl Switches {
    pub(super) fn record(&self, switch: Switch) {
        info!(switch = <&str>::from(switch.kind), "Service {}: {}", switch.service, printable(&switch.message));
        let mut waiting = self.0.0.lock();
        waiting.truncate(MOST_WAITING - 1);
        waiting.push_front(switch);
        self.0.1.notify_one();
    }

    /// Waits for one, and takes the oldest.
    pub async fn next(&self) -> Switch {
        loop {
            if let Some(switch) = self.0.0.lock().pop_back() {
                return switch;
            }
            self.0.1.notified().await;
        }
    }
}
