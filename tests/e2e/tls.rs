//! TLS to Consul.

use lab::stand_in::{FaultyProxy, TcpProxy};
use lab::{Authority, Consul, ConsulOptions, ConsulTls, CoreDns, Folder, eventually, free_port, loopback};

use crate::scene::Scene;

fn with_tls(tls: ConsulTls) -> Scene {
    Scene::with(ConsulOptions::in_memory().with_tls(tls))
}

#[test]
fn the_ca_comes_from_a_file_a_variable_or_the_system() {
    let scene = with_tls(ConsulTls::On);
    let (file, pem) = (scene.consul.authority.file(), scene.consul.authority.pem());
    let sources = [
        ("CONSUL_CACERT_FILE", &file),
        ("CONSUL_CACERT_PEM", &pem),
        ("CONSUL_CACERT", &file),
        ("SSL_CERT_FILE", &file),
    ];
    for (variable, value) in sources {
        let _daemon = scene.product().env("CONSUL_CACERT_FILE", "").env(variable, value).start_ready();
        scene.sync_both_ways();
    }
}

#[test]
fn without_a_server_name_the_configured_host_is_checked() {
    let (scene, dns) = (with_tls(ConsulTls::On), CoreDns::serving_hosts());
    dns.set_hosts(&format!("127.0.0.1 {}\n", Consul::SERVER_NAME));
    let _daemon = scene
        .product()
        .env("CONSUL_TLS_SERVER_NAME", "")
        .env("CONSUL_USE_TLS", "")
        .addresses(format!("https://{}:{}/", Consul::SERVER_NAME, scene.consul.ports.https))
        .flag(format!("-resolv-conf={}", dns.resolv_conf("cluster.test")))
        .start_ready();
    scene.sync_both_ways();
}

#[test]
fn each_failure_names_the_flag_that_fixes_it() {
    let (scene, stranger) = (with_tls(ConsulTls::Mutual), Authority::new("stranger"));
    scene.add("web", &["198.18.0.1"]);
    let failures = [
        (scene.product().env("CONSUL_CACERT_FILE", stranger.file()), "ca-cert-file"),
        (scene.product().env("CONSUL_TLS_SERVER_NAME", "wrong.dc1.consul"), "tls-server-name"),
        (scene.product().env("CONSUL_HTTP_PORT", scene.consul.ports.http), "use-tls"),
        (scene.product().env("CONSUL_USE_TLS", false).env("CONSUL_CACERT_FILE", ""), "use-tls"),
        (scene.product(), "client-cert-file"),
    ];
    for (product, flag) in failures {
        let mut daemon = product.start();
        daemon.wait_for_log(flag);
        assert!(daemon.is_running());
        assert!(!daemon.is_ready());
    }
    assert!(scene.exports().is_empty());
}

#[test]
fn a_rotated_client_certificate_is_read_again() {
    let (scene, folder) = (with_tls(ConsulTls::Mutual), Folder::new("client"));
    let install = |authority: &Authority| {
        let client = authority.issue(&["client"]);
        [folder.write("tls.crt", client.cert_pem), folder.write("tls.key", client.key_pem)]
    };
    let [cert, key] = install(&Authority::new("retired"));
    let flags = ["-client-cert-file", &cert, "-client-key-file", &key];
    let daemon = scene.product().flags(&flags).start();
    eventually("the old certificate is refused", || daemon.status()["servers"][0]["state"] == "down");

    install(&scene.consul.authority);
    scene.sync_both_ways();
}

#[test]
fn a_rotated_ca_is_read_again() {
    let (scene, folder, address) = (with_tls(ConsulTls::On), Folder::new("ca"), loopback(free_port()));
    let serve_under = |authority: &Authority| {
        folder.write("ca.pem", authority.pem());
        FaultyProxy::start(address, Some(&authority.issue(&[Consul::SERVER_NAME])), &scene.consul.api)
    };
    let server = serve_under(&Authority::new("old"));
    let product = scene.product().through(address.port());
    let _daemon = product.env("CONSUL_CACERT_FILE", folder.file("ca.pem")).start_ready();
    scene.sync_both_ways();

    drop(server);
    let _server = serve_under(&Authority::new("new"));
    scene.sync_both_ways();
}

#[test]
fn with_tls_on_a_token_never_travels_in_the_clear() {
    let scene = Scene::with(ConsulOptions::in_memory().with_acl().with_grpc_api());
    let [http, grpc] = [scene.consul.ports.http, scene.consul.ports.grpc].map(TcpProxy::to);
    let token = &scene.consul.root_token;
    let product = scene.product().token(token).env("CONSUL_HTTP_PORT", http.port).env("CONSUL_GRPC_PORT", grpc.port);
    let ca = scene.consul.authority.file();

    let with_tls = product.clone().flags(&["-use-tls", "-ca-cert-file", &ca]).start();
    eventually("it has tried more than once", || http.connections() > 2);
    drop(with_tls);
    assert!(!http.has_carried(token));
    assert!(!http.has_carried("HTTP/"));
    assert!(!grpc.has_carried("HTTP/"));

    let _without_tls = product.start_ready();
    assert!(http.has_carried(token), "the proxy would have seen it");
}
