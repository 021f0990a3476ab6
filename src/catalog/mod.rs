//! The one cache of what Consul holds: our nodes for exports, and the service list and health for imports.

mod budget;
mod cache;
mod config;
mod exported;
mod giving_way;
mod health;
mod list;
mod nodes;
mod outage;
mod query;

pub use budget::list_wait;
pub use cache::Catalog;
pub use config::Config;
pub use exported::{Backing, NAMESPACE_META, POD_NAME_META, ROUTE_META, instance_id};
pub use giving_way::{
    DRAIN_TYPE, DRAINING_META, DrainScope, GIVE_WAY_META, SILENCE_TYPE, drained_check, is_drained_check,
    is_drained_check_id, is_silence_check, silence_check,
};
pub use health::{
    Coverage, Health, HealthCache, HealthChange, HealthStore, Interest, Purpose, Reading, Resolution, follow_health,
    peering_fault,
};
pub use list::{Datacenter, HiddenNodes, Listed, local_token};
pub use nodes::{
    Drift, Former, NodeCache, NodeClient, NodeName, NodeStore, Op, SHARD_META, SOURCE_META, Shard, tag_in_key,
};
pub use outage::Outage;
pub use query::BlockingQuery;
