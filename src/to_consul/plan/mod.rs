//! Compares what one Consul name should hold with what it does, and returns the steps between the two.

mod desired;
mod drain;
mod evidence;
mod inputs;
mod name;
mod pods;
pub mod readiness;
mod refusals;
mod sharing;
mod step;

pub use desired::Found;
pub use drain::{DrainClock, Draining, HadToServe, Rivals};
pub use inputs::{Circumstances, Inputs, Repairs};
pub use name::{Plan, plan};
pub use pods::{PodInstances, pod_instances};
pub use refusals::Refusals;
pub use step::{Registration, Step};
