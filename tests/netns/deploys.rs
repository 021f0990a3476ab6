//! Follows `docs/deploys.md`, with the very Deployment that it shows, under steady requests from a machine.

use std::collections::BTreeSet;
use std::time::Duration;

use lab::manifest::{self, Manifest};
use lab::stand_in::TcpProxy;
use lab::{Consul, ConsulOptions, Daemon, Kubernetes, Launch, Process, Product, Repeating, Rule};
use lab::{consistently, eventually, eventually_eq, items, program, run_apps, text};
use serde_json::{Value, json};

use crate::callers::Caller;
use crate::network::{add_app_range, take_network};

const PAGE: &str = include_str!("../../docs/deploys.md");
const PORT: u16 = 8080;
/// Long enough for a rollout that doesn't wait to stop an old pod.
const OUTAGE: Duration = Duration::from_secs(8);

const GRANTS: [Rule; 4] = [
    Rule::new("", "services", "list watch"),
    Rule::new("discovery.k8s.io", "endpointslices", "list watch"),
    Rule::new("", "pods", "list watch"),
    Rule::new("", "pods/status", "patch"),
];

/// One API server. Each namespace in it plays a cluster, with a sync of its own.
struct Stage {
    _controllers: Process,
    kubernetes: Kubernetes,
    consul: Consul,
    /// The syncs reach Consul through it, and callers don't.
    link: TcpProxy,
}

struct Cluster<'a> {
    name: &'static str,
    stage: &'a Stage,
    product: Product,
    daemon: Daemon,
    _kubelet: Repeating,
}

impl Stage {
    fn start() -> Self {
        add_app_range();
        let (kubernetes, consul) = (Kubernetes::start(), Consul::start(ConsulOptions::in_memory()));
        kubernetes.create(&manifest::node("node-a", &[]));
        let controllers = kubernetes.start_controllers(&["deployment", "replicaset", "endpointslice"]);
        Self { _controllers: controllers, link: TcpProxy::to(consul.ports.http), kubernetes, consul }
    }

    /// It runs `web`, on pods that answer with the cluster's name. `template` is merged over theirs.
    fn add_cluster(&self, name: &'static str, third_octet: u8, template: &Value) -> Cluster<'_> {
        let kubernetes = &self.kubernetes;
        kubernetes.create(&manifest::namespace(name));
        kubernetes.create(&manifest::service(name, "web").spec(&json!({"selector": {"app": "web"}})));
        let yaml = PAGE.split("```yaml").nth(1).and_then(|rest| rest.split("```").next()).expect("a block of YAML");
        let convert =
            ["--kubeconfig", &kubernetes.kubeconfig(), "create", "--dry-run=client", "-ojson", "--filename=-"];
        let deployment = Launch::new(program("kubectl")).args(convert).input(yaml).run().success().json();
        // No scheduler runs.
        let template = json!({"spec": {"nodeName": "node-a"}}).with(template);
        let metadata = json!({"metadata": {"name": name, "namespace": name}});
        kubernetes
            .create(&deployment.with(&metadata).with(&json!({"status": null})).spec(&json!({"template": template})));

        // With rights in its own namespace alone, no sync opens the other's gates.
        let token = kubernetes.create_account(name, "sync");
        kubernetes.grant(name, "sync", Some(name), &GRANTS);
        let binary = Product::binary(env!("CARGO_BIN_EXE_catalog-sync"));
        let product = Product::new(binary, &kubernetes.kubeconfig_for(&token), &self.consul)
            .through(self.link.port)
            .flags(&["-to-k8s=false", "-readiness-gates", &format!("-owner-id={name}")])
            .flags(&[&format!("-allow-k8s-namespace={name}"), &format!("-consul-node-name={name}")]);
        let kubelet = run_apps(kubernetes, name, [198, 18, third_octet, 0].into());
        let cluster = Cluster { name, stage: self, daemon: product.start_ready(), product, _kubelet: kubelet };
        cluster.wait_for_pods(2, &BTreeSet::new());
        cluster
    }
}

impl Cluster<'_> {
    fn pods(&self) -> Vec<Value> {
        self.stage.kubernetes.list("Pod", self.name)
    }

