//! It touches only what it owns.

use lab::{eventually, text};
use serde_json::json;

use crate::scene::{FAST_PASSES, NODE, Scene};

fn claim(scene: &Scene, tag: &str) -> String {
    let node = scene.consul.api.get(&format!("/v1/catalog/node/{NODE}"));
    text(&node["Node"]["Meta"][format!("catalog-sync-owner-{tag}")]).to_owned()
}

#[test]
fn instances_on_other_nodes_or_without_our_tag_are_left_alone() {
    let scene = Scene::new();
    scene.consul.register_on("other-cluster", "web", &json!({"Tags": ["k8s"]}));
    scene.consul.register_on(NODE, "by-hand", &json!({"Address": "192.0.2.6"}));
    let (before, elsewhere) = (scene.versions(), scene.consul.instances("other-cluster"));
    scene.add("web", &["198.18.0.1"]);
    let _daemon = scene.start(&[]);
    scene.expect_exports(&["by-hand 192.0.2.6:8080", "web 198.18.0.1:8080 passing"]);

    scene.remove("web");
    scene.expect_exports(&["by-hand 192.0.2.6:8080"]);
    scene.assert_untouched(&before);
    assert_eq!(scene.consul.instances("other-cluster"), elsewhere);
}

#[test]
fn a_foreign_instance_with_one_of_our_ids_is_reported_and_kept() {
    let scene = Scene::new();
    let id = "web-75c6a2f4b730";
    scene.consul.register_on(NODE, "web", &json!({"ID": id, "Address": "192.0.2.6"}));
    scene.add("web", &["198.18.0.1", "198.18.0.2"]);
    let daemon = scene.start(&[]);
    daemon.wait_for_problem("taken", id);
    scene.expect_exports(&["web 192.0.2.6:8080", "web 198.18.0.2:8080 passing"]);

    scene.consul.deregister_from(NODE, id);
    scene.expect_exports(&["web 198.18.0.1:8080 passing", "web 198.18.0.2:8080 passing"]);
}

#[test]
fn another_writer_of_our_instances_is_reported_as_a_fight() {
    let scene = Scene::new();
    scene.add("web", &["198.18.0.1"]);
    let daemon = scene.start(&[]);
    eventually("a fight is reported", || {
        for instance in scene.consul.instances(NODE) {
            scene.consul.deregister_from(NODE, text(&instance["ID"]));
        }
        !daemon.problems("fight").is_empty()
    });
    scene.sync_both_ways();
    eventually("it repairs once the other writer stops", || scene.consul.health("web").len() == 1);
}

#[test]
fn under_another_owners_claim_nothing_is_exported_or_removed() {
    let scene = Scene::new();
    let owner = scene.start(&["-owner-id=east"]);
    scene.sync_both_ways();
    assert_eq!(claim(&scene, "k8s"), "east");
    drop(owner);
    scene.remove("web-1");
    scene.add("late", &["198.18.0.2"]);
    let before = scene.versions();

    for flags in [&["-owner-id=west"][..], &[]] {
        let intruder = scene.product().flags(flags).flag(FAST_PASSES).start();
        intruder.wait_for_problem("claimed", "east");
        scene.assert_stays_as(&before);
        assert!(!intruder.is_ready());
    }

    let _owner = scene.start(&["-owner-id=east"]);
    scene.expect_exports(&["late 198.18.0.2:8080 passing"]);
}

#[test]
fn two_tags_share_a_node_and_auto_names_the_cluster() {
    let scene = Scene::new();
    scene.add("web", &["198.18.0.1"]);
    let _first = scene.start(&["-owner-id=auto", "-to-k8s=false"]);
    let _second =
        scene.start(&["-owner-id=west", "-consul-k8s-tag=west", "-consul-service-prefix=west-", "-to-k8s=false"]);
    scene.expect_exports(&["web 198.18.0.1:8080 passing", "west-web 198.18.0.1:8080 passing"]);

    let system = scene.get("Namespace", "kube-system").unwrap();
    assert_eq!(claim(&scene, "k8s"), system["metadata"]["uid"]);
    assert_eq!(claim(&scene, "west"), "west");
}
