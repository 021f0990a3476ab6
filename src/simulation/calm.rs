//! What has to hold once things are calm: both sides equal the model, or the difference is reported.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    QUIET, Verdict,
    catalog::{Entry, address_of},
    cluster::{App, Cluster, STEADY_APPS, Typo, WRONG_PREFIX, declared_tag},
    drains, ensure,
    faults::Fault,
    gates,
    safety::endpoints,
    sources,
    world::{TAKEN_NAME, World},
};
use crate::{
    fakes::Harness,
    fixtures::{ready_of, text},
    status::Reason,
};

const HELD_EXPORTS: &str = "exported names";
const HELD_IMPORTS: &str = "imports (";

/// A hold of imports ends by itself, and one of exports may shrink with the next periodic list.
pub async fn expect_quiet(world: &mut World) -> Verdict {
    for (phrase, time) in [("for up to", QUIET * 8), (HELD_EXPORTS, QUIET * 2)] {
        if world.clusters.iter().any(|cluster| cluster.reports(Reason::Held, phrase)) {
            world.wait(time).await?;
        }
    }
    // A gate that a lasting fault keeps shut times out whenever its time is up.
    let writes = |world: &World| world.writes() - world.clusters.iter().map(gates::timed_out).sum::<usize>();
    let before = writes(world);
    world.wait(QUIET).await?;
    ensure!(writes(world) == before, "something is still written after the calm");
    Ok(())
}

pub fn check(world: &World) -> Verdict {
    for (place, cluster) in world.clusters.iter().enumerate() {
        let side = Side { world, cluster, place };
        let outcome = if cluster.is_alive() { side.check_alive() } else { side.check_silent() };
        outcome.map_err(|why| format!("in {}, {why}", cluster.name))?;
    }
    Ok(())
}

struct Side<'a> {
    world: &'a World,
    cluster: &'a Cluster,
    place: usize,
}

