//! The Consul nodes that exports live on: the configured one, and its shards.

use crate::fingerprint::fingerprint;

/// The pair that marks nodes, instances and namespaces as coming from Kubernetes.
pub const SOURCE_META: (&str, &str) = ("external-source", "kubernetes");
/// Marks a shard, and names the node that it belongs to.
pub const SHARD_META: &str = "catalog-sync-shard-of";

/// A tag that a key can't hold is hashed.
pub fn tag_in_key(tag: &str) -> String {
    let is_plain = tag.len() <= 100 && tag.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-' || c == b'_');
    if is_plain { tag.into() } else { format!("{:012x}", fingerprint(&[tag])) }
}

/// One of our nodes, by number. Those under an earlier node name are numbered from `MAX_COUNT` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Shard(pub u16);

impl Shard {
    /// The configured node itself.
    pub const BASE: Self = Self(0);
    pub const MAX_COUNT: u16 = 1024;

    pub fn is_former(self) -> bool {
        self.0 >= Self::MAX_COUNT
    }

    /// Jump consistent hashing (Lamping and Veach): a change of `count` moves as few names as can be.
    pub fn of(name: &str, count: u16) -> Self {
        let (mut key, mut shard) = (if count > 1 { fingerprint(&[name]) } else { 0 }, 0);
        loop {
            key = key.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
            match u16::try_from(((u64::from(shard) + 1) << 31) / ((key >> 33) + 1)) {
                Ok(next) if next < count => shard = next,
                _ => return Self(shard),
            }
        }
    }
}

/// The value of `-consul-node-name`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeName(pub String);

impl NodeName {
    pub fn shard_prefix(&self) -> String {
        format!("{}-shard-", self.0)
    }

    pub fn of(&self, shard: Shard) -> String {
        if shard == Shard::BASE { self.0.clone() } else { format!("{}{}", self.shard_prefix(), shard.0) }
    }

    /// Which of our nodes this is, the base node included.
    pub fn shard_named(&self, name: &str) -> Option<Shard> {
        if name.eq_ignore_ascii_case(&self.0) {
            return Some(Shard::BASE);
        }
        let shard = Shard(name.rsplit('-').next()?.parse().ok()?);
        (shard.0 < Shard::MAX_COUNT && self.of(shard).eq_ignore_ascii_case(name)).then_some(shard)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_spread_evenly_and_few_move_when_a_shard_is_added() {
        let names: Vec<_> = (0..8000).map(|number| format!("svc-{number}")).collect();
        let mut sizes = [0; 8];
        for name in &names {
            let (before, after) = (Shard::of(name, 8), Shard::of(name, 9));
            sizes[usize::from(before.0)] += 1;
            assert!(after == before || after == Shard(8));
            assert_eq!(Shard::of(name, 1), Shard::BASE);
        }
        assert!(sizes.iter().all(|size| (850..1150).contains(size)), "{sizes:?}");
    }

    /// Changing the hash would move every instance at an upgrade.
    #[test]
    fn the_hash_is_stable() {
        assert_eq!(["web", "db", "billing"].map(|name| Shard::of(name, 1024).0), [614, 201, 196]);
    }

    #[test]
    fn only_exact_shard_names_are_ours() {
        let node = NodeName("east".into());
        assert_eq!(node.shard_named("East-shard-7"), Some(Shard(7)));
        for other in ["east-shard-07", "east-shard-0", "east-2", "northeast-shard-1"] {
            assert_eq!(node.shard_named(other), None);
        }
    }
}
