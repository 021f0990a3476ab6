//! Whether something of ours may be removed, and why it goes.

use crate::status::Side;

/// What is known about the source of something that nothing asks for, from the surest reason to remove it to the
/// surest not to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// A view that is current and complete lacks it.
    Gone,
    /// A watch is down, an object makes no sense, or the token may not look.
    Unknown,
    /// A newer view has it.
    Present,
}

impl Evidence {
    pub fn gone_if(known: bool) -> Self {
        if known { Self::Gone } else { Self::Unknown }
    }

    /// Nothing is removed on ignorance: an orphan is gone only if every source that it might have is known to be.
    pub fn of_all(sources: impl IntoIterator<Item = Self>) -> Self {
        sources.into_iter().max().unwrap_or(Self::Unknown)
    }
}

/// Why a whole name goes.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// A watch showed its Service go, or give up the name.
    Seen,
    /// Its Service is there, and has no address.
    SourceEmpty,
    /// The claim shows that this is the same cluster, and no Service in it could have the name, whatever the flags.
    Gone,
    /// A list lacks it, and that may be the wrong list.
    Missing,
    /// This rule of the flags leaves it out, or gives it another name.
    Excluded(String),
}

impl Cause {
    /// Whether a mistake could be behind it, so that `-removal-limit` counts it.
    pub fn is_counted(&self) -> bool {
        matches!(self, Self::Missing | Self::Excluded(_))
    }

    /// For a name that goes from this side.
    pub fn explain(&self, side: Side) -> &str {
        match (self, side) {
            (Self::Excluded(rule), _) => rule,
            (Self::Missing, Side::Consul) => "its Service is gone, or this is another cluster",
            (Self::Missing, Side::Kubernetes) => "Consul no longer lists its service, or this is another Consul",
            (Self::Seen | Self::Gone, _) => "its Service is gone",
            (Self::SourceEmpty, _) => "its Service has no address",
        }
    }
}

/// What a plan means for its whole name. `K` is the key of a plan.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Fate<K> {
    /// It can't be told now.
    #[default]
    Unknown,
    Stays,
    /// Nothing of it is stored, and nothing is wanted.
    Absent,
    /// An answer that is on its way decides whether it goes.
    Unconfirmed,
    Goes(Cause),
    /// It is new, and takes the place of this name, which has the same source.
    Replaces(K),
}

/// An input of every plan. With `On`, a name that would go stays and follows its source, and one that would replace
/// another is not made.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Hold {
    #[default]
    Off,
    On,
}

/// A plan, as the `RemovalPolicy` sees it.
pub trait Proposal<K> {
    fn fate(&self) -> &Fate<K>;
}

#[cfg(test)]
mod tests {
    use super::{Evidence::*, *};

    #[test]
    fn an_orphan_goes_only_when_all_its_sources_are_gone() {
        for (sources, evidence) in [
            (vec![Gone, Gone], Gone),
            (vec![Unknown, Gone], Unknown),
            (vec![Present, Unknown], Present),
            (vec![], Unknown),
        ] {
            assert_eq!(Evidence::of_all(sources), evidence);
        }
    }
}
