//! Reads of the instances of any service, with their health.

use ahash::{AHashMap, AHashSet};
use compact_str::CompactString;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{
    client::{Consul, segment},
    imported::{HealthStatus, ImportedInstance, decode_members},
    reads::{Answer, Blocking},
    site::{ServiceRef, Site},
};
use crate::{
    fingerprint::fingerprint,
    servers::{Error, Reply, Request},
};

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

/// What the UI's list shows of one service: enough to tell that an instance has come, gone or moved to another node.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Headcount {
    instances: usize,
    /// The same for any order of the same nodes.
    nodes: u64,
}

impl Headcount {
    fn new<'a>(instances: usize, nodes: impl Iterator<Item = &'a str>) -> Self {
        let nodes: AHashSet<_> = nodes.collect();
        Self { instances, nodes: nodes.into_iter().map(|node| fingerprint(&[node])).fold(0, u64::wrapping_add) }
    }

    pub fn of(members: &[ImportedInstance]) -> Self {
        Self::new(members.len(), members.iter().map(|member| member.node.as_str()))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SummaryReply {
    name: CompactString,
    nodes: Option<Vec<CompactString>>,
    instance_count: usize,
    #[serde(default)]
    peer_name: CompactString,
}

fn decode_headcounts(reply: &Reply) -> Result<AHashMap<CompactString, Headcount>, Error> {
    // A name may be there in several spellings.
    let mut by_name = AHashMap::<_, (usize, Vec<_>)>::new();
    for one in reply.json::<Option<Vec<SummaryReply>>>()?.into_iter().flatten().filter(|one| one.peer_name.is_empty()) {
        let (instances, nodes) = by_name.entry(one.name.to_lowercase()).or_default();
        *instances = instances.saturating_add(one.instance_count);
        nodes.extend(one.nodes.into_iter().flatten());
    }
    let count = |(name, (instances, nodes)): (_, (_, Vec<CompactString>))| {
        (name, Headcount::new(instances, nodes.iter().map(CompactString::as_str)))
    };
    Ok(by_name.into_iter().map(count).collect())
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

/// A check that doesn't pass, for people to read.
#[derive(Clone, Serialize)]
pub struct FailingCheck {
    pub id: String,
    pub name: String,
    pub status: String,
    /// Or else its notes, where maintenance has its reason.
    pub output: String,
    pub on_node: bool,
}

/// By the node and the ID of the instance that they count for.
pub type FailingChecks = AHashMap<(CompactString, CompactString), Vec<FailingCheck>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct CheckedInstance {
    node: Named,
    service: Named,
    checks: Option<Vec<WholeCheck>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Named {
    node: CompactString,
    #[serde(rename = "ID")]
    id: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct WholeCheck {
    #[serde(rename = "CheckID")]
    id: String,
    name: String,
    status: String,
    output: String,
    notes: String,
    #[serde(rename = "ServiceID")]
    service_id: String,
}

fn decode_failing(reply: &Reply) -> Result<FailingChecks, Error> {
    let failing = |WholeCheck { id, name, status, output, notes, service_id }| {
        let output = if output.is_empty() { notes } else { output };
        (status != "passing").then_some(FailingCheck { id, name, status, output, on_node: service_id.is_empty() })
    };
    let entries = reply.json::<Option<Vec<CheckedInstance>>>()?.into_iter().flatten();
    Ok(entries
        .map(|one| ((one.node.node, one.service.id), one.checks.into_iter().flatten().filter_map(failing).collect()))
        .collect())
}

impl Consul {
    pub async fn members(
        &self,
        service: &ServiceRef,
        blocking: Option<Blocking>,
    ) -> Result<Answer<Box<[ImportedInstance]>>, Error> {
        let is_remote = service.site.datacenter().is_some();
        self.read_service(service, blocking, move |reply| decode_members(reply, is_remote)).await
    }

    pub async fn failing_checks(&self, service: &ServiceRef) -> Result<FailingChecks, Error> {
        Ok(self.read_service(service, None, decode_failing).await?.value)
    }

    async fn read_service<T: Send + 'static>(
        &self,
        service: &ServiceRef,
        blocking: Option<Blocking>,
        decode: impl FnOnce(&Reply) -> Result<T, Error> + Send + 'static,
    ) -> Result<Answer<T>, Error> {
        // Any `near` keeps a blocking query off the streaming backend, which ignores `consistent`, doesn't mark what
        // ACLs hide, and can answer with nothing after a change of policy.
        let parameters = [
            ("near", Some("catalog-sync")),
            ("dc", service.site.datacenter()),
            ("peer", service.site.peer()),
            ("ns", self.namespace_at(&service.site)),
        ];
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

    /// By lower-cased name. It never blocks, since any change of any check would wake it, and it costs as much as ten lists.
    pub async fn headcounts(&self, site: &Site) -> Result<AHashMap<CompactString, Headcount>, Error> {
        let parameters = [("dc", site.datacenter()), ("ns", self.namespace_at(site))];
        Ok(self.read("/v1/internal/ui/services", &parameters, None, decode_headcounts).await?.value)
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
