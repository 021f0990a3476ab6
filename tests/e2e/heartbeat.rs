//! Failover between clusters. A heartbeat is 20 s at the least, so each test covers several things.

use std::time::Duration;

use lab::manifest::{self, Manifest};
use lab::stand_in::FakeEnterprise;
use lab::{
    Consul, ConsulOptions, Folder, Kubernetes, Product, consistently, eventually, eventually_eq, eventually_within,
    items, lookup, text,
};
use serde_json::json;

use crate::scene::{FAST_PASSES, Scene, assert_mentions, binary};

const HEARTBEAT: &str = "-heartbeat=20s";
/// The heartbeat, and 10 s.
const FAILOVER_LIMIT: Duration = Duration::from_secs(30);

/// The one in the manual, so that it is known to be enough.
fn policy(node: &str) -> String {
    let block = include_str!("../../docs/clusters.md").split("```hcl").nth(1).and_then(|rest| rest.split("```").next());
    block.expect("a policy").replace("k8s-east", node)
}

fn installation(kubernetes: &Kubernetes, namespace: &str, consul: &Consul, side: &str) -> Product {
    Product::new(binary(), &kubernetes.kubeconfig(), consul)
        .flags(&[&format!("-consul-node-name=k8s-{side}"), &format!("-consul-k8s-tag=k8s-{side}"), "-owner-id=auto"])
        .flags(&[&format!("-allow-k8s-namespace={namespace}"), &format!("-k8s-write-namespace={namespace}")])
        .flags(&[HEARTBEAT, "-consul-write-interval=2s"])
}

fn serve(kubernetes: &Kubernetes, name: &str, pods: &[&str]) {
    kubernetes.create(&manifest::ready_slice("default", name, pods));
    kubernetes.create(&manifest::service("default", name));
}

fn keys(consul: &Consul) -> Vec<String> {
    let keys = consul.api.try_get("/v1/kv/catalog-sync/?keys").unwrap_or_default();
    items(&keys).iter().map(|key| text(key).to_owned()).collect()
}

