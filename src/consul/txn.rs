//! Writes. Every one is a compare-and-set against the index that its object carries.

use std::sync::Arc;

use compact_str::CompactString;
use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Check, Consul, Error, Index, Instance, Meta, NamedPort, Node, Shard, Weights};
use crate::servers::{Kind, Request};

#[derive(Clone, Debug, PartialEq)]
pub struct Op {
    pub shard: Shard,
    pub write: Write,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    PutNode(Box<Node>),
    DeleteNode(Box<Node>),
    /// Without its `ports`, which a transaction would silently drop.
    PutInstance(Arc<Instance>),
    /// Takes its checks with it.
    DeleteInstance(Arc<Instance>),
    PutCheck(Arc<Instance>, Check),
    DeleteCheck(Arc<Instance>, Check),
}

#[derive(Debug)]
pub enum Outcome {
    /// The new index for each operation. `None` marks one that Consul skipped, which it does without a word.
    Applied(Vec<Option<Index>>),
    /// Nothing was applied.
    Rejected(Vec<Rejection>),
    TooLarge,
}

#[derive(Debug, Deserialize)]
pub struct Rejection {
    #[serde(rename = "OpIndex")]
    pub op: usize,
    #[serde(rename = "What")]
    pub why: String,
}

impl Rejection {
    /// Whether our copy was out of date, which is not the operation's fault. Only the text tells.
    pub fn is_stale(&self) -> bool {
        ["index is stale", "Missing node registration", "Missing service registration"]
            .iter()
            .any(|text| self.why.ends_with(text))
    }
}

