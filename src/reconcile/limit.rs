//! `-removal-limit`, and what it says about one whole comparison.

use std::{collections::BTreeMap, fmt, str::FromStr, time::Duration};

use super::removal::Cause;
use crate::{
    display,
    status::{Condition, Diagnosis, Reason, Remedies, Side, Subject, command_hint},
};

/// So few are ordinary, however small the installation.
const NEVER_HELD: usize = 2;
const EXAMPLES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RemovalLimit {
    Percent(usize),
    Names(usize),
}

/// The limit, with the ways in which a hold can be ended.
#[derive(Clone, Copy, Debug)]
pub struct RemovalGuard {
    pub limit: RemovalLimit,
    pub remedies: Remedies,
}

impl RemovalGuard {
    pub fn new(limit: RemovalLimit) -> Self {
        Self { limit, remedies: Remedies::default() }
    }
}

impl RemovalLimit {
    /// Holds nothing.
    pub const ALL: Self = Self::Percent(100);
    /// More than this is worth a warning, whatever the limit.
    pub const HALF: Self = Self::Percent(50);

    pub fn is_exceeded(self, names: usize, total: usize) -> bool {
        names > NEVER_HELD
            && match self {
                Self::Percent(percent) => names * 100 > percent * total.max(names),
                Self::Names(most) => names > most,
            }
    }
}

impl FromStr for RemovalLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let limit = match text.strip_suffix('%') {
            Some(percent) => percent.trim_end().parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Names),
        };
        limit.ok_or("write a whole percentage up to 100%, such as 30%, or a number of names")
    }
}

impl fmt::Display for RemovalLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Names(most) => most.fmt(f),
        }
    }
}

/// The names that one whole comparison removes from a side, for causes that the limit counts.
pub struct Comparison<K> {
    pub side: Side,
    /// How many names of ours that side had before.
    pub total: usize,
    pub lost: BTreeMap<K, Cause>,
}

impl<K: fmt::Display> Comparison<K> {
    pub fn exceeds(&self, limit: RemovalLimit) -> bool {
        limit.is_exceeded(self.lost.len(), self.total)
    }

    /// "40 of 50 imports (a, b, c, ...)".
    pub fn summary(&self) -> String {
        let count = self.lost.len();
        let noun = if self.side == Side::Consul { "exported names" } else { "imports" };
        let examples: Vec<_> =
            self.lost.keys().take(EXAMPLES).map(|name| display::excerpt(&name.to_string(), 130)).collect();
        let more = if count > EXAMPLES { ", ..." } else { "" };
        format!("{count} of {} {noun} ({}{more})", self.total.max(count), examples.join(", "))
    }

    /// A sentence on the commonest cause.
    pub fn likely_cause(&self) -> String {
        let mut by_cause = BTreeMap::new();
        for (name, cause) in &self.lost {
            by_cause.entry(cause.explain(self.side)).or_insert((0, name)).0 += 1;
        }
        let commonest = by_cause.into_iter().max_by_key(|(_, (count, _))| *count);
        commonest.map(|(cause, (_, name))| format!("Likely cause, as for {name}: {cause}")).unwrap_or_default()
    }

    /// The problem to report while these removals are held. `lasts` is for a hold that ends by itself.
    pub(super) fn as_hold(&self, RemovalGuard { limit, remedies }: RemovalGuard, lasts: Option<Duration>) -> Condition {
        let (summary, cause) = (self.summary(), self.likely_cause());
        let period = lasts.map(|lasts| format!(" for up to {lasts:?}")).unwrap_or_default();
        let first = match remedies {
            Remedies::CommandsOnly => "",
            // A purge is undone by a leader that still has the old flags, as in a rollout that has stalled.
            Remedies::FlagsToo => {
                "raise -removal-limit (Helm: syncCatalog.removalLimit) for one rollout, or, once no replica has the \
                 old flags, "
            }
        };
        let why =
            Diagnosis::new(format!("the removal of {summary} is held{period}, since the limit is {limit}. {cause}"))
                .with_advice(format!(
                    "Go back to how it was. If it is meant, {first}run {}",
                    command_hint("purge -held")
                ));
        Condition::new(Subject::Flag("-removal-limit"), Reason::Held, why)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_exceeded_above_it_and_never_by_two_names() {
        for (limit, total, most) in
            [("30%", 100, 30), ("30 %", 15, 4), ("30%", 3, 2), ("0%", 9, 2), ("0", 9, 2), ("7", 9, 7), ("100%", 9, 20)]
        {
            let limit: RemovalLimit = limit.parse().unwrap();
            let within = (0..=20.max(total)).filter(|names| !limit.is_exceeded(*names, total));
            assert_eq!(within.max(), Some(most), "{limit} of {total}");
        }
    }

    #[test]
    fn what_could_be_read_in_two_ways_is_refused() {
        for text in ["0.3", "30.5%", "101%", "-1", "%", "30%%", "all", "99999999999999999999"] {
            assert!(text.parse::<RemovalLimit>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_hold_counts_shows_and_explains() {
        let lost = [("a", "rare"), ("b", "common"), ("c", "common"), ("d", "common")];
        let lost = lost.map(|(name, rule)| (name, Cause::Excluded(rule.into()))).into();
        let comparison = Comparison { side: Side::Kubernetes, total: 9, lost };
        assert!(!comparison.exceeds(RemovalLimit::HALF));
        assert_eq!(
            comparison.as_hold(RemovalGuard::new(RemovalLimit::Percent(30)), None).diagnosis.cause,
            "the removal of 4 of 9 imports (a, b, c, ...) is held, since the limit is 30%. \
             Likely cause, as for b: common"
        );
    }
}
