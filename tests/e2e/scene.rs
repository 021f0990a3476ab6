//! What every test starts from.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use lab::manifest::{self, Manifest};
use lab::{Consul, ConsulOptions, Daemon, Kubernetes, Product, consistently, eventually, eventually_eq, text};
use serde_json::{Value, json};

pub const NODE: &str = "k8s-sync";
/// Makes the daemon compare everything often, so that a short wait covers several passes.
pub const FAST_PASSES: &str = "-consul-write-interval=500ms";
/// How long a test watches for something that must not happen.
pub const A_WHILE: Duration = Duration::from_secs(2);

static KUBERNETES: LazyLock<Kubernetes> = LazyLock::new(Kubernetes::start);
static NAMESPACES: AtomicU32 = AtomicU32::new(0);

/// For each export and import, what tells it from one that was rewritten or made again.
pub type Versions = BTreeMap<String, String>;

pub struct Scene {
    pub kubernetes: &'static Kubernetes,
    pub consul: Consul,
    /// Exports come from here, and imports go here.
    pub namespace: String,
    crossings: AtomicU32,
}

impl Scene {
    pub fn new() -> Self {
        Self::with(ConsulOptions::in_memory())
    }

    pub fn with_acl() -> Self {
        Self::with(ConsulOptions::in_memory().with_acl())
    }

    pub fn with(options: ConsulOptions) -> Self {
        Self::around(Consul::start(options))
    }

    pub fn around(consul: Consul) -> Self {
        Self { kubernetes: &KUBERNETES, consul, namespace: new_namespace(), crossings: 0.into() }
    }

    pub fn product(&self) -> Product {
        Product::new(binary(), &self.kubernetes.kubeconfig(), &self.consul)
            .flag(format!("-allow-k8s-namespace={}", self.namespace))
            .flag(format!("-k8s-write-namespace={}", self.namespace))
    }

    #[track_caller]
    pub fn start(&self, flags: &[&str]) -> Daemon {
        self.product().flags(flags).start_ready()
    }

    /// The manifest of a `ClusterIP` Service in the scene's namespace.
    pub fn service(&self, name: &str) -> Value {
        manifest::service(&self.namespace, name)
    }

    pub fn add(&self, name: &str, pods: &[&str]) {
        self.add_service(&self.service(name), pods);
    }

    /// Creates a Service with ready pods at these addresses, and returns it as stored.
    pub fn add_service(&self, service: &Value, pods: &[&str]) -> Value {
        let metadata = &service["metadata"];
        self.kubernetes.create(&manifest::ready_slice(text(&metadata["namespace"]), text(&metadata["name"]), pods));
        self.kubernetes.create(service)
    }

    /// Creates a Kubernetes Node, and returns its name, which no other scene has.
    pub fn add_node(&self, name: &str, addresses: &[(&str, &str)]) -> String {
        let name = format!("{}-{name}", self.namespace);
        self.kubernetes.create(&manifest::node(&name, addresses));
        name
    }

    /// Creates a `NodePort` Service with one pod on `node`, and returns its node port.
    pub fn add_node_port(&self, service: Value, node: &str) -> Value {
        let created = self.add_service(&service.spec(&json!({"type": "NodePort"})), &[]);
        let pod = manifest::endpoint("198.18.0.1", true).with(&json!({"nodeName": node}));
        self.set_endpoints(text(&created["metadata"]["name"]), &[pod]);
        created["spec"]["ports"][0]["nodePort"].clone()
    }

    /// Each pod is an address and whether it is ready.
    pub fn set_pods(&self, name: &str, pods: &[(&str, bool)]) {
        let endpoints: Vec<_> = pods.iter().map(|&(address, ready)| manifest::endpoint(address, ready)).collect();
        self.set_endpoints(name, &endpoints);
    }

    pub fn set_endpoints(&self, name: &str, endpoints: &[Value]) {
        self.patch("EndpointSlice", name, &json!({"endpoints": endpoints}));
    }

