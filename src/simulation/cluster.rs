//! One cluster of the model: its flags, its apps, and what they should come to in Consul.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{catalog::Entry, sources};
use crate::{
    fakes::{FakeConsul, FakeKubernetes, Harness, Latency},
    fixtures::{service, slice, text},
    status::Reason,
};

/// Each always has a pod, so that a mistyped flag always exceeds the limit.
pub const STEADY_APPS: [&str; 3] = ["a1", "a2", "a3"];
pub const OTHER_APPS: [&str; 6] = ["web", "canary", "db", "api", "mail", "pay"];
/// The tag by which an app's callers choose among its instances.
pub const ROLES: [Option<&str>; 3] = [None, Some("primary"), Some("replica")];
/// The pod of a Service that asks for a steady app's name from another namespace.
pub const INTRUDER: &str = "10.8.100.100";
/// What a mistyped prefix puts in front of names.
pub const WRONG_PREFIX: &str = "x-";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Typo {
    Namespace,
    Selector,
    ExportPrefix,
    ImportTag,
    ImportPrefix,
}

impl Typo {
    pub const ALL: [Self; 5] =
        [Self::Namespace, Self::Selector, Self::ExportPrefix, Self::ImportTag, Self::ImportPrefix];

    pub fn is_of_exports(self) -> bool {
        matches!(self, Self::Namespace | Self::Selector | Self::ExportPrefix)
    }
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent flag")]
pub struct Flags {
    /// What follows the cluster's name in that of its node.
    pub node_suffix: &'static str,
    pub tag: &'static str,
    pub limit: Option<&'static str>,
    pub owner: Option<&'static str>,
    pub shards: u8,
    pub heartbeat: bool,
    pub multiport: bool,
    pub namespace_suffix: bool,
    pub endpoints: bool,
    pub declarations: bool,
    pub gates: bool,
    pub typo: Option<Typo>,
}

impl Flags {
    fn draw(rng: &mut Rng, cluster: &'static str) -> Self {
        Self {
            node_suffix: "",
            tag: if rng.bool() { cluster } else { "k8s" },
            limit: [None, Some("10%"), Some("10%"), Some("2")][rng.usize(..4)],
            owner: [None, Some("auto"), Some(cluster)][rng.usize(..3)],
            shards: if rng.bool() { 1 } else { 3 },
            heartbeat: rng.u8(..4) > 0,
            multiport: rng.u8(..4) == 0,
            namespace_suffix: rng.u8(..6) == 0,
            endpoints: rng.bool(),
            declarations: rng.bool(),
            gates: rng.u8(..4) > 0,
            typo: None,
        }
    }

