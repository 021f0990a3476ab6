//! The one cache of what Consul holds: our nodes for exports, and the service list for imports.

mod list_cache;
mod node_cache;
mod nodes;
mod outage;
mod pace;
mod table;

pub use list_cache::{Absence, ListCache};
pub use node_cache::NodeCache;
pub use nodes::{Drift, Nodes};
pub use outage::Outage;
