//! The claim on the base node, which keeps two clusters from removing each other's instances.
//!
//! | Key | Value |
//! |---|---|
//! | `catalog-sync-owner-<tag>` | The owner's ID |
//! | `catalog-sync-cluster-<tag>` | With `auto`: that ID, the cluster's other one, and without an election `ca:<hash>` |
//! | `catalog-sync-lease-<tag>` | With an election: the Lease |

use std::collections::BTreeMap;

use super::{
    drain_mark::forget_drain_mark,
    holder_memory::forget_holders,
    port_memory::forget_ports,
    steps::{NodeStep, create_node, new_node},
};
use crate::{
    catalog::{NodeStore, Shard, tag_in_key},
    consul::Node,
    kubernetes::Owner,
    status::{Action, Condition, Diagnosis, Reason, Remedies, Subject, command_hint},
    to_consul::config::Rules,
};

const CLAIM_PREFIX: &str = "catalog-sync-owner-";
const AUTHORITY_PREFIX: &str = "ca:";

/// One key for each tag.
pub fn claim_key(tag: &str) -> String {
    format!("{CLAIM_PREFIX}{}", tag_in_key(tag))
}

fn cluster_key(tag: &str) -> String {
    format!("catalog-sync-cluster-{}", tag_in_key(tag))
}

fn lease_key(tag: &str) -> String {
    format!("catalog-sync-lease-{}", tag_in_key(tag))
}

/// What a node's meta says about one tag.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub node: &'a Node,
    /// The tag, or its hash.
    pub tag: &'a str,
    pub owner: &'a str,
}

impl<'a> Claim<'a> {
    pub fn all_on(node: &'a Node) -> impl Iterator<Item = Self> {
        node.meta
            .iter()
            .filter_map(move |(key, owner)| Some(Self { node, tag: key.strip_prefix(CLAIM_PREFIX)?, owner }))
    }

    pub fn on(node: Option<&'a Node>, tag: &str) -> Option<Self> {
        let tag = tag_in_key(tag);
        Self::all_on(node?).find(|claim| claim.tag == tag)
    }

    /// Empty if the owner has been overwritten since.
    fn cluster_ids(self) -> Vec<&'a str> {
        let ids: Vec<_> =
            self.node.meta.get(&cluster_key(self.tag)).into_iter().flat_map(|ids| ids.split(' ')).collect();
        if ids.contains(&self.owner) { ids } else { Vec::new() }
    }

    /// The hash of the CA of the cluster that made it without an election.
    pub fn authority(self) -> Option<&'a str> {
        self.cluster_ids().into_iter().find_map(|id| id.strip_prefix(AUTHORITY_PREFIX))
    }

    pub fn lease(self) -> Option<&'a str> {
        self.node.meta.get(&lease_key(self.tag)).map(String::as_str)
    }

    pub fn is_of(self, owner: &Owner) -> bool {
        let is_named = |id: &String| id == self.owner || self.cluster_ids().contains(&id.as_str());
        owner.id.as_deref() == Some(self.owner) || owner.cluster_ids.iter().any(is_named)
    }

    /// The pairs that say whose installation it is.
    pub fn marks(self) -> Vec<(String, String)> {
        let keys = [claim_key(self.tag), lease_key(self.tag)];
        self.node
            .meta
            .iter()
            .filter(|(key, _)| keys.contains(key))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    /// For another owner than its own.
    pub fn refusal(self, remedies: Remedies) -> Condition {
        let cause =
            format!("it is claimed by {} for the tag {}, so nothing is exported or removed", self.owner, self.tag);
        let flag = format!("-owner-id={}", shell_words::quote(self.owner));
        let takeover = match remedies {
            Remedies::FlagsToo => format!("set {flag} (Helm: syncCatalog.ownerId)"),
            Remedies::CommandsOnly => {
                format!("remove that one's exports: {}", command_hint(&format!("purge -to-k8s=false {flag}")))
            }
        };
        let why = Diagnosis::new(cause).with_advice(format!(
            "Give this cluster its own -consul-node-name (Helm: syncCatalog.consulNodeName), or, if it replaces that \
             one, {takeover}"
        ));
        Condition::new(Subject::ConsulNode(self.node.name.clone()), Reason::Claimed, why)
    }
}

