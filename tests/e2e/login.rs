//! Logging in through a Kubernetes auth method.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use lab::stand_in::{Fault, FaultyProxy};
use lab::{Consul, ConsulOptions, ConsulTls, Folder, Product, SYNC_POLICY, eventually, free_port, loopback, program};
use serde_json::json;

use crate::scene::Scene;

pub const METHOD: &str = "kubernetes";
const BEARER_FILE: &str = "bearer";

/// An installation that logs in, and the folder with its bearer token.
pub struct Login {
    pub product: Product,
    bearer: String,
    folder: Folder,
}

impl Login {
    pub fn prepare(scene: &Scene) -> Self {
        scene.consul.allow_login(METHOD, scene.kubernetes, &scene.namespace, &json!({}));
        let (bearer, folder) = (scene.kubernetes.create_account(&scene.namespace, "sync"), Folder::new("login"));
        let product = scene
            .product()
            .env("CONSUL_LOGIN_AUTH_METHOD", METHOD)
            .env("CONSUL_LOGIN_BEARER_TOKEN_FILE", folder.write(BEARER_FILE, &bearer));
        Self { product, bearer, folder }
    }
}

fn with_grpc(tls: ConsulTls) -> Scene {
    Scene::with(ConsulOptions::in_memory().with_acl().with_tls(tls).with_grpc_api())
}

fn log_in_and_out(scene: &Scene, product: Product) {
    let mut daemon = product.env("CONSUL_LOGIN_META", "pod=sync-0").start_ready();
    scene.sync_both_ways();
    let tokens = scene.consul.api.get(&format!("/v1/acl/tokens?authmethod={METHOD}"));
    assert!(tokens[0]["Description"].to_string().contains("sync-0"), "{tokens}");
    assert!(tokens[1].is_null(), "{tokens}");
    assert_eq!(daemon.stop().code(), Some(0));
    assert_eq!(scene.consul.login_tokens(METHOD).len(), 0);
}

#[test]
fn login_and_logout_go_over_grpc_with_tls() {
    let scene = with_grpc(ConsulTls::On);
    let identity = scene.consul.authority.issue(&[Consul::SERVER_NAME]);
    let https = FaultyProxy::start(loopback(free_port()), Some(&identity), &scene.consul.api);
    let login = Login::prepare(&scene);
    log_in_and_out(&scene, login.product.clone().env("CONSUL_HTTP_PORT", https.port));
    assert_eq!(https.count("/v1/acl/log"), 0);
}

#[test]
fn login_and_logout_go_over_http_when_grpc_is_closed() {
    let scene = Scene::with_acl();
    let (proxy, login) = (FaultyProxy::before(&scene.consul), Login::prepare(&scene));
    log_in_and_out(&scene, login.product.clone().through(proxy.port));
    assert_eq!((proxy.count("/v1/acl/login"), proxy.count("/v1/acl/logout")), (1, 1));
}

#[test]
fn a_revoked_login_is_renewed_with_the_rotated_bearer_token() {
    let scene = with_grpc(ConsulTls::Off);
    let login = Login::prepare(&scene);
    let _daemon = login.product.start_ready();
    scene.sync_both_ways();

    login.folder.write(BEARER_FILE, scene.kubernetes.create_account(&scene.namespace, "successor"));
    scene.delete("ServiceAccount", "sync");
    scene.consul.revoke(&scene.consul.login_tokens(METHOD)[0].accessor);
    scene.sync_both_ways();
    assert_eq!(scene.consul.login_tokens(METHOD).len(), 1);
}

/// Consul's shortest lifetime is a minute, so a proxy announces a shorter one.
#[test]
fn a_login_is_renewed_although_consul_still_accepts_the_expiring_token() {
    let scene = Scene::with_acl();
    let (proxy, login) = (FaultyProxy::before(&scene.consul), Login::prepare(&scene));
    let expiry = json!({"ExpirationTime": (Timestamp::now() + Duration::from_secs(5)).to_string()});
    proxy.inject("/v1/acl/login", 1, Fault::Merge(expiry.clone()));
    proxy.inject_always("/v1/acl/token/self", Fault::Merge(expiry));
    let _daemon = login.product.clone().through(proxy.port).start_ready();
    eventually("it logs in again", || proxy.count("/v1/acl/login") > 1);
    scene.sync_both_ways();
}

