//! Many pods with a readiness gate, of which a few more start.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::manifest::{self, Manifest};
use lab::{Consul, ConsulOptions, ConsulTls, Kubernetes, Product, eventually_within, items, text};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::sample;
use crate::import_watch::watch_new_namespace;
use crate::options::Options;
use crate::report::{Report, real};
use crate::workload::{address, concurrently};

const AFTERMATH: Duration = Duration::from_secs(10);

pub fn run(options: &Options, report: &mut Report) {
    let (cluster, opened) = (&Kubernetes::start(), Arc::<Mutex<HashMap<String, Instant>>>::default());
    let notes = opened.clone();
    let namespace = &watch_new_namespace(cluster, "Pod", move |pod, at| {
        let is_ours = |one: &Value| one["type"] == "catalog-sync/registered" && one["status"] == "True";
        if items(&pod["status"]["conditions"]).iter().any(is_ours) {
            notes.lock().entry(text(&pod["metadata"]["name"]).to_owned()).or_insert(at);
        }
    });
    // The first pods of each turn are those that start. The others only wait for the sync.
    let (total, starting) = (options.services * options.pods, 2 * options.samples);
    let app = |pod: usize| format!("svc-{}", pod % options.services);
    concurrently(&(0..total).collect::<Vec<_>>(), |&pod| {
        let manifest = manifest::gated_pod(namespace, &format!("pod-{pod}"), &address(pod)).label("app", &app(pod));
        cluster.create(&if pod < starting { manifest } else { manifest.with(&manifest::containers_ready()) });
    });
    concurrently(&(0..options.services).collect::<Vec<_>>(), |&service| {
        let pods: Vec<_> =
            (service..total).step_by(options.services).map(|pod| manifest::endpoint(&address(pod), false)).collect();
        cluster.create(&manifest::slice(namespace, &app(service), &pods));
        cluster.create(
            &manifest::headless_service(namespace, &app(service)).spec(&json!({"selector": {"app": app(service)}})),
        );
    });
    let lags = |first: usize, open: &(dyn Fn(&str) + Sync)| {
        sample(options.samples, options.gap, |index| {
            let (name, start) = (format!("pod-{}", first + index), Instant::now());
            cluster.patch("Pod", namespace, &name, &manifest::containers_ready());
            open(&name);
            while !opened.lock().contains_key(&name) && start.elapsed() < options.patience {
                sleep(Duration::from_millis(50));
            }
            opened.lock().get(&name).map(|at| *at - start)
        })
    };
    let subject = "Gates: containers ready, to gate open";
    sleep(AFTERMATH);
    let mut open = manifest::containers_ready();
    open["status"]["conditions"][1] = json!({"type": "catalog-sync/registered", "status": "True"});
    let floor = lags(0, &|name| _ = cluster.patch("Pod", namespace, name, &open));
    report.column("floor".into()).lags(subject, floor, &[50, 100]);

    let column = &mut report.column("catalog-sync".into());
    let start = |flag: &str| {
        let consul = Consul::start(ConsulOptions::default().with_tls(ConsulTls::On));
        let flags = ["-to-k8s=false", &format!("-allow-k8s-namespace={namespace}"), flag];
        (Product::new(&options.binary, &cluster.kubeconfig(), &consul).flags(&flags).start_ready(), consul)
    };
    let without = {
        let (daemon, _consul) = start("-readiness-gates=false");
        let is_done = || daemon.status()["counts"]["instances"] == total;
        eventually_within(options.patience, "all is exported", is_done);
        sleep(AFTERMATH);
        daemon.peak_resident_kib()
    };
    let (daemon, _consul) = start("-readiness-gates");
    let took =
        eventually_within(options.patience, "all gates are open", || opened.lock().len() >= total - options.samples);
    column.seconds("Gates: first sync, until all are open, s", Some(took));
    sleep(AFTERMATH);
    column.lags(subject, lags(options.samples, &|_| {}), &[50, 100]);
    column.record(
        "Gates: more peak memory than without, MiB",
        (real(daemon.peak_resident_kib()) - real(without)) / 1024.0,
    );
}
