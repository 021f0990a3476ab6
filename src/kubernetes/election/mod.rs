//! Elects the one replica that writes.

mod handover;
mod leadership;
mod lease;

pub use handover::Link;
pub use leadership::{Leadership, Role};
pub use lease::{Election, LeaseConfig};