    fn pod_names(&self) -> BTreeSet<String> {
        self.pods().iter().map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect()
    }

    fn patch(&self, spec: &Value) {
        self.stage.kubernetes.patch("Deployment", self.name, self.name, &json!({"spec": spec}));
    }

    /// Until it has so many, none of them `old`, and Consul has just those, each with its own check passing.
    #[track_caller]
    fn wait_for_pods(&self, count: usize, old: &BTreeSet<String>) {
        eventually("the pods are new", || self.pods().len() == count && self.pod_names().is_disjoint(old));
        let health = || {
            let mut checks = self.stage.consul.checks(self.name);
            checks.retain(|check| text(&check["CheckID"]).starts_with(self.name));
            checks.iter().map(|check| text(&check["Status"]).to_owned()).collect::<Vec<_>>()
        };
        eventually_eq("their checks", health, vec!["passing"; count]);
    }

    /// Returns the pods that it is to replace.
    fn begin_rollout(&self) -> BTreeSet<String> {
        let old = self.pod_names();
        self.patch(&json!({"template": {"metadata": {"annotations": {"replaces": old.first()}}}}));
        old
    }
}

#[test]
fn no_request_fails_in_a_rollout_while_the_sync_is_stopped_or_consul_is_cut_off() {
    let _network = take_network();
    let stage = Stage::start();
    let mut east = stage.add_cluster("east", 130, &json!({}));
    let caller = Caller::by_dns(&stage.consul, "web", PORT);

    east.daemon.stop();
    let old = east.begin_rollout();
    consistently(OUTAGE, "the old pods stay", || east.pod_names().is_superset(&old));
    east.daemon = east.product.start_ready();
    east.wait_for_pods(2, &old);

    stage.link.cut();
    let old = east.begin_rollout();
    consistently(OUTAGE, "the old pods stay", || east.pod_names().is_superset(&old));
    let says_why =
        |pod: &Value| items(&pod["status"]["conditions"]).iter().any(|one| one["reason"] == "WaitingForConsul");
    assert!(east.pods().iter().any(says_why));
    stage.link.restore();
    east.wait_for_pods(2, &old);
    caller.expect_answers_from(&["east"]);
    caller.assert_none_failed("a machine");
}

#[test]
fn the_same_rollout_without_the_gate_loses_requests() {
    let _network = take_network();
    let stage = Stage::start();
    let mut east = stage.add_cluster("east", 131, &json!({"spec": {"readinessGates": []}}));
    let caller = Caller::by_dns(&stage.consul, "web", PORT);
    caller.expect_answers_from(&["east"]);
    caller.assert_none_failed("a machine");
    east.daemon.stop();
    east.begin_rollout();
    eventually("requests fail", || !caller.failures().is_empty());
}

#[test]
fn no_request_fails_while_a_cluster_is_drained_stopped_and_brought_back() {
    let _network = take_network();
    let stage = Stage::start();
    let (mut east, _west) = (stage.add_cluster("east", 132, &json!({})), stage.add_cluster("west", 133, &json!({})));
    let caller = Caller::by_dns(&stage.consul, "web", PORT);
    caller.expect_answers_from(&["east", "west"]);

    east.product.run(&["drain"]).success();
    caller.expect_answers_from(&["west"]);
    // The machines go down with no pause for their pods, and the sync with them.
    let old = east.pod_names();
    east.daemon.kill();
    east.patch(&json!({"replicas": 0}));
    for pod in &old {
        stage.kubernetes.api.delete(&format!("{}/{pod}?gracePeriodSeconds=0", Kubernetes::path("Pod", east.name)));
    }
    caller.expect_answers_from(&["west"]);

    east.patch(&json!({"replicas": 2}));
    east.daemon = east.product.start_ready();
    east.wait_for_pods(2, &old);
    caller.expect_answers_from(&["west"]);
    east.product.run(&["undrain"]).success();
    caller.expect_answers_from(&["east", "west"]);
    caller.assert_none_failed("a machine");
}
