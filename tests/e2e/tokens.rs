//! Static ACL tokens.

use lab::stand_in::{Fault, FaultyProxy};
use lab::{Folder, SYNC_POLICY, Token, eventually};

use crate::hidden::READ_ALL;
use crate::scene::{FAST_PASSES, Scene};

#[test]
fn a_catalog_that_only_looks_empty_removes_nothing() {
    let scene = Scene::with_acl();
    let first = scene.product().token(&scene.consul.token(SYNC_POLICY).secret).start_ready();
    scene.sync_both_ways();
    let before = scene.versions();
    drop(first);

    let useless = scene.consul.token(r#"key "unrelated" { policy = "read" }"#);
    for secret in [useless.secret.as_str(), ""] {
        let daemon = scene.product().token(secret).flag(FAST_PASSES).start();
        daemon.wait_for_problem("hidden", "db-1");
        scene.assert_stays_as(&before);
    }
}

#[test]
fn a_rotated_token_file_is_read_again() {
    let (scene, folder) = (Scene::with_acl(), Folder::new("token"));
    let first = scene.consul.token(SYNC_POLICY);
    let _daemon = scene.start(&["-token-file", &folder.write("token", &first.secret)]);
    scene.sync_both_ways();

    folder.write("token", scene.consul.token(SYNC_POLICY).secret + "\n");
    scene.consul.revoke(&first.accessor);
    scene.sync_both_ways();
}

#[test]
fn an_unknown_token_is_named_as_the_cause_and_never_shown() {
    let scene = Scene::with_acl();
    let token = scene.consul.token(SYNC_POLICY);
    scene.consul.revoke(&token.accessor);
    let mut daemon = scene.product().flag(format!("-token={}", token.secret)).flag("-log-level=trace").start();
    daemon.wait_for_log("-token");
    assert!(daemon.is_running());
    assert!(!daemon.is_ready());
    assert!(!daemon.log().contains(&token.secret));
}

#[test]
fn a_redirect_is_not_followed() {
    let scene = Scene::with_acl();
    let [proxy, elsewhere] = [(); 2].map(|()| FaultyProxy::before(&scene.consul));
    for path in ["/v1/txn", "/v1/catalog/services", "/v1/status/leader"] {
        proxy.inject(path, 1, Fault::Redirect(format!("http://127.0.0.1:{}", elsewhere.port)));
    }
    let _daemon = scene.product().through(proxy.port).token(&scene.consul.root_token).start();
    scene.sync_both_ways();
    eventually("every redirect has been sent", || proxy.is_spent());
    assert_eq!(elsewhere.requests().len(), 0);
}

#[test]
fn a_follower_that_still_grants_withdrawn_rights_removes_no_import() {
    let scene = Scene::with_acl();
    scene.consul.register("db");
    // No Consul marks what it hides from this token, so its rights decide.
    let token = Token::anonymous();
    scene.consul.set_rules(&token, READ_ALL);
    let (current, lagging) = (FaultyProxy::before(&scene.consul), FaultyProxy::before(&scene.consul));
    let addresses = format!("127.0.0.1:{},127.0.0.1:{}", current.port, lagging.port);
    let flags = ["-to-consul=false", "-skip-server-watch", "-import-deny=consul", "-consul-write-interval=1s"];
    let daemon = scene.product().addresses(addresses).token(&token.secret).flags(&flags).start_ready();
    scene.expect_imports(&["db"]);
    let before = scene.versions();

    lagging.inject("/v1/internal/acl/authorize", 4, Fault::Status(200, r#"[{"Allow": true}]"#));
    scene.consul.set_rules(&token, r#"key "unrelated" { policy = "read" }"#);
    eventually("the follower has been asked again and again", || lagging.is_spent() || scene.imports().is_empty());
    scene.assert_untouched(&before);
    daemon.wait_for_problem("hidden", "db");
}

#[test]
fn basic_authentication_goes_along_with_the_token_and_is_never_shown() {
    let scene = Scene::with_acl();
    let proxy = lab::stand_in::FaultyProxy::before(&scene.consul);
    let product = scene.product().through(proxy.port).token(&scene.consul.root_token).flag("-log-level=trace");
    let daemon = product.env("CONSUL_HTTP_AUTH", "ann:hunter2\n").start_ready();
    scene.sync_both_ways();
    assert!(proxy.requests().iter().all(|request| request.header("Authorization") == Some("Basic YW5uOmh1bnRlcjI=")));
    assert!(!daemon.log().contains("hunter2"));
    assert!(!daemon.log().contains("YW5uOmh1bnRlcjI"));
}
