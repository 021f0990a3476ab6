//! What no single write may do, at any time.
//!
//! A replica acts on a view that is a moment old. So only what has been steady since the last calm is protected.

use std::{collections::BTreeSet, mem, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Verdict,
    catalog::{Entry, entries},
    cluster::{Cluster, INTRUDER, STEADY_APPS, WRONG_PREFIX},
    ensure, gates, sources,
    world::{STEADY_SERVICES, TAKEN_NAME, World},
};
use crate::{
    fakes::Written,
    fixtures::{merged, text},
};

/// A few slow calls in a row.
const LAG: Duration = Duration::from_secs(8);

/// One transaction, as callers see it.
struct Write<'a> {
    by: &'a Cluster,
    at: Instant,
    before: &'a [Entry],
    after: &'a [Entry],
}

/// Judges everything that has been written since the last call.
pub fn check_writes(world: &mut World) -> Verdict {
    let transactions = mem::take(&mut world.consul.state().transactions);
    for transaction in transactions {
        let (before, after, at) = (entries(&transaction.before), entries(&transaction.after), transaction.at);
        let place = usize::from(transaction.server == world.clusters[1].server);

        world.observe(before.clone(), at);
        world.note_write(at, format!("{} writes to Consul:{}", world.clusters[place].name, describe(&before, &after)));
        let write = Write { by: &world.clusters[place], at, before: &before, after: &after };
        for old in before.iter().filter(|old| !after.contains(old)) {
            write.check_change(old, world)?;
        }
        ensure!(after.iter().all(|new| new.address != INTRUDER), "{} let another namespace join a name", write.by.name);
        write.check_new_names()?;
        world.observe(after, at);
    }
    world.observe_consul();
    for place in 0..2 {
        let writes = mem::take(&mut world.clusters[place].kubernetes.state().writes);
        for written in writes {
            let (verb, object) =
                written.after.as_ref().map_or(("deletes", &written.before), |_| ("writes", &written.after));
            let object = object.as_ref().unwrap();
            let (name, endpoints) = (text(&object["metadata"]["name"]), endpoints(object));
            world.note_write(written.at, format!("{} {verb} {name} {endpoints:?}", world.clusters[place].name));
            if object["kind"] == "Pod" {
                gates::check_write(&written, &world.clusters[place], world)?;
            } else if sources::is_its_slice(object) {
                sources::check_write(&written, &world.clusters[place], world)?;
            } else {
                check_import(&written, place, world)?;
            }
        }
    }
    Ok(())
}

fn describe(before: &[Entry], after: &[Entry]) -> String {
    let gone = before.iter().filter(|old| !after.iter().any(|new| new.is_same_instance(old)));
    let gone = gone.map(|old| format!(" -{}@{}", old.name, old.address));
    let written = after.iter().filter(|new| !before.contains(new)).map(|new| {
        let marks = [
            (!new.is_ready).then_some("(critical)"),
            new.gives_way.then_some("(gives way)"),
            new.is_draining.then_some("(draining)"),
            new.is_drained.then_some("(drained)"),
        ];
        format!(" {}@{}{}", new.name, new.address, marks.into_iter().flatten().collect::<String>())
    });
    gone.chain(written).collect()
}

