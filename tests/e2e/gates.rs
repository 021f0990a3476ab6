//! `-readiness-gates`, against the real API server's patches and rights.

use lab::manifest::{self, Manifest};
use lab::stand_in::{Fault, FaultyProxy};
use lab::{Launch, Product, Rule, eventually, eventually_eq, items, program, text};
use serde_json::{Value, json};

use crate::scene::{Scene, assert_mentions, sorted};

const GATE: &str = "catalog-sync/registered";

/// The type, the status and the reason of each condition, sorted.
fn conditions(scene: &Scene, pod: &str) -> Vec<String> {
    let pod = scene.get("Pod", pod).unwrap();
    let line = |one: &Value| ["type", "status", "reason"].map(|field| text(&one[field])).join(" ").trim().to_owned();
    sorted(items(&pod["status"]["conditions"]).iter().map(line))
}

/// The other tests' pods share the API server, so this sync may see its own namespace alone.
fn gatekeeper(scene: &Scene) -> Product {
    let (kubernetes, namespace) = (scene.kubernetes, &scene.namespace);
    let token = kubernetes.create_account(namespace, "sync");
    let grants = [
        Rule::new("", "services", "list watch"),
        Rule::new("discovery.k8s.io", "endpointslices", "list watch"),
        Rule::new("events.k8s.io", "events", "create patch"),
        Rule::new("", "pods", "list watch"),
    ];
    kubernetes.grant(namespace, "sync", Some(namespace), &grants);
    let flags = ["-readiness-gates", "-to-k8s=false", "-owner-id=here"];
    scene.product().kubeconfig(&kubernetes.kubeconfig_for(&token)).flags(&flags)
}

fn let_it_write(scene: &Scene) {
    let rule = Rule::new("", "pods/status", "patch");
    scene.kubernetes.grant(&scene.namespace, "sync", Some(&scene.namespace), &[rule]);
}

fn add_pod(scene: &Scene, name: &str, address: &str) {
    scene.kubernetes.create(&manifest::gated_pod(&scene.namespace, name, address).label("app", "web"));
    scene.patch("Pod", name, &manifest::containers_ready());
}

#[test]
fn a_gate_says_what_it_waits_for_and_leaves_the_other_conditions() {
    let scene = Scene::new();
    scene.add_service(&scene.service("web").spec(&json!({"selector": {"app": "web"}})), &[]);
    let product = gatekeeper(&scene);
    assert_mentions(&product.run(&["doctor"]).stdout, &["patch on pods/status"]);
    let daemon = product.start_ready();
    add_pod(&scene, "web-0", "198.18.0.1");
    daemon.wait_for_problem("refused", "grant patch on pods/status");
    let_it_write(&scene);
    let with = |ours: &str| ["ContainersReady True".to_owned(), "Ready False".into(), format!("{GATE} {ours}")];
    eventually_eq("the conditions", || conditions(&scene, "web-0"), with("False WaitingForConsul"));
    assert_eq!(daemon.metric("catalog_sync_gates_waiting"), Some(1.0));
    assert_mentions(&product.run(&["doctor"]).success().stdout, &["the gate is all that keeps 1 pod"]);

    scene.set_pods("web", &[("198.18.0.1", false)]);
    eventually_eq("the conditions", || conditions(&scene, "web-0"), with("True Registered"));
    assert_eq!(scene.exports(), ["web 198.18.0.1:8080 critical"]);
}

#[test]
fn a_gate_times_out_with_an_event_and_the_manuals_patch_frees_a_pod() {
    let scene = Scene::new();
    scene.add_service(&scene.service("web").spec(&json!({"selector": {"app": "web"}})), &[]);
    let (product, proxy) = (gatekeeper(&scene), FaultyProxy::before(&scene.consul));
    let_it_write(&scene);
    add_pod(&scene, "web-0", "198.18.0.1");
    let page = include_str!("../../docs/deploys.md");
    let patch = page.split("--patch '").nth(1).and_then(|rest| rest.split('\'').next()).expect("the patch");
    Launch::new(program("kubectl"))
        .args(["--kubeconfig", &scene.kubernetes.kubeconfig(), "-n", &scene.namespace, "patch", "pod", "web-0"])
        .args(["--subresource=status", "--patch", patch])
        .run()
        .success();

    proxy.inject_always("/", Fault::Status(500, "No cluster leader"));
    add_pod(&scene, "web-1", "198.18.0.2");
    let _daemon = product.through(proxy.port).flag("-consul-write-interval=200ms").start();
    eventually("the pod has its Event", || {
        let events = scene.kubernetes.list("Event", &scene.namespace);
        events.iter().any(|event| event["reason"] == "GateTimedOut" && event["regarding"]["name"] == "web-1")
    });
    assert_eq!(conditions(&scene, "web-1")[2], format!("{GATE} True TimedOut"));
    assert_eq!(
        conditions(&scene, "web-0"),
        ["ContainersReady True".into(), "Ready False".into(), format!("{GATE} True")]
    );
}

#[test]
fn doctor_finds_a_gate_without_the_label() {
    let scene = Scene::new();
    let product = gatekeeper(&scene);
    let_it_write(&scene);
    let unlabelled = json!({"metadata": {"labels": {"catalog-sync/gate": null}}});
    scene.kubernetes.create(&manifest::gated_pod(&scene.namespace, "web-0", "198.18.0.1").with(&unlabelled));
    let output = product.run(&["doctor"]);
    assert_eq!(output.code, Some(1));
    assert_mentions(&output.stdout, &["would never open on 1 pod", "/web-0", r#"add catalog-sync/gate: "true""#]);
}
