//! The `doctor` command.

use std::net::TcpListener;

use lab::stand_in::FaultyProxy;
use lab::{
    Authority, Consul, ConsulOptions, ConsulTls, CoreDns, Product, SYNC_POLICY, eventually_eq, free_port, items,
    lookup, text,
};
use serde_json::{Value, json};

use crate::rbac::{READ_SERVICES, WRITE_SERVICES, restricted};
use crate::scene::{Scene, assert_mentions};

const CHECKS: [&str; 15] = [
    "discovery",
    "tcp",
    "tls",
    "leader",
    "grpc",
    "token",
    "consul-rights",
    "kubernetes",
    "kubernetes-rights",
    "owner",
    "node",
    "filters",
    "removals",
    "stranded",
    "drain",
];

/// Checks that `cause` alone fails, and that it says these phrases. Returns its fix.
#[track_caller]
fn assert_diagnosis(product: &Product, cause: &str, phrases: &[&str]) -> String {
    let output = product.run(&["doctor", "-output=json"]);
    assert_eq!(output.code, Some(1), "{output:?}");
    let report = output.json();
    let failed: Vec<_> = items(&report["checks"]).iter().filter(|check| check["status"] == "fail").collect();
    assert_eq!(names(failed.iter().copied()), [cause], "{report:#}");
    let [detail, fix] = ["detail", "fix"].map(|key| text(&failed[0][key]));
    assert!(!fix.is_empty(), "{report:#}");
    assert_mentions(&format!("{detail}\n{fix}"), phrases);
    fix.to_owned()
}

fn names<'a>(checks: impl IntoIterator<Item = &'a Value>) -> Vec<&'a str> {
    checks.into_iter().map(|check| text(&check["name"])).collect()
}

fn with_tls() -> Scene {
    Scene::with(ConsulOptions::in_memory().with_tls(ConsulTls::On))
}

#[test]
fn a_sound_installation_passes_every_check() {
    let scene = Scene::with(ConsulOptions::in_memory().with_acl().with_tls(ConsulTls::On).with_grpc_api());
    let product = scene
        .product()
        .token(&scene.consul.token(SYNC_POLICY).secret)
        .flags(&["-owner-id=east", "-import-deny=consul"]);
    scene.add("web", &["198.18.0.1"]);
    let report = product.run(&["doctor", "-output=json"]).success().json();
    assert_eq!(names(items(&report["checks"]).iter().filter(|check| check["status"] == "ok")), CHECKS, "{report:#}");

    let plain = product.run(&["doctor"]).success().stdout;
    assert_mentions(&plain, &CHECKS);
    assert!(!plain.contains('\x1b'), "colour without a terminal");
}

#[test]
fn where_one_usual_port_is_closed_the_other_is_tried() {
    let scene = Scene::new();
    let host = format!("127.{}.{}.9", 128 + std::process::id() % 127, free_port() % 256);
    for (closed, open) in [(8500, 8501), (8501, 8500)] {
        let product = scene.product().addresses(&host).through(closed);
        assert_diagnosis(&product, "tcp", &[&format!("port {open} doesn't answer either")]);
        let _listener = TcpListener::bind((host.as_str(), open)).unwrap();
        assert_diagnosis(&product, "tcp", &[&format!("port {open} answers"), &format!("-http-port={open}")]);
    }
}

#[test]
fn it_writes_nothing() {
    let scene = Scene::new();
    scene.add("web", &["198.18.0.1"]);
    let proxy = FaultyProxy::before(&scene.consul);
    scene.product().through(proxy.port).flags(&["-owner-id=east", "-leader-elect"]).run(&["doctor"]).success();
    assert_eq!(proxy.writes().len(), 0);
    assert!(scene.versions().is_empty());
    assert!(scene.get("Lease", "catalog-sync").is_none());
}

#[test]
fn a_wrong_ca() {
    let (scene, stranger) = (with_tls(), Authority::new("stranger"));
    assert_diagnosis(&scene.product().env("CONSUL_CACERT_FILE", stranger.file()), "tls", &["ca-cert-file"]);
}

#[test]
fn a_wrong_server_name() {
    let scene = with_tls();
    let product = scene.product().env("CONSUL_TLS_SERVER_NAME", "wrong.dc1.consul");
    assert_diagnosis(&product, "tls", &["tls-server-name", Consul::SERVER_NAME]);
}

