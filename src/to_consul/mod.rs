//! Exports Kubernetes Services to Consul.
//!
//! `naming`, `translate` and `plan` are functions from data to data. The `controller` runs them for each name that
//! changes and hands the steps to `apply`; the `plan` command runs them once for every name.

mod apply;
mod batch;
mod comeback;
mod config;
mod controller;
mod holds;
mod lint;
mod node;
mod plan;
mod pod_changes;
mod rights;
mod select;
mod sources;
mod survey;
#[cfg(test)]
mod tests;
mod translate;

pub use config::{Config, NamespaceMapping, NodeAddressType, Rules};
pub use controller::run;
pub use lint::lint;
pub use node::{
    NodeStep, PortMemory, agents_node, claim, claim_key, claimed_tag, create_node, find_old_agents, find_stranded,
    node_conditions, release, remark_shards, report_old_agents, report_stranded, respect_claim, surplus_shards,
    writes_ports,
};
pub use plan::{Inputs, Plan, Registration, Step, plan};
pub use rights::{denial, name_rights};
#[cfg(any(test, fuzzing))]
pub use select::annotations;
pub use select::{NameFilter, NameIndex, NamePattern, name_service};
pub use survey::compare;
