//! Fails over between clusters.
//!
//! The `publisher` keeps a session on our key. A key without a session means silence, and the `watcher` then makes that
//! cluster's instances give way, by the rule in `reconcile`. Its own export controller undoes that on its return.

mod grace;
mod installation;
mod publisher;
mod roster;
mod round;
mod setting;
mod silent;
#[cfg(test)]
mod tests;
mod watcher;
mod withdrawal;

#[cfg(any(test, fuzzing))]
pub use installation::PREFIX;
pub use installation::{Installation, key_of, prefix_of};
pub use publisher::{Publisher, heartbeat_obstacle};
pub use roster::{Beat, Roster};
pub use setting::{Activation, HeartbeatSetting, keys_of};
pub use silent::{follow_silent, read_silent};
pub use watcher::Watcher;
pub use withdrawal::{KeyRemoval, key_removal, remove_key, try_withdrawal, visible_keys, withdraw};
