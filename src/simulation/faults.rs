//! What goes wrong by itself: outages, crashes, refusals, restores and other writers.

use std::{mem, time::Duration};

use serde_json::json;
use tokio::time::Instant;

use super::{
    Verdict,
    safety::check_writes,
    sources,
    world::{OTHER_SERVICES, World},
};
use crate::{fakes, fixtures::text};

/// A `usize` is the place of a cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    ConsulIsOut(usize, fakes::Fault),
    /// Requests that hold this word get this status.
    KubernetesFails(usize, &'static str, u16),
    /// Writes in this namespace get this status.
    WritesFail(usize, &'static str, u16),
    ReplicaIsDown(usize, usize),
    /// Consul denies every write of the pod with this address.
    ConsulRefuses(usize, String),
    /// An admission policy keeps this address out of slices.
    PolicyRefuses(usize, String),
    /// ACLs hide this service.
    Hidden(&'static str),
    /// Every look-up of a host name times out.
    DnsIsOut,
    SiteIsOut(&'static str, fakes::SiteFault),
}

impl Fault {
    pub fn holds_back_exports_of(&self, cluster: usize) -> bool {
        matches!(self, Self::ConsulRefuses(place, _) if *place == cluster)
    }

    pub fn holds_back_imports_of(&self, cluster: usize) -> bool {
        matches!(self, Self::WritesFail(place, ..) if *place == cluster)
    }

    /// Whether the sync has to work around it, and not only to wait for its end.
    fn can_last(&self) -> bool {
        !matches!(self, Self::ConsulIsOut(..) | Self::KubernetesFails(..) | Self::WritesFail(_, "", _))
    }
}

pub async fn begin(world: &mut World, place: usize) -> Verdict {
    let of_site = sources::any_fault(world);
    let rng = &mut world.rng;
    let outage = rng.choice([fakes::Fault::Down, fakes::Fault::Frozen, fakes::Fault::NoLeader]).unwrap();
    let cluster = &mut world.clusters[place];
    let faults = match rng.u8(..22) {
        0 => vec![Fault::ConsulIsOut(place, outage)],
        1 => vec![Fault::ConsulIsOut(0, outage), Fault::ConsulIsOut(1, outage)],
        2 | 3 => {
            let word = rng.choice(["/", "leases", "endpointslices", "services"]).unwrap();
            vec![Fault::KubernetesFails(place, word, rng.choice([500, 429]).unwrap())]
        }
        4 => vec![Fault::WritesFail(place, "", 429)],
        5 => vec![Fault::WritesFail(place, rng.choice(["team", "default"]).unwrap(), 500)],
        6 | 7 => vec![Fault::ReplicaIsDown(place, rng.usize(..2))],
        8..11 => vec![Fault::ReplicaIsDown(place, 0), Fault::ReplicaIsDown(place, 1)],
        11 => {
            let address = rng.choice(cluster.app_of.keys().cloned()).unwrap();
            cluster.disturbances.down.insert(cluster.app_of[&address]);
            vec![Fault::ConsulRefuses(place, address)]
        }
        12 => {
            let address = rng.choice(world.machines.keys().cloned()).unwrap();
            world.departures.endpoints.insert((address.clone(), 1));
            vec![Fault::PolicyRefuses(place, address)]
        }
        13 => vec![Fault::Hidden(rng.choice(["cache", "queue"]).unwrap())],
        14 => vec![Fault::DnsIsOut],
        15..18 => vec![of_site],
        _ => return strike_once(world, place).await,
    };
    cluster.has_been_blind = true;
    let lasts = faults.iter().all(Fault::can_last) && rng.u8(..3) == 0;
    let end = (!lasts).then(|| Instant::now() + Duration::from_secs(rng.u64(..60)));
    world.note(format!("begins: {faults:?}"));
    world.faults.extend(faults.into_iter().map(|fault| (fault, end)));
    impose(world);
    Ok(())
}

async fn strike_once(world: &mut World, place: usize) -> Verdict {
    match world.rng.u8(..5) {
        0 => {
            world.note("the next reply to a transaction is lost");
            world.consul.state().loses_next_reply = true;
        }
        1 => {
            world.note("Consul restarts");
            world.consul.restart(|_| {}).await;
        }
        2 if world.clusters.iter().all(|cluster| !cluster.has_had_typo) => return restore(world).await,
        3 => {
            let cluster = &world.clusters[place];
            let mut instances = world.consul.state().catalog.instances();
            instances.retain(|instance| text(&instance["Node"]).starts_with(cluster.name));
            instances.retain(|instance| OTHER_SERVICES.contains(&text(&instance["Service"])));
            if let Some(instance) = world.rng.choice(instances) {
                world.note(format!("somebody deregisters {}", instance["ID"]));
                world.consul.deregister(text(&instance["Node"]), text(&instance["ID"]));
                world.clusters[place].disturbances.down.extend(OTHER_SERVICES);
            }
        }
        _ => {
            let name = world.rng.choice(OTHER_SERVICES).unwrap();
            world.note(format!("somebody deletes the import {name} in {}", world.clusters[place].name));
            let import = json!({"kind": "Service", "metadata": {"namespace": "default", "name": name}});
            world.clusters[place].kubernetes.delete(&import);
            world.departures.names.insert(name.into());
        }
    }
    Ok(())
}

/// Goes back to the last calm. The machines' agents then register what has changed since.
async fn restore(world: &mut World) -> Verdict {
    world.consul.restore_and_move_on(world.snapshot.clone()).await;
    check_writes(world)?;
    world.note("Consul is restored from a snapshot");
    world.was_restored = true;
    for cluster in &mut world.clusters {
        cluster.has_been_blind = true;
        cluster.disturbances.down.extend(cluster.app_of.values());
    }
    world.wait(Duration::from_secs(2)).await?;
    let restored = world.entries.iter().filter(|entry| entry.node.starts_with("vm-")).map(|entry| &entry.address);
    for address in restored.chain(world.machines.keys()) {
        world.register(address);
    }
    Ok(())
}

pub fn end_those_due(world: &mut World) {
    end(world, |end| end.is_some_and(|end| end <= Instant::now()));
}

pub fn end_outages(world: &mut World) {
    end(world, |end| end.is_some());
}

pub fn end_all(world: &mut World) {
    end(world, |_| true);
}

fn end(world: &mut World, is_over: impl Fn(Option<Instant>) -> bool) {
    let (over, lasting): (Vec<_>, _) = mem::take(&mut world.faults).into_iter().partition(|(_, end)| is_over(*end));
    world.faults = lasting;
    if !over.is_empty() {
        world.note(format!("ends: {:?}", over.iter().map(|(fault, _)| fault).collect::<Vec<_>>()));
        impose(world);
    }
}

/// Makes the servers and the replicas suffer just the present faults.
fn impose(world: &mut World) {
    world.update_dns();
    let faults: Vec<_> = world.faults.iter().map(|(fault, _)| fault.clone()).collect();
    {
        let consul = &mut *world.consul.state();
        (consul.faults, consul.denied, consul.acl.hidden) = Default::default();
        for fault in &faults {
            match fault {
                Fault::ConsulIsOut(place, how) => _ = consul.faults.insert(world.clusters[*place].server, *how),
                Fault::ConsulRefuses(_, address) => consul.denied.push(address.clone()),
                Fault::Hidden(service) => consul.acl.hidden.push((*service).into()),
                _ => {}
            }
        }
    }
    for site in sources::FAR_SITES {
        let fault = faults.iter().find_map(|fault| match fault {
            Fault::SiteIsOut(name, how) if *name == site => Some(*how),
            _ => None,
        });
        if world.consul.state().sites[site].fault != fault {
            world.consul.change_site(site, |site| site.fault = fault);
        }
    }
    for (place, cluster) in world.clusters.iter_mut().enumerate() {
        for replica in 0..2 {
            match (cluster.is_running[replica], faults.contains(&Fault::ReplicaIsDown(place, replica))) {
                (true, true) => cluster.crash(replica),
                (false, false) => cluster.start(replica),
                _ => {}
            }
        }
        let refused = faults.iter().filter_map(|fault| match fault {
            Fault::PolicyRefuses(at, address) if *at == place => Some(address.clone()),
            _ => None,
        });
        cluster.kubernetes.state().refused = refused.collect();
        let faults = faults.clone();
        cluster.kubernetes.judge(move |request| faults.iter().find_map(|fault| status_of(request, place, fault)));
    }
}

fn status_of(request: &str, cluster: usize, fault: &Fault) -> Option<u16> {
    let is_import =
        !request.starts_with("GET") && ["/services", "/endpointslices"].iter().any(|at| request.contains(at));
    match *fault {
        Fault::KubernetesFails(place, word, status) if place == cluster && request.contains(word) => Some(status),
        Fault::WritesFail(place, namespace, status) if place == cluster && is_import => {
            request.contains(&format!("/namespaces/{namespace}")).then_some(status)
        }
        _ => None,
    }
}
