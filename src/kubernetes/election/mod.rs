//! Elects the one replica that writes.

mod handover;
mod leadership;
mod lease;

pub use handover::Fitness;
pub use leadership::{Leadership, Role};
pub use lease::{Election, LeaseConfig};
