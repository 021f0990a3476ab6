//! The one rule: an instance gives way while a better one passes, and so never to nothing.
//!
//! The decision follows from what Consul holds and nothing else, so all watchers agree.

use std::collections::BTreeSet;

use compact_str::CompactString;

use crate::{
    catalog::GIVE_WAY_META,
    consul::{Check, HealthEntry},
};

/// Where the instances of one silent installation are.
pub struct Silent {
    /// Its node and its shards, in lower case.
    pub nodes: BTreeSet<String>,
    pub tag: CompactString,
}

pub enum Decision<'a> {
    GivesWay,
    /// No other instance passes, outside the silent clusters.
    IsLast,
    /// Others pass, but a query for this tag would not find them.
    IsLastWithTag(&'a str),
}

impl Silent {
    fn owns(&self, entry: &HealthEntry) -> bool {
        entry.instance.has_tag(&self.tag) && self.nodes.contains(&entry.node.to_lowercase())
    }
}

/// For each instance of `target`, which is among `silent`. `entries` are all the instances of one service.
pub fn decide<'a>(
    entries: &'a [HealthEntry],
    target: &Silent,
    silent: &[Silent],
) -> Vec<(&'a HealthEntry, Decision<'a>)> {
    // A warning won't do, since Consul's DNS can be set to leave such an instance out.
    let passes =
        |entry: &&HealthEntry| entry.checks.iter().all(Check::is_passing) && !silent.iter().any(|one| one.owns(entry));
    let tag_lists: BTreeSet<_> = entries.iter().filter(passes).map(|entry| &entry.instance.tags).collect();
    let decision = |entry: &'a HealthEntry| {
        let minds_tags = entry.instance.meta.get(GIVE_WAY_META.0) != Some(GIVE_WAY_META.1);
        let needed = || entry.instance.tags.iter().filter(|tag| minds_tags && **tag != target.tag);
        // Consul's DNS matches tags without regard to case.
        let first_lacking =
            |tags: &[CompactString]| needed().find(|tag| !tags.iter().any(|own| own.eq_ignore_ascii_case(tag)));
        match tag_lists.iter().map(|tags| first_lacking(tags)).min() {
            None => Decision::IsLast,
            Some(None) => Decision::GivesWay,
            Some(Some(tag)) => Decision::IsLastWithTag(tag),
        }
    };
    entries.iter().filter(|entry| target.owns(entry)).map(|entry| (entry, decision(entry))).collect()
}
