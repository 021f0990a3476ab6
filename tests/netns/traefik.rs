//! Real requests through Traefik, which finds our exports in Consul's catalog and our imports behind an Ingress.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use lab::manifest::{self, Manifest};
use lab::{Consul, ConsulOptions, Http, Kubernetes, Launch, Product, eventually_eq, free_port, program};
use serde_json::json;

use crate::network::{NODE_ADDRESS, add_addresses, take_network};

const PODS: [(&str, &str); 2] = [("web-1", "198.18.2.1"), ("web-2", "198.18.2.2")];
const POD_PORT: u16 = 3000;
const MACHINES: [(&str, &str, u16); 2] = [("one", "198.18.3.1", 8001), ("two", "198.18.3.2", 8002)];
/// Traefik takes its servers in turn.
const CALLS: usize = 6;

/// Answers every HTTP request with `name`, for as long as the test runs.
fn serve(address: &str, port: u16, name: &'static str) {
    let listener = TcpListener::bind((address, port)).expect("an address on lo");
    thread::spawn(move || {
        for mut caller in listener.incoming().flatten() {
            BufReader::new(&caller).lines().map_while(Result::ok).find(String::is_empty);
            write!(caller, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{name}", name.len()).ok();
        }
    });
}

#[test]
fn traefik_sends_requests_to_the_ready_pods_of_an_export_and_the_passing_machines_of_an_import() {
    let _network = take_network();
    add_addresses(&[PODS.map(|(_, address)| address), MACHINES.map(|(_, address, _)| address)].concat());
    let (kubernetes, consul) = (Kubernetes::start(), Consul::start(ConsulOptions::in_memory()));
    let _controller = kubernetes.start_controllers(&["endpointslice"]);
    kubernetes.create(&manifest::node("node-a", &[("InternalIP", NODE_ADDRESS)]));
    for (name, address) in PODS {
        serve(address, POD_PORT, name);
        kubernetes.create(&manifest::pod("default", name, address).label("app", "web"));
    }
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": POD_PORT}]});
    let tags = "traefik.enable=true,traefik.http.routers.web.rule=Host(`web.example.com`)";
    kubernetes.create(&manifest::service("default", "web").spec(&spec).annotate("service-tags", tags));
    for (node, address, port) in MACHINES {
        serve(address, port, node);
        consul.register_at(node, "billing", address, port, &[]);
    }
    kubernetes.create(&manifest::declared_import("default", "declared", "billing"));
    kubernetes.create(&manifest::ingress("default", "declared", "declared.example.com"));
    let mut automatic = manifest::ingress("default", "billing", "automatic.example.com");
    automatic["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"] = json!({"name": "default"});
    kubernetes.create(&automatic);

    let _daemon = Product::new(Product::binary(env!("CARGO_BIN_EXE_catalog-sync")), &kubernetes.kubeconfig(), &consul)
        .flags(&["-allow-k8s-namespace=default", "-import-endpoints", "-import-into-namespace=default"])
        .start_ready();
    let entry = format!("127.0.0.1:{}", free_port());
    let _traefik = Launch::new(program("traefik"))
        .args(["--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"])
        .args([format!("--entryPoints.web.address={entry}"), "--providers.providersThrottleDuration=100ms".into()])
        .arg(format!("--providers.consulCatalog.endpoint.address=127.0.0.1:{}", consul.ports.http))
        .args(["--providers.consulCatalog.exposedByDefault=false", "--providers.consulCatalog.refreshInterval=1s"])
        .arg("--providers.kubernetesIngress")
        .env("KUBECONFIG", kubernetes.kubeconfig())
        .spawn();
    let expect = |name: &str, answers: &[&str]| {
        let client = Http::new(format!("http://{entry}")).with_header("Host", &format!("{name}.example.com"));
        let call = |_| client.send("GET", "/", None).map_or("no answer".into(), |reply| reply.body);
        eventually_eq(
            &format!("the answers for {name}"),
            || Vec::from_iter((0..CALLS).map(call).collect::<BTreeSet<_>>()),
            answers,
        );
    };

    expect("web", &["web-1", "web-2"]);
    kubernetes.patch("Pod", "default", "web-1", &manifest::pod_readiness(false));
    expect("web", &["web-2"]);

    for import in ["declared", "automatic"] {
        consul.set_health("one", "one", "passing");
        expect(import, &["one", "two"]);
        consul.set_health("one", "one", "critical");
        expect(import, &["two"]);
    }
}
