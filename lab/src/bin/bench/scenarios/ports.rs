//! The first export of instances with `Ports`, which no transaction takes.

use std::time::Instant;

use lab::{Consul, ConsulOptions, Kubernetes, Product, eventually_within};
use serde_json::json;

use crate::by_hand;
use crate::options::Options;
use crate::report::Report;
use crate::workload::{App, concurrently};

pub fn run(options: &Options, report: &mut Report) {
    let (cluster, subject) = (Kubernetes::start(), "Ports: first sync, s");
    let apps = App::many(options.services, options.pods);
    concurrently(&apps, |app| app.create(&cluster));
    let pods: Vec<_> = apps.iter().flat_map(|app| app.pods.clone().map(move |pod| (app, pod))).collect();

    let (consul, start) = (Consul::start(ConsulOptions::default()), Instant::now());
    concurrently(&pods, |&(app, pod)| {
        let mut instance = by_hand::instance(app, pod);
        instance["Port"] = 0.into();
        instance["Ports"] = json!([{"Name": "http", "Port": 8080, "Default": true}]);
        let check = by_hand::check("node-0", "passing", app, pod);
        let body = json!({"Node": "node-0", "Address": "127.0.0.1", "SkipNodeUpdate": true, "Service": instance, "Check": check});
        consul.api.put("/v1/catalog/register", &body);
    });
    report.column("floor".into()).seconds(subject, Some(start.elapsed()));
    drop(consul);

    let consul = Consul::start(ConsulOptions::default());
    let flags = ["-to-k8s=false", "-allow-k8s-namespace=default", "-consul-multiport"];
    let (product, start) =
        (Product::new(&options.binary, &cluster.kubeconfig(), &consul).flags(&flags), Instant::now());
    let daemon = product.start_ready();
    let is_done = || daemon.status()["counts"]["instances"].as_u64() >= Some(pods.len() as u64);
    eventually_within(options.patience, "all is exported", is_done);
    report.column("catalog-sync".into()).seconds(subject, Some(start.elapsed()));
}
