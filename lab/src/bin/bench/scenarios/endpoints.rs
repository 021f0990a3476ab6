//! Many Consul services, imported with their endpoints.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use lab::manifest::{self, Manifest};
use lab::{Consul, ConsulOptions, ConsulTls, Daemon, Kubernetes, Product};
use serde_json::{Value, json};

use super::sample;
use crate::options::Options;
use crate::report::{Column, Report, real};
use crate::slice_watch::SliceWatch;
use crate::workload::{address, concurrently};

/// Each machine runs this many instances.
const PER_MACHINE: usize = 20;
const TRANSACTION: usize = 64;
pub const AFTERMATH: Duration = Duration::from_secs(15);
/// Enough threads to keep up the rate while some wait for an answer.
const FLIPPERS: usize = 16;

/// One turn: the floor's, or with a daemon catalog-sync's.
struct Turn<'a> {
    options: &'a Options,
    cluster: &'a Kubernetes,
    daemon: Option<Daemon>,
    consul: Consul,
    slices: SliceWatch,
}

pub fn run(options: &Options, report: &mut Report) {
    for (name, tls) in
        [("floor", None), ("catalog-sync", Some(ConsulTls::On)), ("catalog-sync, plain HTTP", Some(ConsulTls::Off))]
    {
        eprintln!("{name}:");
        // A cluster of its own, so that no turn pays for the objects of an earlier one.
        let cluster = &Kubernetes::start();
        let consul = Consul::start(ConsulOptions::default().with_tls(tls.unwrap_or(ConsulTls::On)));
        let mut turn = Turn { options, cluster, daemon: None, consul, slices: SliceWatch::start(cluster) };
        let column = &mut report.column(name.into());
        turn.machines().register(&turn.consul);
        turn.first_sync(tls.is_some(), column);
        turn.idle(column);
        turn.single_changes(column);
        turn.churn(column);
        turn.daemon.inspect(|daemon| column.mebibytes("Endpoints: peak memory, MiB", daemon.peak_resident_kib()));
    }
}

pub fn name(service: usize) -> String {
    format!("svc-{service}")
}

/// `--services` services of `--pods` instances each.
pub struct Machines<'a> {
    pub options: &'a Options,
    /// The number of the first instance's address.
    pub first_address: usize,
}

impl Machines<'_> {
    fn count(&self) -> usize {
        (self.options.services * self.options.pods).div_ceil(PER_MACHINE)
    }

    fn instance(&self, verb: &str, service: usize, number: usize) -> Value {
        let place = service * self.options.pods + number;
        let instance = json!({"ID": format!("i-{place}"), "Service": name(service), "Address": address(self.first_address + place), "Port": 8080});
        json!({"Service": {"Verb": verb, "Node": format!("vm-{}", place % self.count()), "Service": instance}})
    }

    pub fn check(&self, service: usize, number: usize, is_ready: bool) -> Value {
        let (instance, status) =
            (&self.instance("set", service, number)["Service"], if is_ready { "passing" } else { "critical" });
        let id = &instance["Service"]["ID"];
        let check = json!({"Node": instance["Node"], "CheckID": id, "Name": "http", "ServiceID": id, "Status": status});
        json!({"Check": {"Verb": "set", "Check": check}})
    }

    pub fn register(&self, consul: &Consul) {
        let node =
            |number| json!({"Node": {"Verb": "set", "Node": {"Node": format!("vm-{number}"), "Address": "192.0.2.1"}}});
        let mut operations: Vec<_> = (0..self.count()).map(node).collect();
        for service in 0..self.options.services {
            operations.extend(
                (0..self.options.pods)
                    .flat_map(|number| [self.instance("set", service, number), self.check(service, number, true)]),
            );
        }
        for transaction in operations.chunks(TRANSACTION) {
            consul.api.put("/v1/txn", &transaction.into());
        }
    }

    /// The first instance is the one that changes. `None` leaves it out.
    pub fn endpoints(&self, service: usize, first_is_ready: Option<bool>) -> Vec<Value> {
        let endpoint = |number| {
            let is_ready = if number == 0 { first_is_ready? } else { true };
            Some(
                json!({"addresses": [address(self.first_address + service * self.options.pods + number)], "conditions": {"ready": is_ready}}),
            )
        };
        (0..self.options.pods).filter_map(endpoint).collect()
    }
}

