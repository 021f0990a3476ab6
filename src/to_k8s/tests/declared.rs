//! Imports that a Service asks for by its annotations.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::endpoints::{register, with_instances};
use crate::{
    fakes::{Harness, settle},
    fixtures::{merged, service, slice},
    status::Reason,
};

const FLAGS: &[&str] = &["-import-into-namespace=team", "-import-deny=secret", "-token=t"];
const PAIR: &[&str] = &["pg_main 10.0.0.1 5432 primary", "pg_main 10.0.0.2 5433 replica", "secret 10.0.0.3 1"];
const IMPORT: &str = "catalog-sync/import";
const TAG: &str = "catalog-sync/import-tag";
const PRIMARY: [&str; 1] = ["10.0.0.1:5432"];

fn writer(changes: Value) -> Value {
    service("team/writer", &[(IMPORT, " PG_Main\n"), (TAG, "Primary")], changes)
}

fn annotated(key: &str, value: &str) -> Value {
    writer(json!({"metadata": {"annotations": {key: value}}}))
}

async fn declaring(manifest: &Value) -> Harness {
    let mut sync = with_instances(PAIR);
    sync.kubernetes.put(manifest);
    sync.restart(FLAGS).await;
    sync
}

fn writes_to(sync: &Harness, path: &str) -> usize {
    sync.kubernetes.state().requests.iter().filter(|line| !line.starts_with("GET") && line.contains(path)).count()
}

#[tokio::test(start_paused = true)]
async fn a_change_of_primary_is_one_write_and_the_service_gets_no_further_one() {
    let sync = declaring(&writer(json!({}))).await;
    assert_eq!(sync.endpoints("writer"), PRIMARY);
    register(&sync, 0, "pg_main 10.0.0.1 5432 replica");
    register(&sync, 1, "pg_main 10.0.0.2 5433 primary");
    settle().await;
    assert_eq!(sync.endpoints("writer"), ["10.0.0.2:5433"]);
    assert_eq!([writes_to(&sync, "team/endpointslices"), writes_to(&sync, "team/services")], [2, 1], "the condition");
}

#[tokio::test(start_paused = true)]
async fn a_former_primary_goes_although_acls_hide_other_instances() {
    let sync = declaring(&writer(json!({}))).await;
    sync.consul.state().acl.hidden.push("vm-1".into());
    register(&sync, 0, "pg_main 10.0.0.1 5432 replica");
    settle().await;
    assert!(sync.endpoints("writer").is_empty());
    assert!(sync.reports(Reason::Hidden, "team/writer"));
}

#[tokio::test(start_paused = true)]
async fn the_first_port_leads_to_the_instances_own_and_the_others_to_their_targets() {
    let ports = json!([
        {"name": "sql", "port": 1, "targetPort": 2, "appProtocol": "postgresql"},
        {"name": "dns", "port": 53, "targetPort": 8600, "protocol": "UDP"},
        {"name": "named", "port": 3, "targetPort": "web"},
    ]);
    let sync = declaring(&writer(json!({"spec": {"ports": ports}}))).await;
    let expected = json!([
        {"name": "sql", "port": 5432, "protocol": "TCP", "appProtocol": "postgresql"},
        {"name": "dns", "port": 8600, "protocol": "UDP", "appProtocol": null},
    ]);
    assert_eq!(sync.kubernetes.list("endpointslices")[0]["ports"], expected);
    assert!(sync.reports(Reason::Invalid, "the port named leads nowhere"));

    register(&sync, 0, "pg_main 10.0.0.1 0 primary");
    settle().await;
    assert_eq!(sync.endpoints("writer"), ["10.0.0.1:2"]);
    sync.put(&writer(json!({"spec": {"ports": [], "clusterIP": "None"}}))).await;
    assert_eq!(sync.endpoints("writer"), ["10.0.0.1:null"]);
}

