//! What has to outlast a name's instances, and so is recorded on the base node.

use super::{
    drain_mark::carry_drain_mark,
    holder_memory::HolderMemory,
    port_memory::PortMemory,
    steps::{NodeStep, new_node},
};
use crate::{
    catalog::Shard,
    consul::ServiceName,
    status::Action,
    to_consul::plan::{Found, Inputs},
};

/// Its `step` has to be written before the plans' own steps.
#[derive(Default)]
pub struct Records {
    ports: PortMemory,
    holders: HolderMemory,
}

impl Records {
    /// To be called with each plan.
    pub fn observe(&mut self, name: &ServiceName, found: &Found) {
        self.ports.observe(name, found.pod_port);
        self.holders.observe(name, &found.holders);
    }

    /// The write that brings the base node's meta up to date, if it isn't.
    pub fn step(&self, inputs: Inputs) -> Option<NodeStep> {
        let stored = inputs.nodes.record(Shard::BASE);
        let mut node = stored.cloned().unwrap_or_else(|| new_node(Shard::BASE, inputs.rules));
        let before = node.meta.clone();
        self.ports.write(&mut node.meta, inputs);
        self.holders.write(&mut node.meta, inputs);
        carry_drain_mark(&mut node.meta, inputs.nodes, inputs.rules);
        let action = if stored.is_some() { Action::Update } else { Action::Create };
        (node.meta != before)
            .then(|| NodeStep::put(Shard::BASE, action, node, "its records of ports and holders".into()))
    }
}
