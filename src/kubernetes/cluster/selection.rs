//! Which objects exports are made from.

use std::collections::BTreeSet;

use compact_str::CompactString;
use kube::core::Selector;

/// `-allow-k8s-namespace` and `-deny-k8s-namespace`.
#[derive(Clone, Debug, Default)]
pub struct NamespaceFilter {
    pub allow: BTreeSet<CompactString>,
    pub deny: BTreeSet<CompactString>,
}

impl NamespaceFilter {
    pub fn denies(&self, namespace: &str) -> bool {
        self.deny.contains(namespace)
    }

    pub fn admits(&self, namespace: &str) -> bool {
        !self.denies(namespace) && (self.allow.contains("*") || self.allow.contains(namespace))
    }

    /// Every admitted namespace, unless all are.
    pub fn listed(&self) -> Option<Vec<CompactString>> {
        (!self.allow.contains("*")).then(|| self.allow.difference(&self.deny).cloned().collect())
    }
}

#[derive(Clone)]
pub struct Selection {
    pub namespaces: NamespaceFilter,
    pub labels: Selector,
    pub ingresses: bool,
    pub gateway_api: bool,
    pub readiness_gates: bool,
}