#[test]
fn a_dead_cluster_gives_way_where_another_lives_and_comes_back() {
    let (scene, mut east) = (Scene::with_acl(), Kubernetes::start());
    let (consul, home) = (&scene.consul, &scene.namespace);
    consul.let_dns_read();
    serve(&east, "web", &["198.18.1.1", "198.18.1.2"]);
    serve(&east, "solo", &["198.18.1.3"]);
    scene.add("web", &["198.18.2.1"]);
    scene.kubernetes.create(&manifest::declared_import(home, "anywhere", "web"));
    let with_token = |kubernetes, namespace, side| {
        installation(kubernetes, namespace, consul, side).token(&consul.token(&policy(&format!("k8s-{side}"))).secret)
    };
    let of_east = with_token(&east, "default", "east").flags(&["-leader-elect", "-consul-node-shards=4"]);
    let of_west = with_token(scene.kubernetes, home, "west").flag(format!("-import-into-namespace={home}"));
    of_east.run(&["doctor"]).success();
    let (mut in_east, west) = (of_east.start_ready(), of_west.start_ready());
    let resolve = |name: &str| lookup(consul.ports.dns, &format!("{name}.service.consul.")).unwrap_or_default();
    let is_alive = || west.metric(r#"catalog_sync_heartbeat_alive{node="k8s-east",tag="k8s-east"}"#);
    eventually_eq("web", || resolve("web"), ["198.18.1.1", "198.18.1.2", "198.18.2.1"]);
    eventually_eq("the heartbeats", || items(&west.status()["heartbeats"]).len(), 2);

    for process in [&mut *in_east, &mut east.apiserver] {
        process.kill();
    }
    eventually_within(FAILOVER_LIMIT, "web has lost its dead addresses", || resolve("web") == ["198.18.2.1"]);
    scene.expect_endpoints("anywhere", &["!198.18.1.1:8080", "!198.18.1.2:8080", "198.18.2.1:8080"]);
    assert_eq!((resolve("solo"), is_alive()), (vec!["198.18.1.3".to_owned()], Some(0.0)));
    west.wait_for_problem("silent", "k8s-east");

    scene.set_pods("web", &[("198.18.2.1", false)]);
    eventually_eq("web without a better instance", || resolve("web"), ["198.18.1.1", "198.18.1.2"]);
    scene.set_pods("web", &[("198.18.2.1", true)]);
    eventually_eq("web with it again", || resolve("web"), ["198.18.2.1"]);

    east.apiserver.restart();
    east.wait_ready();
    east.patch("EndpointSlice", "default", "web", &json!({"endpoints": [manifest::endpoint("198.18.1.2", true)]}));
    let _in_east = of_east.start();
    eventually("east is back", || {
        let addresses = resolve("web");
        assert!(!addresses.contains(&"198.18.1.1".to_owned()), "a pod that has gone is served");
        addresses == ["198.18.1.2", "198.18.2.1"]
    });
    scene.expect_endpoints("anywhere", &["198.18.1.2:8080", "198.18.2.1:8080"]);
    eventually("west sees that", || is_alive() == Some(1.0) && west.problems("silent").is_empty());
}

#[test]
fn a_watchdog_takes_a_frozen_etcd_for_silence_in_any_namespace() {
    let (consul, mut cluster) = (Consul::start(ConsulOptions::in_memory()), Kubernetes::start());
    let fake = FakeEnterprise::before(&consul);
    fake.register(&consul, "default", "shop", "web");
    serve(&cluster, "web", &["198.18.1.1"]);
    let in_shop = ["-enable-namespaces", "-consul-destination-namespace=shop"];
    let _daemon = installation(&cluster, "default", &consul, "east").through(fake.port).flags(&in_shop).start_ready();
    let mut watchdog = Product::new(binary(), "/nonexistent", &consul).through(fake.port).start_command("watchdog");
    watchdog.wait_ready();
    let critical = || consul.checks("k8s-east").iter().filter(|check| check["Status"] == "critical").count();
    eventually("the heartbeat is seen", || watchdog.status()["heartbeats"][0]["alive"] == true);

    cluster.etcd.freeze();
    eventually_within(FAILOVER_LIMIT, "the instance gives way to the machine", || critical() == 1);
    cluster.etcd.thaw();
    eventually_eq("the critical checks", critical, 0);
    assert!(watchdog.stop().success());
}

#[test]
fn living_writes_nothing_and_no_restart_or_restore_is_silence() {
    let (scene, folder) = (Scene::with(ConsulOptions::default()), Folder::new("snapshot"));
    let (consul, snapshot) = (&scene.consul, folder.file("snapshot"));
    consul.register("web");
    scene.add("web", &["198.18.0.1"]);
    let product = scene.product().flags(&[HEARTBEAT, FAST_PASSES, "-to-k8s=false"]);
    let (mut daemon, _watchdog) = (product.start_ready(), product.start_command("watchdog"));
    let key = || consul.api.try_get("/v1/kv/catalog-sync/heartbeat/k8s-sync/k8s").unwrap_or_default()[0].clone();
    eventually("the key is held", || key()["Session"].is_string());
    consul.snapshot("save", &snapshot);

    // What a server that thaws does to a session.
    let first = key()["Session"].clone();
    consul.api.put(&format!("/v1/session/destroy/{}", text(&first)), &json!({}));
    eventually("there is a new session", || key()["Session"].is_string() && key()["Session"] != first);
    consul.snapshot("restore", &snapshot);
    eventually_eq("the session", || key()["Session"].clone(), first);

    let before = key();
    daemon.kill();
    let _daemon = product.start_ready();
    consistently(Duration::from_secs(22), "the key is as it was", || key() == before);
    assert_eq!(consul.checks("k8s-sync").len(), 1);
}

#[test]
fn doctor_prints_the_rights_and_switching_off_or_purging_takes_the_key() {
    let scene = Scene::with_acl();
    let token = scene.consul.token(lab::SYNC_POLICY);
    let off = scene.product().token(&token.secret).flag(FAST_PASSES);
    let on = off.clone().flag(HEARTBEAT);
    let mut daemon = on.start_ready();
    daemon.wait_for_problem("refused", "heartbeat can't be renewed");
    let report = on.run(&["doctor", "-output=json"]).json();
    let rights = items(&report["checks"]).iter().find(|check| check["name"] == "consul-rights").expect("the check");
    scene.consul.set_rules(&token, text(&rights["fix"]).split_once('\n').expect("a policy").1);
    eventually_eq("the keys", || keys(&scene.consul).len(), 1);
    eventually("no problem is left", || daemon.problems("refused").len() + daemon.problems("hidden").len() == 0);
    let for_watchdog = on.clone().kubeconfig("/nonexistent").flags(&["-to-consul=false", "-to-k8s=false"]);
    for_watchdog.run(&["doctor"]).success();

    daemon.stop();
    let daemon = off.start_ready();
    eventually_eq("the keys", || keys(&scene.consul).len(), 0);
    drop(daemon);
    let daemon = on.start_ready();
    eventually_eq("the keys", || keys(&scene.consul).len(), 1);
    drop(daemon);
    assert_mentions(&off.run(&["purge", "-yes"]).success().stdout, &["key/catalog-sync/heartbeat/k8s-sync/k8s"]);
    assert_eq!((keys(&scene.consul).len(), scene.consul.api.get("/v1/session/list")), (0, json!([])));
}

#[test]
fn a_balancer_without_a_ready_pod_leaves_dns() {
    let scene = Scene::new();
    scene.add_service(&scene.service("web").spec(&json!({"externalIPs": ["192.0.2.7"]})), &["198.18.0.1"]);
    let daemon = scene.start(&[]);
    let resolve = || lookup(scene.consul.ports.dns, "web.service.consul.").unwrap_or_default();
    eventually_eq("web", resolve, ["192.0.2.7"]);
    scene.set_pods("web", &[]);
    eventually_eq("web without pods", resolve, [""; 0]);
    drop(daemon);
    let _daemon = scene.start(&["-balancer-health=false"]);
    scene.expect_exports(&["web 192.0.2.7:80"]);
}

#[test]
fn neither_an_election_nor_a_lost_quorum_is_silence() {
    let mut scene = Scene::with(ConsulOptions { servers: 3, ..ConsulOptions::default() });
    scene.consul.register("web");
    scene.add("web", &["198.18.0.1"]);
    let product = scene.product().addresses(scene.consul.hosts().join(",")).flags(&[HEARTBEAT, FAST_PASSES]);
    let (daemon, watchdog) = (product.start_ready(), product.start_command("watchdog"));
    let is_alive = || watchdog.status()["heartbeats"][0]["alive"] == true;
    eventually("the heartbeat is seen", is_alive);

    let leader = scene.consul.wait_for_leader();
    let frozen = [leader, (leader + 1) % 3];
    for server in frozen {
        scene.consul.servers[server].freeze();
    }
    consistently(Duration::from_secs(22), "nobody is taken for silent", || watchdog.problems("silent").is_empty());
    for server in frozen {
        scene.consul.servers[server].thaw();
    }
    eventually("both are back", || daemon.is_ready() && is_alive());
    consistently(Duration::from_secs(6), "nothing gives way", || !watchdog.log().contains("gives way"));
}
