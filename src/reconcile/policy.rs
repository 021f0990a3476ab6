//! The one filter that plans pass, in both directions: it keeps whole names while `-removal-limit` may hold them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    limit::{Comparison, RemovalGuard, RemovalLimit},
    removal::{Cause, Fate, Hold, Proposal},
};
use crate::status::{Condition, Side};

/// Where the removal of one name stands. A cause is `None` until the removal is confirmed.
enum RemovalState {
    AwaitingVerdict(Option<Cause>),
    /// By the comparison with this number.
    Held(u64, Option<Cause>),
    Allowed,
}

/// The comparison that new removals join.
struct Open<K> {
    total: usize,
    /// It is judged once each of these has been planned, however much else keeps changing.
    unplanned: BTreeSet<K>,
    /// Since when it waits only for answers that could take it over the limit.
    asking_since: Option<Instant>,
}

/// A comparison that has exceeded the limit.
struct Exceeded {
    total: usize,
    /// Its names, less those that have come back. Names that really go don't bring the rest within the limit.
    size: usize,
    since: Instant,
    lasts: Option<Duration>,
}

pub struct Verdict<K> {
    /// The keys whose plans may be different now.
    pub replan: Vec<K>,
    /// What a comparison that has just ended is allowed to remove.
    pub allowed: Option<Comparison<K>>,
}

/// Judges each comparison alone, once it is known how many names it removes.
///
/// | The plan's `Fate` | The plan that counts |
/// |---|---|
/// | Goes for a counted cause, or may | The one with `Hold::On`, until the removal is allowed |
/// | Replaces such a name | The same, so that going back is always enough |
/// | Any other | The one with `Hold::Off` |
pub struct RemovalPolicy<K> {
    side: Side,
    guard: RemovalGuard,
    states: BTreeMap<K, RemovalState>,
    /// New names that wait, each with the name that it replaces.
    successors: BTreeMap<K, K>,
    open: Option<Open<K>>,
    exceeded: BTreeMap<u64, Exceeded>,
    has_news: bool,
    has_new_removal: bool,
    /// How long a comparison waits for answers, before it is held with the removals that are unconfirmed.
    patience: Duration,
    /// How long holds last that begin from now on.
    pub hold_period: Option<Duration>,
}

impl<K: Ord + Clone + fmt::Display> RemovalPolicy<K> {
    pub fn new(side: Side, guard: RemovalGuard, patience: Duration) -> Self {
        Self {
            side,
            guard,
            states: BTreeMap::new(),
            successors: BTreeMap::new(),
            open: None,
            exceeded: BTreeMap::new(),
            has_news: false,
            has_new_removal: false,
            patience,
            hold_period: None,
        }
    }

    pub fn would_hold(&self, names: usize, total: usize) -> bool {
        self.guard.limit.is_exceeded(names, total)
    }

    /// Opens a comparison, or adds to the open one. The side has `total` names of ours, and these are yet to be planned.
    pub fn begin(&mut self, total: usize, unplanned: impl IntoIterator<Item = K>) {
        let has_removals = self.awaiting().next().is_some();
        let open = self.open.get_or_insert(Open { total, unplanned: BTreeSet::new(), asking_since: None });
        // Names that a comparison adds must not water down those that it removes.
        if !has_removals {
            open.total = total;
        }
        open.unplanned.extend(unplanned);
        self.has_news = true;
    }

    /// Whether a removal waits for `begin`.
    pub fn needs_comparison(&self) -> bool {
        self.has_new_removal && self.open.is_none()
    }

    pub fn is_comparing(&self) -> bool {
        self.open.is_some()
    }

    /// A key that a verdict waits for. A controller with a backlog plans it out of turn, just for its fate.
    pub fn next_unplanned(&self) -> Option<K> {
        self.open.as_ref()?.unplanned.first().cloned()
    }

    /// Returns the plan that counts.
    pub fn filter<P: Proposal<K>>(&mut self, key: &K, mut plan: impl FnMut(Hold) -> P) -> P {
        let proposal = plan(Hold::Off);
        if let Some(open) = &mut self.open {
            self.has_news |= open.unplanned.remove(key);
        }
        self.observe(key, proposal.fate());
        self.successors.remove(key);
        match proposal.fate() {
            _ if self.is_keeping(key) => plan(Hold::On),
            Fate::Replaces(old) if self.may_keep(old) => {
                self.successors.insert(key.clone(), old.clone());
                plan(Hold::On)
            }
            _ => proposal,
        }
    }