    pub fn annotate(&self, name: &str, key: &str, value: &str) {
        self.patch("Service", name, &json!({}).annotate(key, value));
    }

    pub fn patch(&self, kind: &str, name: &str, change: &Value) {
        self.kubernetes.patch(kind, &self.namespace, name, change);
    }

    pub fn get(&self, kind: &str, name: &str) -> Option<Value> {
        self.kubernetes.get(kind, &self.namespace, name)
    }

    pub fn delete(&self, kind: &str, name: &str) {
        self.kubernetes.delete(kind, &self.namespace, name);
    }

    pub fn remove(&self, name: &str) {
        self.delete("Service", name);
        self.delete("EndpointSlice", name);
    }

    /// The meta that consul-k8s gives the pod at 198.18.0.1.
    pub fn first_pod_meta(&self) -> Value {
        json!({
            "external-source": "kubernetes",
            "external-k8s-ns": self.namespace,
            "external-k8s-ref-kind": "Pod",
            "external-k8s-ref-name": "pod-198-18-0-1",
            "external-k8s-node-name": "node-a",
            "external-k8s-topology-zone": "zone-a",
            "port-http": "80",
        })
    }

    /// The sync's node and its shards.
    pub fn nodes(&self) -> Vec<String> {
        let names = self.consul.nodes().into_iter().map(|node| text(&node["Node"]).to_owned());
        names.filter(|name| name.starts_with(NODE)).collect()
    }

    /// Every instance on those nodes, with its check under `Check`.
    pub fn instances(&self) -> Vec<Value> {
        let mut all = Vec::new();
        for node in self.nodes() {
            let (instances, checks) = (self.consul.instances(&node), self.consul.checks(&node));
            all.extend(instances.into_iter().map(|instance| {
                let check = checks.iter().find(|check| check["ServiceID"] == instance["ID"]);
                instance.with(&json!({"Check": check}))
            }));
        }
        all
    }

    /// Sorted lines such as `web 198.18.0.1:8080 passing`; one without a check ends at the port.
    pub fn exports(&self) -> Vec<String> {
        let line = |instance: &Value| {
            let [name, address, health] =
                [&instance["Service"], &instance["Address"], &instance["Check"]["Status"]].map(text);
            format!("{name} {address}:{} {health}", instance["Port"]).trim_end().to_owned()
        };
        sorted(self.instances().iter().map(line))
    }

    /// The names of the `ExternalName` Services, but for the import of Consul's own service under a prefix.
    pub fn imports(&self) -> Vec<String> {
        let names = self.external_names().map(|service| text(&service["metadata"]["name"]).to_owned());
        sorted(names.filter(|name| !name.ends_with("-consul")))
    }

    fn external_names(&self) -> impl Iterator<Item = Value> {
        let services = self.kubernetes.list("Service", &self.namespace).into_iter();
        services.filter(|service| service["spec"]["type"] == "ExternalName")
    }

    #[track_caller]
    pub fn expect_exports(&self, expected: &[&str]) {
        eventually_eq("the exports", || self.exports(), expected);
    }

    #[track_caller]
    pub fn expect_imports(&self, expected: &[&str]) {
        eventually_eq("the imports", || self.imports(), expected);
    }

    pub fn endpoints(&self, service: &str) -> Vec<String> {
        self.kubernetes.endpoints(&self.namespace, service)
    }

    #[track_caller]
    pub fn expect_endpoints(&self, service: &str, expected: &[&str]) {
        eventually_eq(&format!("the endpoints of {service}"), || self.endpoints(service), expected);
    }

