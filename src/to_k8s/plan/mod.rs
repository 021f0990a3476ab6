//! Compares what one Service and its slices should be with what they are.

mod declared;
mod endpoints;
mod import;
mod loss;
mod model;
mod orphan;
mod own_pods;
mod planner;
mod ready;
mod service;
mod serving;
mod slices;
mod sources;
mod step;
mod timers;

#[cfg(test)]
pub use model::Inputs;
pub use model::{Dependency, Plan, Refusals, RefusedAddresses, Verdict};
pub use planner::Planner;
pub use ready::WantedReady;
#[cfg(test)]
pub use service::plan;
pub use service::purge;
pub use serving::{Part, SourceState};
pub use step::Step;
#[cfg(test)]
pub use timers::Clock;
