//! Many declared imports, each with three datacenters as its sources.

use std::thread::sleep;
use std::time::Instant;

use lab::manifest::{self, Manifest};
use lab::{Consul, ConsulOptions, ConsulTls, Daemon, Kubernetes, Product};
use serde_json::{Value, json};

use super::endpoints::{AFTERMATH, Machines, name};
use super::sample;
use crate::options::Options;
use crate::report::{Column, Report};
use crate::slice_watch::SliceWatch;
use crate::workload::concurrently;

const DATACENTERS: [&str; 3] = ["dc1", "dc2", "dc3"];

/// One turn: the floor's, or with a daemon catalog-sync's.
struct Turn<'a> {
    options: &'a Options,
    cluster: &'a Kubernetes,
    daemon: Option<Daemon>,
    consuls: [Consul; 3],
    slices: SliceWatch,
}

pub fn run(options: &Options, report: &mut Report) {
    for (name, with_daemon) in [("floor", false), ("catalog-sync", true)] {
        eprintln!("{name}:");
        let cluster = &Kubernetes::start();
        let consuls = Consul::start_datacenters(DATACENTERS, &ConsulOptions::default().with_tls(ConsulTls::On));
        let mut turn = Turn { options, cluster, daemon: None, consuls, slices: SliceWatch::start(cluster) };
        let column = &mut report.column(name.into());
        turn.prepare();
        turn.first_sync(with_daemon, column);
        sleep(AFTERMATH);
        turn.fail_over(column);
        turn.daemon.inspect(|daemon| column.mebibytes("Sources: peak memory, MiB", daemon.peak_resident_kib()));
    }
}

impl Turn<'_> {
    fn machines(&self, datacenter: usize) -> Machines<'_> {
        Machines { options: self.options, first_address: datacenter * self.options.services * self.options.pods }
    }

    fn services(&self) -> Vec<usize> {
        (0..self.options.services).collect()
    }

    /// The Services whose last local instance fails. The next of each has a pod of its own, which fails too.
    fn sampled(&self) -> Vec<usize> {
        let step = (self.options.services / self.options.samples).max(2);
        (0..self.options.services - 1).step_by(step).take(self.options.samples).collect()
    }

    fn prepare(&self) {
        for (datacenter, consul) in self.consuls.iter().enumerate() {
            self.machines(datacenter).register(consul);
        }
        let (namespace, sampled) = (&self.slices.namespace, self.sampled());
        for service in &sampled {
            let others = (1..self.options.pods).map(|number| self.machines(0).check(*service, number, false));
            others.for_each(|operation| _ = self.consuls[0].api.put("/v1/txn", &json!([operation])));
            self.cluster.create(&self.pod_slice(service + 1, true));
        }
        concurrently(&self.services(), |&service| {
            let mut declaration = manifest::declared_import(namespace, &name(service), &name(service))
                .annotate("catalog-sync/import-datacenter", &DATACENTERS.join(", "));
            if sampled.iter().any(|one| one + 1 == service) {
                let selector = json!({"selector": {"app": name(service)}});
                declaration = declaration.annotate("catalog-sync/import-below", "1").spec(&selector);
            }
            self.cluster.create(&declaration);
        });
    }

    fn pod_slice(&self, service: usize, is_ready: bool) -> Value {
        let slice =
            manifest::slice(&self.slices.namespace, &name(service), &[manifest::endpoint("192.0.2.1", is_ready)]);
        slice.with(&json!({"metadata": {"name": format!("{}-pods", name(service))}}))
    }

    fn first_sync(&mut self, with_daemon: bool, column: &mut Column) {
        let (namespace, start) = (&self.slices.namespace, Instant::now());
        if with_daemon {
            let product = Product::new(&self.options.binary, &self.cluster.kubeconfig(), &self.consuls[0]);
            let into = format!("-import-into-namespace={namespace}");
            // Only the declared imports are made.
            self.daemon = Some(product.flags(&["-to-consul=false", "-import-tag=none", &into]).start());
        } else {
            concurrently(&self.services(), |&service| {
                let endpoints = self.machines(0).endpoints(service, Some(false));
                self.cluster.create(&manifest::slice(namespace, &name(service), &endpoints));
            });
        }
        let lag = |service| {
            self.slices.lag(&name(service), start, self.options.patience, |seen| seen.endpoints == self.options.pods)
        };
        let lags: Option<Vec<_>> = self.services().into_iter().map(lag).collect();
        column.seconds("Sources: first sync, s", lags.and_then(|lags| lags.into_iter().max()));
    }

    fn fail_over(&self, column: &mut Column) {
        let sampled = self.sampled();
        let lag = |service: usize, next: usize, fail: &dyn Fn()| {
            let start = Instant::now();
            fail();
            if self.daemon.is_none() {
                let patch = json!({"endpoints": self.machines(next).endpoints(service, Some(true))});
                self.cluster.patch("EndpointSlice", &self.slices.namespace, &name(service), &patch);
            }
            self.slices.lag(&name(service), start, self.options.patience, |seen| seen.ready == self.options.pods)
        };
        let lags = sample(sampled.len(), self.options.gap, |index| {
            let failure = json!([self.machines(0).check(sampled[index], 0, false)]);
            lag(sampled[index], 1, &|| _ = self.consuls[0].api.put("/v1/txn", &failure))
        });
        column.lags("Sources: last local instance fails, to next datacenter ready", lags, &[50, 100]);
        let lags = sample(sampled.len(), self.options.gap, |index| {
            let failed = self.pod_slice(sampled[index] + 1, false);
            lag(sampled[index] + 1, 0, &|| _ = self.cluster.replace(&failed))
        });
        column.lags("Sources: last own pod fails, to import ready", lags, &[50, 100]);
    }
}