impl Side<'_> {
    fn has(&self, fault: &Fault) -> bool {
        self.world.faults.iter().any(|(present, _)| present == fault)
    }

    fn own(&self) -> impl Iterator<Item = &Entry> {
        self.world.entries.iter().filter(|entry| self.cluster.owns(entry))
    }

    fn heartbeats(&self) -> Vec<Value> {
        let key = format!("catalog-sync/heartbeat/{}", self.cluster.name);
        self.world.consul.state().catalog.keys.starting_with(&key).into_iter().cloned().collect()
    }

    fn check_alive(&self) -> Verdict {
        let cluster = self.cluster;
        self.check_health()?;
        self.check_exports()?;
        self.check_imports()?;
        self.check_declared()?;
        self.check_ready_conditions()?;
        sources::check(self.place, self.world)?;
        drains::check(self.place, self.world)?;
        gates::check(self.place, self.world)?;
        let beats: Vec<_> = self.heartbeats().iter().map(|key| key["Session"].is_string()).collect();
        // A key that a restore has brought back is removed only once a watcher acts on it.
        let is_restored = self.world.was_restored && !cluster.flags.heartbeat;
        ensure!(
            is_restored || beats == cluster.flags.heartbeat.then_some(true).as_slice(),
            "the heartbeat's session is {beats:?}"
        );
        ensure!(!cluster.reports(Reason::Fight, ""), "a fight is reported");
        ensure!(self.world.was_restored || !cluster.reports(Reason::Unknown, "restored"), "a restore is reported");
        let is_ready = cluster.running().all(Harness::is_ready);
        ensure!(is_ready || cluster.reports(Reason::Held, ""), "a replica is not ready");
        Ok(())
    }

    /// With a watcher, each instance gives way just if a better one passes.
    fn check_silent(&self) -> Verdict {
        let other = &self.world.clusters[1 - self.place];
        let Some(heartbeat) = self.heartbeats().pop().filter(|_| other.is_alive() && other.flags.heartbeat) else {
            return Ok(());
        };
        ensure!(heartbeat["Session"].is_null(), "the heartbeat outlives its cluster");
        ensure!(other.reports(Reason::Silent, self.cluster.name), "the silence is not reported");
        let speaks_for =
            |entry: &&Entry| text(&heartbeat["Key"]).ends_with(&format!("/{}/{}", entry.base_node(), entry.tags[0]));
        let is_writable = |entry: &&Entry| !self.has(&Fault::ConsulRefuses(self.place, entry.address.clone()));
        for entry in self.own().filter(speaks_for).filter(is_writable) {
            let mut rivals = self.world.entries.iter().filter(|one| !self.cluster.owns(one));
            let has_better = rivals.any(|one| one.stands_in_for(entry) && !one.is_draining);
            ensure!(has_better || !entry.is_drained, "{entry:?} is left drained");
            ensure!(entry.gives_way == has_better, "{entry:?} is wrong to give way or not to");
        }
        Ok(())
    }

    /// No hold, mistake or refusal of another write keeps a dead address passing, or a live one critical.
    fn check_health(&self) -> Verdict {
        let cluster = self.cluster;
        for entry in self.own().filter(|entry| !self.has(&Fault::ConsulRefuses(self.place, entry.address.clone()))) {
            let app = cluster.app_of[&entry.address];
            // A held name whose Service is gone has nothing to follow.
            let is_followed = cluster
                .exported()
                .any(|(name, one)| name == app && (one.port() == entry.port || one.mistake.is_some()));
            // Nor has one whose only link to its Service was the annotation that is now blank.
            let is_lost =
                app == "canary" && cluster.reports(Reason::Unknown, "canary") && cluster.reports(Reason::Held, "");
            if is_followed && !is_lost {
                let is_ready = cluster.pod(&entry.address) == Some(true);
                let shows = entry.is_ready && !entry.gives_way;
                ensure!(shows == is_ready, "{entry:?} doesn't show its pod, whose readiness is {is_ready}");
            }
        }
        Ok(())
    }

    fn check_exports(&self) -> Verdict {
        let cluster = self.cluster;
        let mut wanted = BTreeSet::new();
        for (name, app) in cluster.exported() {
            let tags: Vec<_> = [cluster.flags.tag].into_iter().chain(app.role).map(String::from).collect();
            let instance = |pod: &String| {
                (cluster.consul_name(name), pod.clone(), cluster.node(), app.port(), tags.clone(), app.ignores_tags)
            };
            wanted.extend(app.pods.keys().map(instance));
        }
        let stored = self.own().map(|one| {
            (
                one.name.clone(),
                one.address.clone(),
                one.base_node().into(),
                one.port,
                one.tags.clone(),
                one.ignores_tags,
            )
        });
        let stored: Vec<_> = stored.collect();
        let count = stored.len();
        let stored: BTreeSet<_> = stored.into_iter().collect();
        ensure!(stored.len() == count, "an instance is there twice");
        for difference in wanted.symmetric_difference(&stored) {
            let (name, address, ..) = difference;
            let state = if wanted.contains(difference) { "missing" } else { "surplus" };
            ensure!(self.explains_export(name, address), "{difference:?} is {state}, and no report explains that");
        }
        Ok(())
    }

    fn explains_export(&self, name: &str, address: &str) -> bool {
        let cluster = self.cluster;
        let app = cluster.app_of[address];
        let is_unmoved = self.own().any(|one| one.address == address && one.base_node() != cluster.node());
        let is_refused = |(fault, _): &(Fault, _)| match fault {
            // A name moves to another node as a whole.
            Fault::ConsulRefuses(place, refused) if *place == self.place => {
                refused == address || is_unmoved && cluster.consul_name(cluster.app_of[refused]) == name
            }
            _ => false,
        };
        if self.world.faults.iter().any(is_refused) && cluster.reports(Reason::Refused, "") {
            return true;
        }
        let is_mistaken = |(other, one): (&str, &App)| {
            let could_be_its = cluster.consul_name(other) == cluster.consul_name(app);
            could_be_its && one.mistake.is_some() && cluster.reports(Reason::Unknown, other)
        };
        if cluster.exported().any(is_mistaken) {
            return true;
        }
        if !cluster.reports(Reason::Held, HELD_EXPORTS) {
            return false;
        }
        let is_stored = |name: &str| self.own().any(|entry| entry.name == name);
        if cluster.flags.typo.is_some_and(Typo::is_of_exports) {
            // What is held follows its Service. Only what is new since the typo may be missing, or under its name.
            let right_name = cluster.consul_name(app);
            let is_followed = cluster.exported().any(|(name, _)| name == app) && is_stored(&right_name);
            return !(is_followed && STEADY_APPS.contains(&app));
        }
        // Names that were made under a wrong prefix are held in turn, if they are many.
        if name.starts_with(WRONG_PREFIX) || is_stored(&format!("{WRONG_PREFIX}{name}")) {
            return true;
        }
        let is_deleted = cluster.exported().all(|(other, _)| cluster.consul_name(other) != name);
        is_deleted && cluster.has_been_blind && (cluster.flags.owner != Some("auto") || cluster.has_had_typo)
    }

    fn endpoints_of(&self, namespace: &str, service: &str) -> BTreeSet<(String, u64, bool)> {
        let mut slices = self.cluster.kubernetes.list("endpointslices");
        slices.retain(|slice| slice["metadata"]["namespace"] == namespace);
        slices.retain(|slice| slice["metadata"]["labels"]["kubernetes.io/service-name"] == service);
        slices.iter().flat_map(endpoints).collect()
    }

    /// Whether a fault that lasts keeps this name from being written in this namespace, and is reported.
    fn explains_import(&self, namespace: &'static str, name: &str) -> bool {
        let is_hidden =
            self.world.faults.iter().any(|(fault, _)| matches!(fault, Fault::Hidden(hidden) if *hidden == name));
        is_hidden
            || self.has(&Fault::WritesFail(self.place, namespace, 500)) && self.cluster.reports(Reason::Refused, "")
    }

    fn check_endpoints(&self, namespace: &str, service: &str, name: &str) -> Verdict {
        let stored = self.endpoints_of(namespace, service);
        let is_chosen = |one: &&Entry| namespace != "team" || declared_tag(name).is_none_or(|tag| one.has_tag(tag));
        let is_unresolved = |one: &&Entry| {
            let is_stored = stored.iter().any(|(address, ..)| *address == one.address);
            one.has_host_name && !is_stored && self.is_unresolved(service)
        };
        let instances = self.world.entries.iter().filter(|entry| entry.name == name).filter(is_chosen);
        let instances = instances.filter(|one| !is_unresolved(one));
        let wanted: BTreeSet<_> = instances.map(|one| (one.address.clone(), one.port, one.passes())).collect();
        if wanted.is_empty() && self.cluster.reports(Reason::Held, HELD_IMPORTS) {
            return Ok(());
        }
        let is_stuck = wanted.iter().chain(&stored).any(|(address, ..)| self.policy_refuses(address))
            && self.cluster.reports(Reason::Refused, service);
        for (address, ..) in wanted.symmetric_difference(&stored) {
            let is_excused = is_stuck && (self.policy_refuses(address) || self.needs_refused(&wanted));
            ensure!(is_excused, "{namespace}/{service} has {stored:?} for {wanted:?}");
        }
        let has_ready_machine = |endpoints: &BTreeSet<_>| endpoints.iter().any(|one| matches!(one, (_, 1, true)));
        ensure!(has_ready_machine(&wanted) || !has_ready_machine(&stored), "{namespace}/{service} has a dead slice");
        Ok(())
    }

    fn is_unresolved(&self, service: &str) -> bool {
        self.world.is_dns_out() && self.cluster.reports(Reason::Degraded, &format!("{service}: host names"))
    }

    /// One passing host name is an alias. So is a service whose ready instances have yet to resolve.
    fn may_be_alias(&self, name: &str, target: &str, instances: &[&Entry]) -> bool {
        let is_target = |one: &&Entry| one.passes() && one.address == address_of(target);
        if let [only] = instances
            && is_target(only)
        {
            return true;
        }
        let is_live = instances.iter().any(is_target) || target.ends_with(".service.consul");
        is_live && self.is_unresolved(name) && instances.iter().all(|one| one.has_host_name || !one.passes())
    }

    fn policy_refuses(&self, address: &str) -> bool {
        self.has(&Fault::PolicyRefuses(self.place, address.into()))
    }

    /// Whether the machines' slice could only be written without all that pass. It then stays as it is.
    fn needs_refused(&self, wanted: &BTreeSet<(String, u64, bool)>) -> bool {
        let machines = || wanted.iter().filter(|(_, port, _)| *port == 1);
        let any_passes = machines().any(|(.., passes)| *passes);
        let mut needed = machines().filter(|(.., passes)| *passes || !any_passes);
        needed.all(|(address, ..)| self.policy_refuses(address))
    }

    fn check_imports(&self) -> Verdict {
        let cluster = self.cluster;
        let mut services = cluster.kubernetes.list("services");
        services.retain(|service| service["metadata"]["namespace"] == "default");
        let import = |name: &str| services.iter().find(|service| service["metadata"]["name"] == name);
        let listed = self.world.entries.iter().map(|entry| entry.name.as_str());
        let mut names: BTreeSet<_> = listed.chain(services.iter().map(|one| text(&one["metadata"]["name"]))).collect();
        names.retain(|name| *name != TAKEN_NAME && !self.explains_import("default", name));
        let (is_holding, has_typo) = (cluster.reports(Reason::Held, HELD_IMPORTS), cluster.flags.typo.is_some());
        for name in names {
            let instances: Vec<_> = self.world.entries.iter().filter(|entry| entry.name == name).collect();
            let is_exported = cluster.exported().any(|(app, _)| cluster.consul_name(app) == name);
            let Some(import) = import(name) else {
                // A former tag counts as ours for as long as a refusal or a mistake keeps an instance on it.
                let mut own_tags = self.own().map(|entry| entry.tags[0].as_str()).chain([cluster.flags.tag]);
                let is_own = own_tags.any(|tag| instances.iter().any(|entry| entry.has_tag(tag)));
                let waits = is_holding && (has_typo || import(&format!("{WRONG_PREFIX}{name}")).is_some());
                ensure!(is_own || waits, "{name} is not imported");
                continue;
            };
            if name.starts_with(WRONG_PREFIX) && cluster.has_had_typo && instances.is_empty() {
                ensure!(is_holding || has_typo, "{name} is left over from a typo");
                continue;
            }
            ensure!(!instances.is_empty() || is_exported || is_holding || has_typo, "the import {name} is surplus");
            if let Some(target) = import["spec"]["externalName"].as_str() {
                // An alias stays one until all its slices are written.
                if cluster.flags.endpoints && cluster.reports(Reason::Refused, name) {
                    continue;
                }
                let is_excused = instances.is_empty() || is_holding || self.may_be_alias(name, target, &instances);
                ensure!(!cluster.flags.endpoints || is_excused, "{name} has no endpoints");
                // A hold can begin between an alias's slices and its change of type. Nothing reads those slices.
                let is_halfway = cluster.flags.endpoints && is_holding;
                ensure!(is_halfway || self.endpoints_of("default", name).is_empty(), "{name} has slices left over");
            } else if !(has_typo && name.starts_with(WRONG_PREFIX)) {
                ensure!(cluster.flags.endpoints || is_holding || instances.is_empty(), "{name} is no ExternalName");
                self.check_endpoints("default", name, name)?;
            }
        }
        Ok(())
    }

    /// A condition that isn't unknown says what the slices hold.
    fn check_ready_conditions(&self) -> Verdict {
        let cluster = self.cluster;
        if !cluster.flags.declarations || self.has(&Fault::WritesFail(self.place, "team", 500)) {
            return Ok(());
        }
        for service in cluster.kubernetes.list("services").iter().filter(|one| one["metadata"]["namespace"] == "team") {
            let (name, (state, message)) = (text(&service["metadata"]["name"]), ready_of(service));
            let has_ready = self.endpoints_of("team", name).iter().any(|(.., is_ready)| *is_ready);
            let is_right = match state.split(' ').next() {
                _ if service["metadata"]["annotations"]["catalog-sync/import"].is_null() => state.is_empty(),
                Some("True") => has_ready,
                Some("False") => !has_ready,
                Some("Unknown") => !self.world.faults.is_empty() || cluster.reports(Reason::Unknown, name),
                _ => cluster.reports(Reason::Held, HELD_IMPORTS),
            };
            ensure!(is_right, "the condition of {name} is `{state}` ({message})");
        }
        Ok(())
    }

    fn check_declared(&self) -> Verdict {
        for name in self.cluster.declared.iter().filter(|name| !self.explains_import("team", name)) {
            let service = format!("use-{name}");
            let is_kept =
                self.cluster.reports(Reason::Held, HELD_IMPORTS) && !self.endpoints_of("team", &service).is_empty();
            if self.cluster.flags.declarations || is_kept {
                self.check_endpoints("team", &service, name)?;
            } else {
                ensure!(self.endpoints_of("team", &service).is_empty(), "{service} is served without the flag");
            }
        }
        Ok(())
    }
}
