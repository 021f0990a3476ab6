//! The other datacenters and the peers of the in-memory Consul, as far as imports read them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// What is wrong with a site.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SiteFault {
    /// A datacenter can't be reached. A peer's instances keep their health, and its peering is `FAILING`.
    Down,
    /// A datacenter answers nothing until this ends.
    Frozen,
    /// ACLs hide all of its instances.
    Hidden,
    /// The other side has deleted the peering, so its instances are gone.
    Terminated,
    /// The token may not read the peering.
    StateDenied,
}

#[derive(Clone, Default)]
pub struct FakeSite {
    /// Whether each passes, by the name of its service and its address. Each has a node of its own, and the port 1.
    pub instances: BTreeMap<(String, String), bool>,
    pub fault: Option<SiteFault>,
}

impl FakeSite {
    /// The entries of `/v1/health/service`.
    pub(super) fn health(&self, name: &str) -> Vec<Value> {
        let entry = |((service, address), passes): (&(String, String), &bool)| {
            json!({
                "Node": {"Node": address},
                "Service": {"ID": "id", "Service": service, "Address": address, "Port": 1},
                "Checks": [{"Status": if *passes { "passing" } else { "critical" }}],
            })
        };
        let instances = self.instances.iter().filter(|((service, _), _)| service == name);
        if self.fault == Some(SiteFault::Terminated) { Vec::new() } else { instances.map(entry).collect() }
    }

    /// The entries of `/v1/health/state/critical`.
    pub(super) fn critical_checks(&self) -> Value {
        let failing = self.instances.iter().filter(|(_, passes)| !**passes);
        failing.map(|((_, address), _)| json!({"Node": address, "ServiceID": "id"})).collect()
    }

    /// The answer of `/v1/peering`.
    pub(super) fn peering(&self) -> (u16, Value) {
        let state = match self.fault {
            Some(SiteFault::StateDenied) => return (403, json!("Permission denied")),
            Some(SiteFault::Down | SiteFault::Frozen) => "FAILING",
            Some(SiteFault::Terminated) => "TERMINATED",
            Some(SiteFault::Hidden) | None => "ACTIVE",
        };
        (200, json!({"State": state}))
    }
}
