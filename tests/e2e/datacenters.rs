//! `-datacenter`.

use lab::manifest::{self, Manifest};
use lab::{Consul, ConsulOptions};
use serde_json::json;

use crate::scene::{NODE, Scene};

/// A scene in `west`, and the servers of `east`. With ACLs, `east` is the primary, and `west` replicates its tokens.
pub fn two_datacenters(options: &ConsulOptions) -> (Scene, Consul) {
    let [east, west] = Consul::start_datacenters(["east", "west"], options);
    (Scene::around(west), east)
}

#[test]
fn imports_come_from_the_named_datacenter_and_exports_stay_in_the_servers_own() {
    let (scene, east) = two_datacenters(&ConsulOptions::in_memory());
    east.register("far");
    scene.consul.register("near");
    scene.add("web", &["198.18.0.1"]);

    let daemon = scene.start(&["-datacenter=east"]);
    scene.expect_imports(&["far"]);
    scene.expect_exports(&["web 198.18.0.1:8080 passing"]);
    daemon.wait_for_log("west");
    scene.remove("web");
    scene.expect_exports(&[]);
    assert!(east.instances(NODE).is_empty());
    assert_eq!(scene.get("Service", "far").unwrap()["spec"]["externalName"], "far.service.east.consul");

    // A server that doesn't know of `east` has no say about its imports.
    drop(daemon);
    let (before, stranger) = (scene.versions(), Consul::start(ConsulOptions::in_memory()));
    let through_stranger = scene.product().through(stranger.ports.http).flag("-datacenter=east").start();
    through_stranger.wait_for_problem("unavailable", "No path to datacenter");
    scene.assert_untouched(&before);
    drop(through_stranger);

    east.deregister("far");
    let _daemon = scene.start(&["-datacenter=east"]);
    scene.expect_imports(&[]);
}

#[test]
fn the_servers_own_datacenter_stands_in_for_the_default_of_consul_k8s() {
    let config = json!({"datacenter": "west"});
    let scene = Scene::around(Consul::start(ConsulOptions { config, ..ConsulOptions::in_memory() }));
    let daemon = scene.start(&["-datacenter=dc1"]);
    scene.sync_both_ways();
    daemon.wait_for_log("the servers don't know dc1");
}

#[test]
fn a_declared_import_follows_its_own_datacenter_and_outlasts_it() {
    let (scene, mut east) = two_datacenters(&ConsulOptions::in_memory());
    east.register_at("vm-1", "db", "198.18.1.1", 5432, &[]);
    scene.consul.register_at("vm-1", "db", "198.18.2.1", 5432, &[]);
    let declare = |name| manifest::declared_import(&scene.namespace, name, "db");
    scene.kubernetes.create(&declare("near"));
    scene.kubernetes.create(&declare("far").annotate("catalog-sync/import-datacenter", "east"));
    let daemon = scene.start(&[&format!("-import-into-namespace={}", scene.namespace)]);
    scene.expect_endpoints("near", &["198.18.2.1:5432"]);
    scene.expect_endpoints("far", &["198.18.1.1:5432"]);
    east.set_health("vm-1", "vm-1", "critical");
    scene.expect_endpoints("far", &["!198.18.1.1:5432"]);

    east.servers[0].kill();
    daemon.wait_for_problem("unknown", "far");
    scene.consul.register_at("vm-2", "db", "198.18.2.2", 5432, &[]);
    scene.expect_endpoints("near", &["198.18.2.1:5432", "198.18.2.2:5432"]);
    scene.expect_endpoints("far", &["!198.18.1.1:5432"]);
    assert!(daemon.is_ready());
}
