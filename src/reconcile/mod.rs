//! What both controllers share: the work queue with its backoff and conflict detection, the removal guard and
//! the removal limit.

mod conflicts;
mod dependents;
mod limit;
mod limiter;
mod preflight;
mod queue;
mod removal;
mod resync;
mod retries;
mod trigger;

pub use dependents::Dependents;
pub use limit::{Comparison, Loss, RemovalLimit};
pub use limiter::Limiter;
pub use preflight::Preflight;
pub use queue::WorkQueue;
pub use removal::{Evidence, Grounds, Removal, Ruling, guard};
pub use resync::Resync;
pub use trigger::{Lane, Trigger};
