//! The app that also imports its own name: from the machines and the other cluster, another datacenter and a peer.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Verdict, cluster::Cluster, ensure, faults::Fault, safety::endpoints, world::World};
use crate::{
    fakes::{SiteFault, Written},
    status::Reason,
};

pub const APP: &str = "api";
pub const FAR_SITES: [&str; 2] = ["eu2", "peer:partner"];
const HOME: &str = "dc1";

/// The annotations of `APP`, which then has a selector too.
#[derive(Clone, Debug)]
pub struct Import {
    pub below: Option<&'static str>,
    pub sites: Vec<&'static str>,
}

/// Gives the app other annotations, or changes an instance of a far site.
pub fn change(world: &mut World, place: usize) {
    let rng = &mut world.rng;
    if rng.u8(..3) == 0 {
        let mut sites = [&FAR_SITES[..], &[HOME]].concat();
        rng.shuffle(&mut sites);
        sites.truncate(rng.usize(1..6));
        let cluster = &mut world.clusters[place];
        cluster.import =
            (rng.u8(..8) > 0).then(|| Import { below: [None, Some("1"), Some("2")][rng.usize(..3)], sites });
        cluster.apply(APP);
        let line = format!("{} has {APP} import {:?}", cluster.name, cluster.import);
        return world.note(line);
    }
    let site = rng.usize(..2);
    let (address, passes) =
        (format!("10.{}.100.10{}", 6 + site, rng.u8(..2)), rng.choice([None, Some(true), Some(false)]));
    world.consul.change_site(FAR_SITES[site], |site| match passes.flatten() {
        Some(passes) => _ = site.instances.insert((APP.into(), address.clone()), passes),
        None => _ = site.instances.remove(&(APP.into(), address.clone())),
    });
    world.note(format!("{address} in {} passes: {:?}", FAR_SITES[site], passes.flatten()));
}

pub fn any_fault(world: &mut World) -> Fault {
    let faults = [
        (FAR_SITES[0], SiteFault::Down),
        (FAR_SITES[0], SiteFault::Frozen),
        (FAR_SITES[1], SiteFault::Down),
        (FAR_SITES[1], SiteFault::Terminated),
    ];
    let (site, fault) = world.rng.choice(faults).unwrap();
    Fault::SiteIsOut(site, fault)
}

pub fn is_its_slice(object: &Value) -> bool {
    let metadata = &object["metadata"];
    metadata["namespace"] == "shop" && metadata["labels"]["endpointslice.kubernetes.io/managed-by"] == "catalog-sync"
}

/// No write gives the app one of its own pods, however stale.
pub fn check_write(written: &Written, cluster: &Cluster, world: &World) -> Verdict {
    for (address, ..) in written.after.iter().flat_map(endpoints) {
        // A restore brings back the instances under an earlier node name, before the claim on that is seen.
        let is_own = cluster.app_of.get(&address) == Some(&APP) && !world.was_restored;
        ensure!(!is_own, "{} imported its own pod {address}", cluster.name);
    }
    Ok(())
}

/// Whether each instance passes, by address. `None` if the site can't be read.
fn instances(site: &str, cluster: &Cluster, world: &World) -> Option<BTreeMap<String, bool>> {
    if site == HOME {
        let others = world.entries.iter().filter(|entry| entry.name == APP && !cluster.owns(entry));
        return Some(others.map(|entry| (entry.address.clone(), entry.passes())).collect());
    }
    let site = world.consul.state().sites[site].clone();
    site.fault.is_none().then(|| site.instances.into_iter().map(|((_, address), passes)| (address, passes)).collect())
}

/// Once things are calm, the first source with a passing instance serves or waits.
pub fn check(place: usize, world: &World) -> Verdict {
    let cluster = &world.clusters[place];
    let mut slices = cluster.kubernetes.list("endpointslices");
    slices.retain(is_its_slice);
    let endpoints = slices.iter().flat_map(|slice| slice["endpoints"].as_array().unwrap());
    let state = |endpoint: &Value| {
        let [ready, serving] = ["ready", "serving"].map(|key| endpoint["conditions"][key] == true);
        (endpoint["addresses"][0].as_str().unwrap().to_owned(), (ready, serving))
    };
    let stored: BTreeMap<_, _> = endpoints.map(state).collect();
    let is_held = cluster.reports(Reason::Held, "imports (");
    let (Some(import), Some(app), true) = (&cluster.import, cluster.apps.get(APP), cluster.flags.declarations) else {
        ensure!(stored.is_empty() || is_held, "{APP} has {stored:?} without an import");
        return Ok(());
    };
    let hinders = |(fault, _): &(Fault, _)| matches!(fault, Fault::PolicyRefuses(..) | Fault::DnsIsOut);
    if app.mistake.is_some() || world.faults.iter().any(hinders) {
        return Ok(());
    }

    let sources: Vec<_> = import.sites.iter().map(|site| instances(site, cluster, world)).collect();
    for (site, _) in import.sites.iter().zip(&sources).filter(|(_, source)| source.is_none()) {
        let name = site.trim_start_matches("peer:");
        ensure!(cluster.reports(Reason::Unknown, &format!("{name} can't be read")), "{site} is out, and not reported");
    }
    let readable = || sources.iter().flatten();
    let chosen = match readable().find(|source| source.values().any(|passes| *passes)) {
        Some(working) => working.clone(),
        None if is_held || sources.contains(&None) => {
            let dead =
                readable().flatten().find(|(address, _)| stored.get(*address).is_some_and(|(_, serves)| *serves));
            ensure!(dead.is_none(), "{APP} has {stored:?}, although {dead:?} is dead");
            return Ok(());
        }
        None => readable().find(|source| !source.is_empty()).cloned().unwrap_or_default(),
    };
    let ready_pods = app.pods.values().filter(|is_ready| **is_ready).count();
    let serves = import.below.is_none_or(|below| ready_pods < below.parse().unwrap());
    let wanted: BTreeMap<_, _> =
        chosen.into_iter().map(|(address, passes)| (address, (passes && serves, passes))).collect();
    ensure!(stored == wanted, "{APP} has {stored:?} for {wanted:?}");
    Ok(())
}
