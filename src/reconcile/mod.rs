//! What both controllers share: the work queue, removals with their causes, the policy that filters them, and the survey.

mod conflicts;
mod deadlines;
mod dependents;
mod give_way;
mod limit;
mod limiter;
mod policy;
mod preflight;
mod queue;
mod removal;
mod resync;
mod retries;
mod signals;
mod survey;
mod trigger;

pub use deadlines::Deadlines;
pub use dependents::Dependents;
pub use give_way::{Better, Decision, STEADY_FOR, Silent};
pub use limit::{RemovalGuard, RemovalLimit};
pub use limiter::Limiter;
pub use preflight::Preflight;
pub use queue::WorkQueue;
pub use removal::{Cause, Evidence, Fate, Hold, Proposal};
pub use resync::Resync;
pub use signals::{Exported, ExportedNames, HeartbeatSignals, Standing};
pub use survey::Survey;
pub use trigger::{Lane, Trigger};
