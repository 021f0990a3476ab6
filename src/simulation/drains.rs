//! Drains of a whole cluster, and of one app.

use super::{
    Verdict,
    catalog::Entry,
    cluster::{Cluster, OTHER_APPS},
    ensure,
    faults::Fault,
    world::World,
};
use crate::fixtures::text;

const MARK: &str = "catalog-sync-drain-";

/// Each node of the cluster that has a mark, with its tag.
fn marks(cluster: &Cluster, world: &World) -> Vec<(String, String)> {
    let (state, mut marks) = (world.consul.state(), Vec::new());
    for node in state.catalog.nodes().into_iter().filter(|node| text(&node["Node"]).starts_with(cluster.name)) {
        let tags = node["Meta"].as_object().into_iter().flatten().filter_map(|(key, _)| key.strip_prefix(MARK));
        marks.extend(tags.map(|tag| (text(&node["Node"]).to_owned(), tag.to_owned())));
    }
    marks
}

/// Begins or ends a drain.
pub fn change(world: &mut World, place: usize) {
    if world.rng.bool() {
        let (name, cluster) = (world.rng.choice(OTHER_APPS).unwrap(), &mut world.clusters[place]);
        cluster.apps.entry(name).and_modify(|app| app.drains = !app.drains);
        cluster.apply(name);
        let line = format!("{} has {name} as {:?}", cluster.name, cluster.apps.get(name));
        return world.note(line);
    }
    let cluster = &world.clusters[place];
    let has_node = world.consul.state().catalog.node_services(&cluster.node())["Node"]["Meta"].is_object();
    let drains = !cluster.drains && has_node;
    for (node, tag) in marks(cluster, world) {
        world.consul.set_drain_mark(&node, &tag, false);
    }
    if drains {
        world.consul.set_drain_mark(&cluster.node(), cluster.flags.tag, true);
    }
    world.note(format!("{} drains: {drains}", cluster.name));
    world.clusters[place].drains = drains;
}

fn is_silent(entry: &Entry, world: &World) -> bool {
    let Some(tag) = entry.tags.first() else { return false };
    let key = format!("catalog-sync/heartbeat/{}/{tag}", entry.base_node());
    world.consul.state().catalog.keys.starting_with(&key).iter().any(|key| key["Session"].is_null())
}

/// Once things are calm, each instance drains as it is asked to, and gives way just if a better one passes.
pub fn check(place: usize, world: &World) -> Verdict {
    let cluster = &world.clusters[place];
    let is_marked = marks(cluster, world).contains(&(cluster.node(), cluster.flags.tag.into()));
    ensure!(is_marked == cluster.drains || world.was_restored, "the drain's mark is set: {is_marked}");
    if world.faults.iter().any(|(fault, _)| matches!(fault, Fault::ConsulRefuses(at, _) if *at == place)) {
        return Ok(());
    }
    for entry in world.entries.iter().filter(|entry| cluster.owns(entry)) {
        let app = cluster.exported().find(|(name, _)| *name == cluster.app_of[&entry.address]).map(|(_, app)| app);
        let is_followed = !cluster.has_had_typo && app.is_some_and(|app| app.mistake.is_none());
        let is_asked = is_marked || app.is_some_and(|app| app.drains);
        ensure!(entry.is_draining == is_asked || !is_marked && !is_followed, "{entry:?} is wrong to drain or not to");

        let is_better = |one: &&Entry| one.stands_in_for(entry) && !one.is_draining && !is_silent(one, world);
        let better: Vec<_> = world.entries.iter().filter(is_better).collect();
        ensure!(!entry.is_drained || entry.is_draining && !better.is_empty(), "{entry:?} gives way to nothing");
        // One of its own cluster's counts only while a Service speaks for it.
        let has_to = entry.is_draining && better.iter().any(|one| !cluster.owns(one));
        ensure!(entry.is_drained || !has_to, "{entry:?} doesn't give way to {better:?}");
    }
    Ok(())
}
