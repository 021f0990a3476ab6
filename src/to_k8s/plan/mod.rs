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

pub use model::{Dependency, Plan, Refusals, Verdict};
pub use planner::Planner;
pub use service::purge;
pub use step::Step;
#[cfg(test)]
pub use {model::Inputs, service::plan};
