//! A real replica between the two fakes.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{consul::FakeConsul, consul_catalog::FakeCatalog, kubernetes::FakeKubernetes};
use crate::{
    consul::Consul,
    daemon::Replica,
    fixtures::{settings, text},
    kubernetes::{Connected, publish_events},
    servers::Servers,
    status::{Condition, Reason, Status, Subject},
};

/// Lets everything happen that waits for no long backoff.
pub async fn settle() {
    sleep(Duration::from_secs(3)).await;
}

pub struct Harness {
    pub consul: FakeConsul,
    pub kubernetes: FakeKubernetes,
    pub status: Status,
    /// Dropping them is a crash.
    tasks: JoinSet<()>,
    stop: CancellationToken,
}

impl Harness {
    /// Both sides are empty, and nothing runs yet.
    pub fn new() -> Self {
        // The jitter of backoffs comes from here.
        fastrand::seed(1);
        Self::between(FakeConsul::default(), FakeKubernetes::default())
    }

    /// Already in step with these objects.
    pub async fn with(flags: &[&str], manifests: &[Value]) -> Self {
        let mut harness = Self::new();
        for manifest in manifests {
            harness.kubernetes.put(manifest);
        }
        harness.restart(flags).await;
        harness
    }

    /// Another replica's, on the same two sides.
    pub fn sibling(&self) -> Self {
        Self::between(self.consul.clone(), self.kubernetes.clone())
    }

    pub fn between(consul: FakeConsul, kubernetes: FakeKubernetes) -> Self {
        if kubernetes.list("namespaces").is_empty() {
            kubernetes.become_cluster("here");
        }
        Self {
            consul,
            kubernetes,
            status: Status::new().unwrap(),
            tasks: JoinSet::new(),
            stop: CancellationToken::new(),
        }
    }

    /// As on SIGTERM: the writes in flight finish, and then the Lease is released.
    pub fn terminate(&self) {
        self.stop.cancel();
    }

    pub fn crash(&mut self) {
        self.tasks.abort_all();
    }

    /// Starts a replica in place of the last. It exports from every namespace, unless the flags name some.
    pub fn start(&mut self, flags: &[&str]) {
        self.crash();
        self.status = Status::new().unwrap();
        let names_some = flags.iter().any(|flag| flag.starts_with("-allow-k8s-namespace"));
        let settings = settings(&[flags, if names_some { &[] } else { &["-allow-k8s-namespace=*"] }].concat());
        let servers = Servers::start_over(Arc::new(self.consul.clone()), &settings.servers, &self.status).unwrap();
        let consul = Consul::new(servers, settings.consul.clone());
        let kubernetes = Connected { client: self.kubernetes.client(), authority: "0".repeat(12) };
        let (replica, election) = Replica::new(settings.into_daemon().sync, consul, kubernetes, &self.status);
        self.stop = replica.stop.clone();
        let resign = CancellationToken::new();
        if let Some(election) = election {
            self.tasks.spawn(election.run(resign.clone()));
        }
        self.tasks.spawn(replica.clone().watch_kubernetes());
        self.tasks.spawn(async move {
            replica.work().await.unwrap();
            resign.cancel();
        });
    }

    pub fn publish_events(&mut self) {
        self.tasks.spawn(publish_events(self.kubernetes.client(), self.status.clone(), Duration::from_secs(30)));
    }

    /// Returns the operations that the new replica writes to Consul.
    pub async fn restart(&mut self, flags: &[&str]) -> Vec<Value> {
        self.start(flags);
        self.written().await
    }

    pub async fn put(&self, manifest: &Value) -> Vec<Value> {
        self.kubernetes.put(manifest);
        self.written().await
    }

    pub async fn delete(&self, manifest: &Value) -> Vec<Value> {
        self.kubernetes.delete(manifest);
        self.written().await
    }

    /// The operations that Consul gets from now until things have settled.
    pub async fn written(&self) -> Vec<Value> {
        self.consul.state().transactions.clear();
        settle().await;
        self.consul.state().transactions.iter().flat_map(|transaction| transaction.ops.clone()).collect()
    }

