//! The IDs and the meta of exported instances, by which both directions know them again.

use compact_str::{CompactString, format_compact};

use super::nodes::SOURCE_META;
use crate::{
    consul::{ImportedInstance, parse_ip},
    fingerprint::fingerprint,
};

pub const NAMESPACE_META: &str = "external-k8s-ns";
pub const POD_NAME_META: &str = "external-k8s-ref-name";
/// Unlike the others, not from consul-k8s: the route that an instance stands for.
pub const ROUTE_META: &str = "external-k8s-route";

/// consul-k8s's IDs, which is what lets us adopt its instances.
pub fn instance_id(name: &str, key: &str) -> CompactString {
    format_compact!("{name}-{:012x}", fingerprint(&[name, "-", key]))
}

/// What stands behind an instance's address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backing {
    /// No cluster has exported it.
    Machine,
    Pod,
    /// A balancer, a node port or a route. It leads to a Service, which may have imported endpoints of its own.
    Front,
}

impl Backing {
    pub fn of(instance: &ImportedInstance) -> Self {
        let ImportedInstance { id, address, port, meta, .. } = instance;
        if meta.get(SOURCE_META.0) != Some(SOURCE_META.1) {
            return Self::Machine;
        }
        // A node port's instance names a pod too, but has its ID from that pod's address, and not from its own.
        let name = id.rsplit_once('-').map_or("", |(name, _)| name);
        let has_own_id = *id == instance_id(name, address) || *id == instance_id(name, &format!("{address}:{port}"));
        let is_host_name = parse_ip(address).is_none();
        if has_own_id && !is_host_name && meta.get(POD_NAME_META).is_some() && meta.get(ROUTE_META).is_none() {
            Self::Pod
        } else {
            Self::Front
        }
    }
}