    fn observe(&mut self, key: &K, fate: &Fate<K>) {
        use RemovalState::{Allowed, AwaitingVerdict, Held};
        let confirmed = match fate {
            Fate::Goes(cause) if cause.is_counted() => Some(cause.clone()),
            _ => None,
        };
        let may_go = confirmed.is_some() || *fate == Fate::Unconfirmed;
        match self.states.get_mut(key) {
            None if may_go => {
                self.states.insert(key.clone(), AwaitingVerdict(confirmed));
                (self.has_news, self.has_new_removal) = (true, true);
            }
            Some(AwaitingVerdict(cause) | Held(_, cause)) if confirmed.is_some() && *cause != confirmed => {
                *cause = confirmed;
                self.has_news = true;
            }
            None => {}
            Some(_) if may_go => {}
            Some(Allowed | Held(_, Some(_))) if *fate == Fate::Unknown => {}
            Some(_) => {
                if let Some(Held(number, _)) = self.states.remove(key)
                    && let Some(exceeded) = self.exceeded.get_mut(&number)
                    && matches!(fate, Fate::Stays | Fate::Unknown)
                {
                    exceeded.size -= 1;
                }
                self.has_news = true;
            }
        }
    }

    /// Whether the name's removal is held, or waits for a verdict.
    pub fn is_keeping(&self, key: &K) -> bool {
        matches!(self.states.get(key), Some(RemovalState::AwaitingVerdict(_) | RemovalState::Held(..)))
    }

    fn may_keep(&self, key: &K) -> bool {
        self.is_keeping(key) || self.open.as_ref().is_some_and(|open| open.unplanned.contains(key))
    }

    pub fn held(&self) -> impl Iterator<Item = &K> {
        self.states.iter().filter(|(_, state)| matches!(state, RemovalState::Held(..))).map(|(key, _)| key)
    }

    /// Each is forgotten once a plan finds it gone.
    pub fn allowed(&self) -> impl Iterator<Item = &K> {
        self.states.iter().filter(|(_, state)| matches!(state, RemovalState::Allowed)).map(|(key, _)| key)
    }

    fn awaiting(&self) -> impl Iterator<Item = (&K, Option<&Cause>)> {
        self.states.iter().filter_map(|(key, state)| match state {
            RemovalState::AwaitingVerdict(cause) => Some((key, cause.as_ref())),
            _ => None,
        })
    }

    /// Whether `judge` could change anything.
    pub fn is_due(&self) -> bool {
        let is_impatient = |open: &Open<K>| open.asking_since.is_some_and(|since| since.elapsed() >= self.patience);
        self.has_news || self.open.as_ref().is_some_and(is_impatient) || self.exceeded.values().any(Exceeded::is_over)
    }

    /// To be called only while every list is in, since a comparison is not whole before.
    pub fn judge(&mut self) -> Verdict<K> {
        self.has_news = false;
        let allowed = self.close_comparison();
        let mut replan: Vec<_> = allowed.iter().flat_map(|allowed| allowed.lost.keys().cloned()).collect();
        replan.extend(self.end_holds());
        let is_free = |(_, old): &(&K, &K)| !self.may_keep(old);
        replan.extend(self.successors.iter().filter(is_free).map(|(new, _)| new.clone()));
        Verdict { replan, allowed }
    }

    fn close_comparison(&mut self) -> Option<Comparison<K>> {
        let total = self.open.as_ref().filter(|open| open.unplanned.is_empty())?.total;
        let confirmed = self.awaiting().filter_map(|(key, cause)| Some((key.clone(), cause?.clone())));
        let comparison = Comparison { side: self.side, total, lost: confirmed.collect() };
        let size = self.awaiting().count();
        let mut is_held = self.would_hold(comparison.lost.len(), total);
        let answers_matter = self.would_hold(size, total) || RemovalLimit::HALF.is_exceeded(size, total);
        if !is_held && size > comparison.lost.len() && answers_matter {
            let asking_since = *self.open.as_mut()?.asking_since.get_or_insert_with(Instant::now);
            if asking_since.elapsed() < self.patience {
                return None;
            }
            is_held = self.would_hold(size, total);
        }
        (self.open, self.has_new_removal) = (None, false);
        let number = self.exceeded.last_key_value().map_or(0, |(last, _)| last + 1);
        if is_held {
            self.exceeded.insert(number, Exceeded { total, size, since: Instant::now(), lasts: self.hold_period });
        }
        // A removal that is still unconfirmed joins the comparison that is open when its answer comes.
        self.states.retain(|_, state| {
            let RemovalState::AwaitingVerdict(cause) = state else { return true };
            *state = match cause.take() {
                cause if is_held => RemovalState::Held(number, cause),
                Some(_) => RemovalState::Allowed,
                None => return false,
            };
            true
        });
        (!is_held).then_some(comparison)
    }

