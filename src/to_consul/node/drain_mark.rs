//! The mark on the base node by which a whole installation drains: `catalog-sync-drain-<tag>`, with when that began.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;

use super::steps::NodeStep;
use crate::{
    catalog::{DrainScope, NodeStore, Shard, is_drained_check, tag_in_key},
    display,
    status::Action,
    to_consul::config::Rules,
};

fn key(tag: &str) -> String {
    format!("catalog-sync-drain-{}", tag_in_key(tag))
}

/// Our base node and each earlier one, with its tag. The earlier ones come first.
fn places<'a>(nodes: &'a NodeStore, rules: &'a Rules) -> impl Iterator<Item = (Shard, &'a str)> {
    let earlier = nodes.formers().filter_map(|(former, shards)| Some((*shards.first()?, former.tag.as_str())));
    earlier.chain([(Shard::BASE, rules.tag.as_str())])
}

/// When the installation began to drain, as RFC 3339, if it does. A drain outlasts a change of the node name or tag.
pub fn drain_mark<'a>(nodes: &'a NodeStore, rules: &'a Rules) -> Option<&'a str> {
    places(nodes, rules).find_map(|(shard, tag)| Some(nodes.record(shard)?.meta.get(&key(tag))?.as_str()))
}

/// Copies an earlier claim's mark into the base node's `meta`, before that claim is given up.
pub(super) fn carry_drain_mark(meta: &mut BTreeMap<String, String>, nodes: &NodeStore, rules: &Rules) {
    if let Some(since) = drain_mark(nodes, rules) {
        meta.entry(key(&rules.tag)).or_insert_with(|| since.into());
    }
}

pub(super) fn forget_drain_mark(meta: &mut BTreeMap<String, String>, tag: &str) {
    meta.remove(&key(tag));
}

/// The write that begins a drain, unless there is one, or no node.
pub fn begin_drain(nodes: &NodeStore, rules: &Rules, now: &str) -> Option<NodeStep> {
    if drain_mark(nodes, rules).is_some() {
        return None;
    }
    let (shard, tag) = places(nodes, rules).filter(|(shard, _)| nodes.record(*shard).is_some()).last()?;
    let mut node = nodes.record(shard)?.clone();
    node.meta.insert(key(tag), now.into());
    Some(NodeStep::put(shard, Action::Update, node, "draining".into()))
}

/// The next write that ends it. Our own mark goes last, or the leader would copy an earlier one back.
pub fn end_drain(nodes: &NodeStore, rules: &Rules) -> Option<NodeStep> {
    places(nodes, rules).find_map(|(shard, tag)| {
        let mut node = nodes.record(shard)?.clone();
        node.meta.remove(&key(tag))?;
        Some(NodeStep::put(shard, Action::Update, node, "no longer draining".into()))
    })
}

/// How far a drain has come, as the cache shows it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct DrainState {
    /// `None` while only single Services drain.
    pub since: Option<String>,
    /// Our instances that say that they drain, and those of them that have given way.
    pub draining: usize,
    pub drained: usize,
}

impl DrainState {
    /// `None` if nothing drains.
    pub fn of(nodes: &NodeStore, rules: &Rules) -> Option<Self> {
        let mut state = Self { since: drain_mark(nodes, rules).map(Into::into), ..Self::default() };
        for (shard, instance) in nodes.ours().filter(|(_, instance)| DrainScope::of(&instance.meta).is_some()) {
            state.draining += 1;
            state.drained += usize::from(nodes.checks(shard, &instance.key()).iter().any(is_drained_check));
        }
        (state.since.is_some() || state.draining > 0).then_some(state)
    }
}

impl fmt::Display for DrainState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.since {
            Some(since) => write!(f, "This installation has been draining since {}", display::excerpt(since, 40))?,
            None => write!(f, "Some Services drain by their annotation")?,
        }
        write!(f, ", and {} of {} have given way", self.drained, display::count(self.draining, "draining instance"))
    }
}
