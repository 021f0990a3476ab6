//! Fails over between clusters.
//!
//! The `publisher` keeps a session on our key. A key without a session means silence, and the `watcher` then makes that
//! cluster's instances give way, as `plan` decides. Its own export controller undoes that on its return.

mod grace;
mod installation;
mod plan;
mod publisher;
mod rights;
mod roster;
mod round;
#[cfg(test)]
mod tests;
mod watcher;
mod withdrawal;

pub use installation::{Installation, PREFIX, key_of, prefix_of};
pub use publisher::{Fitness, Publisher};
pub use roster::{Beat, Roster};
pub use watcher::Watcher;
pub use withdrawal::{key_removal, remove_key, visible_keys, withdraw};
