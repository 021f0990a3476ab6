//! The check that carries a pod's readiness, with consul-k8s's ID and texts.

use std::sync::{Arc, LazyLock};

use compact_str::format_compact;

use crate::{
    catalog::{NAMESPACE_META, NodeStore, Shard},
    consul::{Check, CheckState, CheckType, Index, Instance, READINESS_CHECK},
};

pub const TYPE: CheckType = CheckType("kubernetes-readiness");
static PASSING: LazyLock<Arc<CheckState>> =
    LazyLock::new(|| CheckState::new(READINESS_CHECK, "passing", "Kubernetes health checks passing"));
static FAILING: LazyLock<Arc<CheckState>> =
    LazyLock::new(|| CheckState::new(READINESS_CHECK, "critical", "Kubernetes health checks failing"));

pub fn check(kubernetes_namespace: &str, instance: &Instance, ready: bool) -> Check {
    let state = Arc::clone(if ready { &PASSING } else { &FAILING });
    Check { id: format_compact!("{kubernetes_namespace}/{}", instance.id), state, index: Index::ABSENT }
}

/// The Kubernetes namespace that a check of ours names. Others may add checks of their own, as for maintenance.
pub fn namespace_of<'a>(check: &'a Check, instance: &Instance) -> Option<&'a str> {
    let (namespace, id) = check.id.split_once('/')?;
    (id == instance.id && check.state.name == READINESS_CHECK).then_some(namespace)
}

/// The Kubernetes namespace of a stored instance, if it has our check. Its meta is less sure: an annotation can set that.
pub fn namespace<'a>(nodes: &'a NodeStore, shard: Shard, instance: &Instance) -> Option<&'a str> {
    nodes.checks(shard, &instance.key()).iter().find_map(|check| namespace_of(check, instance))
}

/// The same, or else what its meta says.
pub fn likely_namespace<'a>(nodes: &'a NodeStore, shard: Shard, instance: &'a Instance) -> Option<&'a str> {
    namespace(nodes, shard, instance).or_else(|| instance.meta.get(NAMESPACE_META))
}
