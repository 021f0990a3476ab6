//! The one rule for silence and for draining: an instance gives way while a better one passes, and so never to nothing.
//!
//! The decision follows from what Consul holds and nothing else, so the instance's own leader and all watchers agree.

use std::{collections::BTreeSet, time::Duration};

use compact_str::CompactString;

use crate::{
    catalog::{DrainScope, GIVE_WAY_META, NodeName},
    consul::{Check, HealthEntry, HealthStatus, ImportedInstance, Instance, Meta},
};

/// Calls go back to what is preferred only once that has worked for this long, so that nothing flaps.
pub const STEADY_FOR: Duration = Duration::from_secs(10);

/// An installation whose heartbeat has stopped.
#[derive(Clone, Debug, PartialEq)]
pub struct Silent {
    pub node: NodeName,
    pub tag: CompactString,
}

impl Silent {
    pub fn is(&self, node: &str, tag: &str) -> bool {
        self.node.0.eq_ignore_ascii_case(node) && self.tag == tag
    }

    /// Whether an instance on this node and with these tags is its own.
    pub fn has(&self, node: &str, tags: &[CompactString]) -> bool {
        self.node.shard_named(node).is_some() && tags.contains(&self.tag)
    }
}

/// Any instance of the name, as far as the rule goes.
pub struct Rival<'a> {
    node: &'a str,
    tags: &'a [CompactString],
    meta: &'a Meta,
    /// A warning won't do, since Consul's DNS can be set to leave such an instance out.
    passes: bool,
}

impl<'a> From<&'a HealthEntry> for Rival<'a> {
    fn from(HealthEntry { node, instance, checks }: &'a HealthEntry) -> Self {
        Self { node, tags: &instance.tags, meta: &instance.meta, passes: checks.iter().all(Check::is_passing) }
    }
}

impl<'a> From<&'a ImportedInstance> for Rival<'a> {
    fn from(one: &'a ImportedInstance) -> Self {
        Self { node: &one.node, tags: &one.tags, meta: &one.meta, passes: one.status == HealthStatus::Passing }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Decision<'a> {
    GivesWay,
    /// No other instance passes, apart from silent and draining ones.
    IsLast,
    /// Others pass, but a query for this tag would not find them.
    IsLastWithTag(&'a str),
}

/// The tags of each instance of a name that passes, and is neither silent nor draining.
#[derive(Default)]
pub struct Better<'a>(BTreeSet<&'a [CompactString]>);

impl<'a> Better<'a> {
    pub fn among(rivals: impl IntoIterator<Item = impl Into<Rival<'a>>>, silent: &[Silent]) -> Self {
        let is_better = |rival: &Rival| {
            rival.passes
                && DrainScope::of(rival.meta).is_none()
                && !silent.iter().any(|one| one.has(rival.node, rival.tags))
        };
        Self(rivals.into_iter().map(Into::into).filter(is_better).map(|rival| rival.tags).collect())
    }

    /// For an instance that is silent or draining. `own_tag` marks its installation, and so no rival has to have it.
    pub fn decide<'i>(&self, instance: &'i Instance, own_tag: &str) -> Decision<'i> {
        let minds_tags = instance.meta.get(GIVE_WAY_META.0) != Some(GIVE_WAY_META.1);
        let needed = || instance.tags.iter().filter(|tag| minds_tags && *tag != own_tag);
        // Consul's DNS matches tags without regard to case.
        let first_lacking =
            |tags: &[CompactString]| needed().find(|tag| !tags.iter().any(|own| own.eq_ignore_ascii_case(tag)));
        match self.0.iter().map(|tags| first_lacking(tags)).min() {
            None => Decision::IsLast,
            Some(None) => Decision::GivesWay,
            Some(Some(tag)) => Decision::IsLastWithTag(tag),
        }
    }
}
