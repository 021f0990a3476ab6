//! Who does the syncing, and one turn of theirs on a fresh Consul.

use std::path::PathBuf;
use std::str::FromStr;
use std::thread;
use std::time::{Duration, Instant};

use lab::{Consul, ConsulOptions, Daemon, Kubernetes, Product};

use crate::by_hand::{self, ByHand};
use crate::import_watch::ImportWatch;
use crate::observe::{self, Checks};
use crate::options::Options;
use crate::workload::{App, Change};

#[derive(Clone)]
pub struct Program {
    name: String,
    binary: PathBuf,
    flags: Vec<String>,
}

impl FromStr for Program {
    type Err = &'static str;

    fn from_str(entry: &str) -> Result<Self, Self::Err> {
        let (name, command) = entry.split_once('=').ok_or("expected NAME=COMMAND")?;
        let mut words = command.split_whitespace();
        Ok(Self {
            name: name.to_owned(),
            binary: words.next().ok_or("the command is empty")?.into(),
            flags: words.skip_while(|&word| word == "sync-catalog").map(str::to_owned).collect(),
        })
    }
}

pub enum Contender {
    Floor { nodes: usize },
    Program(Program),
}

impl Contender {
    /// For all runs. Every program comes after the floor that it is compared with.
    pub fn all(options: &Options, shards: &[usize]) -> Vec<Self> {
        let mut contenders = Vec::new();
        for (position, &nodes) in (0..options.runs).flat_map(|_| shards.iter().enumerate()) {
            let flag = (nodes > 1).then(|| format!("-consul-node-shards={nodes}"));
            let ours = Program {
                name: spread("catalog-sync", nodes),
                binary: options.binary.clone(),
                flags: flag.into_iter().collect(),
            };
            if !options.others_only {
                contenders.extend([Self::Floor { nodes }, Self::Program(ours)]);
            }
            if position == 0 {
                contenders.extend(options.others.iter().cloned().map(Self::Program));
            }
        }
        contenders
    }

    pub fn name(&self) -> String {
        match self {
            Self::Floor { nodes } => spread("floor", *nodes),
            Self::Program(program) => program.name.clone(),
        }
    }
}

fn spread(name: &str, nodes: usize) -> String {
    match nodes {
        1 => name.to_owned(),
        _ => format!("{name}, {nodes} nodes"),
    }
}

pub struct Turn<'a> {
    pub options: &'a Options,
    pub cluster: &'a Kubernetes,
    contender: &'a Contender,
    /// Once started, a turn has this or `by_hand`.
    pub daemon: Option<Daemon>,
    pub by_hand: Option<ByHand>,
    pub consul: Consul,
    pub imports: ImportWatch,
}

impl<'a> Turn<'a> {
    pub fn new(options: &'a Options, cluster: &'a Kubernetes, contender: &'a Contender) -> Self {
        eprintln!("{}:", contender.name());
        Self {
            options,
            cluster,
            contender,
            daemon: None,
            by_hand: None,
            consul: Consul::start(ConsulOptions::default()),
            imports: ImportWatch::start(cluster),
        }
    }

    /// Starts the contender, a program with one more flag, and returns when that was.
    pub fn start(&mut self, flag: &str) -> Instant {
        let start = Instant::now();
        match self.contender {
            Contender::Floor { nodes } => self.by_hand = Some(ByHand::new(&self.consul, *nodes)),
            Contender::Program(program) => {
                let product = Product::new(&program.binary, &self.cluster.kubeconfig(), &self.consul)
                    .flag(format!("-k8s-write-namespace={}", self.imports.namespace))
                    .flag(flag);
                let mut daemon = program.flags.iter().fold(product, Product::flag).start();
                let admin = daemon.admin.clone();
                daemon.wait_until("it has started", || admin.status("/health/ready").is_some());
                self.daemon = Some(daemon);
            }
        }
        start
    }

    pub fn start_exporting(&mut self, apps: &[App]) -> Instant {
        self.start(&format!("-allow-k8s-namespace={}", apps[0].namespace))
    }

    /// The time from `start` until all of `apps` are in Consul.
    pub fn first_sync(&self, apps: &[App], start: Instant) -> Option<Duration> {
        thread::scope(|scope| {
            if let Some(by_hand) = &self.by_hand {
                scope.spawn(|| {
                    by_hand.create_nodes();
                    for app in apps.iter().take_while(|_| start.elapsed() < self.options.patience) {
                        by_hand.register(app);
                    }
                });
            }
            let instances = apps.iter().map(|app| app.pods.len()).sum();
            observe::first_sync(&self.consul.api, instances, start, self.options.patience)
        })
    }

    pub fn change(&self, app: &App, change: Change) {
        app.apply(change, self.cluster);
        if let Some(by_hand) = &self.by_hand {
            by_hand.apply(change, app);
        }
    }

    /// The time from the start of a change until Consul shows it.
    pub fn time_change(&self, app: &App, change: Change, patience: Duration) -> Option<Duration> {
        let mut checks = Checks::of(&self.consul.api, app);
        let expected = app.tally_after(change);
        // Then the change before this one has yet to cross, and this one can't be told from it.
        let behind = checks.tally() == expected;
        let seen = move || checks.wait(patience, |checks| checks.tally() == expected);
        time(|| self.change(app, change), seen).filter(|_| !behind)
    }

    /// The time from the start of a registration until Kubernetes shows its Service.
    pub fn time_import(&self, name: &str) -> Option<Duration> {
        let start = Instant::now();
        self.consul.register(name);
        if self.by_hand.is_some() {
            // No client learns of a new name without reading the list.
            self.consul.api.send("GET", "/v1/catalog/services?consistent", None).expect("Consul answers");
            self.cluster.create(&by_hand::import(&self.imports.namespace, name));
        }
        Some(self.imports.arrival(name, start + self.options.patience)? - start)
    }

    pub fn consul_cpu(&self) -> Duration {
        self.consul.servers[0].cpu_time()
    }
}

/// The time from the start of `act` to the moment that `seen` gives, which looks on meanwhile.
pub fn time(act: impl FnOnce(), seen: impl FnOnce() -> Option<Instant> + Send) -> Option<Duration> {
    thread::scope(|scope| {
        let observer = scope.spawn(seen);
        let start = Instant::now();
        act();
        Some(observer.join().expect("no panic")? - start)
    })
}
