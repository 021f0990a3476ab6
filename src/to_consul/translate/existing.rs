//! What the instances that Consul holds decide about their successors, so that an upgrade moves no traffic.

use ahash::AHashSet;
use compact_str::CompactString;

use crate::{consul::Instance, to_consul::sources::Target};

/// Our instances under one name, as they were written by us or by consul-k8s.
pub struct Existing<'a> {
    pub instances: Vec<&'a Instance>,
    /// Several Services have the name, so an instance need not be from the one at hand.
    pub is_shared: bool,
    /// For a name without instances, the port that its last pod was on.
    pub last_port: Option<i64>,
    /// Whether the installation writes `Ports`.
    pub have_ports: bool,
    /// The whole installation drains.
    pub is_draining: bool,
}

impl Existing<'_> {
    /// The name and the number of the slice's first port, if the Service's pods are on that and not on its own first.
    pub fn port_to_keep(&self, targets: &[Target]) -> Option<(CompactString, i64)> {
        let mut differing =
            targets.iter().filter_map(|target| Some((target, target.ports.slice_first.as_ref()?))).peekable();
        differing.peek()?;
        // Its pods may all have been replaced, so their addresses count only where they have to.
        let place = |address, port| (self.is_shared.then_some(address), port);
        let stored = self.instances.iter().map(|instance| place(instance.address.as_str(), instance.port));
        let held: AHashSet<_> = stored.chain(self.last_port.map(|port| (None, port))).collect();
        if targets.iter().any(|target| held.contains(&place(target.address, target.ports.main))) {
            return None;
        }
        differing.find(|(target, (_, port))| held.contains(&place(target.address, *port))).map(|(_, port)| port.clone())
    }
}