impl Write<'_> {
    fn check_change(&self, old: &Entry, world: &World) -> Verdict {
        let by = self.by;
        // While it moves to another shard with its `Ports`, an instance is there twice.
        let new = self
            .after
            .iter()
            .filter(|new| new.is_same_instance(old))
            .max_by_key(|new| (new.port == old.port, new.node == old.node));
        let what = format!("{} of {}", old.address, old.name);
        if !by.owns(old) {
            let is_watched = world.clusters.iter().any(|cluster| cluster.owns(old));
            let is_untouched = new.is_some_and(|new| {
                *new == Entry { gives_way: new.gives_way, is_drained: old.is_drained && new.is_drained, ..old.clone() }
            });
            ensure!(is_watched && is_untouched, "{} changed {what}, which is foreign", by.name);
            return self.check_giving_way(old, world);
        }
        if new.is_some_and(|new| new.is_drained && new.tags == old.tags && new.ignores_tags == old.ignores_tags) {
            self.check_giving_way(old, world)?;
        }
        let (app, disturbed) = (by.app_of[&old.address], &by.disturbances);
        let is_revived = old.gives_way && new.is_some_and(Entry::passes);
        let is_long_dead = by.down_since.get(&old.address).is_some_and(|since| *since + LAG < self.at);
        ensure!(!(is_revived && is_long_dead), "{} put the dead pod {what} back", by.name);
        if old.name != by.consul_name(app) || disturbed.renamed.contains(app) {
            return Ok(());
        }
        ensure!(new.is_some() || by.pod(&old.address).is_none(), "{} removed the live pod {what}", by.name);
        let has_failed = old.is_ready && new.is_some_and(|new| !new.is_ready);
        ensure!(!has_failed || disturbed.unready.contains(&old.address), "{} failed the ready pod {what}", by.name);
        let still_serves = self.after.iter().any(|new| new.name == old.name && by.owns(new) && new.is_ready);
        let is_excused = !old.is_ready || disturbed.down.contains(app);
        ensure!(still_serves || is_excused, "{} took the last passing instance, {what}", by.name);
        Ok(())
    }

    /// For a watcher's write, or a drain's: the name and each of its tags must still be found.
    fn check_giving_way(&self, old: &Entry, world: &World) -> Verdict {
        let has_just_failed = world.departures.passing.get(&old.name).is_some_and(|at| *at + LAG > self.at);
        let is_found = self.after.iter().any(|new| new.stands_in_for(old));
        ensure!(!old.passes() || is_found || has_just_failed, "{} of {} gave way to nothing", old.address, old.name);
        Ok(())
    }

    /// While a name is held, its source gets no other.
    fn check_new_names(&self) -> Verdict {
        let names = |entries: &'_ [Entry]| -> BTreeSet<String> {
            entries.iter().filter(|entry| self.by.owns(entry)).map(|entry| entry.name.clone()).collect()
        };
        let before = names(self.before);
        for name in names(self.after).difference(&before).filter_map(|name| name.strip_prefix(WRONG_PREFIX)) {
            let is_steady = STEADY_APPS.iter().any(|app| self.by.consul_name(app) == name);
            ensure!(!is_steady || !before.contains(name), "{} made a new name beside the held {name}", self.by.name);
        }
        Ok(())
    }
}

/// Each address of a slice, with its port and whether it is ready.
pub fn endpoints(slice: &Value) -> BTreeSet<(String, u64, bool)> {
    let port = slice["ports"][0]["port"].as_u64().unwrap_or_default();
    let endpoint =
        |endpoint: &Value| (text(&endpoint["addresses"][0]).into(), port, endpoint["conditions"]["ready"] == true);
    slice["endpoints"].as_array().into_iter().flatten().map(endpoint).collect()
}

fn without_version(part: &Value) -> Value {
    merged(part.clone(), json!({"resourceVersion": ""}))
}

fn check_import(Written { before, after, .. }: &Written, place: usize, world: &World) -> Verdict {
    let (Some(before), cluster) = (before, &world.clusters[place]) else { return Ok(()) };
    let (by, metadata) = (cluster.name, &before["metadata"]);
    let is_service = before["kind"] == "Service";
    let service = text(if is_service { &metadata["name"] } else { &metadata["labels"]["kubernetes.io/service-name"] });
    let is_alike = |after: &Value| {
        ["spec", "metadata"].iter().all(|part| without_version(&after[part]) == without_version(&before[part]))
    };
    let may_have_condition = metadata["namespace"] != "default";
    if is_service && may_have_condition && after.as_ref().is_some_and(is_alike) {
        return Ok(());
    }
    let is_declared = metadata["namespace"] == "team" && !is_service;
    let is_ours = is_declared || metadata["namespace"] == "default" && service != TAKEN_NAME;
    ensure!(is_ours, "{by} changed {}, which is foreign", metadata["name"]);

    let name = service.trim_start_matches("use-");
    let is_listed = world.entries.iter().any(|entry| entry.name == name);
    let is_exposed_to_typo = cluster.disturbances.had_typo && !STEADY_SERVICES.contains(&name);
    if !is_listed || world.departures.names.contains(name) || is_exposed_to_typo || name.starts_with(WRONG_PREFIX) {
        return Ok(());
    }
    ensure!(!is_service || after.is_some(), "{by} deleted the live import {name}");
    let was_off = if is_declared { cluster.disturbances.had_no_declarations } else { cluster.disturbances.had_aliases };
    if is_service || cluster.disturbances.reshaped.contains(service) || was_off {
        return Ok(());
    }
    let kept = after.as_ref().map(endpoints).unwrap_or_default();
    for (address, port, _) in endpoints(before) {
        let is_its = |one: &&Entry| one.name == name && one.address == address && one.port == port;
        // An import with one host name turns into an alias, and loses its slices.
        let is_alias = |one: &Entry| one.has_host_name && !is_declared && after.is_none();
        let is_live = world.entries.iter().filter(is_its).any(|one| !is_alias(one));
        let is_kept = kept.iter().any(|(other, ..)| *other == address);
        let is_excused = world.departures.endpoints.contains(&(address.clone(), port));
        ensure!(is_kept || !is_live || is_excused, "{by} dropped the live endpoint {address} of {service}");
    }
    Ok(())
}
