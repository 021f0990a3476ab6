//! What must stay when something is unknown, and what is not ours to touch.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    fakes::Harness,
    fixtures::{merged, node, service, slice, text},
    status::Reason,
};

const NODE: &str = "k8s-sync";

fn web(annotations: &[(&str, &str)]) -> Value {
    service("shop/web", annotations, json!({}))
}

fn pods() -> Value {
    slice("shop/web.a", &["10.0.0.1", "10.0.0.2"])
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_understood_changes_nothing_even_across_a_restart() {
    let named = [("name", "store"), ("catalog-sync/pods-name", "direct")];
    for broken in [
        web(&[("name", " "), named[1]]),
        web(&[named[0], ("catalog-sync/pods-name", "")]),
        web(&[named[0], ("catalog-sync/pods-name", "STORE")]),
        web(&[named[0], named[1], ("catalog-sync/address", "pod")]),
        web(&[named[0], named[1], ("catalog-sync/address", "balancer")]),
        merged(web(&named), json!({"spec": {"type": "Future"}})),
        merged(pods(), json!({"endpoints": 7})),
    ] {
        let mut sync = Harness::with(&[], &[web(&named), pods()]).await;
        assert!(sync.put(&broken).await.is_empty(), "{broken}");
        assert!(sync.reports(Reason::Unknown, ""), "{broken}");
        assert!(sync.restart(&[]).await.is_empty(), "{broken}");
        assert_eq!(sync.delete(&web(&[])).await.len(), 4, "{broken}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_annotation_keeps_what_is_stored_with_live_health_and_exports_nothing_new() {
    for mistake in [
        ("sync", "flase"),
        ("port", "rcp"),
        ("weight", "heavy"),
        ("catalog-sync/pod-tags", "maybe"),
        ("catalog-sync/give-way", "never"),
        ("catalog-sync/route-port", "https"),
        ("catalog-sync/adress", "pods"),
    ] {
        for flags in [&[][..], &["-k8s-default-sync=false"]] {
            let mut sync = Harness::with(flags, &[web(&[("sync", "true"), ("port", "rpc")]), pods()]).await;
            let broken = web(&[("sync", "true"), mistake]);
            assert!(sync.put(&broken).await.is_empty(), "{mistake:?}");
            assert!(sync.reports(Reason::Unknown, mistake.0), "{mistake:?}");
            assert!(sync.restart(flags).await.is_empty(), "{mistake:?}");
            sync.put(&slice("shop/web.a", &["10.0.0.1", "!10.0.0.2", "10.0.0.3"])).await;
            assert_eq!(sync.exports(), ["web 10.0.0.1:9090 passing", "web 10.0.0.2:9090 critical"], "{mistake:?}");
            assert!(Harness::with(flags, &[broken, pods()]).await.exports().is_empty(), "{mistake:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn overwritten_namespace_meta_still_protects_its_instances() {
    let sync = Harness::with(&[], &[web(&[("meta-external-k8s-ns", "elsewhere")]), pods()]).await;
    assert!(sync.put(&merged(pods(), json!({"endpoints": 7}))).await.is_empty());
    assert_eq!(sync.exports().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_service_without_a_name_holds_back_no_neighbour() {
    let db = service("shop/db", &[], json!({}));
    let sync = Harness::with(&[], &[web(&[("name", "")]), pods(), db.clone(), slice("shop/db.a", &["10.0.1.1"])]).await;
    assert_eq!(sync.delete(&db).await.len(), 1);
    assert!(sync.exports().is_empty());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_removed_until_every_watch_has_listed() {
    for failing in ["/services", "/endpointslices", "/ingresses"] {
        let mut sync = Harness::with(&["-enable-ingress"], &[web(&[]), pods()]).await;
        sync.crash();
        sync.kubernetes.delete(&web(&[]));
        sync.kubernetes.fail(failing, 500);
        assert!(sync.restart(&["-enable-ingress"]).await.is_empty(), "{failing}");
        assert!(!sync.is_ready(), "{failing}");
        sync.kubernetes.recover();
        sleep(Duration::from_secs(10)).await;
        assert!(sync.exports().is_empty(), "{failing}");
        assert!(sync.is_ready(), "{failing}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_that_arrives_while_the_first_claim_is_written_removes_nothing() {
    let mut sync = Harness::with(&["-owner-id="], &[web(&[]), pods()]).await;
    let before = sync.instances();
    sync.consul.state().write_delay = Duration::from_secs(10);
    sync.kubernetes.fail("/services", 500);
    sync.start(&["-owner-id=east"]);
    sleep(Duration::from_secs(1)).await;
    sync.kubernetes.recover();
    sleep(Duration::from_mins(1)).await;
    assert_eq!(sync.consul.state().catalog.nodes()[0]["Meta"]["catalog-sync-owner-k8s"], "east");
    assert_eq!(sync.instances(), before);
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_namespace_blinds_only_itself() {
    let flags = ["-allow-k8s-namespace=shop", "-allow-k8s-namespace=blog", "-to-k8s=false", "-owner-id=east"];
    let blog = [service("blog/news", &[], json!({})), slice("blog/news.a", &["10.0.1.1"])];
    let mut sync = Harness::with(&flags, &[web(&[]), pods(), blog[0].clone(), blog[1].clone()]).await;
    sync.crash();
    sync.kubernetes.judge(|request| (request.contains("/v1/") && !request.contains("/shop/")).then_some(403));
    sync.kubernetes.delete(&web(&[]));
    sync.restart(&flags).await;
    assert_eq!(sync.exports(), ["news 10.0.1.1:8080 passing"]);
    assert!(sync.reports(Reason::Unavailable, "grant list and watch on services in blog"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_node_lookup_keeps_instances_and_a_missing_node_does_not() {
    let node_port =
        service("shop/web", &[], json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]}}));
    let machine = node("node-a", &[("ExternalIP", "192.0.2.1")]);
    let sync = Harness::with(&[], &[machine.clone(), node_port, pods()]).await;
    assert!(sync.put(&merged(machine.clone(), json!({"status": 7}))).await.is_empty());
    assert_eq!(sync.delete(&machine).await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_foreign_instance_with_our_id_is_reported_and_left() {
    let ours = Harness::with(&[], &[web(&[]), slice("shop/web.a", &["10.0.0.1"])]).await.only_instance();
    let (id, sync) = (text(&ours["ID"]).to_uppercase(), Harness::with(&[], &[pods()]).await);
    sync.consul.register(NODE, "other", json!({"ID": id}));
    sync.put(&web(&[])).await;
    assert_eq!(sync.exports(), ["other 192.0.2.99:1 unchecked", "web 10.0.0.2:8080 passing"]);
    assert!(sync.reports(Reason::Taken, &id));
}

#[tokio::test(start_paused = true)]
async fn a_check_that_somebody_added_stays() {
    let mut sync = Harness::with(&[], &[web(&[]), slice("shop/web.a", &["10.0.0.1"])]).await;
    let check =
        json!({"Node": NODE, "CheckID": "upkeep", "ServiceID": sync.only_instance()["ID"], "Status": "critical"});
    sync.consul.write(&[json!({"Check": {"Verb": "set", "Check": check}})]);
    assert!(sync.written().await.is_empty());
    assert!(sync.restart(&[]).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_surplus_shard_goes_only_when_it_is_empty() {
    let mut sync = Harness::new();
    for shard in ["k8s-sync-shard-1", "k8s-sync-shard-2"] {
        let node = json!({"Node": shard, "Meta": {"catalog-sync-shard-of": NODE}});
        sync.consul.write(&[json!({"Node": {"Verb": "set", "Node": node}})]);
    }
    sync.consul.register("k8s-sync-shard-1", "other", json!({}));
    let ops = sync.restart(&["-owner-id="]).await;
    assert!(matches!(&ops[..], [op] if op["Node"]["Node"]["Node"] == "k8s-sync-shard-2"), "{ops:?}");
}

#[tokio::test(start_paused = true)]
async fn meta_that_names_another_namespace_costs_no_instance_while_its_own_is_forbidden() {
    let flags = ["-allow-k8s-namespace=shop", "-allow-k8s-namespace=blog", "-to-k8s=false", "-owner-id=east"];
    let fixed = |key, meta| service(key, meta, json!({"spec": {"externalIPs": ["192.0.2.7"]}}));
    let lie = [("meta-external-k8s-ns", "blog")];
    let mut sync = Harness::with(&flags, &[web(&lie), pods(), fixed("shop/lb", &lie), fixed("blog/news", &[])]).await;
    sync.crash();
    sync.kubernetes.judge(|request| (request.contains("/v1/") && !request.contains("/blog/")).then_some(403));
    assert!(sync.restart(&flags).await.is_empty());
    // What is seen to go still goes, although it has no check to name its namespace.
    assert_eq!(sync.delete(&fixed("blog/news", &[])).await.len(), 1);
    assert_eq!(sync.exports().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_service_waits_only_for_the_watches_that_it_depends_on() {
    let fixed = |address| service("shop/lb", &[], json!({"spec": {"externalIPs": [address]}}));
    let sync = Harness::with(&["-balancer-health=off"], &[web(&[]), pods(), fixed("192.0.2.7")]).await;
    sync.kubernetes.fail("/endpointslices", 500);
    sync.put(&fixed("192.0.2.7")).await;
    sync.kubernetes.put(&web(&[("port", "rpc")]));
    sync.put(&fixed("192.0.2.8")).await;
    assert_eq!(sync.exports(), ["lb 192.0.2.8:80 unchecked", "web 10.0.0.1:8080 passing", "web 10.0.0.2:8080 passing"]);
}
