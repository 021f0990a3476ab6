//! The catalog as the controllers get it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    budget::ReadBudget,
    config::Config,
    health::{HealthCache, Purpose},
    list::{ListCache, NodeRights},
    nodes::{NodeCache, NodeClient, SOURCE_META},
    outage::Outage,
};
use crate::{
    consul::{Consul, Instance, ListedName, Namespace, Node, Right, ServiceEntry, ServiceName, ServiceRef, TxnLimits},
    servers::Error,
    status::Status,
};

/// What Consul holds, and the controllers' only way to it. The replica runs the watches of the parts
/// that it needs; a part that nobody watches costs nothing. Both draw on one `ReadBudget`.
pub struct Catalog {
    pub nodes: NodeCache,
    pub list: ListCache,
    pub node_rights: NodeRights,
    consul: Consul,
    status: Status,
}

impl Catalog {
    pub fn new(consul: &Consul, config: &Config, status: &Status) -> Self {
        let budget = Arc::new(ReadBudget::new());
        Self {
            nodes: NodeCache::new(NodeClient::new(consul, config), budget.clone(), status),
            list: ListCache::new(consul, &config.tag, config.datacenter.clone(), budget, status),
            node_rights: NodeRights::new(consul, status),
            consul: consul.clone(),
            status: status.clone(),
        }
    }

    /// From `-namespace`, or else from the token.
    pub fn namespace(&self) -> Option<&str> {
        self.consul.namespace()
    }

    /// Whether calls name a namespace at all.
    pub fn has_namespaces(&self) -> bool {
        self.consul.has_namespaces()
    }

    /// For each right, whether the token has it. `None` if the servers can't be asked.
    pub async fn authorize(&self, rights: &[Right]) -> Result<Option<Vec<bool>>, Error> {
        self.consul.authorize(None, rights).await
    }

    /// Those that any sync has made, those with this meta key, and our own.
    pub async fn nodes_from_kubernetes(&self, key: &str) -> Result<Vec<Node>, Error> {
        self.consul.nodes_marked(&[SOURCE_META.0, key], &self.nodes.client.name.0).await
    }

    /// For a node that is not cached.
    pub async fn instances_on(&self, node: &str) -> Result<Vec<Arc<Instance>>, Error> {
        let answer = self.consul.node_services(node, None, None, Box::new(|_| None)).await?;
        Ok(answer.value.instances.into_values().collect())
    }

    pub async fn agents_without_ports(&self) -> Result<BTreeMap<String, String>, Error> {
        self.consul.agents_without_ports().await
    }

    pub fn is_reachable(&self) -> bool {
        self.consul.servers.has_healthy()
    }

    pub fn outage(&self) -> Outage {
        Outage::new(&self.consul, &self.status)
    }

    /// An empty one. Unlike the other parts it is not kept warm, so a standby holds none of its many watches.
    pub fn new_health_cache(&self, purpose: Purpose, interval: Duration) -> Arc<HealthCache> {
        Arc::new(HealthCache::new(purpose, &self.consul, &self.status, interval))
    }

    pub fn service_ref(&self, name: &ServiceName) -> ServiceRef {
        self.consul.service_ref(name)
    }

    /// Works only if a leader answers now. `is_reachable` can be some seconds behind.
    pub async fn ping(&self) -> Result<(), Error> {
        self.consul.checks_version().await.map(drop)
    }

    pub fn txn_limits(&self) -> TxnLimits {
        self.consul.txn_limits()
    }

    /// Creates the namespace if it is missing and namespaces are ours to create. Returns whether it did.
    pub async fn ensure_namespace(
        &self,
        namespace: &Namespace,
        meta: (&str, &str),
        default_policy: Option<&str>,
    ) -> Result<bool, Error> {
        if !self.consul.config.all_namespaces || namespace.is_default() {
            return Ok(false);
        }
        self.consul.ensure_namespace(namespace, meta, default_policy).await
    }

    /// How the list would show a name if the instances on our nodes that `leaves` picks were gone.
    pub async fn spellings_without(&self, name: &str, leaves: impl Fn(&str) -> bool) -> Result<Vec<ListedName>, Error> {
        let entries = self.consul.service_entries(name).await?;
        let stays =
            |entry: &ServiceEntry| self.nodes.client.name.shard_named(&entry.node).is_none() || !leaves(&entry.id);
        let mut tags = BTreeMap::<_, Vec<_>>::new();
        for entry in entries.into_iter().filter(stays) {
            tags.entry(entry.service_name).or_default().extend(entry.service_tags.into_iter().flatten());
        }
        Ok(tags.into_iter().map(|(name, tags)| ListedName { name, tags: tags.into() }).collect())
    }
}