impl Op {
    /// An upper estimate of its JSON, unless most of its text needs escaping.
    pub fn size(&self) -> usize {
        400 + match &self.write {
            Write::PutInstance(instance) | Write::DeleteInstance(instance) => {
                2 * instance.id.len()
                    + instance.meta.size()
                    + instance.tags.iter().map(|tag| tag.len() + 3).sum::<usize>()
            }
            Write::PutCheck(instance, _) | Write::DeleteCheck(instance, _) => 3 * instance.id.len(),
            Write::PutNode(_) | Write::DeleteNode(_) => 0,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all_fields = "PascalCase")]
enum WireOp<'a> {
    Node { verb: &'a str, node: InPartition<'a, &'a Node> },
    Service { verb: &'a str, node: String, service: InPartition<'a, WireInstance<'a>> },
    Check { verb: &'a str, check: InPartition<'a, WireCheck<'a>> },
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct InPartition<'a, T> {
    #[serde(flatten)]
    object: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct WireInstance<'a> {
    #[serde(rename = "ID")]
    id: &'a str,
    service: &'a str,
    address: &'a str,
    port: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    ports: Option<&'a [NamedPort]>,
    tags: &'a [CompactString],
    meta: &'a Meta,
    weights: Weights,
    modify_index: Index,
}

impl<'a> From<&'a Instance> for WireInstance<'a> {
    fn from(instance: &'a Instance) -> Self {
        let Instance { id, name, address, port, tags, meta, weights, index, .. } = instance;
        Self {
            id,
            service: name,
            address,
            port: *port,
            ports: None,
            tags,
            meta,
            weights: *weights,
            modify_index: *index,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct WireCheck<'a> {
    node: String,
    #[serde(rename = "CheckID")]
    id: &'a str,
    name: &'a str,
    status: &'a str,
    output: &'a str,
    r#type: &'a str,
    #[serde(rename = "ServiceID")]
    service_id: &'a str,
    /// ACLs are judged by it.
    service_name: &'a str,
    modify_index: Index,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TxnReply {
    results: Option<Vec<TxnResult>>,
    errors: Option<Vec<Rejection>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TxnResult {
    node: Option<Written>,
    service: Option<Written>,
    check: Option<Written>,
}

#[derive(Deserialize)]
struct Written {
    #[serde(rename = "ID", alias = "CheckID", default)]
    id: CompactString,
    #[serde(rename = "ModifyIndex")]
    index: Index,
}

/// Results come in order, but deletes have none and skipped operations lose theirs.
fn match_results(ops: &[Op], results: Vec<TxnResult>) -> Vec<Option<Index>> {
    let mut results = results.into_iter().peekable();
    let index_of = |op: &Op| {
        let next = results.peek();
        let written = match &op.write {
            Write::PutNode(_) => next?.node.as_ref(),
            Write::PutInstance(instance) => next?.service.as_ref().filter(|written| written.id == instance.id),
            Write::PutCheck(_, check) => {
                next?.check.as_ref().filter(|written| written.id.eq_ignore_ascii_case(&check.id))
            }
            Write::DeleteNode(_) | Write::DeleteInstance(_) | Write::DeleteCheck(..) => return Some(Index::ABSENT),
        };
        let index = written?.index;
        results.next();
        Some(index)
    };
    ops.iter().map(index_of).collect()
}

impl Consul {
    fn scoped<'a, T>(&'a self, object: T, of: Option<&'a Instance>) -> InPartition<'a, T> {
        let namespace = of.and_then(|instance| self.on_wire(&instance.namespace));
        InPartition { object, partition: self.config.partition.as_deref(), namespace }
    }

    fn wire<'a>(&'a self, op: &'a Op) -> WireOp<'a> {
        let node = self.config.node.of(op.shard);
        let verb = match op.write {
            Write::PutNode(_) | Write::PutInstance(_) | Write::PutCheck(..) => "cas",
            Write::DeleteNode(_) | Write::DeleteInstance(_) | Write::DeleteCheck(..) => "delete-cas",
        };
        match &op.write {
            Write::PutNode(record) | Write::DeleteNode(record) => {
                WireOp::Node { verb, node: self.scoped(&**record, None) }
            }
            Write::PutInstance(instance) | Write::DeleteInstance(instance) => {
                WireOp::Service { verb, node, service: self.scoped(WireInstance::from(&**instance), Some(instance)) }
            }
            Write::PutCheck(instance, check) | Write::DeleteCheck(instance, check) => {
                let check = WireCheck {
                    node,
                    id: &check.id,
                    name: &check.name,
                    status: &check.status,
                    output: &check.output,
                    r#type: "kubernetes-readiness",
                    service_id: &instance.id,
                    service_name: &instance.name,
                    modify_index: check.index,
                };
                WireOp::Check { verb, check: self.scoped(check, Some(instance)) }
            }
        }
    }

    /// After an error, the transaction may or may not have been applied.
    pub async fn transact(&self, ops: &[Op]) -> Result<Outcome, Error> {
        let body: Vec<_> = ops.iter().map(|op| self.wire(op)).collect();
        let mut reply = self.servers.call(Request::new(Method::PUT, "/v1/txn", Kind::Write).with_json(&body)?).await?;
        match reply.status {
            StatusCode::PAYLOAD_TOO_LARGE => Ok(Outcome::TooLarge),
            StatusCode::CONFLICT => {
                reply.status = StatusCode::OK;
                let rejections = reply.json::<TxnReply>()?.errors.unwrap_or_default();
                if rejections.is_empty() || rejections.iter().any(|rejection| rejection.op >= ops.len()) {
                    return Err(Error::Unreadable("a rejection names no operation".into()));
                }
                Ok(Outcome::Rejected(rejections))
            }
            _ => Ok(Outcome::Applied(match_results(ops, reply.json::<TxnReply>()?.results.unwrap_or_default()))),
        }
    }

    /// Gives `Ports` to an instance that a transaction has just written, and so shown to be ours.
    pub async fn put_ports(&self, shard: Shard, instance: &Instance) -> Result<Index, Error> {
        let node = self.config.node.of(shard);
        let with_ports =
            WireInstance { port: 0, ports: Some(&instance.ports), modify_index: Index::ABSENT, ..instance.into() };
        let service = self.scoped(with_ports, Some(instance));
        let registration = json!({"Node": node, "SkipNodeUpdate": true, "Service": service});
        let request = Request::new(Method::PUT, self.path("/v1/catalog/register", &[]), Kind::Write);
        self.servers.call(request.with_json(&registration)?).await?.json::<serde::de::IgnoredAny>()?;

        // Registering returns no index.
        let get = [WireOp::Service { verb: "get", node, service: self.scoped(instance.into(), Some(instance)) }];
        let request = Request::new(Method::PUT, "/v1/txn?consistent", Kind::Read).with_json(&get)?;
        let results = self.servers.call(request).await?.json::<TxnReply>()?.results;
        let written = results.into_iter().flatten().find_map(|result| result.service);
        written.map(|written| written.index).ok_or(Error::Unreadable("the instance is not in it".into()))
    }
}
