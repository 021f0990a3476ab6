//! `-import-endpoints`.

use lab::manifest::Manifest;
use lab::stand_in::TcpProxy;
use lab::{ConsulOptions, ConsulTls, Product, eventually, eventually_eq, items, text};
use serde_json::{Value, json};

use crate::scene::{FAST_PASSES, Scene, assert_mentions};

pub const ON: &str = "-import-endpoints";
pub const BOTH: [&str; 2] = ["198.18.0.1:8001", "198.18.0.2:8002"];

/// Watches need HTTP/2, which comes with TLS. Without it, services are polled.
pub fn watching_and_polling() -> [ConsulOptions; 2] {
    [ConsulTls::On, ConsulTls::Off].map(|tls| ConsulOptions::in_memory().with_tls(tls))
}

/// Registers `db` on `vm-1` and `vm-2`.
pub fn with_db(scene: Scene) -> Scene {
    scene.consul.register_at("vm-1", "db", "198.18.0.1", 8001, &["primary"]);
    scene.consul.register_at("vm-2", "db", "198.18.0.2", 8002, &[]);
    scene
}

/// In the lab, Consul's own service is on loopback, which Kubernetes refuses.
pub fn importer(scene: &Scene) -> Product {
    scene.product().flag("-import-deny=consul")
}