#[tokio::test(start_paused = true)]
async fn each_mistake_is_reported_and_only_a_clear_one_removes() {
    let table = [
        (annotated("catalog-sync/import-below", "2"), Reason::Invalid, "no effect without a selector", true),
        (annotated("catalog-sync/import-below", "0"), Reason::Unknown, "a whole number from 1 on", true),
        (writer(json!({"spec": {"type": "ExternalName"}})), Reason::Invalid, "has no endpoints", false),
        (annotated(IMPORT, "pg_mian"), Reason::Invalid, "Consul has no service pg_mian", false),
        (annotated(IMPORT, "secret"), Reason::Invalid, "-import-deny=secret", false),
        (annotated(TAG, "primray"), Reason::Invalid, "has the tag `primray`", false),
        (writer(json!({"spec": {"ipFamilies": ["IPv6"]}})), Reason::Invalid, "all instances are on IPv4", true),
        (annotated(IMPORT, " "), Reason::Unknown, "give one name", true),
        (annotated(TAG, ""), Reason::Unknown, "give one tag", true),
        (annotated("catalog-sync/import-datacenter", "a&b"), Reason::Unknown, "datacenter's name", true),
        (annotated("catalog-sync/import-datacenter", "EU2"), Reason::Unknown, "in datacenter eu2 can't be read", true),
    ];
    for (manifest, reason, phrase, stays) in table {
        let mut sync = declaring(&writer(json!({}))).await;
        sync.publish_events();
        sync.put(&manifest).await;
        assert!(sync.reports(reason, phrase), "{phrase}: {:?}", sync.status.conditions.list());
        assert!(sync.is_ready(), "{phrase}: {:?}", sync.status.conditions.list());
        assert_eq!(sync.endpoints("writer"), PRIMARY[..usize::from(stays)], "{phrase}");
        let event = &sync.kubernetes.list("events")[0];
        assert_eq!(event["action"], "Import", "{event}");
        assert_eq!(event["regarding"]["name"], "writer", "{event}");
        sync.put(&writer(json!({}))).await;
        assert_eq!(sync.endpoints("writer"), PRIMARY, "{phrase}");
        assert!(!sync.reports(reason, "team/writer"), "{phrase}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_datacenter_that_is_out_of_reach_holds_up_no_other_and_never_stands_in() {
    let mut sync = declaring(&writer(json!({}))).await;
    sync.put(&merged(annotated("catalog-sync/import-datacenter", "eu2"), json!({"metadata": {"name": "far"}}))).await;
    sync.consul.set_health("vm-0", "id", "critical");
    sleep(Duration::from_millis(10)).await;
    assert_eq!(sync.endpoints("writer"), ["!10.0.0.1:5432"]);

    sync.crash();
    sync.consul.deregister("vm-0", "id");
    sync.restart(&[FLAGS, &["-datacenter=eu2"]].concat()).await;
    assert_eq!(sync.endpoints("writer").len(), 1);
    assert!(sync.reports(Reason::Degraded, "the servers don't know eu2"));
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_is_not_allowed_is_told_once_by_whichever_direction_sees_it() {
    for flags in [&["-import-into-namespace=other", "-to-consul=false"][..], &["-import-into-namespace=other"], &[]] {
        let mut sync = with_instances(PAIR);
        sync.kubernetes.put(&writer(json!({})));
        sync.start(flags);
        sync.publish_events();
        settle().await;
        assert!(sync.reports(Reason::Invalid, "add -import-into-namespace=team"), "{flags:?}");
        assert!(sync.endpoints("writer").is_empty(), "{flags:?}");
        assert_eq!(sync.kubernetes.list("events").len(), 1, "{flags:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_never_exported_and_only_our_slices_go_with_the_annotation() {
    let sync = declaring(&writer(json!({"spec": {"externalIPs": ["192.0.2.1"]}}))).await;
    sync.put(&slice("team/writer.own", &["10.1.0.1"])).await;
    assert_eq!((sync.exports().len(), sync.endpoints("writer").len()), (PAIR.len(), 2));

    sync.kubernetes.fail("DELETE", 403);
    sync.put(&service("team/writer", &[], json!({}))).await;
    assert_eq!(sync.exports()[PAIR.len()..], ["writer 10.1.0.1:8080 passing"]);
    sync.kubernetes.recover();
    sleep(Duration::from_secs(10)).await;
    assert_eq!(sync.endpoints("writer"), ["10.1.0.1:8080"]);
}

#[tokio::test(start_paused = true)]
async fn it_reaches_our_own_exports_too() {
    let sync = declaring(&service("team/everywhere", &[(IMPORT, "web")], json!({}))).await;
    sync.kubernetes.put(&service("shop/web", &[], json!({})));
    register(&sync, 9, "web 10.2.0.1 8080 k8s");
    sync.put(&slice("shop/web.a", &["10.1.0.1", "!10.1.0.2"])).await;
    assert_eq!(sync.endpoints("everywhere"), ["!10.1.0.2:8080", "10.1.0.1:8080", "10.2.0.1:8080"]);
}

#[tokio::test(start_paused = true)]
async fn another_installations_slices_stay_and_ours_go_when_the_namespace_is_no_longer_allowed() {
    let mut sync = declaring(&writer(json!({}))).await;
    let mut other = sync.sibling();
    other.restart(&["-to-consul=false", "-k8s-write-namespace=second", "-import-into-namespace=other"]).await;
    assert_eq!(sync.endpoints("writer"), PRIMARY);
    assert!(!other.reports(Reason::Invalid, "team"));
    sync.restart(&["-import-into-namespace=third"]).await;
    assert!(sync.endpoints("writer").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_mistyped_key_adds_no_endpoint_and_those_there_keep_their_health() {
    let mistyped = service("team/writer", &[(IMPORT, "pg_main"), ("catalog-sync/import-tags", "primary")], json!({}));
    let sync = declaring(&mistyped).await;
    assert!(sync.endpoints("writer").is_empty());
    assert!(sync.reports(Reason::Unknown, "write catalog-sync/import-tag,"));

    let mut sync = declaring(&writer(json!({}))).await;
    sync.put(&mistyped).await;
    sync.restart(FLAGS).await;
    assert_eq!(sync.endpoints("writer"), PRIMARY);
    for (status, expected) in [("critical", "!10.0.0.1:5432"), ("passing", PRIMARY[0])] {
        sync.consul.set_health("vm-0", "id", status);
        settle().await;
        assert_eq!(sync.endpoints("writer"), [expected]);
    }
    register(&sync, 0, "pg_main 10.0.0.1 5432 replica");
    settle().await;
    assert_eq!(sync.endpoints("writer"), ["!10.0.0.1:5432"]);
}

#[tokio::test(start_paused = true)]
async fn the_last_namespace_that_is_taken_off_loses_its_slices() {
    for (flag, has_roles_only) in [("", false), ("-import-former-namespace=team", true)] {
        let mut sync = declaring(&writer(json!({}))).await;
        let is_cluster_wide =
            |request: &str| request.contains("/v1/services") || request.contains("/v1/endpointslices");
        sync.kubernetes.judge(move |request| (has_roles_only && is_cluster_wide(request)).then_some(403));
        sync.restart(&["-to-consul=false", flag]).await;
        assert!(sync.endpoints("writer").is_empty(), "{flag}");
        assert!(sync.is_ready(), "{flag}");
    }
}
