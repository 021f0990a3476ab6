//! The model: two clusters, the machines that register in Consul by themselves, and what has happened so far.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    mem,
    time::Duration,
};

use fastrand::Rng;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    Verdict,
    catalog::{Entry, address_of, entries, host_name_of},
    cluster::{Cluster, Disturbances, OTHER_APPS, ROLES, STEADY_APPS},
    faults::Fault,
    safety, sources,
};
use crate::{
    fakes::{FakeCatalog, FakeConsul, Latency},
    fixtures::service,
};

/// Each always has a machine, so that a mistyped flag always exceeds the limit.
pub const STEADY_SERVICES: [&str; 3] = ["m1", "m2", "m3"];
/// Some are the names of apps too, so that services move between machines and pods.
pub const OTHER_SERVICES: [&str; 5] = ["db", "api", "mail", "cache", "queue"];
/// A machine has this name in Consul, and a user's own Service has it in each write namespace.
pub const TAKEN_NAME: &str = "taken";

const LINES_OF_HISTORY: usize = 40;

pub struct Machine {
    pub service: &'static str,
    pub role: Option<&'static str>,
    pub is_passing: bool,
    /// It registers a host name, and not its address.
    pub has_host_name: bool,
    /// It fails with a warning at weight 0, and not with a critical check.
    pub only_warns: bool,
}

/// What has happened in Consul since the last calm, and excuses an import that was planned a moment too early.
#[derive(Default)]
pub struct Departures {
    pub names: BTreeSet<String>,
    /// The addresses that left or were refused, with their ports.
    pub endpoints: BTreeSet<(String, u64)>,
    /// When each name last lost a passing instance, other than by giving way.
    pub passing: BTreeMap<String, Instant>,
}

pub struct World {
    pub rng: Rng,
    pub consul: FakeConsul,
    pub clusters: [Cluster; 2],
    /// By address.
    pub machines: BTreeMap<String, Machine>,
    machines_made: usize,
    /// Each with its end. `None` outlasts a calm.
    pub faults: Vec<(Fault, Option<Instant>)>,
    pub snapshot: FakeCatalog,
    pub was_restored: bool,
    /// As `safety` has last seen them.
    pub entries: Vec<Entry>,
    pub departures: Departures,
    events: Vec<(Instant, String)>,
    /// What the replicas have written.
    log: Vec<(Instant, String)>,
    started: Instant,
}

impl World {
    pub fn new(seed: u64) -> Self {
        fastrand::seed(seed);
        let (mut rng, consul) = (Rng::with_seed(seed), FakeConsul::default());
        consul.state().latency = Latency::seeded(rng.u64(..));
        consul.state().speaks_http2 = rng.bool();
        consul.state().max_ops = rng.bool().then_some(8);
        tokio::spawn(consul.clone().expire_sessions());
        let clusters = [("east", 1), ("west", 2)];
        let clusters = clusters.map(|(name, last)| Cluster::new(name, [127, 0, 0, last].into(), &consul, &mut rng));
        let mut world = Self {
            rng,
            consul,
            clusters,
            machines: BTreeMap::new(),
            machines_made: 0,
            faults: Vec::new(),
            snapshot: FakeCatalog::default(),
            was_restored: false,
            entries: Vec::new(),
            departures: Departures::default(),
            events: Vec::new(),
            log: Vec::new(),
            started: Instant::now(),
        };
        world.populate();
        world
    }

    fn populate(&mut self) {
        for site in sources::FAR_SITES {
            self.consul.change_site(site, |_| {});
        }
        for service in STEADY_SERVICES.into_iter().chain([TAKEN_NAME]).chain(OTHER_SERVICES) {
            if !OTHER_SERVICES.contains(&service) || self.rng.u8(..4) > 0 {
                self.add_machine(service);
            }
        }
        for cluster in &mut self.clusters {
            self.consul.register(cluster.name, "squatter", json!({"Address": "192.0.2.9"}));
            cluster.kubernetes.put(&service(&format!("default/{TAKEN_NAME}"), &[("sync", "false")], json!({})));
            for app in STEADY_APPS.into_iter().chain(OTHER_APPS) {
                if STEADY_APPS.contains(&app) || self.rng.u8(..4) > 0 {
                    for _ in 0..self.rng.u8(1..3) {
                        cluster.add_pod(app, true);
                    }
                    cluster.apps.entry(app).or_default().role = self.rng.choice(ROLES).unwrap();
                    cluster.apply(app);
                }
            }
            cluster.start(0);
            cluster.start(1);
        }
        for place in [0, 1].repeat(4) {
            sources::change(self, place);
        }
    }

    pub fn note(&mut self, event: impl Display) {
        self.events.push((Instant::now(), event.to_string()));
    }

    pub fn note_write(&mut self, time: Instant, write: impl Display) {
        self.log.push((time, format!("    {write}")));
    }

