//! Keeps what only instances record about ports in the base node's meta, so that it outlasts a moment without pods.
//!
//! | Key | Value | Says |
//! |---|---|---|
//! | `catalog-sync-multiport-<tag>` | `true` | The installation writes `Ports` |
//! | `catalog-sync-last-port-<hash>` | `9090 default/web` | The port of that name's last pod |
//!
//! A write to a node wakes every query for its services, and each of their replies repeats its meta. So a last port is
//! stored only while the name has no pods, and only if it may have been a kept one.

use std::collections::{BTreeMap, HashSet};

use compact_str::CompactString;

use crate::{
    catalog::{NodeStore, Shard, tag_in_key},
    consul::ServiceName,
    fingerprint::fingerprint,
    to_consul::{config::Rules, plan::Inputs},
};

const LAST_PORT_PREFIX: &str = "catalog-sync-last-port-";
const MAX_LAST_PORTS: usize = 256;

/// What a plan knows about a name whose Service has several ports, and doesn't choose one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodPort {
    /// Its pods are on the Service's first port.
    First,
    /// It has no pods any more, and the instances that are left are on this port.
    Last(i64),
}

/// What the plans have said about ports.
#[derive(Default)]
pub struct PortMemory {
    on_first: HashSet<ServiceName>,
    last_ports: BTreeMap<ServiceName, i64>,
}

fn multiport_key(tag: &str) -> String {
    format!("catalog-sync-multiport-{}", tag_in_key(tag))
}

fn last_port_key(tag: &str, name: &ServiceName) -> String {
    format!("{LAST_PORT_PREFIX}{:012x}", fingerprint(&[tag, "/", name.namespace.as_str(), "/", &name.name]))
}

/// The name and its port, if this pair is a last port of the installation with this tag.
fn read_last_port(tag: &str, key: &str, value: &str) -> Option<(ServiceName, i64)> {
    let (port, name) = value.split_once(' ')?;
    let (namespace, name) = name.split_once('/')?;
    let name = ServiceName::new(&CompactString::from(namespace).into(), name);
    (last_port_key(tag, &name) == key).then_some((name, port.parse().ok()?))
}

/// A query for a named port fails as soon as one instance lacks `Ports`, so once they are in use they stay.
pub fn writes_ports(nodes: &NodeStore, rules: &Rules) -> bool {
    let is_recorded =
        || nodes.record(Shard::BASE).is_some_and(|node| node.meta.contains_key(&multiport_key(&rules.tag)));
    rules.multiport.unwrap_or_else(|| nodes.has_seen_ports() || is_recorded())
}

pub fn last_port(name: &ServiceName, nodes: &NodeStore, rules: &Rules) -> Option<i64> {
    let (key, value) = nodes.record(Shard::BASE)?.meta.get_key_value(&last_port_key(&rules.tag, name))?;
    read_last_port(&rules.tag, key, value).map(|(_, port)| port)
}

/// Takes all that the installation with this tag has recorded out of a node's meta.
pub fn forget_ports(meta: &mut BTreeMap<String, String>, tag: &str) {
    meta.remove(&multiport_key(tag));
    meta.retain(|key, value| read_last_port(tag, key, value).is_none());
}

impl PortMemory {
    pub fn observe(&mut self, name: &ServiceName, port: Option<PodPort>) {
        self.last_ports.remove(name);
        match port {
            Some(PodPort::First) => drop(self.on_first.insert(name.clone())),
            Some(PodPort::Last(_)) if self.on_first.contains(name) => {}
            Some(PodPort::Last(port)) => drop(self.last_ports.insert(name.clone(), port)),
            None => drop(self.on_first.remove(name)),
        }
    }

    /// Brings the base node's meta up to date.
    pub fn write(&self, meta: &mut BTreeMap<String, String>, inputs: Inputs) {
        let Inputs { cluster, index, nodes, rules } = inputs;
        let tag = &rules.tag;
        let is_needed = |name: &ServiceName| {
            let has_instances = inputs.ours(name).next().is_some();
            let is_gone = index.services_of(name).is_empty() && cluster.knows_what_is_gone(None);
            !has_instances && !is_gone
        };
        let recorded = meta.iter().filter_map(|(key, value)| read_last_port(tag, key, value));
        let mut last_ports: BTreeMap<_, _> = recorded.filter(|(name, _)| is_needed(name)).collect();
        let room = MAX_LAST_PORTS.saturating_sub(last_ports.len());
        last_ports.extend(self.last_ports.iter().take(room).map(|(name, port)| (name.clone(), *port)));

        forget_ports(meta, tag);
        if writes_ports(nodes, rules) {
            meta.insert(multiport_key(tag), "true".into());
        }
        for (name, port) in last_ports {
            meta.insert(last_port_key(tag, &name), format!("{port} {}/{}", name.namespace.as_str(), name.name));
        }
    }
}
