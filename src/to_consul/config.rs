//! The flags that decide what is exported, and how.

use std::time::Duration;

use compact_str::{CompactString, format_compact};

use super::select::{NameFilter, NamePattern};
use crate::{
    catalog::{NodeName, Shard},
    consul::Namespace,
    kubernetes::{NamespaceFilter, OwnerSetting, Selection},
    object_key::ObjectKey,
    rights::{ConsulNamespaces, Exporting},
    status::Remedies,
};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
#[value(rename_all = "PascalCase")]
pub enum NodeAddressType {
    ExternalOnly,
    InternalOnly,
    ExternalFirst,
}

#[derive(Clone, Debug)]
pub enum NamespaceMapping {
    /// No flag names one, so it is the token's.
    Implied,
    Into(Namespace),
    Mirrored {
        prefix: String,
    },
}

impl NamespaceMapping {
    pub fn of(&self, kubernetes_namespace: &str) -> Namespace {
        match self {
            Self::Implied => Namespace::default(),
            Self::Into(namespace) => namespace.clone(),
            Self::Mirrored { prefix } => format_compact!("{prefix}{kubernetes_namespace}").into(),
        }
    }
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent flag")]
pub struct Rules {
    pub node: NodeName,
    pub node_address: &'static str,
    pub shards: u16,
    pub tag: CompactString,
    pub names: NameFilter,
    /// Any namespace may join these.
    pub shared_names: Vec<NamePattern>,
    /// The same as in the `Selection`.
    pub source_namespaces: NamespaceFilter,
    pub prefix: String,
    pub consul_domain: String,
    pub namespace_suffix: bool,
    pub namespaces: NamespaceMapping,
    pub sync_by_default: bool,
    pub sync_cluster_ip: bool,
    pub balancer_pods: bool,
    pub balancer_health: bool,
    pub has_heartbeat: bool,
    pub ingress_balancer: bool,
    pub node_port_address: NodeAddressType,
    /// `None` leaves it to what Consul holds.
    pub multiport: Option<bool>,
    /// Where imports may be declared. `None` with `-to-k8s=false`, when that may be up to another installation.
    pub import_namespaces: Option<NamespaceFilter>,
    pub remedies: Remedies,
}

#[derive(Clone)]
pub struct Config {
    pub rules: Rules,
    pub selection: Selection,
    pub owner: OwnerSetting,
    /// With `-leader-elect`.
    pub lease: Option<ObjectKey>,
    /// The default ACL policy of the namespaces that we create.
    pub namespace_policy: Option<String>,
    /// How often everything is compared again.
    pub interval: Duration,
}

impl Config {
    pub fn features(&self) -> Exporting {
        let Rules { node, shards, prefix, namespaces, .. } = &self.rules;
        Exporting {
            node: node.0.clone(),
            shards: (*shards > 1).then(|| (node.shard_prefix(), node.of(Shard(shards - 1)))),
            service_prefix: prefix.clone(),
            consul_namespaces: match namespaces {
                NamespaceMapping::Implied => ConsulNamespaces::OfToken,
                NamespaceMapping::Into(namespace) => ConsulNamespaces::One(namespace.as_str().into()),
                NamespaceMapping::Mirrored { prefix } => ConsulNamespaces::Mirrored { prefix: prefix.clone() },
            },
            selection: self.selection.clone(),
            reads_cluster_id: self.owner == OwnerSetting::Auto,
        }
    }

    /// With the namespace that the token has turned out to be in.
    pub fn in_namespace(&self, implied: Option<&str>) -> Self {
        let mut config = self.clone();
        if let (NamespaceMapping::Implied, Some(implied)) = (&self.rules.namespaces, implied) {
            config.rules.namespaces = NamespaceMapping::Into(CompactString::from(implied).into());
        }
        config
    }
}
