//! An outage is "unknown", never "empty".

use lab::stand_in::{Fault, FaultyProxy, TcpProxy};
use lab::{ConsulOptions, consistently, eventually};
use serde_json::{Value, json};

use crate::scene::{A_WHILE, FAST_PASSES, Scene, assert_mentions};

#[test]
fn a_kubernetes_outage_removes_nothing_even_across_a_restart() {
    let scene = Scene::new();
    let path = TcpProxy::to(scene.kubernetes.port);
    let kubeconfig = scene.kubernetes.kubeconfig_through(path.port, &scene.kubernetes.admin_token);
    let mut daemon = scene.product().kubeconfig(&kubeconfig).flag(FAST_PASSES).start_ready();
    scene.sync_both_ways();
    let before = scene.versions();

    path.cut();
    scene.assert_stays_as(&before);
    daemon.restart();
    scene.assert_stays_as(&before);
    assert!(daemon.is_running());
    assert!(!daemon.is_ready());

    path.restore();
    scene.sync_with_removals();
    scene.assert_untouched(&before);
    scene.remove("web-1");
    scene.expect_exports(&["web-2 198.18.9.2:8080 passing"]);
}

#[test]
fn a_consul_outage_removes_nothing_even_across_a_restart() {
    let mut scene = Scene::with(ConsulOptions::default());
    // A restarted leader answers careless reads from a partial catalog while it replays its log.
    let filler: Value = (0..64).map(|key| json!({"KV": {"Verb": "set", "Key": format!("filler/{key}")}})).collect();
    for _ in 0..400 {
        scene.consul.api.put("/v1/txn", &filler);
    }
    let mut daemon = scene.start(&[FAST_PASSES]);
    scene.sync_both_ways();
    let before = scene.versions();

    scene.consul.servers[0].kill();
    eventually("it is not ready", || !daemon.is_ready());
    assert_mentions(&daemon.admin.send("GET", "/readyz", None).unwrap().body, &["Consul"]);
    assert_eq!(daemon.admin.status("/livez"), Some(200));
    assert_eq!(daemon.admin.status("/health/ready"), Some(204));

    daemon.restart();
    consistently(A_WHILE, "the import stays", || scene.imports() == ["db-1"]);
    eventually("it has never reached Consul", || daemon.admin.status("/health/ready") == Some(500));

    scene.consul.servers[0].restart();
    daemon.wait_ready();
    scene.sync_with_removals();
    scene.assert_untouched(&before);
    scene.consul.deregister("db-1");
    scene.expect_imports(&["db-2"]);
}

#[test]
fn a_consul_that_lost_its_data_is_filled_again() {
    let mut scene = Scene::new();
    let _daemon = scene.start(&[]);
    for _ in 0..3 {
        scene.sync_both_ways();
    }
    let exports = scene.exports();
    scene.consul.servers[0].restart();
    scene.consul.wait_ready();
    scene.expect_exports(&exports.iter().map(String::as_str).collect::<Vec<_>>());
    scene.sync_both_ways();
}

#[test]
fn failed_and_unfinished_reads_remove_nothing() {
    let scene = Scene::new();
    let proxy = FaultyProxy::before(&scene.consul);
    let product = scene.product().through(proxy.port);
    let first = product.start_ready();
    scene.sync_both_ways();
    let before = scene.versions();
    drop(first);

    for path in ["/v1/catalog/services", "/v1/catalog/node-services", "/v1/health/node"] {
        proxy.inject(path, 1, Fault::CutReply);
        proxy.inject(path, 1, Fault::Status(500, "rpc error: EOF"));
        proxy.inject(path, 1, Fault::Status(200, "<html>Welcome to the load balancer</html>"));
    }
    let _daemon = product.start();
    scene.sync_with_removals();
    assert!(proxy.is_spent());
    scene.assert_untouched(&before);
}
