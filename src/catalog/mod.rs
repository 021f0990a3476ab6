//! The one cache of what Consul holds: our nodes for exports, and the service list and health for imports.

mod budget;
mod cache;
mod config;
mod cursor;
mod datacenter;
mod health;
mod list_cache;
mod merge_map;
mod node_cache;
mod node_client;
mod node_rights;
mod node_store;
mod outage;
mod shard_poller;
mod shards;
mod silence;

pub use budget::list_wait;
pub use cache::Catalog;
pub use config::Config;
pub use cursor::Cursor;
pub use datacenter::Datacenter;
pub use health::{Coverage, Health, HealthCache, HealthChange, HealthStore, follow_health};
pub use list_cache::Listed;
pub use node_cache::NodeCache;
pub use node_client::{NodeClient, Op};
pub use node_rights::{HiddenNodes, local_token};
pub use node_store::{Drift, NodeStore};
pub use outage::Outage;
pub use shards::{NodeName, SHARD_META, SOURCE_META, Shard, tag_in_key};
pub use silence::{Presence, SILENCE_TYPE, is_silence_check, silence_check};
