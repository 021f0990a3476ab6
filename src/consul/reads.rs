//! Reads of the catalog. They are `?consistent`: a leader that replays its log answers others from a partial catalog.

use std::{collections::BTreeSet, time::Duration};

use compact_str::CompactString;
use http::Method;
use tokio::time::Instant;

use super::{
    client::{Consul, segment},
    model::{Check, Instance, Node, ServiceName},
    node_replies::{Cached, Checks, Entries, Instances, NodeChecks, NodeReader, NodeServices},
    replies::{HealthEntry, ServiceEntry, ServiceList, decode_health, decode_list, decode_node_names},
};
use crate::servers::{Error, Kind, Reply, Request, Token};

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
    /// The token that it answers.
    pub token: Option<Token>,
    /// See `Reply::connected`.
    pub connected: Instant,
}

impl<T> Answer<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Answer<U> {
        let Self { value, index, bytes, filtered, token, connected } = self;
        Answer { value: convert(value), index, bytes, filtered, token, connected }
    }
}

/// As code points, text can't be read as part of a pattern or of a filter.
fn literal(text: &str) -> String {
    text.chars().map(|c| format!("\\x{{{:x}}}", u32::from(c))).collect::<Vec<_>>().concat()
}

impl Consul {
    pub(super) async fn read<T: Send + 'static>(
        &self,
        path: &str,
        parameters: &[(&str, Option<&str>)],
        blocking: Option<Blocking>,
        decode: impl FnOnce(&Reply) -> Result<T, Error> + Send + 'static,
    ) -> Result<Answer<T>, Error> {
        self.answer(self.read_request(path, parameters, blocking), decode).await
    }

    async fn read_node<E: Entries>(
        &self,
        path: &str,
        filter: Option<&str>,
        blocking: Option<Blocking>,
        cached: Cached<E::Stored>,
    ) -> Result<Answer<E::Whole>, Error> {
        let request = self.read_request(path, &[("ns", self.export_namespaces()), ("filter", filter)], blocking);
        let reader = NodeReader::<E>::new(cached);
        let mut answer = self.answer(request.with_reader(reader.clone()), move |reply| reader.finish(reply)).await?;
        let (_, taken) = answer.value;
        answer.bytes += taken;
        Ok(answer.map(|(whole, _)| whole))
    }

    fn read_request(&self, path: &str, parameters: &[(&str, Option<&str>)], blocking: Option<Blocking>) -> Request {
        let (index, wait) =
            blocking.map(|held| (held.index.to_string(), format!("{}ms", held.wait.as_millis()))).unzip();
        let common = [("consistent", Some("")), ("index", index.as_deref()), ("wait", wait.as_deref())];
        let kind = blocking.map_or(Kind::Read, |held| Kind::Blocking(held.wait));
        Request::new(Method::GET, self.path(path, &[&common, parameters].concat()), kind)
    }

    async fn answer<T: Send + 'static>(
        &self,
        request: Request,
        decode: impl FnOnce(&Reply) -> Result<T, Error> + Send + 'static,
    ) -> Result<Answer<T>, Error> {
        let reply = self.servers.call(request).await?;
        let Reply { index, filtered, connected, .. } = reply;
        let (bytes, token) = (reply.body.len(), reply.token.clone());
        // A proxy's `{}` must not pass for an empty catalog.
        if index.is_none() && reply.status.is_success() {
            return Err(Error::Unreadable("it has no X-Consul-Index header".into()));
        }
        let value = if bytes < DECODE_ASIDE_BYTES {
            decode(&reply)?
        } else {
            tokio::task::spawn_blocking(move || decode(&reply)).await.map_err(|_| Error::Interrupted)??
        };
        Ok(Answer { value, index: index.unwrap_or_default(), bytes, filtered, token, connected })
    }

    pub(super) fn export_namespaces(&self) -> Option<&str> {
        if self.config.all_namespaces { Some("*") } else { self.namespace() }
    }

    /// A node that is absent and one that the token may not see look the same.
    pub async fn node_services(
        &self,
        node: &str,
        filter: Option<&str>,
        blocking: Option<Blocking>,
        cached: Cached<Instance>,
    ) -> Result<Answer<NodeServices>, Error> {
        let path = format!("/v1/catalog/node-services/{}", segment(node));
        match self.read_node::<Instances>(&path, filter, blocking, cached).await {
            // Consul answers 500 to a filter that it can't parse, so only its words tell that from an outage.
            Err(Error::Status(_, why)) if filter.is_some() && why.contains("expression") => Err(Error::BadFilter(why)),
            outcome => outcome,
        }
    }

    pub async fn node_checks(
        &self,
        node: &str,
        blocking: Option<Blocking>,
        cached: Cached<[Check]>,
    ) -> Result<Answer<NodeChecks>, Error> {
        let path = format!("/v1/health/node/{}", segment(node));
        self.read_node::<Checks>(&path, None, blocking, cached).await
    }

    pub async fn service_list(
        &self,
        datacenter: Option<&str>,
        blocking: Option<Blocking>,
    ) -> Result<Answer<ServiceList>, Error> {
        let scope = [("dc", datacenter), ("ns", self.namespace())];
        self.read("/v1/catalog/services", &scope, blocking, decode_list).await
    }

    pub async fn service_entries(&self, name: &str) -> Result<Vec<ServiceEntry>, Error> {
        let path = format!("/v1/catalog/service/{}", segment(name));
        Ok(self.read(&path, &[("ns", self.namespace())], None, |reply| reply.json()).await?.value)
    }

    pub async fn service_health(&self, name: &ServiceName) -> Result<Answer<Vec<HealthEntry>>, Error> {
        let path = format!("/v1/health/service/{}", segment(&name.name));
        self.read(&path, &[("ns", self.on_wire(&name.namespace))], None, decode_health).await
    }

    /// Every node that the token may read.
    pub async fn node_names(
        &self,
        datacenter: Option<&str>,
        blocking: Option<Blocking>,
    ) -> Result<Answer<BTreeSet<CompactString>>, Error> {
        self.read("/v1/catalog/nodes", &[("dc", datacenter)], blocking, decode_node_names).await
    }

    /// The nodes whose names start so, in any letter case, without their instances.
    pub async fn nodes_starting_with(&self, prefix: &str) -> Result<Vec<Node>, Error> {
        self.nodes_where(&format!("Node matches `(?i)^{}`", literal(prefix))).await
    }

    /// The nodes that have one of these meta keys, and the one of this name.
    pub async fn nodes_marked(&self, keys: &[&str], name: &str) -> Result<Vec<Node>, Error> {
        // A meta key is made of letters, digits, dashes and underscores, so it can't end its quotes.
        let marks: Vec<_> = keys.iter().map(|key| format!("`{key}` in Meta")).collect();
        self.nodes_where(&format!("{} or Node matches `(?i)^{}$`", marks.join(" or "), literal(name))).await
    }

    async fn nodes_where(&self, filter: &str) -> Result<Vec<Node>, Error> {
        let decode = |reply: &Reply| reply.json::<Option<_>>();
        Ok(self.read("/v1/catalog/nodes", &[("filter", Some(filter))], None, decode).await?.value.unwrap_or_default())
    }

    /// Moves whenever any node, instance or check changes. Both reads select nothing, so they cost next to nothing.
    pub async fn catalog_version(&self) -> Result<[u64; 2], Error> {
        let status = |reply: &Reply| reply.json::<serde::de::IgnoredAny>();
        let nothing = [("node-meta", Some("catalog-sync:none"))];
        let services = self.read("/v1/catalog/services", &nothing, None, status).await?;
        Ok([services.index, self.checks_version().await?])
    }

    pub async fn checks_version(&self) -> Result<u64, Error> {
        let status = |reply: &Reply| reply.json::<serde::de::IgnoredAny>();
        Ok(self.read("/v1/health/node/catalog-sync-none", &[], None, status).await?.index)
    }

    /// The servers' own comes first. This is the one read without a consistent mode: it comes from gossip.
    pub async fn datacenters(&self) -> Result<Vec<String>, Error> {
        self.servers.call(Request::get("/v1/catalog/datacenters")).await?.json()
    }

    /// In lower case, as a `Site` has it.
    pub async fn own_datacenter(&self) -> Result<String, Error> {
        Ok(self.datacenters().await?.first().map(|own| own.to_lowercase()).unwrap_or_default())
    }
}
