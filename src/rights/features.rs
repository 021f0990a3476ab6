//! What the flags switch on, as far as that takes rights.

use crate::kubernetes::{LeaseConfig, NamespaceFilter, Selection};

pub struct Features {
    pub exports: Option<Exporting>,
    pub imports: Option<Importing>,
    pub heartbeat: Option<HeartbeatKeys>,
    pub lease: Option<LeaseConfig>,
}

pub struct Exporting {
    pub node: String,
    /// With several shards: how their names start, and the name of the last.
    pub shards: Option<(String, String)>,
    pub service_prefix: String,
    pub consul_namespaces: ConsulNamespaces,
    pub selection: Selection,
    /// With `-owner-id=auto`.
    pub reads_cluster_id: bool,
}

/// Where exports go in Consul.
pub enum ConsulNamespaces {
    OfToken,
    One(String),
    Mirrored { prefix: String },
}

#[derive(Clone)]
pub struct Importing {
    pub write_namespace: String,
    pub endpoints: bool,
    pub into_namespaces: NamespaceFilter,
}

pub struct HeartbeatKeys {
    /// The prefix of all heartbeats.
    pub all: &'static str,
    /// The prefix of those of our node, and our own key.
    pub of_node: String,
    pub own: String,
}
