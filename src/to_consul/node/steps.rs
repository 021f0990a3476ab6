//! Plans for the Consul nodes themselves: making them, marking them, and dropping shards out of use.

use compact_str::format_compact;

use crate::{
    catalog::{NodeStore, Op, SHARD_META, SOURCE_META, Shard},
    consul::{Check, Node, Write},
    status::{Action, Change, Condition, Diagnosis, Reason, Side, Subject},
    to_consul::config::Rules,
};

/// From about here on, Consul's work for each write to a node shows.
const LARGE_NODE: usize = 5000;

/// A write to a node itself. It goes into a transaction of its own.
pub struct NodeStep {
    pub op: Op,
    pub change: Change,
}

impl NodeStep {
    pub fn put(shard: Shard, action: Action, node: Node, detail: String) -> Self {
        Self { change: change(action, &node, detail), op: Op { shard, write: Write::PutNode(Box::new(node)) } }
    }

    pub fn remove(shard: Shard, node: &Node) -> Self {
        let write = Write::DeleteNode(Box::new(node.clone()));
        Self { change: change(Action::Remove, node, "an empty node".into()), op: Op { shard, write } }
    }
}

fn change(action: Action, node: &Node, detail: String) -> Change {
    let id = format_compact!("node/{}", node.name);
    Change { side: Side::Consul, action, name: "".into(), id, detail, fields: Vec::new() }
}

pub fn new_node(shard: Shard, rules: &Rules) -> Node {
    let mut meta = vec![(SOURCE_META.0.to_owned(), SOURCE_META.1.to_owned())];
    if shard != Shard::BASE {
        meta.push((SHARD_META.to_owned(), rules.node.0.to_lowercase()));
    }
    Node {
        name: rules.node.of(shard),
        address: rules.node_address.into(),
        meta: meta.into_iter().collect(),
        ..Node::default()
    }
}

/// A node is made when the first instance needs it. One that exists is left as it is.
pub fn create_node(shard: Shard, nodes: &NodeStore, rules: &Rules) -> Option<NodeStep> {
    nodes
        .record(shard)
        .is_none()
        .then(|| NodeStep::put(shard, Action::Create, new_node(shard, rules), "a node for exports".into()))
}

/// Puts the marks back on shards in use whose meta somebody has overwritten.
pub fn remark_shards(nodes: &NodeStore, rules: &Rules) -> Vec<NodeStep> {
    let remark = |shard| {
        let mut node = nodes.record(shard).filter(|node| !node.meta.contains_key(SHARD_META))?.clone();
        node.meta.extend(new_node(shard, rules).meta);
        nodes
            .instances_on(shard)
            .any(|instance| nodes.is_ours(shard, instance))
            .then(|| NodeStep::put(shard, Action::Update, node, "marked as a shard again".into()))
    };
    nodes
        .sizes()
        .map(|(shard, _)| shard)
        .filter(|shard| *shard != Shard::BASE && !shard.is_former())
        .filter_map(remark)
        .collect()
}

/// An agent has this check on its own node.
pub fn agents_node<'a>(name: &str, mut checks: impl Iterator<Item = &'a Check>) -> Option<Diagnosis> {
    checks.any(|check| check.id == "serfHealth").then(|| {
        Diagnosis::new(format!("{name} belongs to a Consul agent, which removes every instance that it doesn't know"))
            .with_fix("set -consul-node-name to a name that no agent has")
    })
}

/// What is wrong with the nodes themselves.
pub fn node_conditions(nodes: &NodeStore, rules: &Rules) -> Vec<Condition> {
    let agent = agents_node(&rules.node.0, nodes.node_checks(Shard::BASE).iter());
    let taken = agent.map(|why| Condition::new(Subject::ConsulNode(rules.node.0.clone()), Reason::Taken, why));
    taken.into_iter().chain(suggest_shards(nodes, rules)).collect()
}

/// Empty shards beyond the configured number, and those under an earlier node name.
pub fn surplus_shards(nodes: &NodeStore, rules: &Rules) -> Vec<NodeStep> {
    let removal = |shard| {
        // One whose meta somebody has overwritten is known by our having emptied it.
        let was_emptied =
            |node: &Node| !node.meta.contains_key(SOURCE_META.0) && nodes.writes(shard) > 0 && !shard.is_former();
        let node = nodes.record(shard).filter(|node| node.meta.contains_key(SHARD_META) || was_emptied(node))?;
        // Deleting a node deletes whatever is on it.
        nodes.is_vacant(shard).then(|| NodeStep::remove(shard, node))
    };
    nodes.sizes().map(|(shard, _)| shard).filter(|shard| shard.0 >= rules.shards).filter_map(removal).collect()
}

fn suggest_shards(nodes: &NodeStore, rules: &Rules) -> Option<Condition> {
    // No number of shards splits a single service.
    let crowded = nodes.sizes().any(|(_, size)| size > LARGE_NODE) && nodes.names().count() > usize::from(rules.shards);
    let cause = format!("a node holds more than {LARGE_NODE} instances, which makes Consul's writes slow");
    let diagnosis = Diagnosis::new(cause).with_fix("raise -consul-node-shards until each holds a few hundred");
    crowded.then(|| Condition::new(Subject::ConsulNode(rules.node.0.clone()), Reason::Degraded, diagnosis))
}
