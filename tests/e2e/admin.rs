//! Metrics, the status page and Events.

use std::net::TcpStream;

use lab::manifest::{self, Manifest};
use lab::{Daemon, consistently, eventually, eventually_eq, items, text};
use serde_json::json;

use crate::scene::{A_WHILE, FAST_PASSES, Scene, assert_mentions};

#[track_caller]
fn expect_metrics(daemon: &Daemon, expected: &[(&str, u32)]) {
    for &(series, value) in expected {
        eventually_eq(series, || daemon.metric(series), Some(f64::from(value)));
    }
}

#[test]
fn consul_k8s_metrics_keep_their_names() {
    let scene = Scene::new();
    let daemon = scene.start(&["-import-deny=consul"]);
    scene.sync_both_ways();
    scene.sync_both_ways();
    scene.remove("web-1");
    scene.consul.deregister("db-1");
    for direction in ["to_consul", "to_k8s"] {
        for (counter, value) in [("register", 2), ("deregister", 1), ("register_error", 0), ("deregister_error", 0)] {
            expect_metrics(&daemon, &[(&format!("consul_sync_catalog_{direction}_{counter}"), value)]);
        }
    }
    expect_metrics(&daemon, &[("consul_sync_catalog_to_consul_status", 1)]);
}

#[test]
fn our_metrics_follow_the_state() {
    let scene = Scene::new();
    let daemon = scene.start(&[FAST_PASSES]);
    scene.sync_both_ways();
    scene.add("pair", &["198.18.0.1", "198.18.0.2"]);
    scene.consul.register("under_score");
    let build = format!(r#"catalog_sync_build_info{{version="{}"}}"#, env!("CARGO_PKG_VERSION"));
    let gauges = [
        (r#"catalog_sync_objects{kind="services"}"#, 3),
        (r#"catalog_sync_objects{kind="instances"}"#, 3),
        (r#"catalog_sync_objects{kind="imports"}"#, 1),
        (r#"catalog_sync_problems{reason="invalid"}"#, 1),
        (r#"catalog_sync_servers{state="healthy"}"#, 1),
        ("catalog_sync_leader", 1),
        ("catalog_sync_ready", 1),
        (&build, 1),
    ];
    expect_metrics(&daemon, &gauges);
    for direction in ["to_consul", "to_k8s"] {
        let series = |name| format!(r#"catalog_sync_{name}{{direction="{direction}"}}"#);
        expect_metrics(&daemon, &[(&series("pending"), 0)]);
        assert!(daemon.metric(&series("lag_seconds_count")) >= Some(1.0));
        let last_sync = || daemon.metric(&series("last_sync_timestamp_seconds"));
        let earlier = last_sync();
        eventually("the last good sync moves while nothing changes", || last_sync() > earlier);
    }
    let page = daemon.metrics.send("GET", "/metrics", None).unwrap().body;
    assert!(!page.contains("under_score"), "no object is a label:\n{page}");
    assert!(!page.contains("web-1"), "no object is a label:\n{page}");
}

#[test]
fn the_status_tells_servers_counts_and_changes() {
    let scene = Scene::new();
    let daemon = scene.start(&["-import-deny=consul"]);
    scene.sync_both_ways();
    let counts = json!({"services": 2, "instances": 1, "imports": 1});
    eventually_eq("the counts", || daemon.status()["counts"].clone(), counts);

    let status = daemon.status();
    assert_eq!(status["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!((&status["ready"], &status["missing"]), (&json!(true), &json!([])));
    assert_eq!(status["servers"][0]["source"], "configured");
    for name in ["web-1", "db-1"] {
        eventually(name, || items(&daemon.status()["changes"]).iter().any(|change| change["name"] == name));
    }
    assert_eq!(["/health/ready", "/readyz", "/livez"].map(|path| daemon.admin.status(path).unwrap()), [204, 200, 200]);
}

#[test]
fn the_status_page_escapes_what_users_wrote_and_loads_nothing_else() {
    let scene = Scene::new();
    let daemon = scene.start(&[]);
    scene.consul.register("<b>imported");
    scene.add_service(&scene.service("web").annotate("service-name", "<i>exported"), &["198.18.0.1"]);
    let browser = daemon.admin.with_header("Accept", "text/html");
    let page = || browser.send("GET", "/status", None).unwrap();
    eventually("both names are shown", || {
        ["&lt;b&gt;imported", "&lt;i&gt;exported"].iter().all(|name| page().body.contains(name))
    });

    let page = page();
    assert_mentions(page.header("Content-Type").unwrap(), &["text/html"]);
    for forbidden in ["<b>imported", "<i>exported", "<script", "src=", "stylesheet"] {
        assert!(!page.body.contains(forbidden), "{forbidden} in:\n{}", page.body);
    }
}

#[test]
fn the_leaders_page_shows_which_source_serves_and_a_standbys_leads_there() {
    let scene = Scene::new();
    scene.consul.register_at("vm-1", "db", "198.18.1.1", 5432, &[]);
    let far = manifest::declared_import(&scene.namespace, "far", "db");
    scene.kubernetes.create(&far.annotate("catalog-sync/import-datacenter", "eu9, dc1"));
    let product = scene.product().flags(&["-leader-elect", &format!("-import-into-namespace={}", scene.namespace)]);
    let leader = product.clone().env("HOSTNAME", "sync-0").start_ready();
    let standby = product.start_ready();
    let page =
        |daemon: &Daemon| daemon.admin.with_header("Accept", "text/html").send("GET", "/status", None).unwrap().body;

    let served = json!([{"service": format!("{}/far", scene.namespace), "serving": ["dc1"], "preferred": false}]);
    eventually_eq("the sources", || leader.status()["sources"].clone(), served);
    assert_mentions(&page(&leader), &["Failover.", "<td>dc1</td>"]);
    let command = format!("kubectl -n {} port-forward pod/sync-0 ", scene.namespace);
    assert_mentions(&page(&standby), &["stands by, and sync-0_", &command]);
    assert!(!page(&leader).contains("port-forward"));
}

#[test]
fn a_service_that_cannot_go_out_as_written_gets_one_event() {
    let scene = Scene::new();
    let service = scene.add_service(&scene.service("web").annotate("service-meta-app.version", "1"), &["198.18.0.1"]);
    let _daemon = scene.start(&[FAST_PASSES]);
    scene.expect_exports(&["web 198.18.0.1:8080 passing"]);
    let events = || scene.kubernetes.list("Event", &scene.namespace);
    eventually_eq("the number of Events", || events().len(), 1);

    let first = events();
    assert_eq!(first[0]["type"], "Warning");
    assert_eq!(first[0]["regarding"]["uid"], service["metadata"]["uid"], "kubectl describe selects by UID");
    assert_mentions(text(&first[0]["note"]), &["app.version"]);
    scene.set_pods("web", &[("198.18.0.2", true)]);
    consistently(A_WHILE, "there is no second Event", || events() == first);
}

#[test]
fn the_admin_port_refuses_a_huge_request_and_outlasts_idle_clients() {
    let scene = Scene::new();
    let daemon = scene.start(&[]);
    let with_padding = |bytes| daemon.admin.with_header("x-padding", &"a".repeat(bytes)).status("/livez");
    assert_eq!(with_padding(30_000), Some(200));
    assert_ne!(with_padding(70_000), Some(200));

    let address = daemon.admin.base().trim_start_matches("http://");
    let _idle: Vec<_> = (0..300).map(|_| TcpStream::connect(address).unwrap()).collect();
    eventually("a probe gets through", || daemon.admin.status("/livez") == Some(200));
}
