//! Compares what one Service and its slices should be with what they are.

mod declared;
mod endpoints;
mod import;
mod loss;
mod model;
mod orphan;
mod planner;
mod service;
mod slices;
mod step;

#[cfg(test)]
pub use model::Inputs;
pub use model::{Dependency, Plan, Refusals, RefusedAddresses, Verdict};
pub use planner::Planner;
#[cfg(test)]
pub use service::plan;
pub use service::purge;
pub use step::Step;
