//! A cluster is drained, and every one of its services also runs on a machine.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::{Consul, ConsulOptions, ConsulTls, Kubernetes, Product, eventually, items, text};
use serde_json::{Value, json};

use super::sample;
use crate::options::Options;
use crate::report::Report;
use crate::workload::{App, concurrently};

const NODE: &str = "k8s-sync";
const TRANSACTION: usize = 128;
const AFTERMATH: Duration = Duration::from_secs(10);

pub fn run(options: &Options, report: &mut Report) {
    let cluster = Kubernetes::start();
    let apps = App::many(options.services, options.pods);
    concurrently(&apps, |app| app.create(&cluster));
    for contender in ["floor", "catalog-sync"] {
        eprintln!("{contender}:");
        let (consul, column) =
            (&Consul::start(ConsulOptions::default().with_tls(ConsulTls::On)), &mut report.column(contender.into()));
        for app in &apps {
            consul.register_at(&app.name, &app.name, "192.0.2.1", 8080, &[]);
        }
        let product = Product::new(&options.binary, &cluster.kubeconfig(), consul);
        let product = product.flags(&["-to-k8s=false", "-allow-k8s-namespace=default"]);
        // The floor starts from the same instances.
        let mut daemon = product.start_ready();
        eventually("all is exported", || consul.checks(NODE).len() >= options.services * options.pods);
        let is_floor = contender == "floor";
        if is_floor {
            daemon.stop();
        }
        sleep(AFTERMATH);

        let instances = consul.instances(NODE);
        let (instances, start) = (instances.iter().filter(|one| one["Service"] != "kubernetes"), Instant::now());
        if is_floor {
            write(consul, instances.clone().map(marked));
            write(consul, instances.map(|instance| drained("set", instance)));
        } else {
            product.run(&["drain"]).success();
        }
        column.seconds("Drain: until all have given way, s", Some(start.elapsed()));

        sleep(AFTERMATH);
        let lags = sample(options.samples.min(options.services), options.gap, |index| {
            come_back(consul, &apps[index].name, is_floor, options.patience)
        });
        column.lags("Drain: the other side fails, to passing again", lags, &[50, 100]);
    }
}

fn write(consul: &Consul, operations: impl Iterator<Item = Value>) {
    for transaction in operations.collect::<Vec<_>>().chunks(TRANSACTION) {
        consul.api.put("/v1/txn", &transaction.into());
    }
}

fn marked(instance: &Value) -> Value {
    let mut instance = instance.clone();
    instance["Meta"]["catalog-sync-draining"] = "installation".into();
    json!({"Service": {"Verb": "set", "Node": NODE, "Service": instance}})
}

fn drained(verb: &str, instance: &Value) -> Value {
    let (id, check_id) = (&instance["ID"], format!("catalog-sync/drained/{}", text(&instance["ID"])));
    let check = json!({"Node": NODE, "CheckID": check_id, "Name": "Drained", "ServiceID": id, "Status": "critical"});
    json!({"Check": {"Verb": verb, "Check": check}})
}

/// Fails the machine, and waits for a pod to pass.
fn come_back(consul: &Consul, name: &str, is_floor: bool, patience: Duration) -> Option<Duration> {
    let mut pods = consul.health(name);
    pods.retain(|entry| entry["Node"]["Node"] == NODE);
    let (start, mut index) = (Instant::now(), "1".to_owned());
    consul.set_health(name, name, "critical");
    if is_floor {
        write(consul, pods.iter().map(|entry| drained("delete", &entry["Service"])));
    }
    while start.elapsed() < patience {
        let reply = consul.api.send("GET", &format!("/v1/health/service/{name}?passing&wait=1s&index={index}"), None);
        let reply = reply.expect("an answer");
        if items(&reply.json()).iter().any(|entry| entry["Node"]["Node"] == NODE) {
            return Some(start.elapsed());
        }
        reply.header("X-Consul-Index")?.clone_into(&mut index);
    }
    None
}
