//! Reads the in-memory Consul as a caller would.

use serde_json::Value;

use crate::{fakes::FakeCatalog, fixtures::text};

const DOMAIN: &str = ".example.com";

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a trait of its own")]
pub struct Entry {
    pub node: String,
    pub name: String,
    /// The one behind a host name, too.
    pub address: String,
    pub has_host_name: bool,
    pub port: u64,
    pub tags: Vec<String>,
    /// Whether its own checks pass.
    pub is_ready: bool,
    /// It has the check of a silent cluster.
    pub gives_way: bool,
    pub ignores_tags: bool,
    /// Its meta says that it drains.
    pub is_draining: bool,
    /// It has the check of a drain.
    pub is_drained: bool,
}

impl Entry {
    /// Whether Consul's DNS hands it out.
    pub fn passes(&self) -> bool {
        self.is_ready && !self.gives_way && !self.is_drained
    }

    /// Whether a query for the other's name, or for any of its tags, finds this one.
    pub fn stands_in_for(&self, other: &Self) -> bool {
        let roles = if other.ignores_tags { &[] } else { &other.tags[1..] };
        self.name == other.name && self.passes() && roles.iter().all(|role| self.has_tag(role))
    }

    pub fn base_node(&self) -> &str {
        self.node.split("-shard-").next().unwrap()
    }

    pub fn is_same_instance(&self, other: &Self) -> bool {
        self.name == other.name && self.address == other.address
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }
}

pub fn host_name_of(address: &str) -> String {
    format!("{}{DOMAIN}", address.replace('.', "-"))
}

pub fn address_of(registered: &str) -> String {
    registered.strip_suffix(DOMAIN).map_or(registered.into(), |host| host.replace('-', "."))
}

pub fn entries(catalog: &FakeCatalog) -> Vec<Entry> {
    let entry = |instance: &Value| {
        let list = |field: &str| instance[field].as_array().into_iter().flatten();
        let is_silence = |check: &Value| text(&check["CheckID"]).starts_with("catalog-sync/silent/");
        let is_drain = |check: &Value| text(&check["CheckID"]).starts_with("catalog-sync/drained/");
        let default_port = list("Ports").find(|port| port["Default"] == true);
        Entry {
            node: text(&instance["Node"]).into(),
            name: text(&instance["Service"]).into(),
            address: address_of(text(&instance["Address"])),
            has_host_name: text(&instance["Address"]).ends_with(DOMAIN),
            port: default_port.unwrap_or(instance)["Port"].as_u64().unwrap(),
            tags: list("Tags").map(|tag| text(tag).into()).collect(),
            is_ready: list("Checks").all(|check| is_silence(check) || is_drain(check) || check["Status"] == "passing"),
            gives_way: list("Checks").any(is_silence),
            ignores_tags: instance["Meta"]["catalog-sync-give-way"] == "always",
            is_draining: instance["Meta"]["catalog-sync-draining"].is_string(),
            is_drained: list("Checks").any(is_drain),
        }
    };
    catalog.instances().iter().map(entry).collect()
}
