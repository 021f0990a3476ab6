//! Where an imported service is read from: a datacenter, or a cluster peer.

use std::fmt;

use compact_str::{CompactString, format_compact};
use http::StatusCode;
use serde::Deserialize;

use super::{
    client::{Consul, segment},
    model::{Namespace, ServiceName},
};
use crate::{
    display, input,
    servers::{Error, Request},
};

const PEER_PREFIX: &str = "peer";
const MAX_NAME_BYTES: usize = 255;

/// A datacenter or a peer, by its lower-cased name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Site {
    /// The servers' own datacenter.
    #[default]
    Own,
    /// The same, but not in the namespace that imports come from. Only a drain reads there.
    Namespace(Namespace),
    Datacenter(CompactString),
    Peer(CompactString),
}

impl Site {
    /// `None` is the servers' own.
    pub fn of_datacenter(name: Option<&str>) -> Self {
        name.map_or(Self::Own, |name| Self::Datacenter(name.into()))
    }

    /// Reads `NAME` or `peer:NAME`, in any letter case.
    pub fn parse(entry: &str) -> Option<Self> {
        let name = |text: &str| {
            let text = input::trim(text);
            let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
            (is_plain && (1..=MAX_NAME_BYTES).contains(&text.len())).then(|| CompactString::from(text).to_lowercase())
        };
        match entry.split_once(':') {
            None => name(entry).map(Self::Datacenter),
            Some((kind, peer)) if input::trim(kind).eq_ignore_ascii_case(PEER_PREFIX) => name(peer).map(Self::Peer),
            Some(_) => None,
        }
    }

    /// As `parse` reads it. The servers' own has none.
    pub fn entry(&self) -> Option<CompactString> {
        match self {
            Self::Own | Self::Namespace(_) => None,
            Self::Datacenter(name) => Some(name.clone()),
            Self::Peer(name) => Some(format_compact!("{PEER_PREFIX}:{name}")),
        }
    }

    /// The other datacenter that a request is forwarded to. A peer's instances are copied to the servers' own.
    pub fn datacenter(&self) -> Option<&str> {
        if let Self::Datacenter(name) = self { Some(name) } else { None }
    }

    pub fn is_local(&self) -> bool {
        matches!(self, Self::Own | Self::Namespace(_))
    }

    pub fn peer(&self) -> Option<&str> {
        if let Self::Peer(name) = self { Some(name) } else { None }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own => f.write_str("the servers' own datacenter"),
            Self::Namespace(name) => write!(f, "namespace {}", name.as_str()),
            Self::Datacenter(name) => write!(f, "datacenter {name}"),
            Self::Peer(name) => write!(f, "peer {name}"),
        }
    }
}

/// A service to import.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ServiceRef {
    pub site: Site,
    /// In lower case.
    pub name: CompactString,
}

impl fmt::Display for ServiceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&display::excerpt(&self.name, 255))?;
        match &self.site {
            Site::Own => Ok(()),
            Site::Namespace(_) | Site::Datacenter(_) => write!(f, " in {}", self.site),
            Site::Peer(_) => write!(f, " of {}", self.site),
        }
    }
}

/// The state of the link to a peer. A dead peer's instances keep their last health, and only this shows it.
#[derive(Clone, Debug, PartialEq)]
pub enum Peering {
    Active,
    /// With Consul's word for it, such as `FAILING`.
    Inactive(CompactString),
    /// There is none of that name, or the servers are too old to have any.
    Missing,
    /// The token lacks `peering = "read"`.
    Denied,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PeeringReply {
    state: CompactString,
}

impl Consul {
    /// For a name that is exported.
    pub fn service_ref(&self, name: &ServiceName) -> ServiceRef {
        let is_imported_from = name.namespace == CompactString::from(self.namespace().unwrap_or_default()).into();
        let site = if is_imported_from { Site::Own } else { Site::Namespace(name.namespace.clone()) };
        ServiceRef { site, name: name.name.clone() }
    }

    pub fn namespace_at<'a>(&'a self, site: &'a Site) -> Option<&'a str> {
        if let Site::Namespace(namespace) = site { Some(namespace.as_str()) } else { self.namespace() }
    }

    pub async fn peering(&self, peer: &str) -> Result<Peering, Error> {
        let reply = self.servers.call(Request::get(self.path(&format!("/v1/peering/{}", segment(peer)), &[]))).await?;
        match reply.status {
            StatusCode::NOT_FOUND => return Ok(Peering::Missing),
            StatusCode::FORBIDDEN if !reply.token_is_unknown() => return Ok(Peering::Denied),
            _ => {}
        }
        let PeeringReply { state } = reply.json()?;
        Ok(if state == "ACTIVE" { Peering::Active } else { Peering::Inactive(display::excerpt(&state, 40).into()) })
    }
}
