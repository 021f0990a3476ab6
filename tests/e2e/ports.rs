//! Services with several ports and names. The real controller writes their slices, since it chooses the order of the ports.

use lab::manifest::{self, Manifest};
use lab::{Consul, ConsulOptions, Kubernetes, Product, eventually, eventually_eq, items, lookup, lookup_srv, text};
use serde_json::{Value, json};

use crate::scene::{NODE, Scene, assert_mentions, binary};

const NAMESPACE: &str = "default";
const NAMES: [&str; 6] = ["grpc", "metrics", "http", "admin", "debug", "rpc"];

fn add_pod(kubernetes: &Kubernetes, number: u8) {
    let (name, address) = (format!("pod-{number}"), format!("198.18.0.{number}"));
    kubernetes.create(&manifest::pod(NAMESPACE, &name, &address).label("app", "web"));
}

/// The first is 9000, the next 9001, and so on.
fn ports(names: &[&str]) -> Value {
    let ports = names.iter().zip(9000..).map(|(name, port)| json!({"name": name, "port": port, "targetPort": port}));
    json!({"selector": {"app": "web"}, "ports": ports.collect::<Vec<_>>()})
}

fn first_port_of_slice(kubernetes: &Kubernetes, service: &str) -> Value {
    let find = || {
        let is_ready = |slice: &Value| {
            slice["metadata"]["labels"]["kubernetes.io/service-name"] == service
                && !items(&slice["endpoints"]).is_empty()
        };
        kubernetes.list("EndpointSlice", NAMESPACE).into_iter().find(is_ready)
    };
    eventually("the controller has written the slice", || find().is_some());
    find().unwrap()["ports"][0]["port"].clone()
}

fn exported_ports(consul: &Consul, service: &str) -> Vec<Value> {
    let instances = consul.instances(NODE).into_iter().filter(|instance| text(&instance["Service"]) == service);
    instances.map(|instance| instance["Port"].clone()).collect()
}

#[test]
fn the_services_first_port_is_exported_unless_another_is_in_use_already() {
    let (kubernetes, consul) = (Kubernetes::start(), Consul::start(ConsulOptions::in_memory()));
    let _controllers = kubernetes.start_controllers(&["endpointslice"]);
    kubernetes.create(&manifest::node("node-a", &[]));
    add_pod(&kubernetes, 1);
    for name in ["new", "old"] {
        kubernetes.create(&manifest::service(NAMESPACE, name).spec(&ports(&NAMES)));
    }
    let by_hash = first_port_of_slice(&kubernetes, "old");
    assert_ne!(by_hash, 9000, "the controller's order proves nothing");
    let stored = json!({
        "ID": "old-1", "Tags": ["k8s"], "Address": "198.18.0.1", "Port": by_hash,
        "Meta": {"external-source": "kubernetes", "external-k8s-ns": NAMESPACE},
    });
    consul.register_on(NODE, "old", &stored);

    let product = Product::new(binary(), &kubernetes.kubeconfig(), &consul).flag("-allow-k8s-namespace=default");
    let daemon = product.flag("-to-k8s=false").start_ready();
    add_pod(&kubernetes, 2);
    eventually_eq("a new export's ports", || exported_ports(&consul, "new"), [9000, 9000]);
    eventually_eq("the ports in use", || exported_ports(&consul, "old"), [by_hash.clone(), by_hash]);
    daemon.wait_for_problem("degraded", "service-port");

    kubernetes.patch("Service", NAMESPACE, "old", &json!({}).annotate("service-port", "grpc"));
    eventually_eq("the chosen ports", || exported_ports(&consul, "old"), [9000, 9000]);
    eventually("the warning ends", || !daemon.problems("degraded").concat().contains("service-port"));
}

#[test]
fn a_ports_name_and_a_pods_tag_resolve_in_consuls_dns() {
    let (kubernetes, consul) = (Kubernetes::start(), Consul::start(ConsulOptions::in_memory()));
    let _controllers = kubernetes.start_controllers(&["endpointslice"]);
    kubernetes.create(&manifest::node("node-a", &[]));
    add_pod(&kubernetes, 1);
    let broker = manifest::pod(NAMESPACE, "pod-2", "198.18.0.2").label("app", "web");
    kubernetes.create(&broker.spec(&json!({"hostname": "kafka-0", "subdomain": "kafka"})));
    let service = manifest::headless_service(NAMESPACE, "kafka").spec(&ports(&NAMES));
    kubernetes.create(
        &service.annotate("catalog-sync/port-names", "*, rpc=kafka-calls").annotate("catalog-sync/pod-tags", "true"),
    );

    let product = Product::new(binary(), &kubernetes.kubeconfig(), &consul).flag("-allow-k8s-namespace=default");
    let _daemon = product.flag("-to-k8s=false").start_ready();
    let dns_name = |name: &str| format!("{name}.service.consul.");
    let resolve = |name| lookup(consul.ports.dns, &dns_name(name)).unwrap_or_default();
    let ports_of = |name| {
        let answers = lookup_srv(consul.ports.dns, &dns_name(name)).unwrap_or_default();
        answers.iter().filter_map(|answer| answer.rsplit(':').next()?.parse().ok()).collect::<Vec<u16>>()
    };
    for (name, port) in [("kafka", 9000), ("kafka-metrics", 9001), ("kafka-calls", 9005)] {
        eventually_eq(name, || ports_of(name), [port; 2]);
    }
    assert_eq!([resolve("kafka-0.kafka"), resolve("pod-1.kafka-calls")], [["198.18.0.2"], ["198.18.0.1"]]);

    kubernetes.patch("Pod", NAMESPACE, "pod-2", &manifest::pod_readiness(false));
    eventually_eq("the port's name", || resolve("kafka-metrics"), ["198.18.0.1"]);
    assert_eq!(resolve("kafka-0.kafka"), [""; 0]);
}

#[test]
fn a_name_that_a_namespace_may_not_use_gets_an_event() {
    let scene = Scene::new();
    let own = format!("api-{}", scene.namespace);
    let service = scene.service("db").annotate("service-name", "Postgres").annotate("catalog-sync/pods-name", &own);
    scene.add_service(&service, &["198.18.0.1"]);
    let product = scene.product().flag("-export-allow=*-{Namespace}");
    let _daemon = product.start_ready();
    scene.expect_exports(&[&format!("{own} 198.18.0.1:8080 passing")]);
    eventually("there is an Event", || {
        let events = scene.kubernetes.list("Event", &scene.namespace);
        events.iter().any(|event| event["reason"] == "ExportRefused" && text(&event["note"]).contains("`postgres`"))
    });
    let explanation = product.run(&["plan", &format!("{}/db", scene.namespace)]).success().stdout;
    assert_mentions(&explanation, &[&format!("matches no -export-allow (*-{})", scene.namespace)]);
}
