//! What the process says about itself: conditions, readiness, liveness, the change log, metrics and logging.

mod change;
mod change_log;
mod condition;
mod conditions;
mod diagnosis;
mod liveness;
mod log_queue;
mod logging;
mod metrics;
mod notices;
mod readiness;
mod recorder;
mod registry;
mod remedies;

pub use change::{Action, Change, Field, Side};
pub use change_log::RecentChange;
pub use condition::{Condition, Reason, Subject};
pub use conditions::{Conditions, KeyedReporter, Reporter};
pub use diagnosis::Diagnosis;
pub use liveness::Liveness;
pub use logging::{LogConfig, finish_logging, start_logging};
pub use notices::{Notice, NoticeKind, Notices};
pub use readiness::{Blocker, Readiness};
pub use recorder::Recorder;
pub use registry::Status;
pub use remedies::{Remedies, command_hint};