    /// Returns the names that are no longer held.
    fn end_holds(&mut self) -> Vec<K> {
        let limit = self.guard.limit;
        self.exceeded.retain(|_, one| !one.is_over() && limit.is_exceeded(one.size, one.total));
        let (mut released, mut lasting) = (Vec::new(), BTreeSet::new());
        for (key, state) in &mut self.states {
            match state {
                RemovalState::Held(number, _) if self.exceeded.contains_key(number) => _ = lasting.insert(*number),
                RemovalState::Held(..) => {
                    *state = RemovalState::Allowed;
                    released.push(key.clone());
                }
                RemovalState::AwaitingVerdict(_) | RemovalState::Allowed => {}
            }
        }
        self.exceeded.retain(|number, _| lasting.contains(number));
        released
    }

    /// One problem for each comparison that is held.
    pub fn holds(&self) -> Vec<Condition> {
        let problem = |(number, exceeded): (&u64, &Exceeded)| {
            let lost = self.states.iter().filter_map(|(key, state)| match state {
                RemovalState::Held(by, cause) if by == number => Some((key, cause.clone().unwrap_or(Cause::Missing))),
                _ => None,
            });
            let comparison = Comparison { side: self.side, total: exceeded.total, lost: lost.collect() };
            comparison.as_hold(self.guard, exceeded.lasts)
        };
        self.exceeded.iter().map(problem).collect()
    }
}

impl Exceeded {
    fn is_over(&self) -> bool {
        self.lasts.is_some_and(|lasts| self.since.elapsed() >= lasts)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use tokio::time::sleep;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);
    const MISSING: Fate<u8> = Fate::Goes(Cause::Missing);

    impl Proposal<u8> for (Fate<u8>, Hold) {
        fn fate(&self) -> &Fate<u8> {
            &self.0
        }
    }

    fn policy() -> RemovalPolicy<u8> {
        RemovalPolicy::new(Side::Consul, RemovalGuard::new(RemovalLimit::Percent(30)), PATIENCE)
    }

    fn plan(policy: &mut RemovalPolicy<u8>, key: u8, fate: &Fate<u8>) -> Hold {
        policy.filter(&key, |hold| (fate.clone(), hold)).1
    }

    /// One comparison of ten names, in which these have this fate. Returns the keys to plan again.
    fn compare(policy: &mut RemovalPolicy<u8>, keys: Range<u8>, fate: &Fate<u8>) -> Vec<u8> {
        policy.begin(10, keys.clone());
        keys.for_each(|key| _ = plan(policy, key, fate));
        policy.judge().replan
    }

    #[test]
    fn only_causes_that_a_mistake_could_have_are_counted() {
        let excluded = Cause::Excluded(String::new());
        for (cause, held) in
            [(Cause::Seen, 0), (Cause::SourceEmpty, 0), (Cause::Gone, 0), (Cause::Missing, 9), (excluded, 9)]
        {
            let mut policy = policy();
            compare(&mut policy, 0..9, &Fate::Goes(cause.clone()));
            assert_eq!(policy.held().count(), held, "{cause:?}");
        }
    }

    #[test]
    fn a_later_removal_joins_no_earlier_hold_and_is_forgotten_once_it_is_made() {
        let mut policy = policy();
        compare(&mut policy, 0..5, &MISSING);
        assert_eq!(compare(&mut policy, 9..10, &MISSING), [9]);
        assert_eq!([0, 9].map(|key| plan(&mut policy, key, &MISSING)), [Hold::On, Hold::Off]);
        plan(&mut policy, 9, &Fate::Absent);
        assert_eq!(policy.states.len(), 5);
    }

    #[test]
    fn a_hold_ends_when_names_come_back_and_not_when_they_go_or_are_out_of_sight() {
        for (fate, released) in [(Fate::Stays, 2), (Fate::Goes(Cause::Seen), 0), (Fate::Absent, 0), (Fate::Unknown, 0)]
        {
            let mut policy = policy();
            compare(&mut policy, 0..5, &MISSING);
            assert_eq!(compare(&mut policy, 0..3, &fate).len(), released, "{fate:?}");
        }
    }

    #[test]
    fn a_new_name_waits_for_the_verdict_on_the_one_that_it_replaces() {
        for (lost, replanned) in [(1, vec![0, 99]), (5, vec![])] {
            let mut policy = policy();
            policy.begin(10, 0..lost);
            assert_eq!(plan(&mut policy, 99, &Fate::Replaces(0)), Hold::On);
            assert_eq!(compare(&mut policy, 0..lost, &MISSING), replanned);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn answers_that_never_come_hold_back_no_later_removal() {
        let mut policy = policy();
        compare(&mut policy, 0..5, &Fate::Unconfirmed);
        assert!(policy.holds().is_empty());
        sleep(PATIENCE).await;
        assert!(policy.is_due());
        policy.judge();
        assert_eq!(policy.holds().len(), 1);
        assert_eq!(compare(&mut policy, 9..10, &MISSING), [9]);
    }
}
