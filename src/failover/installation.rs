//! Whose a heartbeat is, and how that is stored.

use std::time::Duration;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::{
    catalog::{NodeName, tag_in_key},
    consul::KeyEntry,
    reconcile::Silent,
};

pub const PREFIX: &str = "catalog-sync/heartbeat/";

pub fn prefix_of(node: &str) -> String {
    format!("{PREFIX}{}/", node.to_lowercase())
}

pub fn key_of(node: &str, tag: &str) -> String {
    prefix_of(node) + &tag_in_key(tag)
}

/// The value of its key, as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Installation {
    pub node: String,
    pub tag: CompactString,
    /// How long it may be silent.
    pub seconds: u64,
    /// Its instances may be in other namespaces than the default one.
    #[serde(default)]
    pub namespaces: bool,
}

impl Installation {
    pub fn key(&self) -> String {
        key_of(&self.node, &self.tag)
    }

    /// A key speaks only for the node that it is called after, since that is what ACLs guard.
    pub fn of(entry: &KeyEntry) -> Option<Self> {
        serde_json::from_slice(&entry.value()).ok().filter(|installation: &Self| installation.key() == entry.key)
    }

    pub fn as_silent(&self) -> Silent {
        Silent { node: NodeName(self.node.clone()), tag: self.tag.clone() }
    }

    /// Consul ends a session after twice its TTL.
    pub fn session_ttl(&self) -> Duration {
        Duration::from_secs(self.seconds) / 2
    }
}
