//! Follows `docs/machines-to-pods.md`, with the very manifests that it shows, under steady requests.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use lab::manifest;
use lab::{Consul, ConsulOptions, ConsulTls, Daemon, Kubernetes, Launch, Process, Product, Repeating};
use lab::{eventually, eventually_eq, program, run_apps, serve_name, text};
use serde_json::{Value, json};

use crate::callers::Caller;
use crate::network::{NODE_ADDRESS, add_app_range, call, start_kube_proxy, take_network};

const PAGE: &str = include_str!("../../docs/machines-to-pods.md");
const PORT: u16 = 8080;
/// Between a machine's deregistration and its end, as the page has it.
const PAUSE: Duration = Duration::from_secs(5);

/// The service `orders`, on two machines so far.
struct Shop {
    daemon: Daemon,
    from_pod: Caller,
    machines: BTreeMap<u8, Repeating>,
    _kubelet: Repeating,
    _processes: [Process; 2],
    consul: Consul,
    kubernetes: Kubernetes,
}

fn start_machine(consul: &Consul, number: u8) -> (u8, Repeating) {
    let (address, name) = (format!("198.18.128.{number}"), format!("machine-{number}"));
    let server = serve_name(&address, PORT, name.clone());
    consul.register_at(&name, "orders", &address, PORT, &[]);
    (number, server)
}

impl Shop {
    fn start() -> Self {
        add_app_range();
        let kubernetes = Kubernetes::start();
        let consul = Consul::start(ConsulOptions::in_memory().with_tls(ConsulTls::On));
        kubernetes.create(&manifest::node("node-a", &[("InternalIP", NODE_ADDRESS)]));
        kubernetes.create(&manifest::namespace("shop"));
        let controllers = kubernetes.start_controllers(&["deployment", "replicaset", "endpointslice"]);
        let processes = [controllers, start_kube_proxy(&kubernetes, "node-a")];
        let kubelet = run_apps(&kubernetes, "shop", [198, 18, 129, 0].into());
        let machines = [1, 2].map(|number| start_machine(&consul, number)).into();
        // The chart's default adds the namespace to each name.
        let flags = ["-allow-k8s-namespace=shop", "-add-k8s-namespace-suffix", "-import-into-namespace=shop"];
        let binary = Product::binary(env!("CARGO_BIN_EXE_catalog-sync"));
        let daemon = Product::new(binary, &kubernetes.kubeconfig(), &consul).flags(&flags).start_ready();

        let manifests =
            PAGE.split("```yaml").nth(1).and_then(|rest| rest.split("```").next()).expect("a block of YAML");
        let apply = ["--kubeconfig", &kubernetes.kubeconfig(), "--namespace=shop", "apply", "--filename=-"];
        Launch::new(program("kubectl")).args(apply).input(manifests).run().success();
        // No scheduler runs.
        let on_the_node = json!({"spec": {"template": {"spec": {"nodeName": "node-a"}}}});
        kubernetes.patch("Deployment", "shop", "orders", &on_the_node);
        let address = text(&kubernetes.get("Service", "shop", "orders").unwrap()["spec"]["clusterIP"]).to_owned();
        eventually("the Service answers", || call(&address, 80).starts_with("machine"));
        let from_pod = Caller::of_cluster_ip(&address, 80);
        Self { daemon, from_pod, machines, _kubelet: kubelet, _processes: processes, consul, kubernetes }
    }

    fn scale_pods(&self, replicas: usize) {
        self.kubernetes.patch("Deployment", "shop", "orders", &json!({"spec": {"replicas": replicas}}));
        eventually_eq("the number of pods", || self.kubernetes.list("Pod", "shop").len(), replicas);
    }

    fn retire_machine(&mut self, number: u8) {
        self.consul.deregister_from(&format!("machine-{number}"), "");
        sleep(PAUSE);
        self.machines.remove(&number);
    }
}

#[test]
fn no_request_fails_while_a_service_moves_from_machines_to_pods_and_back() {
    let _network = take_network();
    let mut shop = Shop::start();
    let from_machine = Caller::by_dns(&shop.consul, "orders", PORT);
    let expect = |shop: &Shop, kinds: &[&str]| {
        shop.from_pod.expect_answers_from(kinds);
        from_machine.expect_answers_from(kinds);
    };
    expect(&shop, &["machine"]);
    shop.scale_pods(2);
    expect(&shop, &["machine", "orders"]);
    shop.retire_machine(1);
    shop.retire_machine(2);
    expect(&shop, &["orders"]);
    assert_eq!(shop.daemon.problems("invalid"), [""; 0]);

    shop.machines.extend([3, 4].map(|number| start_machine(&shop.consul, number)));
    expect(&shop, &["machine", "orders"]);
    shop.scale_pods(0);
    expect(&shop, &["machine"]);
    shop.from_pod.assert_none_failed("a pod");
    from_machine.assert_none_failed("a machine");
}

#[test]
fn calls_to_local_pods_need_no_sync_and_neither_does_the_fallback() {
    let _network = take_network();
    let mut shop = Shop::start();
    let below = json!({"metadata": {"annotations": {"catalog-sync/import-below": "2"}}});
    shop.kubernetes.patch("Service", "shop", "orders", &below);
    shop.scale_pods(1);
    shop.from_pod.expect_answers_from(&["machine", "orders"]);
    shop.scale_pods(2);
    shop.from_pod.expect_answers_from(&["orders"]);

    shop.daemon.kill();
    let old = shop.kubernetes.list("Pod", "shop");
    let restart = json!({"spec": {"template": {"metadata": {"annotations": {"restarted": "now"}}}}});
    shop.kubernetes.patch("Deployment", "shop", "orders", &restart);
    let is_gone = |pod: &Value| shop.kubernetes.get("Pod", "shop", text(&pod["metadata"]["name"])).is_none();
    eventually("the old pods are gone", || old.iter().all(is_gone));
    shop.from_pod.expect_answers_from(&["orders"]);
    shop.from_pod.assert_none_failed("a pod");

    // kube-proxy falls back on the terminating pods too, so a few calls find one that has just ended.
    shop.scale_pods(0);
    shop.from_pod.expect_answers_from(&["machine"]);
}
