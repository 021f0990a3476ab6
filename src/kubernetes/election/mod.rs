//! Elects the one replica that writes.

mod handover;
mod leadership;
mod lease;
mod others;

pub use handover::Fitness;
pub use leadership::{Leadership, Role};
pub use lease::{Election, LeaseConfig, host_of};
pub use others::{Liveness, OtherLeases};
