//! Reads of the instances of any service, with their health.

use ahash::{AHashMap, AHashSet};
use compact_str::CompactString;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    client::{Consul, segment},
    imported::{HealthStatus, ImportedInstance, decode_members},
    reads::{Answer, Blocking},
    site::{ServiceRef, Site},
};
use crate::servers::{Error, Reply, Request};

/// The lower-cased IDs of the instances that have a check in one state, by lower-cased node. The empty ID is the node.
#[derive(Default)]
pub struct ChecksInState(AHashMap<CompactString, AHashSet<CompactString>>);

impl ChecksInState {
    pub fn cover(&self, member: &ImportedInstance) -> bool {
        if self.0.is_empty() {
            return false;
        }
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
struct CheckReply {
    node: CompactString,
    #[serde(rename = "ServiceID", default)]
    service_id: CompactString,
}

fn decode_checks(reply: &Reply) -> Result<ChecksInState, Error> {
    let mut checks = ChecksInState::default();
    for check in reply.json::<Option<Vec<CheckReply>>>()?.into_iter().flatten() {
        checks.0.entry(check.node.to_lowercase()).or_default().insert(check.service_id.to_lowercase());
    }
    Ok(checks)
}

#[derive(Deserialize)]
struct AgentReply {
    #[serde(rename = "DebugConfig")]
    config: DnsConfig,
}

#[derive(Deserialize)]
struct DnsConfig {
    #[serde(rename = "DNSOnlyPassing")]
    only_passing: bool,
}

impl Consul {
    pub async fn members(
        &self,
        service: &ServiceRef,
        blocking: Option<Blocking>,
    ) -> Result<Answer<Box<[ImportedInstance]>>, Error> {
        // Any `near` keeps a blocking query off the streaming backend, which ignores `consistent`, doesn't mark what
        // ACLs hide, and can answer with nothing after a change of policy.
        let parameters = [
            ("near", Some("catalog-sync")),
            ("dc", service.site.datacenter()),
            ("peer", service.site.peer()),
            ("ns", self.namespace_at(&service.site)),
        ];
        let is_remote = service.site.datacenter().is_some();
        let decode = move |reply: &Reply| decode_members(reply, is_remote);
        self.read(&format!("/v1/health/service/{}", segment(&service.name)), &parameters, blocking, decode).await
    }

    /// Whether a server's DNS leaves out instances with a warning. `None` if it won't say, as without `agent:read`.
    pub async fn only_passing(&self) -> Result<Option<bool>, Error> {
        match self.servers.call(Request::get("/v1/agent/self")).await.and_then(|reply| reply.json::<AgentReply>()) {
            Ok(agent) => Ok(Some(agent.config.only_passing)),
            Err(error) if error.blames_request() || matches!(error, Error::Status(..)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn checks_in_state(
        &self,
        status: HealthStatus,
        site: &Site,
        blocking: Option<Blocking>,
    ) -> Result<Answer<ChecksInState>, Error> {
        // A node's checks are in the default namespace.
        let parameters = [("dc", site.datacenter()), ("ns", self.namespace_at(site).and(Some("*")))];
        self.read(&format!("/v1/health/state/{}", <&str>::from(status)), &parameters, blocking, decode_checks).await
    }

    /// The index moves with any change to the table, also one that the reply wouldn't show.
    pub async fn table_index(
        &self,
        table: Table,
        site: &Site,
        blocking: Option<Blocking>,
    ) -> Result<Answer<IgnoredAny>, Error> {
        let (path, scope) = match table {
            Table::Services => ("/v1/catalog/services", ("ns", self.namespace_at(site))),
            Table::Nodes => ("/v1/catalog/nodes", ("filter", Some(r#"Node == """#))),
        };
        self.read(path, &[("dc", site.datacenter()), scope], blocking, |reply| reply.json()).await
    }
}
