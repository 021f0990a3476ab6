//! What must hold up no other import and no other endpoint: webhooks, policies, finalizers and restarts.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::endpoints::{ON, importing, register, with_instances};
use crate::{
    fakes::settle,
    fixtures::{merged, service, slice},
    status::Reason,
};

#[tokio::test(start_paused = true)]
async fn a_broken_webhook_in_one_namespace_starves_no_other() {
    let mut sync = with_instances(&["db 10.0.0.1 80"]);
    let declare = |key: String| service(&key, &[("catalog-sync/import", "db")], json!({}));
    sync.kubernetes.put(&declare("good/db".into()));
    (0..100).for_each(|number| sync.kubernetes.put(&declare(format!("bad/db-{number}"))));
    sync.kubernetes.judge(|request| (!request.starts_with("GET") && request.contains("/bad/")).then_some(500));
    sync.restart(&["-to-consul=false", "-import-into-namespace=*", "-import-tag=none", "-token=t"]).await;
    for (status, endpoint) in [("critical", "!10.0.0.1:80"), ("passing", "10.0.0.1:80")].repeat(20) {
        sync.consul.set_health("vm-0", "id", status);
        sleep(Duration::from_millis(100)).await;
        assert_eq!(sync.endpoints("db"), [endpoint]);
        settle().await;
    }
    assert!(sync.reports(Reason::Refused, "bad/db-"));
}

#[tokio::test(start_paused = true)]
async fn one_refused_address_freezes_no_slice() {
    let sync = importing(&["db 10.0.0.1 80", "db 10.0.0.2 80"]).await;
    sync.kubernetes.state().refused.push("10.6.6.6".into());
    register(&sync, 2, "db 10.6.6.6 80");
    sync.consul.set_health("vm-0", "id", "critical");
    settle().await;
    assert_eq!(sync.endpoints("db"), ["!10.0.0.1:80", "10.0.0.2:80"]);
    assert!(sync.reports(Reason::Refused, "it leaves out 10.6.6.6"));

    sync.kubernetes.state().refused.clear();
    sleep(Duration::from_secs(31)).await;
    assert_eq!(sync.endpoints("db").len(), 3);
    assert!(!sync.reports(Reason::Refused, ""));
}

#[tokio::test(start_paused = true)]
async fn a_slice_of_refused_addresses_goes_when_the_last_of_them_dies() {
    let sync = importing(&["db 10.6.6.1 80", "db 10.6.6.2 80"]).await;
    sync.kubernetes.state().refused.push("10.6.6.".into());
    sync.consul.set_health("vm-0", "id", "critical");
    settle().await;
    assert!(sync.endpoints("db").contains(&"10.6.6.2:80".into()));

    sync.consul.set_health("vm-1", "id", "critical");
    settle().await;
    assert_eq!(sync.endpoints("db"), [""; 0]);
    assert!(sync.reports(Reason::Refused, "it leaves out 10.6.6.1"));

    sync.kubernetes.state().refused.clear();
    sync.consul.set_health("vm-1", "id", "passing");
    sleep(Duration::from_secs(31)).await;
    assert_eq!(sync.endpoints("db"), ["!10.6.6.1:80", "10.6.6.2:80"]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_address_stays_while_it_is_the_last_that_passes() {
    let sync = importing(&["db 10.0.0.1 80", "db 10.6.6.6 80"]).await;
    sync.kubernetes.state().refused.push("10.6.6.6".into());
    sync.consul.set_health("vm-0", "id", "critical");
    settle().await;
    assert!(sync.endpoints("db").contains(&"10.6.6.6:80".into()));
    assert!(sync.reports(Reason::Refused, "refuses to update its EndpointSlice"));

    register(&sync, 2, "db 10.0.0.3 80");
    settle().await;
    assert_eq!(sync.endpoints("db"), ["!10.0.0.1:80", "10.0.0.3:80"]);
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_freezes_no_slice() {
    for (plural, kind) in [("services", "Service"), ("endpointslices", "EndpointSlice")] {
        let sync = importing(&["db 10.0.0.1 80"]).await;
        let metadata = json!({"finalizers": ["example.com/keep"], "deletionTimestamp": "2026-01-01T00:00:00Z"});
        sync.put(&merged(sync.kubernetes.list(plural).remove(0), json!({"kind": kind, "metadata": metadata}))).await;
        sync.consul.set_health("vm-0", "id", "critical");
        settle().await;
        assert_eq!(sync.endpoints("db"), ["!10.0.0.1:80"], "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_of_consul_is_no_restore() {
    let sync = importing(&["db 10.0.0.1 80", "web 10.0.0.2 80"]).await;
    sync.consul.restart(|consul| consul.deregister("vm-0", "id")).await;
    settle().await;
    assert!(sync.endpoints("db").is_empty());
    assert!(!sync.reports(Reason::Unknown, "restored"));
}

#[tokio::test(start_paused = true)]
async fn an_import_that_has_moved_to_pods_outlasts_a_moment_without_them() {
    for flags in [&ON[1..], &["-token=t"]] {
        let mut sync = with_instances(&["db 10.0.0.1 80"]);
        sync.restart(flags).await;
        sync.put(&service("shop/db", &[], json!({}))).await;
        sync.put(&slice("shop/db.a", &["10.1.0.1"])).await;
        sync.consul.deregister("vm-0", "id");
        sync.put(&slice("shop/db.a", &[])).await;
        sync.restart(flags).await;
        assert_eq!(sync.kubernetes.list("services").len(), 2, "{flags:?}");

        sync.delete(&service("shop/db", &[], json!({}))).await;
        assert!(sync.kubernetes.list("services").is_empty(), "{flags:?}");
    }
}
