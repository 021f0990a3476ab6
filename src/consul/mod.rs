//! Typed calls to Consul's HTTP API. Nothing else builds a request to it.

mod access;
mod edition;
mod model;
mod reads;
mod replies;
mod shards;
mod txn;

use std::{fmt, sync::Arc};

pub use access::Right;
pub use model::{
    Check, Index, Instance, InstanceKey, Meta, NAMESPACE_META, NamedPort, Namespace, Node, SOURCE_META, ServiceName,
    Weights,
};
pub use reads::{Answer, Blocking};
pub use replies::{NodeChecks, NodeServices, ServiceList, Spelling};
pub use shards::{NodeName, SHARD_META, Shard};
pub use txn::{Op, Outcome, Write};

pub use crate::servers::Error;
use crate::servers::{Servers, with_query};

#[derive(Clone)]
pub struct Config {
    pub node: NodeName,
    /// Where imports come from.
    pub datacenter: Option<String>,
    pub partition: Option<String>,
    /// Where imports come from, and where exports go unless `all_namespaces` is set.
    pub namespace: Option<String>,
    /// Exports may be in any namespace.
    pub all_namespaces: bool,
    pub multiport: bool,
}

#[derive(Clone)]
pub struct Consul {
    pub servers: Servers,
    pub config: Arc<Config>,
}

impl Consul {
    pub fn new(servers: Servers, config: Config) -> Self {
        Self { servers, config: Arc::new(config) }
    }

    /// A path within our partition.
    fn path(&self, path: &str, parameters: &[(&str, Option<&str>)]) -> String {
        with_query(path, &[parameters, &[("partition", self.config.partition.as_deref())]].concat())
    }

    /// Community Edition refuses any namespace, even the default one.
    fn on_wire<'a>(&self, namespace: &'a Namespace) -> Option<&'a str> {
        (self.config.all_namespaces || self.config.namespace.is_some()).then(|| namespace.as_str())
    }
}

/// Keeps a name within its part of a path.
fn segment(name: &str) -> impl fmt::Display {
    const RESERVED: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    percent_encoding::utf8_percent_encode(name, RESERVED)
}
