//! Spreading requests. Proxies in front of one Consul stand for several servers.

use lab::stand_in::{Fault, FaultyProxy, TcpProxy};
use lab::{Consul, ConsulOptions, CoreDns, Daemon, eventually, eventually_eq, free_port, items, loopback};

use crate::scene::Scene;

fn start_with_three_servers(scene: &Scene) -> ([FaultyProxy; 3], Daemon) {
    let port = free_port();
    let servers = [0, 1, 2].map(|index| FaultyProxy::start(Consul::socket(index, port), None, &scene.consul.api));
    let daemon = scene.product().through(port).addresses("127.0.0.1,127.0.0.2,127.0.0.3").start_ready();
    eventually_eq("the healthy servers", || daemon.healthy_servers().len(), servers.len());
    (servers, daemon)
}

#[test]
fn writes_are_spread_over_every_healthy_server() {
    let scene = Scene::new();
    let (servers, _daemon) = start_with_three_servers(&scene);
    eventually("each server has taken a write", || {
        scene.sync_both_ways();
        servers.iter().all(|server| !server.writes().is_empty())
    });
}

#[test]
fn a_rate_limit_or_a_missing_leader_moves_a_request_to_another_server() {
    let scene = Scene::new();
    let (servers, _daemon) = start_with_three_servers(&scene);
    for path in ["/v1/txn", "/v1/catalog", "/v1/health"] {
        servers[0].inject_always(path, Fault::Status(429, "rate limit exceeded"));
        servers[1].inject_always(path, Fault::Status(500, "No cluster leader"));
    }
    for _ in 0..5 {
        scene.sync_both_ways();
    }
}

#[test]
fn connections_are_reused() {
    let scene = Scene::new();
    let path = TcpProxy::to(scene.consul.ports.http);
    let _daemon = scene.product().through(path.port).start_ready();
    let changes = 30;
    for _ in 0..changes {
        scene.sync_both_ways();
    }
    assert!(path.connections() < changes / 2, "{} connections", path.connections());
}

#[test]
fn a_load_balancer_before_unreachable_servers_needs_no_flag_and_gets_its_name_as_host() {
    let scene = Scene::with(ConsulOptions::in_memory().with_grpc_api());
    let at_balancer = || Consul::socket(99, free_port());
    let http = FaultyProxy::start(at_balancer(), None, &scene.consul.api);
    let grpc = TcpProxy::between(at_balancer(), loopback(scene.consul.ports.grpc));
    let dns = CoreDns::serving_hosts();
    dns.set_hosts(&format!("{} consul.corp.test\n", Consul::host(99)));
    let daemon = scene
        .product()
        .addresses("consul.corp.test")
        .env("CONSUL_HTTP_PORT", http.port)
        .env("CONSUL_GRPC_PORT", grpc.port)
        .flag(format!("-resolv-conf={}", dns.resolv_conf("corp.test")))
        .start_ready();
    eventually("it learns of the server, and can't reach it", || {
        let status = daemon.status();
        items(&status["servers"]).iter().any(|server| server["source"] == "learned" && server["state"] == "down")
    });
    scene.sync_both_ways();
    for request in http.requests() {
        assert_eq!(request.header("Host").and_then(|host| host.split(':').next()), Some("consul.corp.test"));
    }
}