#[test]
fn an_unknown_auth_method_is_named() {
    let scene = with_grpc(ConsulTls::Off);
    let login = Login::prepare(&scene);
    let mut daemon = login.product.clone().env("CONSUL_LOGIN_AUTH_METHOD", "nonesuch").start();
    daemon.wait_for_log("nonesuch");
    daemon.wait_for_log("auth-method-name");
    assert!(daemon.is_running());
    assert!(!daemon.is_ready());
}

#[test]
fn doctors_commands_make_an_auth_method_that_is_missing() {
    for scene in [with_grpc(ConsulTls::On), Scene::with_acl()] {
        let (folder, kubernetes) = (Folder::new("login"), scene.kubernetes);
        let _tokens = kubernetes.start_controllers(&["serviceaccount-token"]);
        let bearer = folder.write("sync", kubernetes.create_account(&scene.namespace, "sync"));
        let product = scene.product().flag("-auth-method-name=east").env("CONSUL_LOGIN_BEARER_TOKEN_FILE", bearer);
        let mut daemon = product.start();
        daemon.wait_for_problem("unavailable", "that method exists");

        let printed = product.run(&["doctor"]).stdout;
        let kubectl = format!(
            "kubectl() {{ '{}' --kubeconfig '{}' \"$@\"; }}",
            program("kubectl").display(),
            kubernetes.kubeconfig()
        );
        scene.consul.run_script(&(kubectl + &printed[printed.find("\nkubectl apply").expect("the commands")..]));
        daemon.wait_ready();
        product.run(&["doctor"]).success();
    }
}

#[test]
fn a_denied_login_names_its_account_and_doctors_commands_allow_that_one_alone() {
    for scene in [with_grpc(ConsulTls::On), Scene::with_acl()] {
        let (folder, namespace) = (Folder::new("login"), &scene.namespace);
        scene.consul.add_auth_method("Any_name-7", scene.kubernetes, namespace, &json!({}));
        let [product, stranger] = ["sync.v2", "stranger"].map(|account| {
            let bearer = folder.write(account, scene.kubernetes.create_account(namespace, account));
            let flags = ["-auth-method-name=Any_name-7", "-consul-node-shards=2", "-heartbeat=1m"];
            scene.product().flags(&flags).env("CONSUL_LOGIN_BEARER_TOKEN_FILE", bearer)
        });
        let mut daemon = product.start();
        daemon.wait_for_problem("unavailable", &format!("ServiceAccount {namespace}/sync.v2"));

        let printed = product.run(&["doctor"]).stdout;
        scene.consul.run_script(&printed[printed.find("\nconsul acl").expect("the commands")..]);
        daemon.wait_ready();
        let report = product.run(&["doctor", "-output=json"]).success().json();
        assert_eq!(report["acl_commands"], json!([]));
        scene.add("web", &["198.18.0.1"]);
        eventually("web is exported", || !scene.consul.health("web").is_empty());
        assert_eq!(stranger.run(&["doctor", "-output=json"]).json()["acl_commands"].as_array().unwrap().len(), 3);
    }
}

#[test]
fn no_secret_reaches_the_trace_log_the_status_page_or_a_report() {
    let scene = with_grpc(ConsulTls::Mutual);
    let (login, client) = (Login::prepare(&scene), scene.consul.authority.issue(&["client"]));
    let unused_token = scene.consul.token(SYNC_POLICY).secret;
    let key_line = client.key_pem.lines().nth(2).unwrap().to_owned();
    let mut secrets = vec![login.bearer.clone(), scene.kubernetes.admin_token.clone(), unused_token.clone(), key_line];
    let product = login
        .product
        .clone()
        .token(&unused_token)
        .env("CONSUL_CLIENT_CERT", &client.cert_file)
        .env("CONSUL_CLIENT_KEY", &client.key_file)
        .flag("-log-level=trace");

    let mut daemon = product.start_ready();
    for _ in 0..2 {
        scene.sync_both_ways();
        for token in scene.consul.login_tokens(METHOD) {
            scene.consul.revoke(&token.accessor);
            secrets.push(token.secret);
        }
    }
    let mut shown = vec![daemon.status().to_string()];
    daemon.stop();
    shown.push(daemon.log());
    for command in [&["doctor"][..], &["plan"], &["sync-catalog", "--help"]] {
        let output = product.run(command);
        shown.extend([output.stdout, output.stderr]);
    }
    for secret in secrets {
        assert_eq!(shown.iter().find(|text| text.contains(&secret)), None, "{secret} is shown");
    }
}
