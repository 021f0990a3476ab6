//! No change, no write.

use lab::manifest::Manifest;
use lab::stand_in::FaultyProxy;
use lab::{consistently, items};
use serde_json::json;

use crate::scene::{A_WHILE, FAST_PASSES, NODE, Scene};

#[test]
fn a_restart_writes_nothing_and_idling_logs_nothing() {
    let scene = Scene::new();
    let unusual = scene.service("unusual").annotate("service-weight", "7").annotate("service-tags", "b,a");
    scene.add_service(&unusual.annotate("service-meta-empty", ""), &["198.18.0.1", "198.18.0.2"]);
    let first = scene.start(&[]);
    scene.sync_both_ways();
    let before = scene.versions();
    drop(first);

    let proxy = FaultyProxy::before(&scene.consul);
    let daemon = scene.product().through(proxy.port).flag(FAST_PASSES).start_ready();
    scene.assert_stays_as(&before);
    daemon.wait_for_log("gRPC");
    let log = daemon.log();
    consistently(A_WHILE, "the log stands still", || daemon.log() == log);
    assert_eq!(proxy.writes().len(), 0);
}

#[test]
fn what_changed_while_it_was_stopped_is_caught_up() {
    let scene = Scene::new();
    let first = scene.start(&[]);
    scene.sync_both_ways();
    drop(first);
    scene.remove("web-1");
    scene.consul.deregister("db-1");

    let _daemon = scene.start(&[]);
    scene.expect_exports(&[]);
    scene.expect_imports(&[]);
}

#[test]
fn a_readiness_flip_writes_one_check() {
    let scene = Scene::new();
    let proxy = FaultyProxy::before(&scene.consul);
    scene.add("web", &["198.18.0.1", "198.18.0.2"]);
    let _daemon = scene.product().through(proxy.port).start_ready();
    scene.expect_exports(&["web 198.18.0.1:8080 passing", "web 198.18.0.2:8080 passing"]);
    let earlier = proxy.writes().len();

    scene.set_pods("web", &[("198.18.0.1", true), ("198.18.0.2", false)]);
    scene.expect_exports(&["web 198.18.0.1:8080 passing", "web 198.18.0.2:8080 critical"]);
    let writes = proxy.writes().split_off(earlier);
    let operations: Vec<_> = writes.iter().flat_map(|write| items(&write.body)).collect();
    assert_eq!(operations.len(), 1, "{operations:?}");
    assert_eq!(operations[0]["Check"]["Verb"], "cas");
}

#[test]
fn what_consul_k8s_wrote_is_adopted_without_a_write() {
    let scene = Scene::new();
    scene.add("web", &["198.18.0.1"]);
    let id = "web-75c6a2f4b730";
    let registration = json!({
        "Node": NODE,
        "Address": "127.0.0.1",
        "NodeMeta": {"external-source": "kubernetes"},
        "Service": {
            "ID": id,
            "Service": "web",
            "Tags": ["k8s"],
            "Address": "198.18.0.1",
            "Port": 8080,
            "Meta": scene.first_pod_meta(),
        },
        "Check": {
            "CheckID": format!("{}/{id}", scene.namespace),
            "Name": "Kubernetes Readiness Check",
            "Type": "kubernetes-readiness",
            "Status": "passing",
            "Output": "Kubernetes health checks passing",
            "ServiceID": id,
        },
    });
    scene.consul.api.put("/v1/catalog/register", &registration);
    scene.consul.register("db");
    let target = json!({"type": "ExternalName", "externalName": "db.service.consul", "ports": null});
    scene
        .kubernetes
        .create(&scene.service("db").spec(&target).label("consul", "true").annotate("service-sync", "false"));
    let before = scene.versions();

    let _daemon = scene.start(&[]);
    scene.sync_with_removals();
    scene.assert_untouched(&before);

    scene.remove("web");
    scene.consul.deregister("db");
    scene.expect_exports(&["web-1 198.18.9.1:8080 passing"]);
    scene.expect_imports(&["db-1"]);
}