impl Turn<'_> {
    fn machines(&self) -> Machines<'_> {
        Machines { options: self.options, first_address: 0 }
    }

    fn first_sync(&mut self, with_daemon: bool, column: &mut Column) {
        let (namespace, start) = (&self.slices.namespace, Instant::now());
        let services: Vec<_> = (0..self.options.services).collect();
        if with_daemon {
            let product = Product::new(&self.options.binary, &self.cluster.kubeconfig(), &self.consul);
            let flags = [
                "-to-consul=false",
                "-import-endpoints",
                "-import-deny=consul",
                &format!("-k8s-write-namespace={namespace}"),
            ];
            self.daemon = Some(product.flags(&flags).start());
        } else {
            concurrently(&services, |&service| {
                self.cluster.create(&manifest::headless_service(namespace, &name(service)));
                let slice = manifest::slice(namespace, &name(service), &self.machines().endpoints(service, Some(true)));
                self.cluster.create(&slice.label("service.kubernetes.io/headless", ""));
            });
        }
        let lag = |&service| {
            self.slices.lag(&name(service), start, self.options.patience, |seen| seen.ready == self.options.pods)
        };
        let lags: Option<Vec<_>> = services.iter().map(lag).collect();
        column.seconds("Endpoints: first sync, s", lags.and_then(|lags| lags.into_iter().max()));
    }

    fn idle(&self, column: &mut Column) {
        sleep(AFTERMATH);
        let writes = || real(self.slices.writes()) + real(self.consul.raft_index());
        let cpu = || {
            [self.daemon.as_deref(), self.consul.servers.first()]
                .map(|process| process.map(|one| one.cpu_time().as_secs_f64()))
        };
        let (writes_before, cpu_before) = (writes(), cpu());
        sleep(self.options.idle);
        column.record("Endpoints, idle: Raft and slice writes", writes() - writes_before);
        for ((whose, before), after) in ["own", "Consul's"].into_iter().zip(cpu_before).zip(cpu()) {
            if let Some((before, after)) = before.zip(after) {
                column.record(
                    &format!("Endpoints, idle: {whose} CPU, s a minute"),
                    (after - before) * 60.0 / self.options.idle.as_secs_f64(),
                );
            }
        }
    }

    /// Changes the first instance in Consul, and for the floor in its slice too. Returns when that began.
    fn change(&self, service: usize, is_ready: Option<bool>) -> Instant {
        let operation = is_ready.map_or_else(
            || self.machines().instance("delete", service, 0),
            |is_ready| self.machines().check(service, 0, is_ready),
        );
        let start = Instant::now();
        self.consul.api.put("/v1/txn", &json!([operation]));
        if self.daemon.is_none() {
            let patch = json!({"endpoints": self.machines().endpoints(service, is_ready)});
            self.cluster.patch("EndpointSlice", &self.slices.namespace, &name(service), &patch);
        }
        start
    }

    fn lag(&self, service: usize, is_ready: Option<bool>, start: Instant) -> Option<Duration> {
        let others = self.options.pods - 1;
        let wanted = (others + usize::from(is_ready.is_some()), others + usize::from(is_ready == Some(true)));
        self.slices.lag(&name(service), start, self.options.patience, |seen| (seen.endpoints, seen.ready) == wanted)
    }

    /// The samples, spread over all services.
    fn sampled(&self, index: usize) -> usize {
        index * (self.options.services / self.options.samples).max(1)
    }

    fn single_changes(&self, column: &mut Column) {
        // It passes again before it goes, since a critical instance's removal would show among the critical checks.
        let changes =
            [("critical to unready", Some(false)), ("passing to ready", Some(true)), ("deregistered to gone", None)];
        for (subject, is_ready) in changes {
            let lags = sample(self.options.samples.min(self.options.services), self.options.gap, |index| {
                let service = self.sampled(index);
                self.lag(service, is_ready, self.change(service, is_ready))
            });
            column.lags(&format!("Endpoints: {subject}"), lags, &[50, 100]);
        }
    }

    /// Flips the services that the samples have left whole, each in turn.
    fn churn(&self, column: &mut Column) {
        let sampled: Vec<_> = (0..self.options.samples).map(|index| self.sampled(index)).collect();
        let services: Vec<_> = (0..self.options.services).filter(|service| !sampled.contains(service)).collect();
        let (gap, start) = (Duration::from_secs(1).div_f64(real(self.options.flip_rate)), Instant::now());
        let due = |flip: usize| gap.mul_f64(real(flip));
        let flip_all = |first: usize| -> Vec<_> {
            let flips = (first..)
                .step_by(FLIPPERS)
                .take_while(|flip| !services.is_empty() && due(*flip) < self.options.churn_time);
            let flip = |flip: usize| {
                sleep(due(flip).saturating_sub(start.elapsed()));
                let (service, is_ready) = (services[flip % services.len()], Some((flip / services.len()) % 2 == 1));
                (service, is_ready, self.change(service, is_ready))
            };
            flips.map(flip).collect()
        };
        let flips: Vec<_> = thread::scope(|scope| {
            let flippers: Vec<_> = (0..FLIPPERS).map(|first| scope.spawn(move || flip_all(first))).collect();
            flippers.into_iter().flat_map(|flipper| flipper.join().expect("no panic")).collect()
        });
        let lags = flips.into_iter().map(|(service, is_ready, start)| self.lag(service, is_ready, start)).collect();
        column.lags(&format!("Endpoints: {} flips a second", self.options.flip_rate), lags, &[50, 99, 100]);
    }
}