#[test]
fn tls_to_a_plain_port() {
    let scene = with_tls();
    assert_diagnosis(&scene.product().env("CONSUL_HTTP_PORT", scene.consul.ports.http), "tls", &["use-tls"]);
}

#[test]
fn a_closed_port() {
    let (scene, port) = (Scene::new(), free_port());
    assert_diagnosis(&scene.product().through(port), "tcp", &["refused", &port.to_string()]);
}

#[test]
fn no_leader() {
    let scene = Scene::around(Consul::start_without_leader());
    assert_diagnosis(&scene.product(), "leader", &["leader"]);
}

#[test]
fn an_unknown_token() {
    let scene = Scene::with_acl();
    let token = scene.consul.token(SYNC_POLICY);
    scene.consul.revoke(&token.accessor);
    assert_diagnosis(&scene.product().token(&token.secret), "token", &["-token"]);
}

#[test]
fn a_token_without_a_needed_rule_gets_a_policy_to_paste() {
    let scene = Scene::with_acl();
    let rules = r#"node_prefix "" { policy = "read" } service_prefix "" { policy = "write" }"#;
    let token = scene.consul.token(rules);
    let product = scene.product().token(&token.secret);
    let fix = assert_diagnosis(&product, "consul-rights", &[r#"node "k8s-sync""#]);

    let pasted = &fix[fix.find(r#"node "k8s-sync""#).unwrap()..=fix.rfind('}').unwrap()];
    scene.consul.set_rules(&token, &format!("{rules}\n{pasted}"));
    product.run(&["doctor"]).success();
}

#[test]
fn missing_rbac() {
    let scene = Scene::new();
    let product = restricted(&scene, None, &[READ_SERVICES, WRITE_SERVICES]);
    assert_diagnosis(&product, "kubernetes-rights", &["endpointslices"]);
}

#[test]
fn another_owner() {
    let scene = Scene::new();
    let _owner = scene.start(&["-owner-id=east"]);
    scene.sync_both_ways();
    assert_diagnosis(&scene.product().flag("-owner-id=west"), "owner", &["east", "consul-node-name"]);
}

#[test]
fn a_node_name_that_belongs_to_a_real_agent() {
    let scene = Scene::new();
    assert_diagnosis(&scene.product().flag("-consul-node-name=server-1"), "node", &["agent", "consul-node-name"]);
}

#[test]
fn its_coredns_block_makes_the_targets_of_imports_resolve() {
    let scene = Scene::new();
    scene.consul.register_on(Consul::MACHINE, "db", &json!({"Address": "192.0.2.7"}));
    let report = scene.product().run(&["doctor", "-output=json"]).success().json();

    // The block names DNS's and Consul's usual ports, and the lab's servers have others.
    let block = text(&report["coredns"]);
    let (zone, plugins) = block.trim().trim_end_matches('}').split_once('{').expect(block);
    assert_mentions(plugins, &["127.0.0.1:8600"]);
    let plugins = plugins.replace(":8600", &format!(":{}", scene.consul.ports.dns));
    let dns = CoreDns::start(zone.trim().trim_end_matches(":53"), &plugins);
    eventually_eq("the answer", || lookup(dns.port, "db.service.consul.").unwrap_or_default(), ["192.0.2.7"]);

    let without_imports = scene.product().run(&["doctor", "-output=json", "-to-k8s=false"]).success().json();
    assert_eq!(text(&without_imports["coredns"]), "");
}

#[test]
fn a_name_that_does_not_resolve() {
    let (scene, dns) = (Scene::new(), CoreDns::serving_hosts());
    let product = scene.product().addresses("nonesuch.test").flags(&["-resolv-conf", &dns.resolv_conf("test")]);
    assert_diagnosis(&product, "discovery", &["nonesuch.test", "externalServers.hosts"]);
}

#[test]
fn a_token_for_exactly_the_exported_names_passes_until_another_is_exported() {
    let scene = Scene::with_acl();
    scene.add("web", &["198.18.0.1"]);
    let rules =
        r#"node "k8s-sync" { policy = "write" } node_prefix "" { policy = "read" } service "web" { policy = "write" }"#;
    let token = scene.consul.token(rules);
    let product = scene.product().token(&token.secret);
    assert_mentions(&product.run(&["doctor"]).success().stdout, &["single names"]);
    scene.add("api", &["198.18.0.2"]);
    assert_diagnosis(&product, "consul-rights", &["service_prefix"]);
}