    /// The exports after each transaction of the last `written`.
    pub fn history(&self) -> Vec<Vec<String>> {
        self.consul.state().transactions.iter().map(|transaction| lines(&transaction.after)).collect()
    }

    /// "name address:port health" for every instance, sorted.
    pub fn exports(&self) -> Vec<String> {
        lines(&self.consul.state().catalog)
    }

    pub fn instances(&self) -> Vec<Value> {
        self.consul.state().catalog.instances()
    }

    pub fn only_instance(&self) -> Value {
        let [instance] = self.instances().try_into().unwrap();
        instance
    }

    /// "name -> target" for every `ExternalName` Service.
    pub fn imports(&self) -> Vec<String> {
        let line = |service: &Value| {
            Some(format!("{} -> {}", text(&service["metadata"]["name"]), service["spec"]["externalName"].as_str()?))
        };
        self.kubernetes.list("services").iter().filter_map(line).collect()
    }

    /// "address:port" for each endpoint of the Service, sorted, with `!` in front if it is not ready, or `~` if it waits.
    pub fn endpoints(&self, service: &str) -> Vec<String> {
        Self::endpoints_in(self.kubernetes.list("endpointslices"), service)
    }

    /// The same for our slices alone.
    pub fn imported_endpoints(&self, service: &str) -> Vec<String> {
        let mut slices = self.kubernetes.list("endpointslices");
        slices.retain(|slice| slice["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"] == "catalog-sync");
        Self::endpoints_in(slices, service)
    }

    /// "reason: note" for each Event of a switch, in order.
    pub fn switches(&self) -> Vec<String> {
        let mut events = self.kubernetes.list("events");
        events.retain(|event| text(&event["reason"]).starts_with("ImportFailed"));
        events.sort_by_key(|event| text(&event["metadata"]["resourceVersion"]).parse::<u64>().unwrap());
        events.iter().map(|event| format!("{}: {}", text(&event["reason"]), text(&event["note"]))).collect()
    }

    fn endpoints_in(slices: Vec<Value>, service: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for slice in slices {
            let is_its = slice["metadata"]["labels"]["kubernetes.io/service-name"] == service;
            for endpoint in slice["endpoints"].as_array().filter(|_| is_its).into_iter().flatten() {
                let mark = match ["ready", "serving", "terminating"].map(|key| endpoint["conditions"][key] == true) {
                    [true, ..] => "",
                    [false, true, true] => "~",
                    [false, ..] => "!",
                };
                lines.push(format!("{mark}{}:{}", text(&endpoint["addresses"][0]), slice["ports"][0]["port"]));
            }
        }
        lines.sort();
        lines
    }

    /// How many writes Kubernetes has been sent so far.
    pub fn kubernetes_writes(&self) -> usize {
        ["POST", "PATCH", "DELETE"].map(|method| self.kubernetes.requests(method)).iter().sum()
    }

    pub fn reports(&self, reason: Reason, phrase: &str) -> bool {
        let conditions = self.status.conditions.list();
        conditions.iter().any(|condition| condition.reason == reason && condition.to_string().contains(phrase))
    }

    /// Apart from the gRPC that the in-memory Consul lacks.
    pub fn problems(&self) -> Vec<Condition> {
        self.status.conditions.list().into_iter().filter(|condition| condition.subject != Subject::ConsulGrpc).collect()
    }

    pub fn has_noted_mass_removal(&self, direction: &str) -> bool {
        let never = format!("last_mass_removal_timestamp_seconds{{direction=\"{direction}\"}} 0\n");
        !self.status.metrics.render().unwrap().contains(&never)
    }

    pub fn is_ready(&self) -> bool {
        self.status.readiness.is_ready()
    }
}

fn lines(catalog: &FakeCatalog) -> Vec<String> {
    let line = |instance: &Value| {
        let health = instance["Checks"][0]["Status"].as_str().unwrap_or("unchecked");
        let default = instance["Ports"].as_array().into_iter().flatten().find(|port| port["Default"] == true);
        let port = &default.unwrap_or(instance)["Port"];
        format!("{} {}:{port} {health}", text(&instance["Service"]), text(&instance["Address"]))
    };
    let mut lines: Vec<_> = catalog.instances().iter().map(line).collect();
    lines.sort();
    lines
}
