//! What Consul stores, in the compact and normalised form in which it is cached and compared.

use std::{collections::BTreeMap, fmt, sync::Arc};

use compact_str::CompactString;
use serde::{Deserialize, Deserializer, Serialize};

use super::meta::Meta;
use crate::display;

/// A `ModifyIndex`, for compare-and-set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Eq, Serialize, Deserialize)]
pub struct Index(pub u64);

impl Index {
    /// Makes a write succeed only if nothing is there.
    pub const ABSENT: Self = Self(0);
    /// For what was written without an index in return. No object has this one, so a write fails as stale.
    pub const UNKNOWN: Self = Self(1);
}

/// A Consul namespace. The default one, which is all that Community Edition has, takes no more room than a pointer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(from = "CompactString")]
pub struct Namespace(Option<Arc<CompactString>>);

impl From<CompactString> for Namespace {
    fn from(name: CompactString) -> Self {
        Self((!name.is_empty() && !name.eq_ignore_ascii_case("default")).then(|| name.to_lowercase().into()))
    }
}

impl Namespace {
    pub fn is_default(&self) -> bool {
        self.0.is_none()
    }

    pub fn as_str(&self) -> &str {
        self.0.as_ref().map_or("default", |name| name)
    }
}

/// Nearly every name is lower-cased already, and copying is much faster than converting.
fn lower_cased(text: &str) -> CompactString {
    if text.bytes().all(|c| c.is_ascii() && !c.is_ascii_uppercase()) {
        text.into()
    } else {
        CompactString::from_str_to_lowercase(text)
    }
}

/// A service's name as Consul looks it up: within its namespace, and without regard to case.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ServiceName {
    pub namespace: Namespace,
    pub name: CompactString,
}

impl ServiceName {
    pub fn new(namespace: &Namespace, name: &str) -> Self {
        Self { namespace: namespace.clone(), name: lower_cased(name) }
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_default() {
            write!(f, "{}/", self.namespace.as_str())?;
        }
        f.write_str(&self.name)
    }
}

/// An instance's ID as Consul looks it up on one node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InstanceKey {
    pub namespace: Namespace,
    pub id: CompactString,
}

impl InstanceKey {
    pub fn new(namespace: &Namespace, id: &str) -> Self {
        Self { namespace: namespace.clone(), id: lower_cased(id) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Weights {
    pub passing: i64,
    pub warning: i64,
}

impl Default for Weights {
    fn default() -> Self {
        Self { passing: 1, warning: 1 }
    }
}

/// One entry of `Ports`, which Consul has from 1.22 on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct NamedPort {
    pub name: CompactString,
    pub port: i64,
    #[serde(default)]
    pub default: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub namespace: Namespace,
    pub id: CompactString,
    pub name: CompactString,
    pub address: CompactString,
    /// Wide, because Consul stores any number. With `ports`, the default one's.
    pub port: i64,
    pub ports: Box<[NamedPort]>,
    /// Shared by a Service's pods. A pointer to a slice is wider, and would make each instance's allocation 16 bytes larger.
    pub tags: Arc<Vec<CompactString>>,
    pub meta: Meta,
    pub weights: Weights,
    pub index: Index,
}

impl Instance {
    pub fn key(&self) -> InstanceKey {
        InstanceKey::new(&self.namespace, &self.id)
    }

    pub fn service_name(&self) -> ServiceName {
        ServiceName::new(&self.namespace, &self.name)
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }

    /// Whether writing one over the other would change nothing. Consul ignores the order of `Ports`.
    pub fn same_content(&self, other: &Self) -> bool {
        (&self.id, &self.address, self.port, &self.tags, &self.meta, self.weights)
            == (&other.id, &other.address, other.port, &other.tags, &other.meta, other.weights)
            && self.ports.len() == other.ports.len()
            && self.ports.iter().all(|port| other.ports.contains(port))
    }

    pub fn socket(&self) -> String {
        display::socket(&self.address, self.port)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub id: CompactString,
    /// Shared, since thousands of checks say the same.
    pub state: Arc<CheckState>,
    pub index: Index,
}

/// The type is left out: Consul ignores a change to it alone, and older servers drop it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct CheckState {
    pub name: CompactString,
    pub status: CompactString,
    pub output: CompactString,
}

impl CheckState {
    pub fn new(name: &str, status: &str, output: &str) -> Arc<Self> {
        Arc::new(Self { name: name.into(), status: status.into(), output: output.into() })
    }
}

impl Check {
    pub fn is_passing(&self) -> bool {
        self.state.status == "passing"
    }

    pub fn same_content(&self, other: &Self) -> bool {
        self.state == other.state
    }
}

/// A node, with every field that a write would otherwise wipe.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Node {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "Node")]
    pub name: String,
    pub address: String,
    pub tagged_addresses: Option<BTreeMap<String, String>>,
    #[serde(deserialize_with = "null_as_default")]
    pub meta: BTreeMap<String, String>,
    #[serde(rename = "ModifyIndex")]
    pub index: Index,
}

pub(super) fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}
