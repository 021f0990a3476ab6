//! Pods with a readiness gate.

use serde_json::Value;

use super::{
    Verdict,
    cluster::{Cluster, OTHER_APPS, STEADY_APPS, namespace_of},
    ensure,
    world::World,
};
use crate::{
    fakes::Written,
    fixtures::{gate_of, gated_pod, text},
    status::Reason,
};

/// Its containers are ready, and the pod is not.
pub fn add_pod(world: &mut World, place: usize) {
    let (app, cluster) =
        (world.rng.choice([&STEADY_APPS[..], &OTHER_APPS].concat()).unwrap(), &mut world.clusters[place]);
    let is_new_app = !cluster.apps.contains_key(app);
    let address = cluster.add_pod(app, false);
    if is_new_app {
        cluster.disturbances.renamed.insert(app);
    }
    cluster.kubernetes.put(&gated_pod(&format!("{}/pod-{address}", namespace_of(app)), app, &address, true));
    cluster.apply(app);
    let line = format!("{} has the gated pod {address} of {app}", cluster.name);
    world.note(line);
}

fn address(pod: &Value) -> &str {
    text(&pod["status"]["podIP"])
}

/// A gate is never shut again, and opens only for a reason that is true.
pub fn check_write(Written { before, after, .. }: &Written, cluster: &Cluster, world: &World) -> Verdict {
    let (Some(before), Some(pod)) = (before, after) else {
        return Err(format!("{} made or deleted a pod", cluster.name));
    };
    let (gate, address) = (gate_of(pod), address(pod));
    ensure!(gate_of(before)["status"] != "True" || gate["status"] == "True", "the gate of {address} was shut again");
    let has_left = world.departures.endpoints.iter().any(|(other, _)| other == address);
    let is_held = world.entries.iter().any(|entry| entry.address == address) || has_left;
    ensure!(gate["reason"] != "Registered" || is_held, "the gate of {address} opened before Consul had it");
    let is_excused = cluster.has_had_typo || cluster.disturbances.renamed.contains(cluster.app_of[address]);
    ensure!(gate["reason"] != "NothingToWaitFor" || is_excused, "the gate of {address} did not wait");
    Ok(())
}

pub fn timed_out(cluster: &Cluster) -> usize {
    cluster.kubernetes.list("pods").iter().filter(|pod| gate_of(pod)["reason"] == "TimedOut").count()
}

/// Once things are calm, a gate is open, or both it and a problem say why not.
pub fn check(place: usize, world: &World) -> Verdict {
    let cluster = &world.clusters[place];
    let is_hindered = cluster.reports(Reason::Refused, "") || cluster.reports(Reason::Unknown, "");
    for pod in cluster.kubernetes.list("pods") {
        let gate = gate_of(&pod);
        let is_right = match (cluster.flags.gates, text(&gate["status"])) {
            (true, "True") | (false, "") => true,
            (true, "False") => is_hindered && gate["reason"] == "WaitingForConsul",
            _ => false,
        };
        ensure!(is_right, "the gate of {} is {gate}", address(&pod));
    }
    Ok(())
}
