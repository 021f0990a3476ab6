//! Runs one namespace's pods as processes, and reports their state as a kubelet would.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use lab::{Daemon, Folder, Kubernetes, Launch, Product, free_port, items, manifest, text};
use serde_json::{Value, json};

pub struct Kubelet {
    kubernetes: &'static Kubernetes,
    namespace: String,
    containers: BTreeMap<String, Container>,
}

struct Container {
    daemon: Daemon,
    reported: Value,
    _root: Folder,
}

impl Kubelet {
    pub fn new(kubernetes: &'static Kubernetes, namespace: &str) -> Self {
        Self { kubernetes, namespace: namespace.to_owned(), containers: BTreeMap::new() }
    }

    pub fn daemons(&self) -> impl Iterator<Item = &Daemon> {
        self.containers.values().map(|container| &container.daemon)
    }

    /// Stops the pods that are gone, starts the new ones and probes them all.
    pub fn step(&mut self) {
        let pods = self.kubernetes.list("Pod", &self.namespace);
        self.containers.retain(|name, container| {
            let wanted = pods.iter().any(|pod| pod["metadata"]["name"] == **name);
            if !wanted {
                container.daemon.stop();
            }
            wanted
        });
        for pod in &pods {
            let name = text(&pod["metadata"]["name"]);
            let container =
                self.containers.entry(name.to_owned()).or_insert_with(|| Container::start(self.kubernetes, pod));
            let status = container.status(pod);
            if status != container.reported {
                let path = format!("{}/{name}/status", Kubernetes::path("Pod", &self.namespace));
                let reply = self.kubernetes.api.send("PATCH", &path, Some(&status));
                if reply.is_ok_and(|reply| reply.is_success()) {
                    container.reported = status;
                }
            }
        }
    }
}

impl Container {
    fn start(kubernetes: &Kubernetes, pod: &Value) -> Self {
        let (spec, namespace) = (&pod["spec"], text(&pod["metadata"]["namespace"]));
        let container = &spec["containers"][0];
        assert_eq!(container["command"], json!(["catalog-sync"]));

        let root = Folder::new("pod");
        let mounts = mount_secrets(kubernetes, pod, &root);
        let relocate = |setting: &str| {
            let expanded = expand(setting, pod);
            mounts.iter().fold(expanded, |setting, mount| setting.replace(mount, &root.file(&mount[1..])))
        };

        // What a pod finds under /var/run/secrets.
        let token = kubernetes.account_token(namespace, text(&spec["serviceAccountName"]));
        let kubeconfig = kubernetes.kubeconfig_for(&token);
        let mut launch = Launch::new(Product::binary(env!("CARGO_BIN_EXE_catalog-sync")))
            .env("CONSUL_LOGIN_BEARER_TOKEN_FILE", root.write("token", token));
        for variable in items(&container["env"]) {
            launch = launch.env(text(&variable["name"]), relocate(value_of(variable, pod)));
        }

        let (admin, metrics) = (free_port(), free_port());
        let args = items(&container["args"]).iter().map(text);
        let process = launch
            .args(args.filter(|arg| !arg.starts_with("-metrics-port=")).map(relocate))
            .arg(format!("-kubeconfig={kubeconfig}"))
            .arg(format!("-listen=127.0.0.1:{admin}"))
            .arg(format!("-metrics-port={metrics}"))
            .spawn();
        Self { daemon: Daemon::new(process, admin, metrics), reported: Value::Null, _root: root }
    }

    fn status(&mut self, pod: &Value) -> Value {
        if !self.daemon.is_running() {
            let is_job = pod["spec"]["restartPolicy"] == "Never";
            let exit = self.daemon.wait();
            assert!(is_job && exit.success(), "a pod ended with {exit}");
            return json!({"status": {"phase": "Succeeded"}});
        }
        let passes = |probe: &str| {
            let path = pod["spec"]["containers"][0][probe]["httpGet"]["path"].as_str();
            path.is_some_and(|path| self.daemon.admin.status(path) == Some(200))
        };
        let mut status = manifest::pod_readiness(passes("livenessProbe") && passes("readinessProbe"));
        status["status"]["phase"] = "Running".into();
        status
    }
}

/// Writes the pod's Secret volumes below `root`, and returns their mount paths.
fn mount_secrets<'a>(kubernetes: &Kubernetes, pod: &'a Value, root: &Folder) -> Vec<&'a str> {
    let mut paths = Vec::new();
    for mount in items(&pod["spec"]["containers"][0]["volumeMounts"]) {
        let volumes = items(&pod["spec"]["volumes"]);
        let volume = volumes.iter().find(|volume| volume["name"] == mount["name"]);
        let source = &volume.expect("a volume for each mount")["secret"];
        let secret = kubernetes
            .get("Secret", text(&pod["metadata"]["namespace"]), text(&source["secretName"]))
            .unwrap_or_else(|| panic!("no Secret for {source}"));
        let secret: Secret = serde_json::from_value(secret).expect("a Secret");
        let data = secret.data.unwrap_or_default();
        let path = text(&mount["mountPath"]);
        for item in items(&source["items"]) {
            let file = format!("{}/{}", &path[1..], text(&item["path"]));
            root.write(&file, &data[text(&item["key"])].0);
        }
        paths.push(path);
    }
    paths
}

fn value_of<'a>(variable: &'a Value, pod: &'a Value) -> &'a str {
    match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
        Some(field) => text(&pod["metadata"][field.trim_start_matches("metadata.")]),
        None => text(&variable["value"]),
    }
}

/// Replaces `$(NAME)` by that variable of the container, and `$$` by `$`.
fn expand(setting: &str, pod: &Value) -> String {
    let variables = items(&pod["spec"]["containers"][0]["env"]);
    let parts = setting.split("$$").map(|part| {
        variables.iter().fold(part.to_owned(), |part, variable| {
            let reference = format!("$({})", text(&variable["name"]));
            part.replace(&reference, value_of(variable, pod))
        })
    });
    parts.collect::<Vec<_>>().join("$")
}
