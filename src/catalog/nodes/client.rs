//! Calls to our nodes by shard, without a cache.

use std::collections::BTreeMap;

use compact_str::CompactString;

use super::shards::{NodeName, SHARD_META, SOURCE_META, Shard};
use crate::{
    catalog::config::Config,
    consul::{Answer, Consul, Node, NodeChecks, NodeServices, Write},
    servers::Error,
};

/// A write to one of our nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Op {
    pub shard: Shard,
    pub write: Write,
}

/// Serves the cache, and the commands that look only once.
#[derive(Clone)]
pub struct NodeClient {
    pub consul: Consul,
    pub name: NodeName,
    shards: u16,
    pub tag: CompactString,
}

impl NodeClient {
    pub fn new(consul: &Consul, config: &Config) -> Self {
        Self { consul: consul.clone(), name: config.node.clone(), shards: config.shards, tag: config.tag.clone() }
    }

    /// The base node and every shard, as far as they exist, whatever number is configured now.
    pub async fn records(&self) -> Result<BTreeMap<Shard, Node>, Error> {
        let mut records = BTreeMap::new();
        for node in self.consul.nodes_starting_with(&self.name.0).await? {
            let Some(shard) = self.name.shard_named(&node.name) else { continue };
            if shard.0 < self.shards
                || node.meta.contains_key(SHARD_META)
                || self.has_lost_its_meta(shard, &node).await?
            {
                records.insert(shard, node);
            }
        }
        Ok(records)
    }

    /// Whoever registers anything on a node overwrites its meta. A shard then still has our instances, and unlike
    /// another installation's node of that name, it no longer says that it comes from Kubernetes.
    async fn has_lost_its_meta(&self, shard: Shard, node: &Node) -> Result<bool, Error> {
        if node.meta.contains_key(SOURCE_META.0) {
            return Ok(false);
        }
        let mut instances = self.services(shard, None).await?.value.instances.into_values();
        Ok(instances.any(|instance| instance.has_tag(&self.tag) && instance.meta.pairs().contains_key(SOURCE_META.0)))
    }

    pub async fn services(&self, shard: Shard, filter: Option<&str>) -> Result<Answer<NodeServices>, Error> {
        self.consul.node_services(&self.name.of(shard), filter, None, Box::new(|_| None)).await
    }

    pub async fn checks(&self, shard: Shard) -> Result<NodeChecks, Error> {
        Ok(self.consul.node_checks(&self.name.of(shard), None, Box::new(|_| None)).await?.value)
    }
}
