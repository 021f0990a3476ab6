//! Decides which of a name's draining instances give way.
//!
//! An instance first says in its meta that it drains. It gives way only by a reply that shows this meta. So of two
//! clusters that begin at once, at least one sees that the other drains too, and goes on serving.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use compact_str::CompactString;
use tokio::time::Instant;

use super::step::Registration;
use crate::{
    catalog::{DRAINING_META, DrainScope, NodeStore, drained_check},
    consul::{Check, ImportedInstance, Index, Instance, Meta},
    kubernetes::annotation_keys::GIVE_WAY,
    reconcile::{Better, Decision, STEADY_FOR, Silent},
    status::Diagnosis,
    to_consul::translate::Candidate,
};

/// By ID, the instances that have had to serve, and since when each has had a better one again.
pub type HadToServe = BTreeMap<CompactString, Option<Instant>>;

/// What a plan knows about all instances of its name, on any node.
#[derive(Clone, Copy, Default)]
pub enum Rivals<'a> {
    /// Nothing yet, so each instance gives way or serves as it does.
    #[default]
    Unread,
    /// None is known to be better.
    Unreadable,
    Read {
        instances: &'a [ImportedInstance],
        silent: &'a [Silent],
    },
}

/// What a plan is told about time. A dry run has none, and shows what a drain would come to.
#[derive(Clone, Copy)]
pub struct DrainClock<'a> {
    pub now: Instant,
    /// As the name's last plan left it.
    pub had_to_serve: &'a HadToServe,
}

/// What a plan has found out about its draining instances.
#[derive(Default)]
pub struct Draining {
    /// An instance gets its meta now, and can give way only in a later plan.
    pub is_marking: bool,
    /// An instance has its meta, so the name's `Rivals` have to be followed.
    pub needs_rivals: bool,
    /// Those are older than a write of ours.
    pub is_behind: bool,
    pub had_to_serve: HadToServe,
    /// When a better instance will have passed for long enough.
    pub due: Option<Instant>,
    /// A tag that keeps an instance serving.
    pub lacking_tag: Option<CompactString>,
}

impl Draining {
    pub fn diagnosis(&self) -> Option<Diagnosis> {
        let tag = self.lacking_tag.as_ref()?;
        let why = Diagnosis::new(format!("it drains, but still serves, since no better instance has the tag `{tag}`"));
        Some(why.with_fix(format!("if tags don't matter to its callers, annotate it with {GIVE_WAY}=always")))
    }
}

fn drains(instance: &Instance) -> bool {
    DrainScope::of(&instance.meta).is_some()
}

/// For an instance that no Service speaks for just now. It follows the installation, and keeps what its Service asked.
pub fn remarked(stored: &Arc<Instance>, is_installation_draining: bool) -> Arc<Instance> {
    let mark = match (DrainScope::of(&stored.meta), is_installation_draining) {
        (None, true) => Some((DRAINING_META, DrainScope::Installation.into())),
        (Some(DrainScope::Installation), false) => None,
        _ => return stored.clone(),
    };
    let meta = Meta::new(stored.meta.iter().filter(|(key, _)| *key != DRAINING_META).chain(mark));
    Arc::new(Instance { meta, ..(**stored).clone() })
}

/// It lives for one plan.
pub struct Drainer<'a> {
    /// The index of each of our instances that the rivals' reply shows as draining, by its ID.
    seen: HashMap<&'a str, Index>,
    /// `None` while the rivals are unread.
    better: Option<Better<'a>>,
    is_readable: bool,
    clock: Option<DrainClock<'a>>,
    pub found: Draining,
}

impl<'a> Drainer<'a> {
    pub fn new(rivals: Rivals<'a>, clock: Option<DrainClock<'a>>, own: &[Candidate], nodes: &NodeStore) -> Self {
        let (seen, better) = match rivals {
            Rivals::Unread => (HashMap::new(), None),
            Rivals::Unreadable => (HashMap::new(), Some(Better::default())),
            Rivals::Read { instances, silent } => {
                // One of our own is better only if this very plan leaves it so.
                let serving = own.iter().filter(|one| one.ready != Some(false) && !drains(&one.instance));
                let serving: HashSet<_> = serving.map(|one| &one.instance.id).collect();
                let (ours, others): (Vec<_>, Vec<_>) =
                    instances.iter().partition(|one| nodes.is_our_export(&one.node, &one.tags));
                let counted = ours.iter().copied().filter(|one| serving.contains(&one.id)).chain(others);
                let marked = ours.iter().filter(|one| DrainScope::of(&one.meta).is_some());
                (marked.map(|one| (one.id.as_str(), one.index)).collect(), Some(Better::among(counted, silent)))
            }
        };
        Self { seen, better, is_readable: !matches!(rivals, Rivals::Unreadable), clock, found: Draining::default() }
    }

    /// The check by which `wanted` gives way, if it is to have it. An unready instance gets it too, for when it turns ready.
    pub fn check_for(&mut self, wanted: &Instance, stored: Option<&Registration>) -> Option<Check> {
        if !drains(wanted) {
            return None;
        }
        if stored.is_some_and(|stored| !drains(&stored.instance)) {
            self.found.is_marking = true;
            return None;
        }
        self.found.needs_rivals = true;
        let current = stored.and_then(|stored| stored.drained.clone());
        let served = self.clock.and_then(|clock| clock.had_to_serve.get(&wanted.id)).copied();
        let Some(better) = &self.better else {
            self.found.had_to_serve.extend(served.map(|_| (wanted.id.clone(), None)));
            return current;
        };
        // Our tag always comes first, also an earlier one.
        let decision = better.decide(wanted, wanted.tags.first().map_or("", CompactString::as_str));
        if let Decision::IsLastWithTag(tag) = decision {
            self.found.lacking_tag.get_or_insert_with(|| tag.into());
        }
        if decision != Decision::GivesWay {
            // A reply from before its own write may lack the better instances of that write too.
            if served.is_some() || !self.is_readable || stored.is_some_and(|stored| self.shows_its_meta(stored)) {
                self.found.had_to_serve.insert(wanted.id.clone(), None);
            }
            return None;
        }
        if current.is_some() {
            return current;
        }
        let Some(DrainClock { now, .. }) = self.clock else { return Some(drained_check(wanted)) };
        if let Some(since) = served {
            let since = since.unwrap_or(now);
            self.found.had_to_serve.insert(wanted.id.clone(), Some(since));
            if now < since + STEADY_FOR {
                self.found.due = self.found.due.into_iter().chain([since + STEADY_FOR]).min();
                return None;
            }
        }
        if stored.is_some_and(|stored| !self.shows_its_meta(stored)) {
            self.found.is_behind = true;
            return None;
        }
        Some(drained_check(wanted))
    }

    fn shows_its_meta(&self, Registration { instance, .. }: &Registration) -> bool {
        self.seen.get(instance.id.as_str()).is_some_and(|seen| seen.0 >= instance.index.0)
    }
}
