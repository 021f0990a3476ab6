//! The meta keys that we read back.

pub const NAMESPACE_META: &str = "external-k8s-ns";
pub const POD_NAME_META: &str = "external-k8s-ref-name";
/// Unlike the others, not from consul-k8s: the route that an instance stands for.
pub const ROUTE_META: &str = "external-k8s-route";
