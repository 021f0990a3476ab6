//! The Consul nodes that exports live on: the claim, the shards and what their meta records.

mod claim;
mod drain_mark;
mod holder_memory;
mod keeper;
mod old_agents;
mod other_claims;
mod port_memory;
mod records;
mod steps;

pub use claim::{Claim, claim, claim_key, release, respect_claim};
pub use drain_mark::{DrainState, begin_drain, drain_mark, end_drain};
pub use holder_memory::{Holders, recorded_holders};
pub use keeper::{NodeKeeper, Permission};
pub use old_agents::{find_old_agents, report_old_agents};
pub use other_claims::{OtherClaim, abandoned, finished_moves, leave, other_claims, stranded, take_over};
pub use port_memory::{PodPort, last_port, writes_ports};
pub use records::Records;
pub use steps::{NodeStep, agents_node, create_node, node_conditions, remark_shards, surplus_shards};
