//! What this installation exported under an earlier node name or tag. It counts as ours until it has been moved.

use compact_str::CompactString;

use super::shards::tag_in_key;
use crate::consul::Node;

/// An earlier claim of this installation's.
#[derive(Clone, Debug, PartialEq)]
pub struct Former {
    /// The node that has the claim.
    pub node: String,
    pub shards: Vec<String>,
    /// As it stands in keys.
    pub tag: String,
    /// The pairs of that node's meta that make the claim ours.
    pub marks: Vec<(String, String)>,
}

impl Former {
    pub fn nodes(&self) -> impl Iterator<Item = &String> {
        [&self.node].into_iter().chain(&self.shards)
    }

    /// Once the claim is given up, another cluster may take the node and tag at any moment.
    pub fn is_marked_on(&self, node: &Node) -> bool {
        self.marks.iter().all(|(key, value)| node.meta.get(key) == Some(value))
    }

    /// Our tag always comes first. A later one may be any Service's own.
    pub fn is_first_of(&self, tags: &[CompactString]) -> bool {
        tags.first().is_some_and(|tag| tag_in_key(tag) == self.tag)
    }
}