    pub fn arguments(&self, cluster: &str) -> Vec<String> {
        let mut arguments = vec![
            format!("-consul-node-name={cluster}{}", self.node_suffix),
            format!("-consul-k8s-tag={}", self.tag),
            format!("-consul-node-shards={}", self.shards),
            format!("-add-k8s-namespace-suffix={}", self.namespace_suffix),
            format!("-import-endpoints={}", self.endpoints),
            format!("-owner-id={}", self.owner.unwrap_or_default()),
        ];
        arguments.push(format!("-removal-limit={}", self.limit.unwrap_or("100%")));
        let typo = self.typo.map(|typo| match typo {
            Typo::Namespace => "-allow-k8s-namespace=shpo",
            Typo::Selector => "-k8s-service-selector=taem=shop",
            Typo::ExportPrefix => "-consul-service-prefix=x-",
            Typo::ImportTag => "-import-tag=mv",
            Typo::ImportPrefix => "-k8s-service-prefix=x-",
        });
        let switches = [
            self.heartbeat.then_some("-heartbeat=20s"),
            self.multiport.then_some("-consul-multiport"),
            self.declarations.then_some("-import-into-namespace=team"),
            self.declarations.then_some("-import-into-namespace=shop"),
            self.gates.then_some("-readiness-gates"),
            typo,
        ];
        arguments.extend(switches.into_iter().flatten().map(String::from));
        arguments
    }
}

/// A Service with its pods.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is an annotation of its own")]
pub struct App {
    /// Whether each is ready, by address.
    pub pods: BTreeMap<String, bool>,
    pub role: Option<&'static str>,
    pub uses_second_port: bool,
    pub ignores_tags: bool,
    pub is_opted_out: bool,
    pub drains: bool,
    /// An annotation that makes no sense, with its value.
    pub mistake: Option<(&'static str, &'static str)>,
}

impl App {
    pub fn port(&self) -> u64 {
        if self.uses_second_port { 9090 } else { 8080 }
    }
}

/// What has happened since the last calm, and excuses a write that was planned a moment too early.
#[derive(Default)]
pub struct Disturbances {
    /// The apps that were deleted, or whose annotations may have changed their name.
    pub renamed: BTreeSet<&'static str>,
    /// The apps that were without a ready pod, had one refused, or had a mistake.
    pub down: BTreeSet<&'static str>,
    /// The addresses of the pods that were not ready.
    pub unready: BTreeSet<String>,
    pub had_typo: bool,
    /// A replica ran without `-import-endpoints`.
    pub had_aliases: bool,
    /// A replica ran without `-import-into-namespace`.
    pub had_no_declarations: bool,
    /// The Services that were deleted under their imported slices.
    pub reshaped: BTreeSet<String>,
}

pub struct Cluster {
    pub name: &'static str,
    /// Each cluster reaches Consul at an address of its own.
    pub server: IpAddr,
    pub flags: Flags,
    pub kubernetes: FakeKubernetes,
    pub replicas: [Harness; 2],
    pub is_running: [bool; 2],
    pub apps: BTreeMap<&'static str, App>,
    /// The Consul names that a Service `team/use-NAME` imports.
    pub declared: BTreeSet<&'static str>,
    /// What the operator has last asked for.
    pub drains: bool,
    pub import: Option<sources::Import>,
    /// Every pod that there ever was, with its app.
    pub app_of: BTreeMap<String, &'static str>,
    /// The pods that are gone or not ready.
    pub down_since: BTreeMap<String, Instant>,
    pub disturbances: Disturbances,
    /// At some time no replica was watching, or the flags were wrong. Only then may deleted Services be held.
    pub has_been_blind: bool,
    pub has_had_typo: bool,
}

/// The tag that the declaration of this name asks for.
pub fn declared_tag(name: &str) -> Option<&'static str> {
    (name == "cache").then_some("primary")
}

pub fn namespace_of(app: &str) -> &'static str {
    if ["mail", "pay"].contains(&app) { "office" } else { "shop" }
}

impl Cluster {
    pub fn new(name: &'static str, server: IpAddr, consul: &FakeConsul, rng: &mut Rng) -> Self {
        let kubernetes = FakeKubernetes::default();
        kubernetes.state().latency = Latency::seeded(rng.u64(..));
        kubernetes.become_cluster(&format!("uid-of-{name}"));
        Self {
            name,
            server,
            flags: Flags::draw(rng, name),
            replicas: [(); 2].map(|()| Harness::between(consul.clone(), kubernetes.clone())),
            is_running: [false; 2],
            kubernetes,
            apps: BTreeMap::new(),
            declared: BTreeSet::new(),
            drains: false,
            import: None,
            app_of: BTreeMap::new(),
            down_since: BTreeMap::new(),
            disturbances: Disturbances::default(),
            has_been_blind: false,
            has_had_typo: false,
        }
    }

    pub fn start(&mut self, replica: usize) {
        let mut arguments = self.flags.arguments(self.name);
        arguments.push(format!("-addresses={}", self.server));
        let common = ["-leader-elect", "-token=secret", "-consul-write-interval=10s"];
        self.replicas[replica].start(&arguments.iter().map(String::as_str).chain(common).collect::<Vec<_>>());
        self.is_running[replica] = true;
    }

    pub fn crash(&mut self, replica: usize) {
        self.replicas[replica].crash();
        self.is_running[replica] = false;
    }

    pub fn running(&self) -> impl Iterator<Item = &Harness> {
        self.replicas.iter().zip(self.is_running).filter(|(_, is_running)| *is_running).map(|(replica, _)| replica)
    }

    pub fn is_alive(&self) -> bool {
        self.is_running.contains(&true)
    }

    pub fn problems(&self) -> BTreeSet<String> {
        let problems = self.running().flat_map(|replica| replica.status.conditions.list());
        problems.map(|problem| format!("{}: {problem}", problem.reason)).collect()
    }

    pub fn reports(&self, reason: Reason, phrase: &str) -> bool {
        self.running().any(|replica| replica.reports(reason, phrase))
    }