    pub fn writes(&self) -> usize {
        self.log.len()
    }

    /// The last events and writes, in order.
    pub fn history(&self) -> impl Iterator<Item = String> {
        let last = |lines: &[(Instant, String)]| lines[lines.len().saturating_sub(LINES_OF_HISTORY)..].to_vec();
        let mut lines = [last(&self.events), last(&self.log)].concat();
        lines.sort_by_key(|(time, _)| *time);
        lines.into_iter().map(|(time, line)| format!("{:8.3} {line}", (time - self.started).as_secs_f64()))
    }

    /// Lets time pass, and judges what was written meanwhile. The model stands still until then.
    pub async fn wait(&mut self, time: Duration) -> Verdict {
        self.observe_consul();
        sleep(time).await;
        safety::check_writes(self)
    }

    /// Takes in what others than the replicas have done to Consul.
    pub fn observe_consul(&mut self) {
        let now = entries(&self.consul.state().catalog);
        self.observe(now, Instant::now());
    }

    pub fn observe(&mut self, now: Vec<Entry>, time: Instant) {
        for old in &self.entries {
            let new = now.iter().find(|new| new.is_same_instance(old));
            if new.is_none_or(|new| new.port != old.port) {
                self.departures.endpoints.insert((old.address.clone(), old.port));
            }
            if old.is_ready && new.is_none_or(|new| !new.is_ready || new.tags != old.tags) {
                self.departures.passing.insert(old.name.clone(), time);
            }
            if now.iter().all(|new| new.name != old.name) {
                self.departures.names.insert(old.name.clone());
            }
        }
        self.entries = now;
    }

    pub fn forget_disturbances(&mut self) {
        if self.faults.is_empty() {
            self.departures = Departures::default();
        }
        self.snapshot = self.consul.state().catalog.clone();
        // A cluster that is down, or can't write, has yet to catch up.
        for (place, cluster) in self.clusters.iter_mut().enumerate() {
            if cluster.is_alive() && self.faults.iter().all(|(fault, _)| !fault.holds_back_exports_of(place)) {
                let (had_typo, had_aliases) = (cluster.flags.typo.is_some(), !cluster.flags.endpoints);
                let mut reshaped = mem::take(&mut cluster.disturbances.reshaped);
                // While writes fail, the slices of a deleted Service have yet to go.
                reshaped.retain(|_| self.faults.iter().any(|(fault, _)| fault.holds_back_imports_of(place)));
                // An instance that somebody removes from a held name is not put back.
                let mut down = mem::take(&mut cluster.disturbances.down);
                down.retain(|_| had_typo);
                cluster.disturbances = Disturbances {
                    down,
                    had_typo,
                    had_aliases,
                    had_no_declarations: !cluster.flags.declarations,
                    reshaped,
                    ..Disturbances::default()
                };
                for app in STEADY_APPS.into_iter().chain(OTHER_APPS) {
                    cluster.note_pods(app);
                }
            }
        }
    }

    pub fn add_machine(&mut self, service: &'static str) -> String {
        let address = format!("10.9.{}.{}", 100 + self.machines_made / 100, 100 + self.machines_made % 100);
        self.machines_made += 1;
        let role = [None, None, Some("primary"), Some("replica")][self.rng.usize(..4)];
        let (has_host_name, only_warns) = (self.rng.u8(..3) == 0, self.rng.u8(..3) == 0);
        self.machines.insert(address.clone(), Machine { service, role, is_passing: true, has_host_name, only_warns });
        self.update_dns();
        self.register(&address);
        address
    }

    pub fn is_dns_out(&self) -> bool {
        self.faults.iter().any(|(fault, _)| *fault == Fault::DnsIsOut)
    }

    /// A name outlasts its machine, since a restore can bring that back.
    pub fn update_dns(&self) {
        let hosts = &mut self.consul.state().hosts;
        hosts.extend(self.machines.keys().map(|address| (host_name_of(address), None)));
        for (host, answer) in hosts {
            *answer = (!self.is_dns_out()).then(|| vec![address_of(host).parse().unwrap()]);
        }
    }

    /// Makes Consul show the machine as the model has it.
    pub fn register(&self, address: &str) {
        let node = format!("vm-{address}");
        let Some(Machine { service, role, is_passing, has_host_name, only_warns }) = self.machines.get(address) else {
            return self.consul.deregister(&node, "id");
        };
        let address = if *has_host_name { host_name_of(address) } else { address.into() };
        let weights = json!({"Passing": 1, "Warning": 0});
        let fields = json!({"ID": "id", "Address": address, "Tags": role.as_slice(), "Weights": weights});
        self.consul.register(&node, service, fields);
        let failure = if *only_warns { "warning" } else { "critical" };
        self.consul.set_health(&node, "id", if *is_passing { "passing" } else { failure });
    }
}
