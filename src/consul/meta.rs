//! An instance's meta, in a form that is small and is compared in one step.

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::{Serialize, Serializer};

use crate::packed_texts::PackedTexts;

/// Keys and values in turn, sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta(PackedTexts);

impl Meta {
    /// Of two pairs with one key, the later counts.
    pub fn new<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut pairs: Vec<_> = pairs.into_iter().collect();
        pairs.reverse();
        pairs.sort_by_key(|(key, _)| *key);
        pairs.dedup_by_key(|(key, _)| *key);
        Self(PackedTexts::new(pairs.into_iter().flat_map(<[_; 2]>::from)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut texts = self.0.iter();
        std::iter::from_fn(move || texts.next().zip(texts.next()))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(own, _)| *own == key).map(|(_, value)| value)
    }

    pub fn pairs(&self) -> BTreeMap<CompactString, CompactString> {
        self.iter().map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// In bytes of JSON.
    pub fn size(&self) -> usize {
        serde_json::to_vec(self).map_or(0, |json| json.len())
    }
}

impl Serialize for Meta {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_map, prelude::*, sample::select};

    use super::*;
    use crate::packed_texts::COMMON;

    fn text() -> impl Strategy<Value = String> {
        prop_oneof![select(&COMMON[..]).prop_map(String::from), "[\u{0}\u{f5}\u{ff}\u{10ffff}\"]{0,2}", ".{0,4}"]
    }

    proptest! {
        #![proptest_config(crate::invariants::seeded())]

        #[test]
        fn any_pairs_come_back_as_they_were(pairs in btree_map(text(), text(), 0..6)) {
            let meta = Meta::new(pairs.iter().rev().map(|(key, value)| (key.as_str(), value.as_str())));
            assert_eq!(serde_json::to_string(&meta).unwrap(), serde_json::to_string(&pairs).unwrap());
        }
    }
}
