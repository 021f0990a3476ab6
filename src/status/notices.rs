//! Tells of something that has happened to one object, once: in the log, in a counter, and as an Event.

use std::{collections::VecDeque, sync::Arc};

use compact_str::CompactString;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::info;

use crate::{display::printable, object_key::ObjectKey};

/// So many wait for their Event. Past that, the oldest has only its log line.
const MOST_WAITING: usize = 5000;

/// Each is also the reason of its Event.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
pub enum NoticeKind {
    /// An import's calls go to a source that is less preferred.
    ImportFailedOver,
    ImportFailedBack,
    /// A declared import has no ready endpoint any more.
    ImportNotReady,
    /// A pod's gate has opened without Consul.
    GateTimedOut,
}

impl NoticeKind {
    /// The kind of object that it is about.
    pub fn object(self) -> &'static str {
        if self == Self::GateTimedOut { "Pod" } else { "Service" }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub kind: NoticeKind,
    pub object: ObjectKey,
    pub uid: CompactString,
    /// What has happened, and why.
    pub message: String,
}

/// Those that have no Event yet. Clones share it.
#[derive(Clone, Default)]
pub struct Notices(Arc<(Mutex<VecDeque<Notice>>, Notify)>);

impl Notices {
    pub(super) fn record(&self, notice: Notice) {
        let Notice { kind, object, message, .. } = &notice;
        info!(event = <&str>::from(kind), "{} {object}: {}", kind.object(), printable(message));
        let mut waiting = self.0.0.lock();
        waiting.truncate(MOST_WAITING - 1);
        waiting.push_front(notice);
        self.0.1.notify_one();
    }

    /// Waits for one, and takes the oldest.
    pub async fn next(&self) -> Notice {
        loop {
            if let Some(notice) = self.0.0.lock().pop_back() {
                return notice;
            }
            self.0.1.notified().await;
        }
    }
}
