//! What people and controllers do: deploy, scale, annotate, mistype and roll out.

use std::time::Duration;

use serde_json::json;

use super::{
    Verdict,
    cluster::{Cluster, INTRUDER, OTHER_APPS, ROLES, STEADY_APPS, Typo, declared_tag},
    drains, faults, gates, sources,
    world::{OTHER_SERVICES, World},
};
use crate::fixtures::{service, slice};

const MISTAKES: [(&str, &str); 4] =
    [("name", " "), ("catalog-sync/address", "podz"), ("port", "rcp"), ("catalog-sync/adress", "pods")];

pub async fn happen(world: &mut World) -> Verdict {
    let place = world.rng.usize(..2);
    match world.rng.u8(..126) {
        0..2 => intrude(world, place),
        2..24 => change_pods(world, place),
        24..32 => return replace_pods(world, place).await,
        32..42 => annotate(world, place),
        42..49 => remove_apps(world, place),
        49..62 => change_machines(world),
        62..66 => declare(world, place),
        66..77 => return change_flags(world, place).await,
        100..112 => sources::change(world, place),
        112..120 => drains::change(world, place),
        120.. => gates::add_pod(world, place),
        _ => return faults::begin(world, place).await,
    }
    Ok(())
}

fn any_app(world: &mut World) -> &'static str {
    world.rng.choice([&STEADY_APPS[..], &OTHER_APPS, &OTHER_APPS].concat()).unwrap()
}

fn apply(world: &mut World, place: usize, app: &'static str) {
    let cluster = &mut world.clusters[place];
    cluster.apply(app);
    let line = format!("{} has {app} as {:?}", cluster.name, cluster.apps.get(app));
    world.note(line);
}

fn change_pods(world: &mut World, place: usize) {
    let app = any_app(world);
    let (rng, cluster) = (&mut world.rng, &mut world.clusters[place]);
    let pods = &mut cluster.apps.entry(app).or_default().pods;
    match (rng.choice(pods.keys().cloned()), rng.u8(..4)) {
        (Some(pod), 0 | 1) => _ = pods.entry(pod).and_modify(|is_ready| *is_ready = !*is_ready),
        (Some(pod), 2) if pods.len() > 1 || !STEADY_APPS.contains(&app) => _ = pods.remove(&pod),
        _ => _ = cluster.add_pod(app, rng.u8(..4) > 0),
    }
    apply(world, place, app);
}

/// A rolling update: a new pod turns ready, and then the old ones go.
async fn replace_pods(world: &mut World, place: usize) -> Verdict {
    let app = any_app(world);
    let new = world.clusters[place].add_pod(app, false);
    for step in 0..3 {
        let pods = &mut world.clusters[place].apps.entry(app).or_default().pods;
        pods.insert(new.clone(), step > 0);
        pods.retain(|address, _| step < 2 || *address == new);
        apply(world, place, app);
        let pause = Duration::from_millis(world.rng.u64(..20));
        world.wait(pause).await?;
    }
    Ok(())
}

fn annotate(world: &mut World, place: usize) {
    let (rng, cluster) = (&mut world.rng, &mut world.clusters[place]);
    let name = rng.choice(OTHER_APPS).unwrap();
    let Some(app) = cluster.apps.get_mut(name) else { return };
    let old_port = app.port();
    match rng.u8(..6) {
        0 | 1 => app.role = rng.choice(ROLES).unwrap(),
        2 => app.uses_second_port = !app.uses_second_port,
        3 if rng.bool() => app.ignores_tags = !app.ignores_tags,
        3 => app.is_opted_out = !app.is_opted_out,
        _ => app.mistake = if app.mistake.is_some() { None } else { rng.choice(MISTAKES) },
    }
    // A name that turns out to be excluded only later is judged alone, and one name is never held. And beside a
    // Service that makes no sense, a new port is a new instance.
    if cluster.disturbances.had_typo || app.port() != old_port && ["web", "canary"].contains(&name) {
        cluster.disturbances.renamed.insert(name);
    }
    apply(world, place, name);
}

/// Deletes some at once, or scales them to zero.
fn remove_apps(world: &mut World, place: usize) {
    let (count, deletes) = (world.rng.usize(1..6), world.rng.bool());
    for app in world.rng.choose_multiple(OTHER_APPS, count) {
        let apps = &mut world.clusters[place].apps;
        if deletes {
            apps.remove(app);
        }
        apps.entry(app).and_modify(|app| app.pods.clear());
        apply(world, place, app);
    }
}

