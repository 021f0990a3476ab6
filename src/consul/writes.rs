//! Sends writes, and reads their results.

use compact_str::CompactString;
use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    client::Consul,
    kv::KeyOp,
    meta::Meta,
    model::{Check, Index, Instance, NamedPort, Node, Weights},
    txn::{CheckType, Outcome, Rejection, TxnLimits, TxnSize, Write},
};
use crate::servers::{Error, Kind, Request};

/// A write, and the name of the node that it goes to.
pub type NodeWrite<'a> = (String, &'a Write);

#[derive(Serialize)]
#[serde(rename_all_fields = "PascalCase")]
enum WireOp<'a> {
    Node {
        verb: &'a str,
        node: InPartition<'a, &'a Node>,
    },
    Service {
        verb: &'a str,
        node: &'a str,
        service: InPartition<'a, WireInstance<'a>>,
    },
    Check {
        verb: &'a str,
        check: InPartition<'a, WireCheck<'a>>,
    },
    #[serde(rename = "KV")]
    Key(InPartition<'a, WireKey<'a>>),
}

#[derive(Serialize)]
struct WireKey<'a> {
    #[serde(rename = "Key")]
    key: &'a str,
    #[serde(flatten)]
    op: &'a KeyOp<'a>,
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
    meta: Option<&'a Meta>,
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
            meta: Some(meta),
            weights: *weights,
            modify_index: *index,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct WireCheck<'a> {
    node: &'a str,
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

impl<'a> WireCheck<'a> {
    fn new(node: &'a str, instance: &'a Instance, check: &'a Check, CheckType(kind): CheckType) -> Self {
        Self {
            node,
            id: &check.id,
            name: &check.state.name,
            status: &check.state.status,
            output: &check.state.output,
            r#type: kind,
            service_id: &instance.id,
            service_name: &instance.name,
            modify_index: check.index,
        }
    }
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
fn match_results(ops: &[NodeWrite], results: Vec<TxnResult>) -> Vec<Option<Index>> {
    let is_of_catalog =
        |result: &TxnResult| result.node.is_some() || result.service.is_some() || result.check.is_some();
    let mut results = results.into_iter().filter(is_of_catalog).peekable();
    let index_of = |(_, write): &NodeWrite| {
        let next = results.peek();
        let written = match write {
            Write::PutNode(_) => next?.node.as_ref(),
            Write::PutInstance(instance) | Write::RequireInstance(instance) => {
                next?.service.as_ref().filter(|written| written.id == instance.id)
            }
            Write::PutCheck(_, check, _) => {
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
        InPartition { object, partition: self.partition(), namespace }
    }

    fn wire<'a>(&'a self, (node, write): &'a NodeWrite) -> WireOp<'a> {
        let verb = match write {
            Write::PutNode(_) | Write::PutInstance(_) | Write::PutCheck(..) => "cas",
            Write::DeleteNode(_) | Write::DeleteInstance(_) | Write::DeleteCheck(..) => "delete-cas",
            Write::RequireInstance(_) => "get",
        };
        match write {
            Write::PutNode(record) | Write::DeleteNode(record) => {
                WireOp::Node { verb, node: self.scoped(&**record, None) }
            }
            Write::PutInstance(instance) => {
                WireOp::Service { verb, node, service: self.scoped(WireInstance::from(&**instance), Some(instance)) }
            }
            // Without its bulk, so that an instance can be removed however large it is.
            Write::DeleteInstance(instance) | Write::RequireInstance(instance) => {
                let bare = WireInstance { tags: &[], meta: None, ..WireInstance::from(&**instance) };
                WireOp::Service { verb, node, service: self.scoped(bare, Some(instance)) }
            }
            Write::PutCheck(instance, check, kind) => {
                WireOp::Check { verb, check: self.scoped(WireCheck::new(node, instance, check, *kind), Some(instance)) }
            }
            Write::DeleteCheck(instance, check) => WireOp::Check {
                verb,
                check: self.scoped(WireCheck::new(node, instance, check, CheckType("")), Some(instance)),
            },
        }
    }

    pub fn txn_limits(&self) -> TxnLimits {
        *self.txn_limits.lock()
    }

    /// After an error, the transaction may or may not have been applied.
    pub async fn transact(&self, ops: &[NodeWrite<'_>]) -> Result<Outcome, Error> {
        self.transact_with_key(ops, "", &[]).await
    }

    /// The operations on the key come last, so a rejection beyond `ops` is one of theirs.
    pub async fn transact_with_key(
        &self,
        ops: &[NodeWrite<'_>],
        key: &str,
        key_ops: &[KeyOp<'_>],
    ) -> Result<Outcome, Error> {
        let (partition, namespace) = (self.partition(), self.key_namespace());
        let of_key =
            key_ops.iter().map(|op| WireOp::Key(InPartition { object: WireKey { key, op }, partition, namespace }));
        let body: Vec<_> = ops.iter().map(|op| self.wire(op)).chain(of_key).collect();
        let mut reply = self.servers.call(Request::new(Method::PUT, "/v1/txn", Kind::Write).with_json(&body)?).await?;
        match reply.status {
            StatusCode::PAYLOAD_TOO_LARGE => {
                let of_key = TxnSize { ops: key_ops.len(), bytes: 0 };
                self.txn_limits.lock().lower(of_key.plus(ops.iter().map(|(_, write)| *write)));
                Ok(Outcome::TooLarge)
            }
            StatusCode::CONFLICT => {
                reply.status = StatusCode::OK;
                let rejections = reply.json::<TxnReply>()?.errors.unwrap_or_default();
                if rejections.is_empty() || rejections.iter().any(|rejection| rejection.op >= body.len()) {
                    return Err(Error::Unreadable("a rejection names no operation".into()));
                }
                Ok(Outcome::Rejected(rejections))
            }
            _ => Ok(Outcome::Applied(match_results(ops, reply.json::<TxnReply>()?.results.unwrap_or_default()))),
        }
    }

    /// Writes an instance with its `Ports`, which only this route takes, and its check.
    ///
    /// This is the one write that is not conditional, and it returns no index.
    pub async fn register(
        &self,
        node: &str,
        instance: &Instance,
        check: Option<(&Check, CheckType)>,
    ) -> Result<(), Error> {
        let service =
            WireInstance { port: 0, ports: Some(&instance.ports), modify_index: Index::ABSENT, ..instance.into() };
        let check = check.map(|(check, kind)| self.scoped(WireCheck::new(node, instance, check, kind), Some(instance)));
        let body = json!({"Node": node, "SkipNodeUpdate": true, "Service": self.scoped(service, Some(instance)), "Check": check});
        let path = self.path("/v1/catalog/register", &[("ns", self.on_wire(&instance.namespace))]);
        let request = Request::new(Method::PUT, path, Kind::Write).with_json(&body)?;
        self.servers.call(request).await?.json::<serde::de::IgnoredAny>().map(drop)
    }
}
