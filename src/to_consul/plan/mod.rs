//! Compares what one Consul name should hold with what it does, and returns the steps between the two.

mod desired;
mod evidence;
mod inputs;
mod name;
pub mod readiness;
mod refusals;
mod sharing;
mod step;

pub use desired::Found;
pub use inputs::{Circumstances, Inputs, Repairs};
pub use name::{Plan, plan};
pub use refusals::Refusals;
pub use step::{Registration, Step};
