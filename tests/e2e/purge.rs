//! The `purge` command, and consul-k8s's purge flag.

use lab::{Kubernetes, eventually, free_port};
use serde_json::json;

use crate::scene::{NODE, Scene, assert_mentions};

const PURGE_NODE: &str = "-purge-k8s-services-from-node";

/// Two exports and two imports, with the daemon stopped.
fn synced(flags: &[&str]) -> Scene {
    let scene = Scene::new();
    let _daemon = scene.start(flags);
    scene.sync_both_ways();
    scene.sync_both_ways();
    scene
}

#[test]
fn it_shows_what_would_go_and_removes_nothing_without_a_yes() {
    let scene = synced(&[]);
    let before = scene.versions();
    for answer in ["no\n", ""] {
        let output = scene.product().command(&["purge"]).input(answer).run();
        assert_mentions(&output.stderr, &["web-1", "db-2"]);
        assert_eq!(scene.versions(), before);
    }
    scene.product().command(&["purge"]).input("yes\n").run().success();
    assert!(scene.versions().is_empty());
}

#[test]
fn it_removes_what_is_ours_on_the_chosen_side_and_nothing_else() {
    let scene = synced(&[]);
    scene.consul.register_on(NODE, "by-hand", &json!({"Address": "192.0.2.6"}));
    let report = scene.product().run(&["purge", "-yes", "-to-k8s=false", "-output=json"]).success().json();
    assert_eq!(report["removed"], 2, "{report}");
    assert_eq!(scene.exports(), ["by-hand 192.0.2.6:8080"]);
    assert_eq!(scene.imports(), ["db-1", "db-2"]);

    scene.product().run(&["purge", "-yes", "-to-consul=false"]).success();
    assert!(scene.imports().is_empty());
    assert!(scene.get("Service", "web-1").is_some());
    assert_eq!(scene.consul.health("db-1").len(), 1);
}

#[test]
fn emptied_nodes_go_too_shards_included() {
    let scene = synced(&["-consul-node-shards=16"]);
    assert!(scene.nodes().len() > 1);
    scene.product().run(&["purge", "-yes"]).success();
    assert_eq!(scene.nodes(), [""; 0]);
    assert!(scene.versions().is_empty());
}

#[test]
fn another_owners_exports_are_not_purged() {
    let scene = synced(&["-owner-id=east"]);
    let before = scene.versions();
    let output = scene.product().run(&["purge", "-yes", "-to-k8s=false", "-owner-id=west"]);
    assert_eq!(output.code, Some(1), "{output:?}");
    assert_mentions(&output.stderr, &["east"]);
    assert_eq!(scene.versions(), before);
}

#[test]
fn the_deployment_is_stopped_and_its_lease_taken_before_anything_goes() {
    let scene = Scene::new();
    let labels = json!({"app": "sync"});
    scene.kubernetes.create(&json!({
        "kind": "Deployment",
        "metadata": {"name": "sync", "namespace": scene.namespace},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "sync", "image": "sync"}]}},
        },
    }));
    let product = scene.product().flag("-leader-elect");
    let mut daemon = product.start_ready();
    scene.sync_both_ways();
    let before = scene.versions();

    let mut purge = product.command(&["purge", "-yes", "-stop-deployment=sync"]).spawn();
    eventually("the Deployment is scaled down", || scene.get("Deployment", "sync").unwrap()["spec"]["replicas"] == 0);
    scene.assert_stays_as(&before);
    // There is no kubelet to do it.
    daemon.stop();
    assert_eq!(purge.wait().code(), Some(0), "{}", purge.log());
    assert!(scene.versions().is_empty());
}

#[test]
fn the_flag_of_consul_k8s_needs_no_kubernetes_and_honours_the_filter() {
    let scene = synced(&["-consul-k8s-tag=custom"]);
    let job = scene.product().kubeconfig(&scene.kubernetes.kubeconfig_through(free_port(), "none"));
    job.run(&["sync-catalog", PURGE_NODE, r#"-filter=Service == "web-1""#]).success();
    assert_eq!(scene.exports(), ["web-2 198.18.9.2:8080 passing"]);

    job.run(&["sync-catalog", PURGE_NODE, "-consul-k8s-tag=another"]).success();
    assert_eq!(scene.exports().len(), 1);

    job.run(&["sync-catalog", PURGE_NODE]).success();
    assert_eq!(scene.nodes(), [""; 0]);
    assert_eq!(scene.imports(), ["db-1", "db-2"]);
}

#[test]
fn consul_k8ss_cleanup_job_purges_with_no_right_but_only_in_the_cluster_that_has_the_claim() {
    let scene = synced(&[]);
    let job = |kubernetes: &Kubernetes| {
        let kubeconfig = kubernetes.kubeconfig_for(&kubernetes.create_account("default", &scene.namespace));
        scene.product().kubeconfig(&kubeconfig).run(&["sync-catalog", PURGE_NODE])
    };
    assert_mentions(&job(&Kubernetes::start()).stderr, &["it is claimed by"]);
    assert_eq!(scene.exports().len(), 2);
    job(scene.kubernetes).success();
    assert_eq!(scene.nodes(), [""; 0]);
}

#[test]
fn an_unreachable_consul_fails_it_with_the_cause() {
    let scene = Scene::new();
    let output = scene.product().through(free_port()).run(&["purge", "-yes", "-timeout=2s"]);
    assert_eq!(output.code, Some(1), "{output:?}");
    assert_mentions(&output.stderr, &["refused"]);
}

#[test]
fn a_token_that_may_not_remove_fails_at_once_instead_of_after_the_timeout() {
    let scene = Scene::with_acl();
    let daemon = scene.product().token(&scene.consul.root_token).start_ready();
    scene.sync_both_ways();
    drop(daemon);
    let reader = scene.consul.token(r#"node_prefix "" { policy = "read" } service_prefix "" { policy = "read" }"#);
    for (secret, cause) in
        [(reader.secret.as_str(), "Permission denied"), ("6f2b3c1e-0000-4000-8000-000000000000", "ACL not found")]
    {
        let output = scene.product().token(secret).run(&["purge", "-yes", "-to-k8s=false", "-timeout=1h"]);
        assert_eq!(output.code, Some(1), "{output:?}");
        assert_mentions(&output.stderr, &[cause]);
    }
}