#[test]
fn slices_follow_addresses_ports_and_health() {
    for options in watching_and_polling() {
        let scene = with_db(Scene::with(options));
        let (consul, daemon) = (&scene.consul, importer(&scene).flag(ON).start_ready());
        scene.expect_endpoints("db", &BOTH);
        let spec = &scene.get("Service", "db").unwrap()["spec"];
        assert_eq!(spec["clusterIP"], "None", "{spec}");
        assert_eq!(spec["ports"][0]["name"], "default", "{spec}");

        consul.set_health("vm-1", "vm-1", "critical");
        consul.set_health("vm-2", "vm-2", "warning");
        scene.expect_endpoints("db", &["!198.18.0.1:8001", BOTH[1]]);
        consul.set_health("vm-1", "vm-1", "passing");
        consul.set_health("vm-2", "", "critical");
        scene.expect_endpoints("db", &["!198.18.0.2:8002", BOTH[0]]);

        consul.deregister_from("vm-2", "");
        consul.register_at("vm-3", "DB", "", 8001, &[]);
        consul.register_at("vm-4", "db", "2001:DB8:0::4", 8001, &[]);
        scene.expect_endpoints("db", &["192.0.2.200:8001", BOTH[0], "2001:db8::4:8001"]);
        consul.api.put("/v1/catalog/register", &json!({"Node": "vm-3", "Address": "192.0.2.3"}));
        scene.expect_endpoints("db", &["192.0.2.3:8001", BOTH[0], "2001:db8::4:8001"]);
        eventually_eq("the metric", || daemon.metric(r#"catalog_sync_objects{kind="endpoints"}"#), Some(3.0));
        assert_eq!(daemon.log().contains("are polled"), consul.options.tls == ConsulTls::Off);

        for node in ["vm-1", "vm-3", "vm-4"] {
            consul.deregister_from(node, node);
        }
        eventually("the import goes", || scene.get("Service", "db").is_none());
        scene.expect_endpoints("db", &[]);
        assert!(scene.exports().is_empty());
        assert!(daemon.problems("fight").is_empty());
    }
}

#[test]
fn what_kubernetes_would_refuse_is_left_out_and_the_rest_is_accepted() {
    let scene = Scene::new();
    let refused =
        ["127.0.0.1", "no address", "169.254.0.9", "224.0.0.1", "::1", "fe80::1", "010.0.0.1", "db.example.com"];
    for (number, address) in refused.into_iter().chain(["::ffff:198.18.0.1"]).enumerate() {
        scene.consul.register_at(&format!("vm-{number}"), "legacy_api.v1", address, 80, &[]);
    }
    scene.consul.register_at("portless", "legacy_api.v1", "198.18.0.2", 0, &[]);
    scene.consul.register_at("cloud", "rds", "DB.eu.example.com", 5432, &[]);
    let daemon = importer(&scene).flag(ON).start_ready();
    scene.expect_endpoints("legacy-api-v1", &["198.18.0.1:80", "198.18.0.2:null"]);
    daemon.wait_for_problem("invalid", "leaves out 7 instances");
    scene.expect_imports(&["rds"]);
    assert_eq!(scene.get("Service", "rds").unwrap()["spec"]["externalName"], "db.eu.example.com");
    assert_eq!(daemon.problems("refused"), [""; 0]);
}

#[test]
fn the_flag_converts_in_place_both_ways_and_a_restart_writes_nothing() {
    let scene = with_db(Scene::new());
    let plain = importer(&scene).flag(FAST_PASSES);
    let daemon = plain.start_ready();
    scene.expect_imports(&["db"]);
    scene.patch("Service", "db", &json!({}).label("team", "data"));
    let essence = |service: Value| {
        json!([
            service["spec"],
            service["metadata"]["uid"],
            service["metadata"]["labels"],
            service["metadata"]["annotations"]
        ])
    };
    let before = essence(scene.get("Service", "db").unwrap());
    drop(daemon);

    let preview = plain.run(&["plan", ON]).success().stdout;
    assert_mentions(&preview, &["db-consul-1", "1 of 1 endpoint ready", "2 to create, 1 to update"]);
    let daemon = plain.clone().flag(ON).start_ready();
    scene.expect_imports(&[]);
    scene.expect_endpoints("db", &BOTH);
    let uid = &scene.get("Service", "db").unwrap()["metadata"]["uid"];
    assert_eq!(*uid, before[1]);
    assert_eq!(scene.kubernetes.slices_of(&scene.namespace, "db")[0]["metadata"]["ownerReferences"][0]["uid"], *uid);
    drop(daemon);

    let mut restarted = None;
    scene.assert_slices_stay(|| restarted = Some(plain.clone().flag(ON).start_ready()));
    assert_mentions(&plain.run(&["plan", ON, "db"]).success().stdout, &["headless", BOTH[1], "No changes"]);
    drop(restarted);

    let _daemon = plain.start_ready();
    eventually_eq("the import", || essence(scene.get("Service", "db").unwrap()), before);
    assert_eq!(scene.kubernetes.list("EndpointSlice", &scene.namespace).len(), 0);
}

#[test]
fn a_slice_that_somebody_has_taken_over_stays_and_gets_a_successor() {
    let scene = Scene::new();
    scene.consul.register_at("vm-1", "db", "198.18.0.1", 8001, &[]);
    let _daemon = importer(&scene).flag(ON).start_ready();
    scene.expect_endpoints("db", &BOTH[..1]);
    scene.patch("EndpointSlice", "db-consul-1", &json!({}).label("endpointslice.kubernetes.io/managed-by", "somebody"));
    let taken = scene.get("EndpointSlice", "db-consul-1");
    scene.consul.set_health("vm-1", "vm-1", "critical");
    scene.expect_endpoints("db", &["!198.18.0.1:8001", BOTH[0]]);
    assert_eq!(scene.get("EndpointSlice", "db-consul-1"), taken);
}

#[test]
fn more_services_than_consul_allows_connections_take_only_a_few() {
    const SERVICES: usize = 320;
    for options in watching_and_polling() {
        let config = json!({"limits": {"http_max_conns_per_client": 30}});
        let scene = Scene::with(ConsulOptions { config, ..options });
        for number in 0..SERVICES {
            scene.consul.register_at(&format!("vm-{number}"), &format!("db-{number}"), "198.18.0.1", 80, &[]);
        }
        let ports = scene.consul.ports;
        let proxy = TcpProxy::to(if scene.consul.options.tls == ConsulTls::On { ports.https } else { ports.http });
        let daemon = importer(&scene).through(proxy.port).flag(ON).start_ready();
        eventually_eq("the endpoints", || daemon.status()["counts"]["endpoints"].clone(), SERVICES);
        for number in [0, 99, SERVICES - 1] {
            scene.consul.set_health(&format!("vm-{number}"), "", "critical");
            scene.expect_endpoints(&format!("db-{number}"), &["!198.18.0.1:80"]);
        }
        scene.add("web", &["198.18.0.9"]);
        scene.expect_exports(&["web 198.18.0.9:8080 passing"]);
        let status = daemon.status();
        let problems = items(&status["problems"]).iter().map(|problem| text(&problem["subject"]));
        assert!(problems.eq(["Consul gRPC"]), "{}", status["problems"]);
        assert!(!daemon.log().contains("rate limit"), "{}", status["problems"]);
    }
}