    /// Under any of the node names and tags that it has had. The squatter has no tag.
    pub fn owns(&self, entry: &Entry) -> bool {
        entry.node.starts_with(self.name) && !entry.tags.is_empty()
    }

    pub fn node(&self) -> String {
        format!("{}{}", self.name, self.flags.node_suffix)
    }

    /// The name that the right flags give an app. The canary joins `web` by an annotation.
    pub fn consul_name(&self, app: &str) -> String {
        let name = if app == "canary" { "web" } else { app };
        if self.flags.namespace_suffix { format!("{name}-{}", namespace_of(app)) } else { name.into() }
    }

    pub fn exported(&self) -> impl Iterator<Item = (&'static str, &App)> {
        self.apps.iter().filter(|(_, app)| !app.is_opted_out).map(|(name, app)| (*name, app))
    }

    /// Whether the pod is ready, or `None` if it is gone.
    pub fn pod(&self, address: &str) -> Option<bool> {
        self.apps.get(self.app_of.get(address)?)?.pods.get(address).copied()
    }

    pub fn add_pod(&mut self, app: &'static str, is_ready: bool) -> String {
        let second_octet = if self.name == "east" { 1 } else { 2 };
        // All have one length, so that no address is part of another.
        let address = format!("10.{second_octet}.{}.{}", 100 + self.app_of.len() / 100, 100 + self.app_of.len() % 100);
        self.app_of.insert(address.clone(), app);
        self.apps.entry(app).or_default().pods.insert(address.clone(), is_ready);
        address
    }

    /// Makes Kubernetes show the app as the model has it.
    pub fn apply(&mut self, name: &'static str) {
        self.note_pods(name);
        for pod in self.kubernetes.list("pods") {
            if self.pod(text(&pod["status"]["podIP"])).is_none() {
                self.kubernetes.delete(&pod);
            }
        }
        let [service, slice] = self.manifests(name);
        for manifest in [service, slice] {
            if self.apps.contains_key(name) {
                self.kubernetes.put(&manifest);
            } else {
                self.kubernetes.delete(&manifest);
            }
        }
    }

    pub fn note_pods(&mut self, name: &'static str) {
        let addresses: Vec<_> = self.app_of.iter().filter(|(_, app)| **app == name).map(|(at, _)| at.clone()).collect();
        for address in addresses {
            if self.pod(&address) == Some(true) {
                self.down_since.remove(&address);
            } else {
                self.down_since.entry(address.clone()).or_insert_with(Instant::now);
                self.disturbances.unready.insert(address);
            }
        }
        if self.apps.get(name).is_none_or(|app| app.is_opted_out) {
            self.disturbances.renamed.insert(name);
        }
        // While an annotation makes no sense, new pods are not exported.
        if self.apps.get(name).is_none_or(|app| app.mistake.is_some() || !app.pods.values().any(|is_ready| *is_ready)) {
            self.disturbances.down.insert(name);
        }
    }

    fn manifests(&self, name: &str) -> [Value; 2] {
        let app = self.apps.get(name).cloned().unwrap_or_default();
        let (key, shared_name) = (format!("{}/{name}", namespace_of(name)), self.consul_name(name));
        let import = self.import.as_ref().filter(|_| name == sources::APP);
        let sites = import.map(|import| import.sites.join(", "));
        let annotations = [
            import.and(Some(("catalog-sync/import", name))),
            import.and_then(|import| Some(("catalog-sync/import-below", import.below?))),
            sites.as_deref().map(|sites| ("catalog-sync/import-datacenter", sites)),
            Some(("port", if app.uses_second_port { "rpc" } else { "http" })),
            (name == "canary").then_some(("name", shared_name.as_str())),
            app.role.map(|role| ("tags", role)),
            app.ignores_tags.then_some(("catalog-sync/give-way", "always")),
            app.is_opted_out.then_some(("sync", "false")),
            app.drains.then_some(("catalog-sync/drain", "true")),
            app.mistake,
        ];
        let pod = |(address, is_ready): (&String, &bool)| format!("{}{address}", if *is_ready { "" } else { "!" });
        let pods: Vec<_> = app.pods.iter().map(pod).collect();
        let spec = json!({"spec": {"selector": {"app": name}}});
        [
            service(&key, &annotations.into_iter().flatten().collect::<Vec<_>>(), spec),
            slice(&format!("{key}.a"), &pods.iter().map(String::as_str).collect::<Vec<_>>()),
        ]
    }
}
