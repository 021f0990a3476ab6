//! `drain` and `undrain`.

use lab::manifest::Manifest;
use lab::{ConsulOptions, ConsulTls, SYNC_POLICY, eventually_eq, lookup};
use serde_json::json;

use crate::endpoints::watching_and_polling;
use crate::scene::{Scene, assert_mentions};

const POD: &str = "198.18.0.1";
const MACHINE: &str = "198.18.1.1";

/// `web` and `db` run on a machine too, where `db` lacks the pod's tag. `solo` doesn't.
fn with_three_services(scene: Scene) -> Scene {
    scene.add("web", &[POD]);
    scene.add("solo", &["198.18.0.2"]);
    scene.add_service(&scene.service("db").annotate("service-tags", "primary"), &["198.18.0.3"]);
    scene.consul.register_at("vm-1", "web", MACHINE, 8080, &[]);
    scene.consul.register_at("vm-2", "db", "198.18.1.2", 8080, &["replica"]);
    scene
}

fn answers(scene: &Scene, name: &str) -> Vec<String> {
    lookup(scene.consul.ports.dns, &format!("{name}.service.consul.")).unwrap_or_default()
}

#[test]
fn a_drain_has_taken_effect_when_the_command_ends_and_shows_everywhere() {
    for options in watching_and_polling() {
        let scene = with_three_services(Scene::with(options));
        let product = scene.product().flag("-to-k8s=false");
        let daemon = product.start_ready();
        eventually_eq("the exports", || scene.instances().len(), 3);

        let report = product.run(&["drain", "-output=json"]).success().json();
        assert_eq!(answers(&scene, "web"), [MACHINE]);
        assert_eq!([answers(&scene, "solo"), answers(&scene, "primary.db")], [["198.18.0.2"], ["198.18.0.3"]]);
        assert_eq!([&report["instances"], &report["drained"]], [3, 1], "{report}");
        assert_eq!([&report["serving"][0]["tag"], &report["serving"][1]["name"]], ["primary", "solo"], "{report}");
        assert_mentions(&product.run(&["drain"]).success().stdout, &["1 of 3 instances give way", "solo (1 instance)"]);
        assert_eq!(daemon.status()["drain"], json!({"since": report["since"], "draining": 3, "drained": 1}));
        assert!(daemon.metric("catalog_sync_drain_start_timestamp_seconds") > Some(1e9));
        assert_mentions(&product.run(&["plan", "web"]).success().stdout, &["drained", "draining since", "No changes"]);
        assert_mentions(&product.run(&["doctor"]).success().stdout, &["draining since", "catalog-sync undrain"]);

        scene.consul.set_health("vm-1", "vm-1", "critical");
        eventually_eq("the answers", || answers(&scene, "web"), [POD]);
        scene.consul.set_health("vm-1", "vm-1", "passing");
        scene.annotate("solo", "catalog-sync/drain", "true");
        eventually_eq(
            "the mark",
            || scene.consul.health("solo")[0]["Service"]["Meta"]["catalog-sync-draining"].clone(),
            "service",
        );
        let report = product.run(&["undrain", "-output=json"]).success().json();
        assert_eq!(answers(&scene, "web"), [POD, MACHINE]);
        assert_eq!([&report["draining"], &report["annotated"]], [&json!(false), &json!(["solo"])]);
        assert_eq!(daemon.metric("catalog_sync_drain_start_timestamp_seconds"), Some(0.0));
    }
}

#[test]
fn it_takes_no_further_right_and_says_why_it_fails() {
    let scene = with_three_services(Scene::with(ConsulOptions::in_memory().with_acl().with_tls(ConsulTls::On)));
    scene.consul.let_dns_read();
    let product = scene.product().flag("-to-k8s=false").token(&scene.consul.token(SYNC_POLICY).secret);
    let fails = |flags: &[&str], phrase: &str| {
        let output = product.clone().flags(flags).run(&["drain"]);
        assert_eq!(output.code, Some(1), "{}", output.stderr);
        assert_mentions(&output.stderr, &[phrase]);
    };
    fails(&[], "has no instance and no claim");
    let mut daemon = product.start_ready();
    eventually_eq("the exports", || scene.instances().len(), 3);
    daemon.stop();
    let before = scene.consul.raft_index();
    fails(&["-owner-id=another"], "it is claimed by");
    assert_eq!(scene.consul.raft_index(), before);

    fails(&["-timeout=2s"], "the sync has yet to make 3 instances give way");
    assert_mentions(&product.run(&["plan"]).success().stdout, &["catalog-sync-draining", "catalog-sync/drained/web-"]);
    let _daemon = product.start_ready();
    eventually_eq("the answers", || answers(&scene, "web"), [MACHINE]);
}
