//! An instance of a service that is imported, read as Consul's own DNS reads it.

use std::{borrow::Cow, collections::BTreeMap, net::IpAddr, sync::Arc};

use ahash::{AHashMap, AHashSet};
use compact_str::CompactString;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    meta::Meta,
    model::{Index, NamedPort, Weights, null_as_default},
};
use crate::{
    display,
    servers::{Error, Reply},
};

/// The name of the check that carries a pod's readiness, as consul-k8s has it.
pub const READINESS_CHECK: &str = "Kubernetes Readiness Check";
/// A peer merges all of an instance's checks into one of this name.
const MERGED_CHECK: &str = "overall-check";

/// A check's status. That of an instance is the greatest among its own and its node's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum HealthStatus {
    #[default]
    Passing,
    /// The catalog stores any word, and Consul's DNS serves such an instance unless it has `only_passing`.
    Unusual,
    Warning,
    /// A peer's instances have it, where local ones have a critical check.
    Maintenance,
    Critical,
}

/// One instance of an imported service.
#[derive(Clone, Debug, PartialEq)]
pub struct ImportedInstance {
    pub node: CompactString,
    pub id: CompactString,
    /// Its own, or else its node's. Consul takes any text.
    pub address: CompactString,
    /// Its IPv4 and its IPv6 address, where tagged addresses make those differ from `address`. Either may be empty.
    pub by_family: Option<Box<[CompactString; 2]>>,
    pub port: i64,
    pub ports: Box<[NamedPort]>,
    pub tags: Arc<[CompactString]>,
    pub meta: Arc<Meta>,
    pub status: HealthStatus,
    /// The name of the check that gives it that status, unless it passes. The output would change too often.
    pub failing_check: Option<Arc<CompactString>>,
    /// Its weight in its present state is 0.
    pub is_weightless: bool,
    /// It has the `READINESS_CHECK`, or for a peer's instance, any.
    pub has_readiness_check: bool,
    /// It tells whether a reply is newer than a write to the instance.
    pub index: Index,
}

impl ImportedInstance {
    /// Whether `only_passing` bears on it.
    pub fn has_warning(&self) -> bool {
        matches!(self.status, HealthStatus::Unusual | HealthStatus::Warning)
    }

    pub fn is_ready(&self, only_passing: bool) -> bool {
        let worst = if only_passing { HealthStatus::Passing } else { HealthStatus::Warning };
        self.status <= worst && !self.is_weightless
    }

    /// For IPv4 and for IPv6. A host name counts only with its addresses of that family.
    pub fn addresses(&self) -> [&str; 2] {
        match self.by_family.as_deref() {
            Some([v4, v6]) => [v4, v6],
            None => by_family(&self.address),
        }
    }
}

fn by_family(address: &str) -> [&str; 2] {
    match parse_ip(address) {
        Some(IpAddr::V4(_)) => [address, ""],
        Some(IpAddr::V6(_)) => ["", address],
        None => [address, address],
    }
}

