//! Reads of the instances of any service, with their health.

use std::{fmt, sync::Arc};

use ahash::{AHashMap, AHashSet};
use compact_str::CompactString;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    client::{Consul, segment},
    model::{NamedPort, null_as_default},
    reads::{Answer, Blocking},
};
use crate::{
    display,
    servers::{Error, Reply},
};

/// A service to import.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ServiceRef {
    /// `None` is the servers' own.
    pub datacenter: Option<CompactString>,
    /// In lower case.
    pub name: CompactString,
}

impl fmt::Display for ServiceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&display::excerpt(&self.name, 255))?;
        self.datacenter.iter().try_for_each(|datacenter| write!(f, " in datacenter {datacenter}"))
    }
}

/// One instance of such a service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImportedInstance {
    pub node: CompactString,
    pub id: CompactString,
    /// Its own, or else its node's. Consul takes any text.
    pub address: CompactString,
    pub port: i64,
    pub tags: Arc<[CompactString]>,
    /// One of its checks, or of its node's, is.
    pub is_critical: bool,
}

/// The lower-cased IDs of the critical instances on each lower-cased node. The empty ID is the node itself.
#[derive(Default)]
pub struct CriticalChecks(AHashMap<CompactString, AHashSet<CompactString>>);

impl CriticalChecks {
    pub fn cover(&self, member: &ImportedInstance) -> bool {
        let ids = self.0.get(&member.node.to_lowercase());
        ids.is_some_and(|ids| ids.contains("") || ids.contains(&member.id.to_lowercase()))
    }
}

/// A part of the catalog that has an index of its own.
#[derive(Clone, Copy)]
pub enum Table {
    Services,
    Nodes,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    node: NodeReply,
    service: ServiceReply,
    #[serde(default, deserialize_with = "null_as_default")]
    checks: Vec<StatusReply>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NodeReply {
    node: CompactString,
    #[serde(default)]
    address: CompactString,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ServiceReply {
    #[serde(rename = "ID")]
    id: CompactString,
    #[serde(default)]
    address: CompactString,
    #[serde(default)]
    port: i64,
    ports: Option<Vec<NamedPort>>,
    #[serde(default, deserialize_with = "null_as_default")]
    tags: Vec<CompactString>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StatusReply {
    #[serde(default)]
    status: CompactString,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CriticalReply {
    node: CompactString,
    #[serde(rename = "ServiceID", default)]
    service_id: CompactString,
}

/// Sorted, since Consul's order changes from one reply to the next.
fn decode_members(reply: &Reply) -> Result<Box<[ImportedInstance]>, Error> {
    let mut tag_lists = AHashSet::<Arc<[CompactString]>>::new();
    let member = |Entry { node, service, checks }| {
        let tags = tag_lists.get(&*service.tags).cloned().unwrap_or_else(|| service.tags.into());
        tag_lists.insert(tags.clone());
        ImportedInstance {
            node: node.node,
            id: service.id,
            address: if service.address.is_empty() { node.address } else { service.address },
            port: service.ports.iter().flatten().find(|port| port.default).map_or(service.port, |port| port.port),
            tags,
            is_critical: checks.iter().any(|check| check.status == "critical"),
        }
    };
    let mut members: Box<[_]> = reply.json::<Option<Vec<Entry>>>()?.into_iter().flatten().map(member).collect();
    members.sort_unstable();
    Ok(members)
}

fn decode_critical(reply: &Reply) -> Result<CriticalChecks, Error> {
    let mut critical = CriticalChecks::default();
    for check in reply.json::<Option<Vec<CriticalReply>>>()?.into_iter().flatten() {
        critical.0.entry(check.node.to_lowercase()).or_default().insert(check.service_id.to_lowercase());
    }
    Ok(critical)
}

impl Consul {
    pub async fn members(
        &self,
        service: &ServiceRef,
        blocking: Option<Blocking>,
    ) -> Result<Answer<Box<[ImportedInstance]>>, Error> {
        // Any `near` keeps a blocking query off the streaming backend, which ignores `consistent`, doesn't mark what
        // ACLs hide, and can answer with nothing after a change of policy.
        let parameters =
            [("near", Some("catalog-sync")), ("dc", service.datacenter.as_deref()), ("ns", self.namespace())];
        self.read(&format!("/v1/health/service/{}", segment(&service.name)), &parameters, blocking, decode_members)
            .await
    }

    pub async fn critical_checks(
        &self,
        datacenter: Option<&str>,
        blocking: Option<Blocking>,
    ) -> Result<Answer<CriticalChecks>, Error> {
        // A node's checks are in the default namespace.
        let parameters = [("dc", datacenter), ("ns", self.namespace().and(Some("*")))];
        self.read("/v1/health/state/critical", &parameters, blocking, decode_critical).await
    }

    /// The index moves with any change to the table, also one that the reply wouldn't show.
    pub async fn table_index(
        &self,
        table: Table,
        datacenter: Option<&str>,
        blocking: Option<Blocking>,
    ) -> Result<Answer<IgnoredAny>, Error> {
        let (path, scope) = match table {
            Table::Services => ("/v1/catalog/services", ("ns", self.namespace())),
            Table::Nodes => ("/v1/catalog/nodes", ("filter", Some(r#"Node == """#))),
        };
        self.read(path, &[("dc", datacenter), scope], blocking, |reply| reply.json()).await
    }
}
