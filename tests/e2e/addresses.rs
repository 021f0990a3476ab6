//! Choosing, Service by Service, which addresses go out.

use lab::manifest::{self, Manifest};
use lab::text;
use serde_json::json;

use crate::scene::Scene;

const ADDRESS: &str = "catalog-sync/address";
const PODS_NAME: &str = "catalog-sync/pods-name";

#[test]
fn the_annotation_chooses_among_a_load_balancers_addresses() {
    let scene = Scene::new();
    let node = scene.add_node("a", &[("ExternalIP", "203.0.113.1")]);
    let service = scene.service("web").spec(&json!({"type": "LoadBalancer"})).balanced_at(&["203.0.113.9"]);
    let spec = scene.add_service(&service, &[])["spec"].clone();
    scene.set_endpoints("web", &[manifest::endpoint("198.18.0.1", true).with(&json!({"nodeName": node}))]);
    let _daemon = scene.start(&["-sync-lb-services-endpoints"]);
    scene.expect_exports(&["web 198.18.0.1:8080 passing"]);

    let choices = [
        ("balancer", "web 203.0.113.9:80 passing".to_owned()),
        ("nodes", format!("web 203.0.113.1:{} passing", spec["ports"][0]["nodePort"])),
        ("cluster-ip", format!("web {}:80 passing", text(&spec["clusterIP"]))),
        ("pods", "web 198.18.0.1:8080 passing".to_owned()),
    ];
    for (choice, export) in choices {
        scene.annotate("web", ADDRESS, choice);
        scene.expect_exports(&[&export]);
    }
}

#[test]
fn a_cluster_ip_passes_while_any_pod_is_ready() {
    let scene = Scene::new();
    let service = scene.add_service(&scene.service("web").annotate(ADDRESS, "cluster-ip"), &[]);
    let _daemon = scene.start(&["-sync-clusterip-services=false"]);
    for (second_is_ready, health) in [(true, "passing"), (false, "critical")] {
        scene.set_pods("web", &[("198.18.0.1", false), ("198.18.0.2", second_is_ready)]);
        scene.expect_exports(&[&format!("web {}:80 {health}", text(&service["spec"]["clusterIP"]))]);
    }
}

#[test]
fn pods_go_out_as_well_under_a_second_name() {
    let scene = Scene::new();
    scene.add_service(&manifest::load_balancer(&scene.namespace, "web").balanced_at(&["203.0.113.9"]), &["198.18.0.1"]);
    let _daemon = scene.start(&[]);
    scene.expect_exports(&["web 203.0.113.9:80 passing"]);
    let before = scene.versions();

    for name in ["web-direct", "web-flat"] {
        scene.annotate("web", PODS_NAME, name);
        scene.expect_exports(&["web 203.0.113.9:80 passing", &format!("{name} 198.18.0.1:8080 passing")]);
    }
    scene.patch("Service", "web", &json!({"metadata": {"annotations": {PODS_NAME: null}}}));
    scene.expect_exports(&["web 203.0.113.9:80 passing"]);
    scene.assert_untouched(&before);
}

#[test]
fn a_wrong_or_unfitting_value_is_reported_and_changes_nothing() {
    let scene = Scene::new();
    scene.add_service(&manifest::headless_service(&scene.namespace, "web"), &["198.18.0.1"]);
    let mut daemon = scene.start(&[]);
    scene.expect_exports(&["web 198.18.0.1:8080 passing"]);
    let before = scene.versions();

    for value in ["sideways", "balancer", "nodes", "cluster-ip"] {
        scene.annotate("web", ADDRESS, value);
        daemon.wait_for_problem("unknown", value);
        scene.sync_both_ways();
    }
    daemon.restart();
    scene.sync_both_ways();
    scene.sync_with_removals();
    scene.assert_untouched(&before);
}
