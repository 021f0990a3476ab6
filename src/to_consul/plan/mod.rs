//! Compares what one Consul name should hold with what it does, and returns the steps between the two.

mod desired;
mod evidence;
mod inputs;
mod name;
pub mod readiness;
mod refusals;
mod step;

pub use inputs::Inputs;
pub use name::{Plan, conditions_of, plan, plan_pods, registration};
pub use refusals::Refusals;
pub use step::{Registration, Step};
