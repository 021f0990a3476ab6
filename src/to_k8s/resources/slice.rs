//! An `EndpointSlice` of ours: what is kept of it, and how it is written.

use std::{net::IpAddr, num::NonZeroUsize, sync::Arc};

use compact_str::CompactString;
use k8s_openapi::api::discovery::v1 as discovery;
use serde_json::{Value, json};

use super::filter::{Filter, parse_meta, parse_tags};
use crate::{
    consul::{ServiceRef, Site},
    kubernetes::{
        Concerns, Decoded, Stored,
        annotation_keys::{INSTALLATION, SOURCE_DATACENTER, SOURCE_NAME},
        marks::{MANAGED_SLICE, SERVICE_NAME},
    },
    to_k8s::{config::Rules, translate::Endpoint},
};

/// Selects `MANAGED_SLICE`.
pub const SELECTOR: &str = "endpointslice.kubernetes.io/managed-by=catalog-sync";
/// The write namespace of the installation that wrote the slice.
pub const IMPORTER: &str = "catalog-sync/write-namespace";
const SOURCE_TAG: &str = "catalog-sync/consul-tag";
const SOURCE_META: &str = "catalog-sync/consul-meta";
const SOURCE_PASSING: &str = "catalog-sync/consul-passing";
const SOURCE_BELOW: &str = "catalog-sync/consul-below";
const HOSTS: &str = "catalog-sync/hosts";
/// kube-proxy doesn't watch slices with this label.
const HEADLESS: &str = "service.kubernetes.io/headless";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum Family {
    #[strum(serialize = "IPv4")]
    V4,
    #[strum(serialize = "IPv6")]
    V6,
}

impl Family {
    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

/// From the least use to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum EndpointState {
    #[default]
    Unready,
    /// It is healthy, but the Service's own pods take the calls. It is written as `serving` and `terminating`, since
    /// kube-proxy falls back on such endpoints by itself once none is ready.
    Waiting,
    Ready,
}

impl EndpointState {
    pub fn is_healthy(self) -> bool {
        self != Self::Unready
    }

    fn read(conditions: &discovery::EndpointConditions) -> Self {
        match conditions {
            discovery::EndpointConditions { ready: None | Some(true), .. } => Self::Ready,
            discovery::EndpointConditions { serving: Some(true), terminating: Some(true), .. } => Self::Waiting,
            _ => Self::Unready,
        }
    }

    fn conditions(self) -> Value {
        match self {
            Self::Waiting => json!({"ready": false, "serving": true, "terminating": true}),
            Self::Ready | Self::Unready => json!({"ready": self.is_healthy(), "serving": self.is_healthy()}),
        }
    }
}

/// It always has a number: a port without one crashes `CoreDNS` before 1.11.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: CompactString,
    pub number: u16,
    pub protocol: CompactString,
    pub app_protocol: Option<CompactString>,
}

/// What ties a slice to its Service and to us.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    /// Empty for a Service that is yet to be created.
    pub uid: CompactString,
    pub is_headless: bool,
    pub importer: CompactString,
    pub installation: Option<CompactString>,
    /// Of a declared import. Its health goes on following this while its annotations make no sense.
    pub source: Option<Box<Source>>,
}

/// What a declaration asked for when its slice was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    /// The one of its sources that the endpoints are from.
    pub service: ServiceRef,
    pub filter: Filter,
    pub below: Option<NonZeroUsize>,
}

/// All that we write, and so all that is compared.
#[derive(Clone, Debug, PartialEq)]
pub struct Content {
    pub owner: Owner,
    pub family: Family,
    /// The first tells an endpoint from another at its address.
    pub ports: Arc<[Port]>,
    /// Sorted.
    pub addresses: Box<[(IpAddr, EndpointState)]>,
    /// The host names that its addresses came from, sorted. So their last answer outlasts a restart.
    pub hosts: Box<[(CompactString, IpAddr)]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub name: CompactString,
    /// `None` if it lacks our label, or names no Service.
    service: Option<CompactString>,
    pub uid: String,
    pub version: CompactString,
    pub terminating: bool,
    /// `None` if it holds no IP addresses, and so is not one that we wrote.
    pub content: Option<Content>,
}

impl Stored for Slice {
    fn concerns(&self) -> Concerns<'_> {
        Concerns::Services(self.service.as_deref().into_iter().collect())
    }
}

