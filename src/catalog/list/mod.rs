//! The cache of Consul's service list, from which imports are made.

mod cache;
mod datacenter;
mod node_rights;

pub use cache::{ListCache, Listed};
pub use datacenter::Datacenter;
pub use node_rights::{HiddenNodes, NodeRights, local_token};
