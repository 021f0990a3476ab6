//! What a plan is made from.

use crate::{
    catalog::NodeStore,
    consul::ServiceName,
    kubernetes::Cluster,
    to_consul::{config::Rules, select::NameIndex},
};

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub cluster: &'a Cluster,
    pub index: &'a NameIndex,
    /// What Consul holds.
    pub nodes: &'a NodeStore,
    pub rules: &'a Rules,
}

impl<'a> Inputs<'a> {
    /// Those under which Consul has an instance of ours.
    pub fn exported_names(self) -> impl Iterator<Item = &'a ServiceName> {
        self.nodes.names().filter(move |name| self.nodes.named(name).any(|(_, one)| one.has_tag(&self.rules.tag)))
    }
}