fn intrude(world: &mut World, place: usize) {
    let cluster = &world.clusters[place];
    let name = cluster.consul_name(world.rng.choice(STEADY_APPS).unwrap());
    let younger = json!({"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"}});
    cluster.kubernetes.put(&service("dev/trial", &[("name", &name)], younger));
    cluster.kubernetes.put(&slice("dev/trial.a", &[INTRUDER]));
    world.note(format!("dev asks for {name} in {}", world.clusters[place].name));
}

fn change_machines(world: &mut World) {
    let service = world.rng.choice(OTHER_SERVICES).unwrap();
    let address = world.rng.choice(world.machines.keys().cloned()).unwrap();
    let mut leaving: Vec<_> = match world.rng.u8(..8) {
        0..3 => {
            let address = world.add_machine(service);
            return world.note(format!("machine {address} joins {service}"));
        }
        3..5 => {
            world.machines.entry(address.clone()).and_modify(|machine| machine.is_passing = !machine.is_passing);
            world.register(&address);
            return world.note(format!("machine {address} changes its health"));
        }
        5..7 => vec![address],
        _ => world.machines.keys().cloned().collect(),
    };
    leaving.retain(|address| OTHER_SERVICES.contains(&world.machines[address].service));
    for address in leaving {
        let service = world.machines.remove(&address).unwrap().service;
        world.register(&address);
        world.note(format!("machine {address} leaves {service}"));
    }
}

fn declare(world: &mut World, place: usize) {
    let name = world.rng.choice(["db", "cache", "web", "m1"]).unwrap();
    let cluster = &mut world.clusters[place];
    // A port without a name leads to each instance's default one.
    let spec = json!({"spec": {"ports": [{"port": 80}]}});
    let annotations =
        [Some(("catalog-sync/import", name)), declared_tag(name).map(|tag| ("catalog-sync/import-tag", tag))];
    let manifest = service(&format!("team/use-{name}"), &annotations.into_iter().flatten().collect::<Vec<_>>(), spec);
    let is_new = !cluster.declared.remove(name);
    if is_new {
        cluster.declared.insert(name);
        cluster.kubernetes.put(&manifest);
    } else {
        cluster.kubernetes.delete(&manifest);
        cluster.disturbances.reshaped.insert(format!("use-{name}"));
    }
    let line = format!("{} declares {:?}", cluster.name, cluster.declared);
    world.note(line);
}

async fn change_flags(world: &mut World, place: usize) -> Verdict {
    let (rng, Cluster { name, flags, disturbances, .. }) = (&mut world.rng, &mut world.clusters[place]);
    match rng.u8(..11) {
        _ if flags.typo.is_some() => flags.typo = None,
        0 => flags.shards = rng.u8(1..5),
        1 => flags.heartbeat = !flags.heartbeat,
        2 => flags.endpoints = !flags.endpoints,
        // Without a limit, a typo does what it says.
        3..7 if flags.limit.is_some() => flags.typo = rng.choice(Typo::ALL),
        // Without a claim, nothing is moved.
        7 if flags.owner.is_some() => flags.node_suffix = if flags.node_suffix.is_empty() { "-new" } else { "" },
        8 if flags.owner.is_some() => flags.tag = if flags.tag == "k8s" { name } else { "k8s" },
        9 => flags.declarations = !flags.declarations,
        _ => {}
    }
    disturbances.had_no_declarations |= !flags.declarations;
    roll_out(world, place).await
}

/// Replaces one replica after the other, whether the new one turns ready or not.
async fn roll_out(world: &mut World, place: usize) -> Verdict {
    let cluster = &mut world.clusters[place];
    cluster.disturbances.had_typo |= cluster.flags.typo.is_some();
    cluster.disturbances.had_aliases |= !cluster.flags.endpoints;
    cluster.has_had_typo |= cluster.flags.typo.is_some();
    cluster.has_been_blind = true;
    let line = format!("{} rolls out {:?}", cluster.name, cluster.flags);
    world.note(line);
    let first = world.rng.usize(..2);
    for replica in [first, 1 - first] {
        if world.clusters[place].is_running[replica] {
            world.clusters[place].replicas[replica].terminate();
            world.wait(Duration::from_secs(1)).await?;
            world.clusters[place].start(replica);
            let pause = Duration::from_millis(world.rng.u64(..5000));
            world.wait(pause).await?;
        }
    }
    Ok(())
}

pub async fn mend_everything(world: &mut World) -> Verdict {
    faults::end_all(world);
    for place in 0..2 {
        if world.clusters[place].flags.typo.take().is_some() {
            roll_out(world, place).await?;
        }
        for name in OTHER_APPS {
            if world.clusters[place].apps.get_mut(name).is_some_and(|app| app.mistake.take().is_some()) {
                apply(world, place, name);
            }
        }
    }
    Ok(())
}
