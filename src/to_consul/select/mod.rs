//! Which Services are exported, and under which Consul names.

pub mod annotations;
mod index;
mod name_filter;
mod naming;
mod origin;
mod port_names;
mod tracker;

pub use index::NameIndex;
#[cfg(any(test, fuzzing))]
pub use index::Witness;
pub use name_filter::{NameFilter, NamePattern};
pub use naming::{Export, NAMESPACE_LEFT_OUT, Source, default_name, name_service};
pub use origin::{Feed, Origin};
pub use tracker::NameTracker;
