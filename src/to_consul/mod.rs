//! Exports Kubernetes Services to Consul.
//!
//! `naming`, `translate` and `plan` are functions from data to data. The `controller` runs them for each name that
//! changes and hands the steps to `apply`; the `plan` command runs them once for every name.

mod absence;
pub mod annotations;
mod apply;
mod batch;
mod claim;
mod comeback;
mod config;
mod controller;
mod desired;
mod dry_run;
mod holds;
mod incumbents;
mod index;
mod inputs;
mod meta;
mod name_filter;
mod naming;
mod node_keeper;
mod node_plan;
mod old_agents;
mod origin;
mod plan;
mod pod_changes;
mod port_memory;
mod port_names;
mod ports;
mod readiness;
mod refusals;
mod rights;
mod sources;
mod step;
mod stranded;
#[cfg(test)]
mod tests;
mod translate;
mod typos;

pub use claim::{claim, claim_key, claimed_tag, release, respect_claim};
pub use config::{Config, NamespaceMapping, NodeAddressType, Rules};
pub use controller::run;
pub use dry_run::compare;
pub use index::NameIndex;
pub use inputs::Inputs;
pub use name_filter::{NameFilter, NamePattern};
pub use naming::name_service;
pub use node_plan::{NodeStep, agents_node, create_node, node_conditions, remark_shards, surplus_shards};
pub use old_agents::{find_old_agents, report_old_agents};
pub use plan::{Plan, plan};
pub use port_memory::{PortMemory, writes_ports};
pub use rights::{denial, name_rights};
pub use step::{Placed, Step};
pub use stranded::{find_stranded, report_stranded};
pub use typos::typos;
