//! Which part of Consul is ours.

use compact_str::CompactString;

use super::nodes::NodeName;

#[derive(Clone)]
pub struct Config {
    pub node: NodeName,
    pub shards: u16,
    /// The tag of our exports.
    pub tag: CompactString,
    /// Where imports come from. `None` is the servers' own.
    pub datacenter: Option<String>,
}
