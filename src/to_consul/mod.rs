//! Exports Kubernetes Services to Consul.
//!
//! `select`, `translate` and `plan` are functions from data to data. The `controller` runs them for each name that
//! changes and hands the steps to `apply`; the `survey` runs them once for every name.

mod apply;
mod batch;
mod config;
mod controller;
mod denial;
mod drains;
pub mod gates;
mod lint;
mod node;
mod plan;
mod select;
mod sources;
mod survey;
#[cfg(test)]
mod tests;
mod translate;

pub use config::{Config, NamespaceMapping, NodeAddressType, Rules};
pub use controller::{Parts, run};
pub use denial::{can_write_nothing, denial, name_rights};
pub use drains::rivals;
pub use lint::lint;
pub use node::{
    Claim, DrainState, NodeStep, OtherClaim, Records, abandoned, agents_node, begin_drain, claim, claim_key,
    create_node, drain_mark, end_drain, find_old_agents, finished_moves, leave, node_conditions, other_claims, release,
    remark_shards, report_old_agents, respect_claim, stranded, surplus_shards, take_over, writes_ports,
};
pub use plan::{Circumstances, Plan, Registration, Step, plan};
pub use select::{NameFilter, NamePattern, NameTracker, name_service};
pub use survey::survey;
#[cfg(any(test, fuzzing))]
pub use {
    plan::Inputs,
    select::{NameIndex, Witness},
};
