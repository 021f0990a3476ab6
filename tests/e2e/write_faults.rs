//! Transactions that fail, or whose answer never comes.

use std::time::Duration;

use lab::stand_in::{Fault, FaultyProxy};
use lab::{Daemon, SYNC_POLICY, eventually};

use crate::scene::{NODE, Scene};

const TXN: &str = "/v1/txn";

fn start_behind_proxy(scene: &Scene) -> (FaultyProxy, Daemon) {
    let proxy = FaultyProxy::before(&scene.consul);
    let daemon = scene.product().through(proxy.port).start_ready();
    scene.sync_both_ways();
    (proxy, daemon)
}

#[test]
fn a_write_outlasts_rate_limits_and_server_errors() {
    let scene = Scene::new();
    let (proxy, daemon) = start_behind_proxy(&scene);
    for (status, text) in
        [(429, "rate limit exceeded"), (500, "No cluster leader"), (500, "leadership lost"), (503, "try again later")]
    {
        proxy.inject(TXN, 1, Fault::Status(status, text));
        scene.sync_both_ways();
        assert!(proxy.is_spent());
    }
    assert_eq!(daemon.problems("refused"), [""; 0], "no object is to blame");
}

#[test]
fn a_server_that_limits_the_rate_is_not_hammered() {
    let scene = Scene::new();
    let (proxy, _daemon) = start_behind_proxy(&scene);
    let (earlier, versions) = (proxy.count(TXN), scene.versions());
    proxy.inject_always(TXN, Fault::Status(429, "rate limit exceeded"));
    scene.remove("web-1");
    eventually("it tries to write", || proxy.count(TXN) > earlier);
    scene.assert_stays_as(&versions);
    let attempts = proxy.count(TXN) - earlier;
    assert!(attempts < 50, "{attempts} attempts");

    proxy.heal();
    scene.expect_exports(&[]);
}

#[test]
fn a_transaction_whose_answer_is_lost_is_never_sent_again() {
    let scene = Scene::new();
    let (proxy, daemon) = start_behind_proxy(&scene);
    for fault in [Fault::LoseReply, Fault::CutReply] {
        proxy.inject(TXN, 1, fault);
        scene.sync_both_ways();
        scene.sync_both_ways();
        assert!(proxy.is_spent());
    }
    let writes = proxy.writes();
    for (index, write) in writes.iter().enumerate() {
        assert!(writes[..index].iter().all(|earlier| earlier.body != write.body), "sent twice: {}", write.body);
    }
    assert_eq!(daemon.problems("refused"), [""; 0], "no object is to blame");
}

#[test]
fn a_refused_service_harms_only_itself_and_is_tried_again() {
    let scene = Scene::with_acl();
    let token = scene.consul.token(&format!(r#"{SYNC_POLICY} service "locked" {{ policy = "read" }}"#));
    for (name, pod) in [("first", "198.18.0.1"), ("locked", "198.18.0.2"), ("other", "198.18.0.3")] {
        scene.add(name, &[pod]);
    }
    let daemon = scene.product().token(&token.secret).start();
    scene.expect_exports(&["first 198.18.0.1:8080 passing", "other 198.18.0.3:8080 passing"]);
    daemon.wait_for_problem("refused", "locked");

    scene.consul.set_rules(&token, SYNC_POLICY);
    eventually("it goes out after all", || scene.consul.health("locked").len() == 1);
    eventually("the problem is over", || daemon.problems("refused").is_empty());
}

#[test]
fn sigterm_finishes_the_write_in_flight() {
    let scene = Scene::new();
    let (proxy, mut daemon) = start_behind_proxy(&scene);
    proxy.inject(TXN, 1, Fault::Delay(Duration::from_secs(1)));
    scene.remove("web-1");
    eventually("the write is on its way", || proxy.is_spent());
    assert_eq!(daemon.stop().code(), Some(0));
    assert!(scene.consul.instances(NODE).is_empty(), "it left before Consul had answered");
}
