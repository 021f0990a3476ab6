//! Decodes the catalog's replies straight into their compact form.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use compact_str::CompactString;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    meta::Meta,
    model::{Check, CheckState, Index, Instance, NamedPort, Namespace, Node, Weights},
};
use crate::servers::{Error, Reply};

/// A name as it was registered, and the sorted tags of its instances.
#[derive(Clone, Debug, PartialEq)]
pub struct ListedName {
    pub name: CompactString,
    pub tags: Box<[CompactString]>,
}

/// By lower-cased name.
pub type ServiceList = BTreeMap<CompactString, Vec<ListedName>>;

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct InstanceReply<'a> {
    #[serde(rename = "ID")]
    pub id: CompactString,
    service: CompactString,
    #[serde(default)]
    pub namespace: Namespace,
    #[serde(default)]
    address: CompactString,
    #[serde(default)]
    port: i64,
    ports: Option<Box<[NamedPort]>>,
    #[serde(borrow)]
    pub tags: Option<&'a RawValue>,
    #[serde(borrow)]
    meta: Option<&'a RawValue>,
    weights: Option<Weights>,
    pub modify_index: Index,
}

impl InstanceReply<'_> {
    pub fn with_tags(self, tags: Arc<Vec<CompactString>>) -> Result<Instance, Error> {
        let ports = self.ports.unwrap_or_default();
        let meta: BTreeMap<Text, Text> = serde_json::from_str(self.meta.map_or("{}", RawValue::get))?;
        Ok(Instance {
            namespace: self.namespace,
            id: self.id,
            name: self.service,
            address: self.address,
            port: ports.iter().find(|port| port.default).map_or(self.port, |port| port.port),
            ports,
            tags,
            meta: Meta::new(meta.iter().map(|(key, value)| (&*key.0, &*value.0))),
            weights: self.weights.unwrap_or_default(),
            index: self.modify_index,
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct CheckReply<'a> {
    #[serde(rename = "CheckID", borrow)]
    pub id: Cow<'a, str>,
    #[serde(rename = "ServiceID", default, borrow)]
    pub service_id: Cow<'a, str>,
    #[serde(default)]
    pub namespace: Namespace,
    #[serde(default, borrow)]
    pub name: Cow<'a, str>,
    #[serde(default)]
    pub status: CompactString,
    #[serde(default, borrow)]
    pub output: Cow<'a, str>,
    pub modify_index: Index,
}

/// One instance of a name, on any node.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ServiceEntry {
    pub node: String,
    #[serde(rename = "ServiceID")]
    pub id: String,
    pub service_name: CompactString,
    pub service_tags: Option<Vec<CompactString>>,
}

/// One instance of a name, on any node, with its own checks and its node's.
pub struct HealthEntry {
    pub node: String,
    pub instance: Arc<Instance>,
    pub checks: Vec<Check>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HealthReply<'a> {
    node: Node,
    #[serde(borrow)]
    service: InstanceReply<'a>,
    #[serde(borrow)]
    checks: Option<Vec<CheckReply<'a>>>,
}

pub(super) fn decode_health(reply: &Reply) -> Result<Vec<HealthEntry>, Error> {
    let check = |CheckReply { id, name, status, output, modify_index: index, .. }| Check {
        id: id.into(),
        state: CheckState::new(&name, &status, &output),
        index,
    };
    let entry = |HealthReply { node, service, checks }| {
        let tags = serde_json::from_str(service.tags.map_or("[]", RawValue::get))?;
        let checks = checks.into_iter().flatten().map(check).collect();
        Ok(HealthEntry { node: node.name, instance: service.with_tags(tags)?.into(), checks })
    };
    reply.json::<Option<Vec<_>>>()?.into_iter().flatten().map(entry).collect()
}

pub(super) fn decode_list(reply: &Reply) -> Result<ServiceList, Error> {
    let mut list = ServiceList::new();
    for (name, tags) in reply.json::<BTreeMap<CompactString, Option<Box<[CompactString]>>>>()? {
        let mut tags = tags.unwrap_or_default();
        tags.sort_unstable();
        list.entry(name.to_lowercase()).or_insert_with(|| Vec::with_capacity(1)).push(ListedName { name, tags });
    }
    Ok(list)
}

#[derive(Deserialize)]
struct NodeName {
    #[serde(rename = "Node")]
    name: CompactString,
}

pub(super) fn decode_node_names(reply: &Reply) -> Result<BTreeSet<CompactString>, Error> {
    Ok(reply.json::<Option<Vec<NodeName>>>()?.into_iter().flatten().map(|node| node.name).collect())
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    fn reply(body: &'static str) -> Reply {
        Reply {
            status: http::StatusCode::OK,
            index: Some(1),
            filtered: false,
            translates_addresses: false,
            token: None,
            is_http2: false,
            connected: Instant::now(),
            body: body.into(),
        }
    }

    #[test]
    fn spellings_of_one_name_are_listed_together() {
        let list = decode_list(&reply(r#"{"WEB":["b","a"],"web":null}"#)).unwrap();
        assert_eq!((list.len(), list["web"].len(), list["web"][0].tags[0].as_str()), (1, 2, "a"));
    }
}
