//! Decides whether one service's instances in a silent cluster give way.
//!
//! The decision follows from what Consul holds and nothing else, so all watchers agree.

use std::collections::BTreeSet;

use compact_str::CompactString;

use crate::{
    catalog::{SILENCE_TYPE, is_silence_check, silence_check},
    consul::{Check, HealthEntry, Write},
};

/// Where the instances of one silent installation are.
pub struct Silent {
    /// Its node and its shards, in lower case.
    pub nodes: BTreeSet<String>,
    pub tag: CompactString,
}

impl Silent {
    fn owns(&self, entry: &HealthEntry) -> bool {
        entry.instance.has_tag(&self.tag) && self.nodes.contains(&entry.node.to_lowercase())
    }
}

/// The writes for the instances of `target`, which is among `silent`, each with its node.
pub fn plan(entries: &[HealthEntry], is_partial: bool, target: &Silent, silent: &[Silent]) -> Vec<(String, Write)> {
    // A warning won't do, since Consul's DNS can be set to leave such an instance out.
    let is_better = |entry: &HealthEntry| {
        entry.checks.iter().all(Check::is_passing) && !silent.iter().any(|cluster| cluster.owns(entry))
    };
    let gives_way = entries.iter().any(is_better);
    if !gives_way && is_partial {
        return Vec::new();
    }
    let write = |entry: &HealthEntry| {
        let instance = entry.instance.clone();
        let write = match (gives_way, entry.checks.iter().find(|check| is_silence_check(check))) {
            (true, None) => Write::PutCheck(instance, silence_check(&entry.instance), SILENCE_TYPE),
            (false, Some(check)) => Write::DeleteCheck(instance, check.clone()),
            (true, Some(_)) | (false, None) => return None,
        };
        Some((entry.node.clone(), write))
    };
    entries.iter().filter(|entry| target.owns(entry)).filter_map(write).collect()
}