    /// Watches for a while that no import or slice of the namespace is written. A declaration's condition may be.
    #[track_caller]
    pub fn assert_slices_stay(&self, during: impl FnOnce()) {
        let is_ours = |one: &Value| one["metadata"]["annotations"]["catalog-sync/import"].is_null();
        let list = |kind| self.kubernetes.list(kind, &self.namespace).into_iter().filter(is_ours).collect::<Vec<_>>();
        let objects = || ["Service", "EndpointSlice"].map(list);
        let before = objects();
        assert!(!before[1].is_empty(), "there was nothing to protect");
        during();
        consistently(A_WHILE, "no Service or slice is written", || objects() == before);
    }

    /// Adds `web-N` to Kubernetes and `db-N` to Consul, counting from 1, and waits for both to
    /// cross. That says nothing about earlier removals, which additions can overtake.
    #[track_caller]
    pub fn sync_both_ways(&self) {
        let number = self.crossings.fetch_add(1, Ordering::Relaxed) + 1;
        let (web, db) = (format!("web-{number}"), format!("db-{number}"));
        self.add(&web, &[&format!("198.18.9.{number}")]);
        self.consul.register(&db);
        let is_exported = |entry: &Value| entry["Checks"][0]["Status"] == "passing";
        eventually(&format!("{web} is exported"), || self.consul.health(&web).iter().any(is_exported));
        eventually(&format!("{db} is imported"), || self.get("Service", &db).is_some());
    }

    /// Exports are keyed by their ID, and imports by `namespace/name`.
    pub fn versions(&self) -> Versions {
        let exports = self.instances().into_iter().map(|instance| {
            let version = format!("{} {}", instance["ModifyIndex"], instance["Check"]["ModifyIndex"]);
            (text(&instance["ID"]).to_owned(), version)
        });
        let imports = self.external_names().map(|service| {
            let [name, version] = ["name", "resourceVersion"].map(|key| text(&service["metadata"][key]));
            (format!("{}/{name}", self.namespace), version.to_owned())
        });
        exports.chain(imports).collect()
    }

    /// Syncs both ways, and then waits for the removal of an import too. An import goes only after
    /// a question to Consul, and those are answered in order, so every earlier one has been decided.
    #[track_caller]
    pub fn sync_with_removals(&self) {
        self.sync_both_ways();
        self.consul.register("passing-by");
        eventually("the marker is imported", || self.get("Service", "passing-by").is_some());
        self.consul.deregister("passing-by");
        eventually("the marker's import goes", || self.get("Service", "passing-by").is_none());
    }

    /// Watches for a while that these stay as they are. One look would not do: a removal can
    /// cross later than a change that was made after it.
    #[track_caller]
    pub fn assert_untouched(&self, before: &Versions) {
        assert!(!before.is_empty(), "there was nothing to protect");
        consistently(A_WHILE, "nothing is rewritten or removed", || {
            let now = self.versions();
            let touched: Vec<_> = before.keys().filter(|&key| now.get(key) != before.get(key)).collect();
            assert!(touched.is_empty(), "rewritten or removed: {touched:?}");
            true
        });
    }

    /// Watches for a while that nothing is written on either side.
    #[track_caller]
    pub fn assert_stays_as(&self, before: &Versions) {
        consistently(A_WHILE, "nothing is written", || self.versions() == *before);
    }
}

pub fn binary() -> PathBuf {
    Product::binary(env!("CARGO_BIN_EXE_catalog-sync"))
}

pub fn new_namespace() -> String {
    let name = format!("test-{}", NAMESPACES.fetch_add(1, Ordering::Relaxed));
    KUBERNETES.create(&manifest::namespace(&name));
    name
}

pub fn sorted(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<_> = lines.into_iter().collect();
    lines.sort();
    lines
}

#[track_caller]
pub fn assert_mentions(message: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is missing from:\n{message}");
    }
}

/// Checks that the daemon exits with status 2 and a last line that holds `phrase`.
#[track_caller]
pub fn assert_refused(product: &Product, phrase: &str) {
    let mut daemon = product.start();
    assert_eq!(daemon.wait().code(), Some(2));
    assert_mentions(&daemon.tail(1), &[phrase]);
}
