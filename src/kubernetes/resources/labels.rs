//! The labels of a pod, or the selector of a Service, in one allocation.

use std::collections::BTreeMap;

use crate::packed_texts::PackedTexts;

/// Keys and values in turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(PackedTexts);

impl Labels {
    pub fn new(pairs: Option<&BTreeMap<String, String>>) -> Self {
        Self(PackedTexts::new(pairs.into_iter().flatten().flat_map(|(key, value)| [key.as_str(), value.as_str()])))
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut texts = self.0.iter();
        std::iter::from_fn(move || texts.next().zip(texts.next()))
    }

    /// An empty selector selects nothing.
    pub fn select(&self, labels: &Self) -> bool {
        self.pairs().next().is_some() && self.pairs().all(|wanted| labels.pairs().any(|pair| pair == wanted))
    }
}
