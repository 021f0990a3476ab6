//! Consul's `Ports`. A stand-in supplies them where the Consul at hand is older than 1.22.

use lab::manifest::Manifest;
use lab::stand_in::{Fault, FaultyProxy, HttpProxy, todays_consul};
use lab::{Http, consistently, eventually, eventually_eq, items, text};
use serde_json::json;

use crate::scene::{A_WHILE, FAST_PASSES, NODE, Scene, assert_mentions, assert_refused, sorted};

fn add_two_ports(scene: &Scene) {
    let ports = json!({"ports": [{"name": "http", "port": 80}, {"name": "rpc", "port": 9000}]});
    scene.add_service(&scene.service("web").spec(&ports), &["198.18.0.1"]);
    let targets = json!({"ports": [{"name": "http", "port": 8080}, {"name": "rpc", "port": 9090}]});
    scene.patch("EndpointSlice", "web", &targets);
}

fn api(consul: &HttpProxy) -> Http {
    Http::new(format!("http://127.0.0.1:{}", consul.port))
}

/// A named port is written `name=number`, with a star for the default; a plain one is its number.
#[track_caller]
fn expect_ports(consul: &HttpProxy, expected: &[&str]) {
    let ports = || {
        let instance = &api(consul).get(&format!("/v1/catalog/node-services/{NODE}"))["Services"][0];
        let named = items(&instance["Ports"]).iter().map(|port| {
            let star = if port["Default"] == true { "*" } else { "" };
            format!("{}={}{star}", text(&port["Name"]), port["Port"])
        });
        sorted(named.chain(instance["Port"].as_u64().filter(|&port| port > 0).map(|port| port.to_string())))
    };
    eventually_eq("the ports", ports, expected);
}

#[test]
fn several_ports_are_written_once_and_survive_health_changes() {
    let scene = Scene::new();
    let consul = todays_consul(&scene.consul);
    add_two_ports(&scene);
    let product = scene.product().through(consul.port).flags(&["-consul-multiport", FAST_PASSES]);
    let first = product.start_ready();
    expect_ports(&consul, &["http=8080*", "rpc=9090"]);

    scene.set_pods("web", &[("198.18.0.1", false)]);
    eventually("the check fails", || scene.consul.checks(NODE).iter().any(|check| check["Status"] == "critical"));
    expect_ports(&consul, &["http=8080*", "rpc=9090"]);
    drop(first);

    let writes = consul.writes().len();
    let _daemon = product.start_ready();
    consistently(A_WHILE, "a restart writes nothing", || consul.writes().len() == writes);
    scene.remove("web");
    scene.expect_exports(&[]);
}

#[test]
fn a_new_default_port_arrives_although_consul_ignores_that_difference() {
    let scene = Scene::new();
    let consul = todays_consul(&scene.consul);
    add_two_ports(&scene);
    let product = scene.product().through(consul.port);
    let daemon = product.clone().flag("-consul-multiport").start_ready();
    expect_ports(&consul, &["http=8080*", "rpc=9090"]);
    scene.annotate("web", "service-port", "rpc");
    expect_ports(&consul, &["http=8080", "rpc=9090*"]);

    drop(daemon);
    let _without_the_flag = product.start_ready();
    scene.annotate("web", "service-port", "http");
    expect_ports(&consul, &["http=8080*", "rpc=9090"]);
}

#[test]
fn a_single_port_is_named_too_and_its_instance_is_made_in_one_call() {
    let scene = Scene::new();
    let consul = todays_consul(&scene.consul);
    scene.add("web", &["198.18.0.1"]);
    let _daemon = scene.product().through(consul.port).env("CONSUL_MULTIPORT", true).start_ready();
    expect_ports(&consul, &["http=8080*"]);
    let calls: Vec<_> =
        consul.writes().into_iter().filter(|call| call.body.to_string().contains("198.18.0.1")).collect();
    assert!(matches!(&calls[..], [call] if call.body.to_string().contains("passing")), "{calls:#?}");
}

#[test]
fn ports_that_consul_k8s_wrote_outlast_the_last_pod_and_a_restart_until_the_flag_is_false() {
    let scene = Scene::new();
    let consul = todays_consul(&scene.consul);
    add_two_ports(&scene);
    let ports = json!([{"Name": "http", "Port": 8080, "Default": true}, {"Name": "rpc", "Port": 9090}]);
    let earlier = json!({"ID": "web-gone", "Service": "web", "Tags": ["k8s"], "Address": "198.18.0.9", "Ports": ports});
    api(&consul).put("/v1/catalog/register", &json!({"Node": NODE, "Address": "127.0.0.1", "Service": earlier}));
    scene.set_pods("web", &[]);
    let product = scene.product().through(consul.port);
    let mut daemon = product.start_ready();
    scene.expect_exports(&[]);
    daemon.kill();

    scene.set_pods("web", &[("198.18.0.2", true)]);
    let mut daemon = product.start_ready();
    expect_ports(&consul, &["http=8080*", "rpc=9090"]);
    assert_eq!(api(&consul).get("/v1/health/service/web")[0]["Service"]["Port"], 8080);
    daemon.stop();

    let _daemon = product.flag("-consul-multiport=false").start_ready();
    expect_ports(&consul, &["8080"]);
    let meta = || scene.consul.nodes().into_iter().find(|node| node["Node"] == NODE).unwrap()["Meta"].to_string();
    eventually("the record goes", || !meta().contains("multiport"));
}

#[test]
fn an_agent_that_would_answer_with_port_0_is_named_until_it_leaves() {
    let scene = Scene::new();
    let consul = todays_consul(&scene.consul);
    add_two_ports(&scene);
    let _client = scene.consul.add_old_client("veteran");
    let product = scene.product().through(consul.port).flags(&["-consul-multiport", FAST_PASSES]);
    let daemon = product.start_ready();
    daemon.wait_for_problem("degraded", "port 0: veteran (1.7.3);");
    assert_mentions(&product.run(&["doctor"]).success().stdout, &["veteran (1.7.3)", "-consul-multiport=false"]);
    expect_ports(&consul, &["http=8080*", "rpc=9090"]);
    assert_eq!(scene.consul.api_of(1).get("/v1/health/service/web")[0]["Service"]["Port"], 0);

    // A young agent of 1.7.3 sometimes swallows SIGTERM. It may exit before it has answered this.
    scene.consul.api_of(1).send("PUT", "/v1/agent/leave", None).ok();
    eventually("the problem ends", || daemon.problems("degraded").iter().all(|problem| !problem.contains("veteran")));
}

#[test]
fn an_older_consul_refuses_the_flag() {
    let scene = Scene::new();
    let proxy = FaultyProxy::before(&scene.consul);
    let old_server = r#"[{"Node": "server-1", "ServiceMeta": {"version": "1.21.5"}}]"#;
    proxy.inject_always("/v1/catalog/service/consul", Fault::Status(200, old_server));
    add_two_ports(&scene);
    assert_refused(&scene.product().through(proxy.port).flag("-consul-multiport"), "1.22");
    assert!(scene.exports().is_empty());
}
