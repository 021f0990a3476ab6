//! Reads of the catalog. All are `?consistent`: a leader that replays its log answers others from a partial catalog.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use compact_str::CompactString;
use http::Method;
use serde::{Deserialize, Deserializer};

use super::{
    Check, Consul, Error, Index, Instance, InstanceKey, Meta, NamedPort, Namespace, Node, SHARD_META, Shard, Weights,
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

#[derive(Default)]
pub struct NodeServices {
    pub node: Option<Node>,
    pub instances: HashMap<InstanceKey, Arc<Instance>>,
}

/// The checks of each instance, sorted by ID. Those of the node itself are under the empty ID.
pub type NodeChecks = HashMap<InstanceKey, Arc<[Check]>>;

/// A name as it was registered, and the sorted tags of its instances.
#[derive(Clone, Debug, PartialEq)]
pub struct Spelling {
    pub name: CompactString,
    pub tags: Box<[CompactString]>,
}

/// By lower-cased name.
pub type ServiceList = BTreeMap<CompactString, Vec<Spelling>>;

pub(super) fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase")]
struct NodeServicesReply {
    node: Option<Node>,
    services: Option<Vec<Compact>>,
}

/// Converts each instance as it is read, so that the wide form of all never exists at once.
#[derive(Deserialize)]
#[serde(from = "InstanceReply")]
struct Compact(Arc<Instance>);

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InstanceReply {
    #[serde(rename = "ID")]
    id: CompactString,
    service: CompactString,
    #[serde(default)]
    namespace: Namespace,
    #[serde(default)]
    address: CompactString,
    #[serde(default)]
    port: i64,
    ports: Option<Box<[NamedPort]>>,
    tags: Option<Arc<[CompactString]>>,
    #[serde(default = "no_meta", deserialize_with = "meta")]
    meta: Meta,
    weights: Option<Weights>,
    modify_index: Index,
}

fn no_meta() -> Meta {
    Meta::new::<&str>(&BTreeMap::new())
}

fn meta<'de, D: Deserializer<'de>>(from: D) -> Result<Meta, D::Error> {
    Ok(Meta::new::<Text>(&null_as_default(from)?))
}

impl From<InstanceReply> for Compact {
    fn from(reply: InstanceReply) -> Self {
        let ports = reply.ports.unwrap_or_default();
        Self(Arc::new(Instance {
            namespace: reply.namespace,
            id: reply.id,
            name: reply.service,
            address: reply.address,
            port: ports.iter().find(|port| port.default).map_or(reply.port, |port| port.port),
            ports,
            tags: reply.tags.unwrap_or_default(),
            meta: reply.meta,
            weights: reply.weights.unwrap_or_default(),
            index: reply.modify_index,
        }))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CheckReply {
    #[serde(rename = "CheckID")]
    id: CompactString,
    #[serde(rename = "ServiceID", default)]
    service_id: CompactString,
    #[serde(default)]
    namespace: Namespace,
    #[serde(default, deserialize_with = "shared")]
    name: CompactString,
    #[serde(default)]
    status: CompactString,
    #[serde(default, deserialize_with = "shared")]
    output: CompactString,
    modify_index: Index,
}

fn shared<'de, D: Deserializer<'de>>(from: D) -> Result<CompactString, D::Error> {
    Ok(Check::shared(&Text::deserialize(from)?.0))
}

fn decode_services(reply: &Reply) -> Result<NodeServices, Error> {
    let NodeServicesReply { node, services } = reply.json::<Option<_>>()?.unwrap_or_default();
    let instances =
        services.unwrap_or_default().into_iter().map(|Compact(instance)| (instance.key(), instance)).collect();
    Ok(NodeServices { node, instances })
}

fn decode_checks(reply: &Reply) -> Result<NodeChecks, Error> {
    let mut replies = reply.json::<Option<Vec<CheckReply>>>()?.unwrap_or_default();
    replies.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    let mut checks = NodeChecks::with_capacity(replies.len());
    for CheckReply { id, service_id, namespace, name, status, output, modify_index: index } in replies {
        let of_instance = checks.entry(InstanceKey::new(&namespace, &service_id)).or_default();
        *of_instance = of_instance.iter().cloned().chain([Check { id, name, status, output, index }]).collect();
    }
    Ok(checks)
}

fn decode_list(reply: &Reply) -> Result<ServiceList, Error> {
    let mut list = ServiceList::new();
    for (name, tags) in reply.json::<BTreeMap<CompactString, Option<Box<[CompactString]>>>>()? {
        let mut tags = tags.unwrap_or_default();
        tags.sort_unstable();
        list.entry(name.to_lowercase()).or_insert_with(|| Vec::with_capacity(1)).push(Spelling { name, tags });
    }
    Ok(list)
}

impl Consul {
    async fn read<T: Send + 'static>(
        &self,
        path: &str,
        parameters: &[(&str, Option<&str>)],
        blocking: Option<Blocking>,
        decode: fn(&Reply) -> Result<T, Error>,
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

    /// A node that is absent and one that the token may not see look the same.
    pub async fn node_services(
        &self,
        shard: Shard,
        filter: Option<&str>,
        blocking: Option<Blocking>,
    ) -> Result<Answer<NodeServices>, Error> {
        let path = format!("/v1/catalog/node-services/{}", segment(&self.config.node.of(shard)));
        self.read(&path, &[("ns", self.export_namespaces()), ("filter", filter)], blocking, decode_services).await
    }

    pub async fn node_checks(&self, shard: Shard, blocking: Option<Blocking>) -> Result<Answer<NodeChecks>, Error> {
        let path = format!("/v1/health/node/{}", segment(&self.config.node.of(shard)));
        self.read(&path, &[("ns", self.export_namespaces())], blocking, decode_checks).await
    }

    pub async fn service_list(
        &self,
        datacenter: Option<&str>,
        blocking: Option<Blocking>,
    ) -> Result<Answer<ServiceList>, Error> {
        let scope = [("dc", datacenter), ("ns", self.config.namespace.as_deref())];
        self.read("/v1/catalog/services", &scope, blocking, decode_list).await
    }

    /// The base node, and every shard that exists, whatever number is configured now.
    pub async fn shards(&self) -> Result<Vec<Shard>, Error> {
        let marked = format!("{SHARD_META}:{}", self.config.node.0.to_lowercase());
        let nodes = self
            .read("/v1/catalog/nodes", &[("node-meta", Some(&marked))], None, Reply::json::<Option<Vec<Node>>>)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(body: &'static str) -> Reply {
        Reply { status: http::StatusCode::OK, index: 1, filtered: false, body: body.into() }
    }

    #[test]
    fn nulls_and_odd_values_decode() {
        for absent in ["null", r#"{"Node":null,"Services":null}"#] {
            assert!(decode_services(&reply(absent)).unwrap().node.is_none());
        }
        let odd = r#"{"Node":{"Node":"n","Meta":null},"Services":[
            {"ID":"A","Service":"a","Tags":null,"Meta":null,"Port":-70000,"Namespace":"default","ModifyIndex":3}]}"#;
        let services = decode_services(&reply(odd)).unwrap();
        assert_eq!(services.instances[&InstanceKey::new(&Namespace::default(), "a")].port, -70000);
    }

    #[test]
    fn meta_compares_equal_however_it_was_escaped_or_ordered() {
        let body = r#"{"Services":[{"ID":"a","Service":"a","Meta":{"b":"\u003c","a":"1"},"ModifyIndex":3}]}"#;
        let instance = decode_services(&reply(body)).unwrap().instances.into_values().next().unwrap();
        assert_eq!(instance.meta, Meta::new(&BTreeMap::from([("a", "1"), ("b", "<")])));
    }

    #[test]
    fn spellings_of_one_name_are_listed_together() {
        let list = decode_list(&reply(r#"{"WEB":["b","a"],"web":null}"#)).unwrap();
        assert_eq!((list.len(), list["web"].len(), list["web"][0].tags[0].as_str()), (1, 2, "a"));
    }
}
