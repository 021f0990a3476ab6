//! What a plan is made from.

use std::sync::Arc;

use super::{
    drain::{DrainClock, Rivals},
    refusals::Refusals,
};
use crate::{
    catalog::{NodeStore, Shard},
    consul::{Instance, ServiceName},
    kubernetes::Cluster,
    reconcile::{Hold, Standing},
    to_consul::{config::Rules, select::NameIndex},
};

/// Both sides, and the flags.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub cluster: &'a Cluster,
    pub index: &'a NameIndex,
    /// What Consul holds.
    pub nodes: &'a NodeStore,
    pub rules: &'a Rules,
}

/// What the controller knows about one name besides. The default is a name with no history.
#[derive(Clone, Copy, Default)]
pub struct Circumstances<'a> {
    pub hold: Hold,
    pub standing: Standing,
    pub refusals: Option<&'a Refusals>,
    /// Refused steps have to wait.
    pub is_backing_off: bool,
    pub repairs: Repairs,
    /// Both for a name that drains.
    pub rivals: Rivals<'a>,
    pub clock: Option<DrainClock<'a>>,
}

/// Whether another writer keeps undoing our writes to the name.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Repairs {
    #[default]
    Uncontested,
    Contested,
    /// Contested, and nothing has changed in Kubernetes. So the next repair waits for the backoff.
    Paused,
}

impl<'a> Inputs<'a> {
    /// The instances of this name that are ours.
    pub fn ours(self, name: &ServiceName) -> impl Iterator<Item = (Shard, &'a Arc<Instance>)> + use<'a> {
        self.nodes.named(name).filter(move |(shard, instance)| self.nodes.is_ours(*shard, instance))
    }

    /// Those under which Consul has an instance of ours.
    pub fn exported_names(self) -> impl Iterator<Item = &'a ServiceName> {
        self.nodes.names().filter(move |name| self.ours(name).next().is_some())
    }
}
