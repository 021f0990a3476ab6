//! The one place that turns flags into rights: Consul's ACL rules, and Kubernetes' RBAC.
//!
//! `doctor` prints and checks all of them, and the daemon asks about single ones. The chart's tests hold its RBAC against
//! `doctor`.

mod consul;
mod features;
mod kubernetes;

pub use consul::{
    PEERING_RULE, Purpose, Rule, for_heartbeat, for_imports, may_import_from_peers, needed, render, to_export,
    to_import, to_keep_heartbeat, to_read_key, to_read_node, to_watch_heartbeats, to_write_key, to_write_node,
};
pub use features::{ConsulNamespaces, Exporting, Features, HeartbeatKeys, Importing};
pub use kubernetes::{Need, in_write_namespace, kubernetes_needs};
