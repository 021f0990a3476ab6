//! Finding the servers.

use std::fs;
use std::net::Ipv6Addr;

use lab::manifest::{self, Manifest};
use lab::stand_in::TcpProxy;
use lab::{Consul, CoreDns, Daemon, Folder, Kubernetes, Product, eventually, eventually_eq, free_port, loopback};
use serde_json::json;

use crate::scene::Scene;

/// One Consul that answers at 127.0.0.2 and 127.0.0.3, and can't be learned of over gRPC.
struct Aliases {
    product: Product,
    _proxies: [TcpProxy; 2],
}

impl Aliases {
    fn of(scene: &Scene) -> Self {
        let (port, target) = (free_port(), loopback(scene.consul.ports.http));
        let proxies = [1, 2].map(|index| TcpProxy::between(Consul::socket(index, port), target));
        Self { product: scene.product().through(port), _proxies: proxies }
    }
}

#[track_caller]
fn expect_servers(daemon: &Daemon, hosts: &[&str]) {
    eventually_eq("the healthy servers", || daemon.healthy_servers(), hosts);
}

#[test]
fn static_addresses_work_as_people_paste_them() {
    let scene = Scene::new();
    let (port, closed) = (scene.consul.ports.http, free_port());
    let _over_ipv6 = TcpProxy::between((Ipv6Addr::LOCALHOST, port).into(), loopback(port));
    let forms = [
        (format!(" 127.0.0.1:{port} "), closed),
        (format!("http://127.0.0.1:{port}/"), closed),
        (format!("[::1]:{port}"), closed),
        ("[::1]".to_owned(), port),
        ("::1".to_owned(), port),
        ("127.0.0.9, 127.0.0.1".to_owned(), port),
    ];
    for (addresses, default_port) in forms {
        let _daemon = scene.product().through(default_port).addresses(addresses).start_ready();
        scene.sync_both_ways();
    }
}

#[test]
fn the_consul_cli_variables_are_a_fallback() {
    let scene = Scene::with_acl();
    let _daemon = scene
        .product()
        .through(free_port())
        .addresses("")
        .env("CONSUL_HTTP_ADDR", scene.consul.api.base())
        .env("CONSUL_HTTP_TOKEN", &scene.consul.root_token)
        .start_ready();
    scene.sync_both_ways();
}

#[test]
fn a_name_is_searched_for_and_looked_up_again_when_its_ttl_ends() {
    let scene = Scene::new();
    let (aliases, dns) = (Aliases::of(&scene), CoreDns::serving_hosts());
    let name = "consul-server.consul.svc.cluster.test";
    dns.set_hosts(&format!("127.0.0.2 {name}\n127.0.0.3 {name}\n"));
    let resolv_conf = dns.resolv_conf("default.svc.cluster.test svc.cluster.test cluster.test");
    let product = aliases.product.clone().addresses("consul-server.consul.svc");
    let daemon = product.flag(format!("-resolv-conf={resolv_conf}")).start_ready();
    expect_servers(&daemon, &["127.0.0.2", "127.0.0.3"]);

    dns.set_hosts(&format!("127.0.0.3 {name}\n"));
    expect_servers(&daemon, &["127.0.0.3"]);
    scene.sync_both_ways();
}

#[test]
fn a_name_that_does_not_resolve_says_so_until_it_does() {
    let scene = Scene::new();
    let (port, dns) = (free_port(), CoreDns::serving_hosts());
    let _over_ipv6 = TcpProxy::between((Ipv6Addr::LOCALHOST, port).into(), loopback(scene.consul.ports.http));
    let product = scene.product().through(port).addresses("late.cluster.test");
    let daemon = product.flag(format!("-resolv-conf={}", dns.resolv_conf("cluster.test"))).start();
    daemon.wait_for_log("late.cluster.test");
    daemon.wait_for_log("externalServers.hosts");

    dns.set_hosts("::1 late.cluster.test\n");
    scene.sync_both_ways();
}

#[test]
fn a_command_that_fails_at_first_shows_why_and_is_run_again() {
    let scene = Scene::new();
    let (aliases, folder) = (Aliases::of(&scene), Folder::new("exec"));
    let script = folder.write("find servers", "echo the cloud is away >&2; exit 17");
    let daemon = aliases.product.clone().addresses(format!("exec=sh '{script}'")).start();
    daemon.wait_for_log("the cloud is away");
    daemon.wait_for_log("17");

    folder.write("find servers", "echo 127.0.0.2 127.0.0.3");
    expect_servers(&daemon, &["127.0.0.2", "127.0.0.3"]);
    scene.sync_both_ways();
    eventually("every child is reaped", || daemon.children().is_empty());
}

#[test]
fn a_command_that_starts_to_fail_leaves_its_last_answer() {
    let scene = Scene::new();
    let (path, folder) = (TcpProxy::to(scene.consul.ports.http), Folder::new("exec"));
    let script = folder.write("find", "echo 127.0.0.1");
    let daemon = scene.product().through(path.port).addresses(format!("exec=sh {script}")).start_ready();

    folder.write("find", "echo the cloud is away >&2; exit 1");
    // Losing every server makes it ask again at once.
    path.cut();
    daemon.wait_for_log("the cloud is away");
    path.restore();
    scene.sync_both_ways();
}

#[test]
fn a_command_with_endless_output_is_stopped_and_the_other_sources_serve() {
    let scene = Scene::new();
    let daemon = scene.start(&["-addresses=exec=yes 127.0.0.1", "-addresses=127.0.0.1"]);
    daemon.wait_for_log("yes");
    scene.sync_both_ways();
    eventually("every child is reaped", || daemon.children().is_empty());
}

#[test]
fn servers_are_found_among_the_pods_of_another_cluster() {
    let scene = Scene::new();
    let (aliases, remote) = (Aliases::of(&scene), Kubernetes::start());
    let pod = |name, address, app| manifest::pod("default", name, address).label("app", app);
    let on_host = json!({"status": {"hostIP": "127.0.0.3"}});
    remote.create(&pod("server-0", "127.0.0.2", "consul-server").with(&on_host));
    remote.create(&pod("server-1", "127.0.0.3", "consul-server").with(&manifest::pod_readiness(false)));
    remote.create(&pod("other", "127.0.0.3", "web"));

    let query = format!(r#"provider=k8s kubeconfig={} label_selector="app = consul-server""#, remote.kubeconfig());
    let forms = [
        (query.clone(), "127.0.0.2"),
        (format!("exec=discover {query} namespace=default"), "127.0.0.2"),
        (format!("exec=discover -q addrs {query} field_selector=\"metadata.name=server-0\""), "127.0.0.2"),
        (format!("{query} host_network=true"), "127.0.0.3"),
    ];
    for (addresses, server) in forms {
        let daemon = aliases.product.clone().addresses(addresses).start_ready();
        expect_servers(&daemon, &[server]);
        scene.sync_both_ways();
    }
}

#[test]
fn a_command_that_hangs_holds_up_nothing_and_ends_with_the_daemon() {
    let scene = Scene::new();
    let mut daemon = scene.start(&["-addresses=exec=sleep 600", "-addresses=127.0.0.1"]);
    scene.sync_both_ways();
    let mut children = Vec::new();
    eventually("the command runs", || {
        children = daemon.children();
        !children.is_empty()
    });
    assert_eq!(daemon.stop().code(), Some(0));
    for child in children {
        let command_line = || fs::read_to_string(format!("/proc/{child}/cmdline")).unwrap_or_default();
        eventually("the command has ended", || !command_line().starts_with("sleep"));
    }
}