/// Fails if the node and tag belong to another owner than `owner`.
pub fn respect_claim(base: Option<&Node>, rules: &Rules, owner: &Owner) -> Result<(), Box<Condition>> {
    let foreign = Claim::on(base, &rules.tag).filter(|claim| !claim.is_of(owner));
    foreign.map_or(Ok(()), |claim| Err(claim.refusal(rules.remedies).into()))
}

/// Sets the keys beside the claim, which names `id`.
fn describe(meta: &mut BTreeMap<String, String>, id: &str, tag: &str, owner: &Owner) {
    let authority = owner.authority.as_ref().map(|hash| format!("{AUTHORITY_PREFIX}{hash}"));
    let others = owner.cluster_ids.iter().filter(|other| *other != id).chain(&authority).map(String::as_str);
    let ids = (!owner.cluster_ids.is_empty()).then(|| [id].into_iter().chain(others).collect::<Vec<_>>().join(" "));
    for (key, value) in [(cluster_key(tag), ids), (lease_key(tag), owner.lease.clone())] {
        meta.remove(&key);
        meta.extend(value.map(|value| (key, value)));
    }
}

/// The write that claims the base node, unless it is ours already or there is no owner to name.
pub fn claim(nodes: &NodeStore, rules: &Rules, owner: &Owner) -> Result<Option<NodeStep>, Box<Condition>> {
    let base = nodes.record(Shard::BASE);
    respect_claim(base, rules, owner)?;
    let Some(id) = owner.id.as_ref().filter(|_| Claim::on(base, &rules.tag).is_none()) else {
        // A heartbeat's session needs the node, even before its first instance.
        return Ok(create_node(Shard::BASE, nodes, rules).filter(|_| rules.has_heartbeat));
    };
    let (action, mut node) =
        base.map_or_else(|| (Action::Create, new_node(Shard::BASE, rules)), |node| (Action::Update, node.clone()));
    node.meta.insert(claim_key(&rules.tag), id.clone());
    describe(&mut node.meta, id, &rules.tag, owner);
    Ok(Some(NodeStep::put(Shard::BASE, action, node, format!("claimed by {id}"))))
}

/// The write that brings the keys beside our claim up to date, if they aren't.
pub fn describe_claim(nodes: &NodeStore, rules: &Rules, owner: &Owner) -> Option<NodeStep> {
    let claim = Claim::on(nodes.record(Shard::BASE), &rules.tag).filter(|claim| claim.is_of(owner))?;
    let mut node = claim.node.clone();
    describe(&mut node.meta, claim.owner, &rules.tag, owner);
    (node.meta != claim.node.meta)
        .then(|| NodeStep::put(Shard::BASE, Action::Update, node, "its record of who claims it".into()))
}

/// Gives up the claims and the records of these tags, and leaves the node to whoever else is on it.
pub fn release(shard: Shard, stored: &Node, tags: &[&str]) -> Option<NodeStep> {
    let (mut node, mut owner) = (stored.clone(), None);
    for tag in tags {
        forget_ports(&mut node.meta, tag);
        forget_holders(&mut node.meta, tag);
        forget_drain_mark(&mut node.meta, tag);
        node.meta.retain(|key, _| *key != cluster_key(tag) && *key != lease_key(tag));
        owner = node.meta.remove(&claim_key(tag)).or(owner);
    }
    let detail = owner.map_or("without its records".into(), |owner| format!("no longer claimed by {owner}"));
    (node.meta != stored.meta).then(|| NodeStep::put(shard, Action::Update, node, detail))
}