/// In the one form that Kubernetes takes, which also keeps `::ffff:10.0.0.1` from slipping past a range.
pub fn parse_ip(text: &str) -> Option<IpAddr> {
    crate::input::trim(text).trim_matches(['[', ']']).parse().ok().map(|ip: IpAddr| ip.to_canonical())
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry<'a> {
    node: NodeReply,
    #[serde(borrow)]
    service: ServiceReply<'a>,
    #[serde(borrow, default, deserialize_with = "null_as_default")]
    checks: Vec<CheckReply<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NodeReply {
    node: CompactString,
    #[serde(default)]
    address: CompactString,
    #[serde(default, deserialize_with = "null_as_default")]
    tagged_addresses: Tagged<CompactString>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ServiceReply<'a> {
    #[serde(rename = "ID")]
    id: CompactString,
    #[serde(default)]
    service: CompactString,
    #[serde(default)]
    address: CompactString,
    #[serde(default, deserialize_with = "null_as_default")]
    tagged_addresses: Tagged<ServiceAddress>,
    #[serde(default)]
    port: i64,
    ports: Option<Box<[NamedPort]>>,
    #[serde(default, deserialize_with = "null_as_default")]
    tags: Vec<CompactString>,
    #[serde(borrow)]
    meta: Option<&'a RawValue>,
    weights: Option<Weights>,
    #[serde(default)]
    modify_index: Index,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ServiceAddress {
    address: CompactString,
}

impl AsRef<str> for ServiceAddress {
    fn as_ref(&self) -> &str {
        &self.address
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tagged<T: Default> {
    lan_ipv4: T,
    lan_ipv6: T,
    wan: T,
    wan_ipv4: T,
    wan_ipv6: T,
}

impl<T: Default + AsRef<str>> Tagged<T> {
    /// Across the WAN, `wan` comes first. An agent fills `wan_ipv4` with the LAN's address, unless it is told another.
    fn or<'a>(&'a self, address: &'a str, is_over_wan: bool) -> [&'a str; 2] {
        let on_lan = first_of([self.lan_ipv4.as_ref(), self.lan_ipv6.as_ref()], by_family(address));
        if !is_over_wan {
            return on_lan;
        }
        first_of(by_family(self.wan.as_ref()), first_of([self.wan_ipv4.as_ref(), self.wan_ipv6.as_ref()], on_lan))
    }
}

fn first_of<'a>(preferred: [&'a str; 2], otherwise: [&'a str; 2]) -> [&'a str; 2] {
    [0, 1].map(|family| if preferred[family].is_empty() { otherwise[family] } else { preferred[family] })
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CheckReply<'a> {
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    #[serde(default)]
    status: CompactString,
}

impl CheckReply<'_> {
    fn status(&self) -> HealthStatus {
        match self.status.as_str() {
            "passing" => HealthStatus::Passing,
            "maintenance" => HealthStatus::Maintenance,
            "critical" => HealthStatus::Critical,
            "warning" => HealthStatus::Warning,
            _ => HealthStatus::Unusual,
        }
    }
}

/// The instance's address, and its addresses by family.
fn locate<'a>(node: &'a NodeReply, service: &'a ServiceReply, is_over_wan: bool) -> (&'a str, [&'a str; 2]) {
    // Consul's DNS answers with the node's address where a service is registered at its own name.
    let name = service.address.trim_end_matches('.').strip_suffix(".service.consul");
    let own = if name.is_some_and(|name| name.eq_ignore_ascii_case(&service.service)) { "" } else { &service.address };
    let of_service = service.tagged_addresses.or(own, is_over_wan);
    if own.is_empty() {
        (&node.address, first_of(of_service, node.tagged_addresses.or(&node.address, is_over_wan)))
    } else {
        (own, of_service)
    }
}

/// Sorted, since Consul's order changes from one reply to the next. Instances share equal tags and equal meta.
pub(super) fn decode_members(reply: &Reply, is_remote: bool) -> Result<Box<[ImportedInstance]>, Error> {
    let mut tag_lists = AHashSet::<Arc<[CompactString]>>::new();
    let mut metas = AHashMap::<&str, Arc<Meta>>::new();
    let mut members = Vec::new();
    for Entry { node, service, checks } in reply.json::<Option<Vec<Entry>>>()?.into_iter().flatten() {
        let (address, addresses) = locate(&node, &service, is_remote && reply.translates_addresses);
        let by_family = (addresses != by_family(address)).then(|| Box::new(addresses.map(Into::into)));
        let address = address.into();
        let tags = tag_lists.get(&*service.tags).cloned().unwrap_or_else(|| service.tags.into());
        tag_lists.insert(tags.clone());
        let raw_meta = service.meta.map_or("{}", RawValue::get);
        if !metas.contains_key(raw_meta) {
            let pairs: BTreeMap<CompactString, CompactString> = serde_json::from_str(raw_meta)?;
            metas.insert(raw_meta, Meta::new(pairs.iter().map(|(key, value)| (&**key, &**value))).into());
        }
        let ports = service.ports.unwrap_or_default();
        // Only `Port` is translated for the WAN. An agent before 1.22 leaves it 0 beside `Ports`.
        let port = match service.port {
            0 => ports.iter().find(|port| port.default).map_or(0, |port| port.port),
            port => port,
        };
        let status = checks.iter().map(CheckReply::status).max().unwrap_or_default();
        let failing = checks.iter().filter(|check| status != HealthStatus::Passing && check.status() == status);
        let failing_check = failing.map(|check| &check.name).min().map(|name| display::excerpt(name, 100).into());
        let Weights { passing, warning } = service.weights.unwrap_or_default();
        let weight = if status == HealthStatus::Warning { warning } else { passing };
        members.push(ImportedInstance {
            node: node.node,
            id: service.id,
            address,
            by_family,
            port,
            ports,
            tags,
            meta: metas[raw_meta].clone(),
            status,
            failing_check: failing_check.map(Arc::new),
            index: service.modify_index,
            is_weightless: weight <= 0,
            has_readiness_check: checks.iter().any(|check| [READINESS_CHECK, MERGED_CHECK].contains(&&*check.name)),
        });
    }
    members.sort_unstable_by(|one, other| (&one.node, &one.id).cmp(&(&other.node, &other.id)));
    Ok(members.into())
}
