//! The cache of the Consul nodes that exports live on.

mod cache;
mod client;
mod former;
mod merge_map;
mod shard_poller;
mod shards;
mod store;

pub use cache::NodeCache;
pub use client::{NodeClient, Op};
pub use former::Former;
pub use shards::{NodeName, SHARD_META, SOURCE_META, Shard, tag_in_key};
pub use store::{Drift, NodeStore};
