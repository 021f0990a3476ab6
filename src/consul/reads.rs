//! Reads of the catalog. All are `?consistent`: a leader that replays its log answers others from a partial catalog.

use std::{collections::BTreeMap, time::Duration};

use http::Method;

use super::{
    Check, Consul, Error, Instance, Node, NodeChecks, NodeServices, SHARD_META, ServiceList, Shard, Spelling,
    replies::{Cached, ServiceEntry, decode_checks, decode_list, decode_services},
    segment,
};
use crate::servers::{Kind, Reply, Request};

/// Larger replies are decoded on another thread, so that they don't hold up a small change.
const DECODE_ASIDE_BYTES: usize = 64 << 10;

/// Asks the server to hold a read until the index has passed, or the wait is over.
#[derive(Clone, Copy)]
pub struct Blocking {
    pub index: u64,
    pub wait: Duration,
}

pub struct Answer<T> {
    pub value: T,
    pub index: u64,
    pub bytes: usize,
    /// Consul says that ACLs hid part of it.
    pub filtered: bool,
}

impl Consul {
    async fn read<T: Send + 'static>(
        &self,
        path: &str,
        parameters: &[(&str, Option<&str>)],
        blocking: Option<Blocking>,
        decode: impl FnOnce(&Reply) -> Result<T, Error> + Send + 'static,
    ) -> Result<Answer<T>, Error> {
        let (index, wait) =
            blocking.map(|held| (held.index.to_string(), format!("{}ms", held.wait.as_millis()))).unzip();
        let common = [("consistent", Some("")), ("index", index.as_deref()), ("wait", wait.as_deref())];
        let kind = blocking.map_or(Kind::Read, |held| Kind::Blocking(held.wait));
        let reply = self
            .servers
            .call(Request::new(Method::GET, self.path(path, &[&common, parameters].concat()), kind))
            .await?;
        let (index, bytes, filtered) = (reply.index, reply.body.len(), reply.filtered);
        // A proxy's `{}` must not pass for an empty catalog.
        if index == 0 && reply.status.is_success() {
            return Err(Error::Unreadable("it has no X-Consul-Index header".into()));
        }
        let value = if bytes < DECODE_ASIDE_BYTES {
            decode(&reply)?
        } else {
            tokio::task::spawn_blocking(move || decode(&reply)).await.map_err(|_| Error::Interrupted)??
        };
        Ok(Answer { value, index, bytes, filtered })
    }

    pub(super) fn export_namespaces(&self) -> Option<&str> {
        if self.config.all_namespaces { Some("*") } else { self.config.namespace.as_deref() }
    }

    /// For a command. A node that is absent and one that the token may not see look the same.
    pub async fn node_services(&self, shard: Shard, filter: Option<&str>) -> Result<Answer<NodeServices>, Error> {
        self.read_node_services(shard, filter, None, Box::new(|_| None)).await
    }

    pub async fn read_node_services(
        &self,
        shard: Shard,
        filter: Option<&str>,
        blocking: Option<Blocking>,
        cached: Cached<Instance>,
    ) -> Result<Answer<NodeServices>, Error> {
        let path = format!("/v1/catalog/node-services/{}", segment(&self.config.node.of(shard)));
        let parameters = [("ns", self.export_namespaces()), ("filter", filter)];
        self.read(&path, &parameters, blocking, move |reply| decode_services(reply, &cached)).await
    }

    pub async fn read_node_checks(
        &self,
        shard: Shard,
        blocking: Option<Blocking>,
        cached: Cached<[Check]>,
    ) -> Result<Answer<NodeChecks>, Error> {
        let path = format!("/v1/health/node/{}", segment(&self.config.node.of(shard)));
        self.read(&path, &[("ns", self.export_namespaces())], blocking, move |reply| decode_checks(reply, &cached))
            .await
    }

    pub async fn service_list(
        &self,
        datacenter: Option<&str>,
        blocking: Option<Blocking>,
    ) -> Result<Answer<ServiceList>, Error> {
        let scope = [("dc", datacenter), ("ns", self.config.namespace.as_deref())];
        self.read("/v1/catalog/services", &scope, blocking, decode_list).await
    }

    /// How the list would show a name if the instances on our nodes that `leaves` picks were gone.
    pub async fn spellings_without(
        &self,
        datacenter: Option<&str>,
        name: &str,
        leaves: impl Fn(&str) -> bool,
    ) -> Result<Vec<Spelling>, Error> {
        let (path, node) = (format!("/v1/catalog/service/{}", segment(name)), &self.config.node);
        let scope = [("dc", datacenter), ("ns", self.config.namespace.as_deref())];
        let entries = self.read(&path, &scope, None, |reply| reply.json::<Vec<ServiceEntry>>()).await?.value;
        let is_ours = |name: &str| name.eq_ignore_ascii_case(&node.0) || node.shard_named(name).is_some();
        let mut tags = BTreeMap::<_, Vec<_>>::new();
        for entry in entries.into_iter().filter(|entry| !is_ours(&entry.node) || !leaves(&entry.id)) {
            tags.entry(entry.service_name).or_default().extend(entry.service_tags.into_iter().flatten());
        }
        Ok(tags.into_iter().map(|(name, tags)| Spelling { name, tags: tags.into() }).collect())
    }

    /// The base node, and every shard that exists, whatever number is configured now.
    pub async fn shards(&self) -> Result<Vec<Shard>, Error> {
        let marked = format!("{SHARD_META}:{}", self.config.node.0.to_lowercase());
        let nodes = self
            .read("/v1/catalog/nodes", &[("node-meta", Some(&marked))], None, |reply| reply.json::<Option<Vec<Node>>>())
            .await?;
        let found = nodes.value.into_iter().flatten().filter_map(|node| self.config.node.shard_named(&node.name));
        Ok([Shard::BASE].into_iter().chain(found.filter(|shard| *shard != Shard::BASE)).collect())
    }

    /// Moves whenever any node, instance or check changes. Both reads select nothing, so they cost next to nothing.
    pub async fn catalog_version(&self) -> Result<[u64; 2], Error> {
        let status = |reply: &Reply| reply.json::<serde::de::IgnoredAny>();
        let nothing = [("node-meta", Some("catalog-sync:none"))];
        let services = self.read("/v1/catalog/services", &nothing, None, status).await?;
        let checks = self.read("/v1/health/node/catalog-sync-none", &[], None, status).await?;
        Ok([services.index, checks.index])
    }

    /// The servers' own comes first.
    pub async fn datacenters(&self) -> Result<Vec<String>, Error> {
        self.servers.call(Request::get("/v1/catalog/datacenters")).await?.json()
    }
}
