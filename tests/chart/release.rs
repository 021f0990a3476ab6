//! One release of the chart, in a namespace of its own.

use lab::manifest::Manifest;
use lab::{Consul, ConsulTls, Daemon, Folder, Kubelet, Launch, Product, Runtime, eventually, program, text};
use serde_json::{Value, json};

use crate::cluster::Cluster;

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/helm/catalog-sync");
pub const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/examples");
pub const IMAGE: &str = "registry.example.com/catalog-sync:test";

#[derive(Clone, Copy)]
pub enum Helm {
    V3,
    V4,
}

impl Helm {
    pub fn launch(self) -> Launch {
        Launch::new(program(match self {
            Self::V3 => "helm3",
            Self::V4 => "helm",
        }))
    }
}

pub struct Release {
    pub chart: String,
    pub kubeconfig: String,
    pub kubelet: Kubelet<'static>,
    helm: Helm,
    cluster: &'static Cluster,
    namespace: &'static str,
    files: Vec<String>,
    values: Value,
    folder: Folder,
}

impl Release {
    /// Also the name of its Deployment and its Lease.
    pub const NAME: &str = "catalog-sync";

    /// Creates the namespace. Nothing is installed yet.
    pub fn new(helm: Helm, cluster: &'static Cluster, namespace: &'static str) -> Self {
        cluster.create_namespace(namespace);
        let binary = Product::binary(env!("CARGO_BIN_EXE_catalog-sync"));
        Self {
            chart: CHART.to_owned(),
            kubeconfig: cluster.kubernetes.kubeconfig(),
            kubelet: Kubelet::new(&cluster.kubernetes, namespace, Runtime::Process(binary)),
            files: Vec::new(),
            values: json!({"syncCatalog": {"image": IMAGE}}),
            folder: Folder::new("release"),
            helm,
            cluster,
            namespace,
        }
    }

    pub fn file(mut self, path: String) -> Self {
        self.files.push(path);
        self
    }

    pub fn example(self, name: &str) -> Self {
        self.file(format!("{EXAMPLES}/{name}.yaml"))
    }

    /// These win over the files.
    pub fn values(mut self, values: &Value) -> Self {
        self.values = self.values.with(values);
        self
    }

    /// Replaces the servers' address and ports by the lab's.
    pub fn servers(self, consul: &Consul) -> Self {
        self.ports(consul).values(&json!({"externalServers": {"enabled": true, "hosts": consul.hosts()}}))
    }

    pub fn ports(self, consul: &Consul) -> Self {
        let http = match consul.options.tls {
            ConsulTls::Off => consul.ports.http,
            ConsulTls::On | ConsulTls::Mutual => consul.ports.https,
        };
        self.values(&json!({"externalServers": {"httpsPort": http, "grpcPort": consul.ports.grpc}}))
    }

    pub fn secret(self, name: &str, data: &Value) -> Self {
        let metadata = json!({"name": name, "namespace": self.namespace});
        self.cluster.kubernetes.create(&json!({"kind": "Secret", "metadata": metadata, "stringData": data}));
        self
    }

    /// Installs or upgrades, and runs the pods until the rollout has ended.
    #[track_caller]
    pub fn deploy(mut self) -> Self {
        self.run(self.upgrade());
        self.wait_for_rollout();
        self
    }

    /// The command that installs or upgrades.
    pub fn upgrade(&self) -> Launch {
        self.upgrade_with(&json!({}))
    }

    /// With more values, for this upgrade alone.
    pub fn upgrade_with(&self, values: &Value) -> Launch {
        self.helm(&["upgrade", "--install", Self::NAME, &self.chart]).args(self.value_flags(values))
    }

    /// The manifests, for which Helm learns nothing of the cluster but its version.
    pub fn template(&self) -> String {
        let version = &self.cluster.kubernetes.api.get("/version")["gitVersion"];
        let template = self.helm(&["template", Self::NAME, &self.chart, "--kube-version", text(version)]);
        template.args(self.value_flags(&json!({}))).run().success().stdout
    }

    fn value_flags(&self, more: &Value) -> Vec<String> {
        let values = self.folder.write("values.json", self.values.clone().with(more).to_string());
        self.files.iter().chain([&values]).map(|file| format!("--values={file}")).collect()
    }

    pub fn kubectl(&self, args: &[&str]) -> Launch {
        Launch::new(program("kubectl")).args(["--kubeconfig", &self.kubeconfig]).args(args)
    }

    pub fn helm(&self, args: &[&str]) -> Launch {
        let place = ["--kubeconfig", &self.kubeconfig, "--namespace", self.namespace];
        self.helm.launch().args(args).args(place)
    }

    /// Runs the pods for as long as Helm runs, which has to succeed.
    #[track_caller]
    pub fn run(&mut self, helm: Launch) {
        let mut helm = helm.spawn();
        eventually("Helm ends", || {
            self.kubelet.step();
            !helm.is_running()
        });
        assert!(helm.wait().success(), "{}", helm.log());
    }

    /// Runs the pods until they are exactly the Deployment's current ones, and all ready.
    #[track_caller]
    pub fn wait_for_rollout(&mut self) {
        eventually("the rollout ends", || {
            self.kubelet.step();
            let deployment = self.get("Deployment").unwrap_or_default();
            let count = |replicas: &Value| replicas.as_u64().unwrap_or_default();
            let (status, wanted) = (&deployment["status"], count(&deployment["spec"]["replicas"]));
            status["observedGeneration"] == deployment["metadata"]["generation"]
                && ["replicas", "updatedReplicas", "readyReplicas"].iter().all(|field| count(&status[field]) == wanted)
                && self.kubelet.daemons().count() as u64 == wanted
        });
    }

    /// The release's object of this kind.
    pub fn get(&self, kind: &str) -> Option<Value> {
        self.cluster.kubernetes.get(kind, self.namespace, Self::NAME)
    }

    pub fn pod_template(&self) -> Value {
        self.get("Deployment").expect("a Deployment")["spec"]["template"].clone()
    }

    pub fn leaders(&self) -> usize {
        let leads = |daemon: &&Daemon| daemon.status()["leader"]["leading"] == true;
        self.kubelet.daemons().filter(leads).count()
    }
}
