//! Runs one namespace's pods, and reports their state as a kubelet would.

mod apps;
mod image;
mod pod;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

pub use apps::{Repeating, run_apps, serve_name};
pub use image::Image;
use image::Sandbox;
use pod::Pod;
use serde_json::{Value, json};

use crate::{Daemon, Folder, Kubernetes, Launch, Output, free_port, manifest, text};

pub enum Runtime {
    /// This binary stands in for the image, on free ports and with its files in a folder.
    Process(PathBuf),
    /// Pods run as they are, so only one at a time, and only in a network namespace.
    Image(&'static Image),
}

pub struct Kubelet<'a> {
    kubernetes: &'a Kubernetes,
    namespace: String,
    runtime: Runtime,
    containers: BTreeMap<String, Container>,
    /// How each pod that was deleted has ended.
    pub exits: Vec<ExitStatus>,
}

struct Container {
    daemon: Daemon,
    sandbox: Option<Sandbox>,
    reported: Value,
    _files: Folder,
}

impl<'a> Kubelet<'a> {
    pub fn new(kubernetes: &'a Kubernetes, namespace: &str, runtime: Runtime) -> Self {
        Self { kubernetes, namespace: namespace.to_owned(), runtime, containers: BTreeMap::new(), exits: Vec::new() }
    }

    pub fn daemons(&self) -> impl Iterator<Item = &Daemon> {
        self.containers.values().map(|container| &container.daemon)
    }

    /// Runs a command in the one pod from an image, as `kubectl exec` does.
    pub fn exec(&self, command: &[&str]) -> Output {
        let container = self.containers.values().next().expect("a pod");
        container.sandbox.as_ref().expect("a pod from an image").exec(&container.daemon, command)
    }

    /// Stops the pods that are gone, starts the new ones and probes them all.
    pub fn step(&mut self) {
        let pods = self.kubernetes.list("Pod", &self.namespace);
        let is_gone = |name: &String, _: &mut _| pods.iter().all(|pod| pod["metadata"]["name"] != **name);
        self.exits.extend(self.containers.extract_if(.., is_gone).map(|(_, container)| container.stop()));
        for pod in &pods {
            let name = text(&pod["metadata"]["name"]);
            let start = || Container::start(self.kubernetes, &Pod(pod), &self.runtime);
            let container = self.containers.entry(name.to_owned()).or_insert_with(start);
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
    fn start(kubernetes: &Kubernetes, pod: &Pod, runtime: &Runtime) -> Self {
        let files = Folder::new("pod");
        let (daemon, sandbox) = match runtime {
            Runtime::Process(binary) => (start_process(binary, kubernetes, pod, &files), None),
            Runtime::Image(image) => {
                let (daemon, sandbox) = image.start(kubernetes, pod, &files);
                (daemon, Some(sandbox))
            }
        };
        Self { daemon, sandbox, reported: Value::Null, _files: files }
    }

    fn stop(mut self) -> ExitStatus {
        if self.sandbox.is_none() {
            return self.daemon.stop();
        }
        Sandbox::terminate(&mut self.daemon);
        self.daemon.wait()
    }

    fn status(&mut self, pod: &Value) -> Value {
        if !self.daemon.is_running() {
            let is_job = pod["spec"]["restartPolicy"] == "Never";
            let exit = self.daemon.wait();
            assert!(is_job, "a pod ended with {exit}");
            assert!(exit.success(), "a pod ended with {exit}");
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

fn start_process(binary: &Path, kubernetes: &Kubernetes, pod: &Pod, files: &Folder) -> Daemon {
    assert_eq!(pod.words("command"), ["catalog-sync"]);
    let mounts = pod.write_secrets(kubernetes, files);
    let relocate = |setting: String| {
        mounts.iter().fold(setting, |setting, mount| setting.replace(mount, &files.file(&mount[1..])))
    };

    // What a pod finds under /var/run/secrets.
    let token = pod.token(kubernetes);
    let kubeconfig = kubernetes.kubeconfig_for(&token);
    let launch = Launch::new(binary).env("CONSUL_LOGIN_BEARER_TOKEN_FILE", files.write("token", token));
    let launch = pod.variables().into_iter().fold(launch, |launch, (name, value)| launch.env(name, relocate(value)));

    let (admin, metrics) = (free_port(), free_port());
    let process = launch
        .args(pod.words("args").into_iter().filter(|arg| !arg.starts_with("-metrics-port=")).map(relocate))
        .arg(format!("-kubeconfig={kubeconfig}"))
        .arg(format!("-listen=127.0.0.1:{admin}"))
        .arg(format!("-metrics-port={metrics}"))
        .spawn();
    Daemon::new(process, admin, metrics)
}
