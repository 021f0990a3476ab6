//! The two clusters that all tests share. Each test has its own namespaces and its own Consul.

use std::sync::LazyLock;

use lab::manifest::{self, Manifest};
use lab::{Consul, Kubernetes, Process, eventually, text};

pub static HOME: LazyLock<Cluster> = LazyLock::new(Cluster::start);
pub static ABROAD: LazyLock<Cluster> = LazyLock::new(Cluster::start);

pub struct Cluster {
    pub kubernetes: Kubernetes,
    _controllers: Process,
}

impl Cluster {
    pub fn start() -> Self {
        let kubernetes = Kubernetes::start();
        let controllers = ["deployment", "replicaset", "job", "garbagecollector"];
        Self { _controllers: kubernetes.start_controllers(&controllers), kubernetes }
    }

    /// A namespace that admits only pods of the restricted Pod Security Standard.
    pub fn create_namespace(&self, name: &str) {
        let namespace = manifest::namespace(name);
        self.kubernetes.create(&namespace.label("pod-security.kubernetes.io/enforce", "restricted"));
    }

    /// Creates a Service with one ready pod.
    pub fn serve(&self, namespace: &str, name: &str) {
        self.kubernetes.create(&manifest::service(namespace, name).label("app", name));
        self.kubernetes.create(&manifest::ready_slice(namespace, name, &["192.0.2.10"]));
    }

    /// The names of the imported Services.
    pub fn imports(&self, namespace: &str) -> Vec<String> {
        let services = self.kubernetes.list("Service", namespace);
        services
            .iter()
            .filter(|service| service["metadata"]["labels"]["consul"] == "true")
            .map(|service| text(&service["metadata"]["name"]).to_owned())
            .collect()
    }

    #[track_caller]
    pub fn wait_for_import(&self, namespace: &str, name: &str) {
        eventually(&format!("{name} is imported"), || self.imports(namespace).iter().any(|found| found == name));
    }
}

#[track_caller]
pub fn wait_for_export(consul: &Consul, name: &str) {
    eventually(&format!("{name} is exported"), || !consul.health(name).is_empty());
}
