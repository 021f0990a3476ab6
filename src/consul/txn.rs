//! What goes into a transaction, what comes of it, and how much fits into one.

use std::sync::Arc;

use serde::Deserialize;

use super::model::{Check, Index, Instance, Node};

/// A check's `Type`. It is written but never compared: Consul ignores a change to it alone, and older servers drop it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CheckType(pub &'static str);

/// One operation. Each is a compare-and-set against the index that its object carries.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    PutNode(Box<Node>),
    DeleteNode(Box<Node>),
    /// Without its `ports`, which a transaction would silently drop.
    PutInstance(Arc<Instance>),
    /// Writes nothing, and fails the transaction unless the instance is there.
    RequireInstance(Arc<Instance>),
    /// Takes its checks with it.
    DeleteInstance(Arc<Instance>),
    PutCheck(Arc<Instance>, Check, CheckType),
    DeleteCheck(Arc<Instance>, Check),
}

#[derive(Debug)]
pub enum Outcome {
    /// The new index for each operation. `None` marks one that Consul skipped, which it does without a word.
    Applied(Vec<Option<Index>>),
    /// Nothing was applied.
    Rejected(Vec<Rejection>),
    /// Nothing was applied, and the limits have been lowered.
    TooLarge,
}

#[derive(Debug, Deserialize)]
pub struct Rejection {
    #[serde(rename = "OpIndex")]
    pub op: usize,
    #[serde(rename = "What")]
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RejectionKind {
    /// Our copy was out of date, which is not the operation's fault.
    Stale,
    Denied,
    Invalid,
}

impl Rejection {
    /// Consul answers 409 to all of these and gives them no code, so its words are read here, and only here.
    pub fn kind(&self) -> RejectionKind {
        let stale = ["index is stale", "Missing node registration", "Missing service registration", "doesn't exist"];
        if stale.iter().any(|text| self.why.ends_with(text)) {
            RejectionKind::Stale
        } else if self.why.contains("Permission denied") {
            RejectionKind::Denied
        } else {
            RejectionKind::Invalid
        }
    }
}

impl Write {
    /// The index that it is conditional on.
    pub fn index(&self) -> Index {
        match self {
            Self::PutNode(node) | Self::DeleteNode(node) => node.index,
            Self::PutInstance(instance) | Self::DeleteInstance(instance) => instance.index,
            Self::PutCheck(_, check, _) | Self::DeleteCheck(_, check) => check.index,
            Self::RequireInstance(_) => Index::ABSENT,
        }
    }

    /// An upper estimate of its JSON, unless most of its text needs escaping.
    pub fn size(&self) -> usize {
        400 + match self {
            Self::PutInstance(instance) => {
                2 * instance.id.len()
                    + instance.meta.size()
                    + instance.tags.iter().map(|tag| tag.len() + 3).sum::<usize>()
            }
            Self::RequireInstance(instance)
            | Self::DeleteInstance(instance)
            | Self::PutCheck(instance, ..)
            | Self::DeleteCheck(instance, _) => 3 * instance.id.len(),
            Self::PutNode(_) | Self::DeleteNode(_) => 0,
        }
    }
}

/// How much a transaction holds, or may hold.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TxnSize {
    pub ops: usize,
    pub bytes: usize,
}

impl TxnSize {
    pub fn plus<'a>(self, writes: impl IntoIterator<Item = &'a Write>) -> Self {
        writes.into_iter().fold(self, |size, write| Self { ops: size.ops + 1, bytes: size.bytes + write.size() })
    }
}

/// The largest transaction that the servers take, as far as is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TxnLimits(pub TxnSize);

impl Default for TxnLimits {
    /// Consul's from 1.14 on, with room for text that needs escaping.
    fn default() -> Self {
        Self(TxnSize { ops: 128, bytes: 448 << 10 })
    }
}

impl TxnLimits {
    /// What servers before 1.14 take.
    const OLDER_OPS: usize = 64;

    fn admit(self, size: TxnSize) -> bool {
        size.ops <= self.0.ops && size.bytes <= self.0.bytes
    }

    /// A 413 doesn't say which limit was passed.
    pub(super) fn lower(&mut self, too_large: TxnSize) {
        if too_large.ops > Self::OLDER_OPS {
            self.0.ops = Self::OLDER_OPS;
        } else {
            self.0.bytes = self.0.bytes.min(too_large.bytes / 2);
        }
    }
}

/// Says what still fits into one transaction.
pub struct TxnFiller {
    limits: TxnLimits,
    size: TxnSize,
    is_empty: bool,
}

impl TxnFiller {
    pub fn new(limits: TxnLimits) -> Self {
        Self { limits, size: TxnSize::default(), is_empty: true }
    }

    /// With room for an operation on a key.
    pub fn with_key(limits: TxnLimits) -> Self {
        Self { size: TxnSize { ops: 1, bytes: 0 }, ..Self::new(limits) }
    }

    /// Takes all of these writes or none, and returns which. The first are always taken, so that Consul gets to judge.
    pub fn add<'a>(&mut self, writes: impl IntoIterator<Item = &'a Write>) -> bool {
        let grown = self.size.plus(writes);
        let fits = self.is_empty || self.limits.admit(grown);
        if fits {
            (self.size, self.is_empty) = (grown, false);
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_too_large_is_not_admitted_again() {
        let mut limits = TxnLimits::default();
        for too_large in [TxnSize { ops: 100, bytes: 9000 }, TxnSize { ops: 64, bytes: 6000 }] {
            assert!(limits.admit(too_large));
            limits.lower(too_large);
            assert!(!limits.admit(too_large));
        }
        assert_eq!(limits.0, TxnSize { ops: 64, bytes: 3000 });
    }
}
