//! The claim on the base node, which keeps two clusters from removing each other's instances.

use super::{
    port_memory::forget_ports,
    steps::{NodeStep, create_node, new_node},
};
use crate::{
    catalog::{NodeStore, Shard, tag_in_key},
    consul::Node,
    status::{Action, Condition, Diagnosis, Reason, Subject},
    to_consul::config::Rules,
};

const CLAIM_PREFIX: &str = "catalog-sync-owner-";

/// One key for each tag.
pub fn claim_key(tag: &str) -> String {
    format!("{CLAIM_PREFIX}{}", tag_in_key(tag))
}

/// The tag, or its hash, that a meta key claims.
pub fn claimed_tag(key: &str) -> Option<&str> {
    key.strip_prefix(CLAIM_PREFIX)
}

/// Fails if the node and tag belong to another owner than `owner`.
pub fn respect_claim(base: Option<&Node>, tag: &str, owner: Option<&str>) -> Result<(), Box<Condition>> {
    let Some((node, other)) = base.and_then(|node| Some((node, node.meta.get(&claim_key(tag))?))) else {
        return Ok(());
    };
    if Some(other.as_str()) == owner {
        return Ok(());
    }
    let cause = format!("it is claimed by {other} for the tag {tag}, so nothing is exported or removed");
    let fix =
        format!("Give this cluster its own -consul-node-name, or, if it replaces that one, set -owner-id={other}");
    let diagnosis = Diagnosis::new(cause).with_advice(fix);
    Err(Condition::new(Subject::ConsulNode(node.name.clone()), Reason::Claimed, diagnosis).into())
}

/// The write that claims the base node, unless it is ours already or there is no owner to name.
pub fn claim(nodes: &NodeStore, rules: &Rules, owner: Option<&str>) -> Result<Option<NodeStep>, Box<Condition>> {
    let (base, key) = (nodes.record(Shard::BASE), claim_key(&rules.tag));
    respect_claim(base, &rules.tag, owner)?;
    let Some(owner) = owner.filter(|_| base.is_none_or(|node| !node.meta.contains_key(&key))) else {
        // A heartbeat's session needs the node, even before its first instance.
        return Ok(create_node(Shard::BASE, nodes, rules).filter(|_| rules.has_heartbeat));
    };
    let (action, mut node) =
        base.map_or_else(|| (Action::Create, new_node(Shard::BASE, rules)), |node| (Action::Update, node.clone()));
    node.meta.insert(key, owner.to_owned());
    Ok(Some(NodeStep::put(Shard::BASE, action, node, format!("claimed by {owner}"))))
}

/// Gives up the claim and the record of ports, and leaves the node to whoever else is on it.
pub fn release(mut node: Node, tag: &str) -> Option<NodeStep> {
    let pairs = node.meta.len();
    forget_ports(&mut node.meta, tag);
    let detail = match node.meta.remove(&claim_key(tag)) {
        Some(owner) => format!("no longer claimed by {owner}"),
        None if node.meta.len() < pairs => "without its record of the ports in use".into(),
        None => return None,
    };
    Some(NodeStep::put(Shard::BASE, Action::Update, node, detail))
}
