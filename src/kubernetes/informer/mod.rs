//! Lists and watches that keep stores of objects current.

mod custom_kind;
mod follow;
mod json_reader;
mod list;
mod reflector;
mod shared;
mod sink;
mod store;
mod watch;

pub use custom_kind::{CustomKind, follow_custom};
pub use list::Collection;
pub use reflector::{IfForbidden, Reach, Reflector};
pub use shared::Informer;
pub use sink::Sink;
pub use store::{Changed, Concerns, Scope, Store, Stored, SyncState, Update};