impl Slice {
    pub fn new(decoded: Decoded<discovery::EndpointSlice>) -> Self {
        let slice =
            decoded.unwrap_or_else(|failure| discovery::EndpointSlice { metadata: failure.0, ..Default::default() });
        let (meta, ports) = (slice.metadata, slice.ports.into_iter().flatten());
        let label = |key| meta.labels.as_ref()?.get(key).map(CompactString::from);
        let service = meta.owner_references.iter().flatten().find(|owner| owner.kind == "Service");
        let annotation = |key| meta.annotations.as_ref()?.get(key).map(CompactString::from);
        let source = |name| Source {
            service: ServiceRef {
                site: annotation(SOURCE_DATACENTER).and_then(|entry| Site::parse(&entry)).unwrap_or_default(),
                name,
            },
            below: annotation(SOURCE_BELOW).and_then(|number| number.parse().ok()),
            filter: Filter {
                tags: annotation(SOURCE_TAG).and_then(|list| parse_tags(&list)).unwrap_or_default(),
                meta: annotation(SOURCE_META).and_then(|list| parse_meta(&list)).unwrap_or_default(),
                only_passing: annotation(SOURCE_PASSING).is_some(),
            },
        };
        let owner = Owner {
            uid: service.map(|service| CompactString::from(&service.uid)).unwrap_or_default(),
            is_headless: label(HEADLESS).is_some(),
            importer: label(IMPORTER).unwrap_or_default(),
            installation: annotation(INSTALLATION),
            source: annotation(SOURCE_NAME).map(source).map(Box::new),
        };
        let port = |port: discovery::EndpointPort| Port {
            name: port.name.unwrap_or_default().into(),
            number: port.port.and_then(|number| number.try_into().ok()).unwrap_or_default(),
            protocol: port.protocol.as_deref().unwrap_or("TCP").into(),
            app_protocol: port.app_protocol.map(Into::into),
        };
        let addresses = |endpoint: discovery::Endpoint| {
            let state = EndpointState::read(&endpoint.conditions.unwrap_or_default());
            endpoint.addresses.into_iter().filter_map(move |address| Some((address.parse().ok()?, state)))
        };
        let mut addresses: Box<[_]> = slice.endpoints.into_iter().flat_map(addresses).collect();
        addresses.sort_unstable();
        let host = |pair: &str| pair.split_once('=').and_then(|(host, ip)| Some((host.into(), ip.parse().ok()?)));
        let hosts = annotation(HOSTS).unwrap_or_default().split(' ').filter_map(host).collect();
        let content = |family| Content { owner, family, ports: ports.map(port).collect(), addresses, hosts };
        Self {
            service: label(SERVICE_NAME).filter(|_| label(MANAGED_SLICE.0).as_deref() == Some(MANAGED_SLICE.1)),
            content: slice.address_type.parse().ok().map(content),
            name: meta.name.unwrap_or_default().into(),
            uid: meta.uid.unwrap_or_default(),
            version: meta.resource_version.unwrap_or_default().into(),
            terminating: meta.deletion_timestamp.is_some(),
        }
    }

    pub fn owner(&self) -> Option<&Owner> {
        Some(&self.content.as_ref()?.owner)
    }

    pub fn installation(&self) -> Option<&CompactString> {
        self.owner()?.installation.as_ref()
    }

    /// A declared import's slice stays ours when the write namespace changes, since its Service doesn't move.
    pub fn is_ours(&self, rules: &Rules) -> bool {
        let Some(owner) = self.owner() else { return false };
        let is_declared_here = owner.source.is_some() && owner.installation.as_ref() == Some(&rules.installation);
        is_declared_here || owner.importer == rules.namespace && !rules.is_another(self.installation())
    }

    pub fn endpoints(&self) -> impl Iterator<Item = (Endpoint, EndpointState)> {
        self.content.iter().flat_map(Content::endpoints)
    }
}

impl Content {
    pub fn port(&self) -> Option<u16> {
        self.ports.first().map(|port| port.number)
    }

    pub fn endpoints(&self) -> impl Iterator<Item = (Endpoint, EndpointState)> {
        self.addresses.iter().map(|&(ip, state)| (Endpoint { port: self.port(), ip }, state))
    }

    /// As a merge patch, it leaves the labels and annotations of others alone.
    pub fn fields(&self, service: &str) -> Value {
        let port = |Port { name, number, protocol, app_protocol }: &Port| json!({"name": name, "port": number, "protocol": protocol, "appProtocol": app_protocol});
        let endpoint =
            |(ip, state): &(IpAddr, EndpointState)| json!({"addresses": [ip], "conditions": state.conditions()});
        let Owner { uid, is_headless, importer, installation, source } = &self.owner;
        let filter = source.as_ref().map_or(Filter::NONE, |source| &source.filter);
        let hosts: Vec<_> = self.hosts.iter().map(|(host, ip)| format!("{host}={ip}")).collect();
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {
                "labels": {
                    SERVICE_NAME: service,
                    MANAGED_SLICE.0: MANAGED_SLICE.1,
                    IMPORTER: importer,
                    HEADLESS: is_headless.then_some(""),
                },
                "annotations": {
                    INSTALLATION: installation,
                    SOURCE_NAME: source.as_ref().map(|source| &source.service.name),
                    SOURCE_DATACENTER: source.as_ref().and_then(|source| source.service.site.entry()),
                    SOURCE_BELOW: source.as_ref().and_then(|source| Some(source.below?.to_string())),
                    SOURCE_TAG: filter.tag_list(),
                    SOURCE_META: filter.meta_list(),
                    SOURCE_PASSING: filter.only_passing.then_some("true"),
                    HOSTS: (!hosts.is_empty()).then(|| hosts.join(" ")),
                },
                "ownerReferences": [{"apiVersion": "v1", "kind": "Service", "name": service, "uid": uid}],
            },
            "addressType": self.family.to_string(),
            "ports": self.ports.iter().map(port).collect::<Value>(),
            "endpoints": self.addresses.iter().map(endpoint).collect::<Value>(),
        })
    }
}
