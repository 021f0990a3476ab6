//! The condition `catalog-sync/Ready` of a declared import, and what the log says of its endpoints.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::endpoints::{register, with_instances};
use crate::{
    fakes::{Fault, Harness, settle},
    fixtures::{merged, ready_of, service, slice},
    status::Reason,
};

const FLAGS: &[&str] = &["-import-into-namespace=team", "-to-consul=false", "-import-deny=secret", "-token=t"];
const TRUE: &str = "True EndpointsReady";
const FAILING: &str = "False ChecksFailing";
const UNKNOWN: &str = "Unknown SourceUnreadable";

fn writer(annotations: &[(&str, &str)], changes: Value) -> Value {
    service("team/writer", &[&[("catalog-sync/import", "db")], annotations].concat(), changes)
}

async fn declaring(manifest: &Value) -> Harness {
    let mut sync = with_instances(&["db 10.0.0.1 5432 primary"]);
    sync.kubernetes.put(manifest);
    sync.start(FLAGS);
    sync.publish_events();
    settle().await;
    sync
}

fn stored(sync: &Harness) -> Value {
    sync.kubernetes.list("services").into_iter().find(|one| one["metadata"]["name"] == "writer").unwrap()
}

fn ready(sync: &Harness) -> String {
    ready_of(&stored(sync)).0
}

fn tries(sync: &Harness) -> usize {
    sync.kubernetes.state().requests.iter().filter(|line| line.contains("writer/status")).count()
}

fn events(sync: &Harness) -> usize {
    sync.kubernetes.list("events").iter().filter(|event| event["reason"] == "ImportNotReady").count()
}

async fn set_health(sync: &Harness, status: &str) {
    sync.consul.set_health("vm-0", "id", status);
    settle().await;
}

#[tokio::test(start_paused = true)]
async fn it_is_written_only_when_it_changes_with_an_event_when_it_turns_false() {
    let mut sync = declaring(&writer(&[], json!({}))).await;
    register(&sync, 5, "db 10.0.0.5 5432");
    settle().await;
    sync.consul.deregister("vm-5", "id");
    settle().await;
    assert_eq!((ready(&sync).as_str(), tries(&sync), events(&sync)), (TRUE, 1, 0));

    set_health(&sync, "critical").await;
    assert_eq!((ready(&sync).as_str(), tries(&sync), events(&sync)), (FAILING, 2, 1));
    let (_, message) = ready_of(&stored(&sync));
    assert!(message.contains("on node vm-0, the check `") && message.ends_with("is critical"), "{message}");
    sync.restart(FLAGS).await;
    sync.publish_events();
    sleep(Duration::from_mins(5)).await;
    assert_eq!((tries(&sync), events(&sync)), (2, 1));

    set_health(&sync, "passing").await;
    assert_eq!((ready(&sync).as_str(), tries(&sync), events(&sync)), (TRUE, 3, 1));
}

#[tokio::test(start_paused = true)]
async fn each_cause_has_its_reason() {
    let importing =
        |name| merged(writer(&[], json!({})), json!({"metadata": {"annotations": {"catalog-sync/import": name}}}));
    for (manifest, expected, phrase) in [
        (importing("dbb"), "False NoInstances", "Consul has no service dbb"),
        (writer(&[("catalog-sync/import-tag", "replica")], json!({})), "False NoInstances", "the tag `replica`"),
        (importing("link-local"), "False NoUsableInstance", "169.254.1.1"),
        (importing("secret"), "False InvalidDeclaration", "-import-deny"),
        (writer(&[("catalog-sync/import-tags", "a")], json!({})), "False InvalidDeclaration", "import-tags"),
        (writer(&[("catalog-sync/import-datacenter", "eu9")], json!({})), UNKNOWN, "datacenter eu9"),
    ] {
        let sync = declaring(&manifest).await;
        register(&sync, 1, "link-local 169.254.1.1 80");
        sleep(Duration::from_secs(20)).await;
        let (state, message) = ready_of(&stored(&sync));
        assert!(state == expected && message.contains(phrase), "{state}: {message}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_unknown_while_the_source_is_hidden_or_consul_is_away() {
    let sync = declaring(&writer(&[], json!({}))).await;
    sync.consul.state().faults.insert([127, 0, 0, 1].into(), Fault::Down);
    sleep(Duration::from_mins(1)).await;
    assert_eq!(ready(&sync), UNKNOWN);
    sync.consul.state().faults.clear();
    sleep(Duration::from_mins(1)).await;
    assert_eq!(ready(&sync), TRUE);

    sync.consul.state().acl.hidden.push("vm-0".into());
    sleep(Duration::from_mins(1)).await;
    assert_eq!((ready(&sync).as_str(), sync.endpoints("writer").len(), events(&sync)), (UNKNOWN, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn its_own_pods_count_and_slices_that_are_refused_do_not() {
    let sync = declaring(&writer(&[], json!({"spec": {"selector": {"app": "db"}}}))).await;
    let managed =
        json!({"metadata": {"labels": {"endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"}}});
    sync.put(&merged(slice("team/writer.a", &["10.1.0.1"]), managed.clone())).await;
    set_health(&sync, "critical").await;
    assert_eq!(ready(&sync), TRUE);
    sync.put(&merged(slice("team/writer.a", &["!10.1.0.1"]), managed)).await;
    assert_eq!(ready(&sync), FAILING);

    sync.kubernetes.fail("endpointslices/writer-consul", 403);
    set_health(&sync, "passing").await;
    assert_eq!(ready(&sync), "False WriteRefused");
    sync.kubernetes.recover();
    sleep(Duration::from_mins(1)).await;
    assert_eq!(ready(&sync), TRUE);
}

#[tokio::test(start_paused = true)]
async fn it_goes_with_the_annotation_also_across_a_restart_and_other_conditions_stay() {
    let others = json!({"type": "Other", "status": "True", "reason": "R", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let mut sync = declaring(&writer(&[], json!({"status": {"conditions": [others]}}))).await;
    assert_eq!(ready(&sync), TRUE);
    sync.crash();
    let mut undeclared = stored(&sync);
    undeclared["metadata"]["annotations"] = json!({});
    sync.kubernetes.put(&undeclared);
    sync.restart(FLAGS).await;
    assert_eq!(stored(&sync)["status"]["conditions"], json!([others]));
}

#[tokio::test(start_paused = true)]
async fn without_the_right_imports_work_as_before_and_any_other_failure_is_reported() {
    for status in [403, 500] {
        let sync = declaring(&service("team/writer", &[], json!({}))).await;
        sync.kubernetes.fail("/status", status);
        sync.put(&writer(&[], json!({}))).await;
        sync.consul.set_health("vm-0", "id", "critical");
        sleep(Duration::from_millis(10)).await;
        assert_eq!(sync.endpoints("writer"), ["!10.0.0.1:5432"]);
        sleep(Duration::from_mins(10)).await;
        assert_eq!((events(&sync), sync.reports(Reason::Degraded, "catalog-sync/Ready")), (1, status == 500));
        assert!(sync.is_ready() && tries(&sync) < if status == 403 { 7 } else { 50 }, "{}", tries(&sync));
        sync.kubernetes.recover();
        sleep(Duration::from_mins(3)).await;
        assert_eq!((ready(&sync).as_str(), sync.problems()), (FAILING, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_no_longer_reported_once_the_write_is_not_needed() {
    let sync = declaring(&writer(&[], json!({}))).await;
    sync.kubernetes.fail("/status", 500);
    for (status, is_reported) in [("critical", true), ("passing", false)] {
        set_health(&sync, status).await;
        sleep(Duration::from_mins(3)).await;
        assert_eq!(sync.reports(Reason::Degraded, "catalog-sync/Ready"), is_reported);
    }
}

#[tokio::test(start_paused = true)]
async fn another_writer_of_it_is_answered_once_an_interval() {
    let sync = declaring(&writer(&[], json!({}))).await;
    for _ in 0..100 {
        sync.kubernetes.put(&writer(&[], json!({})));
        sleep(Duration::from_secs(1)).await;
    }
    sleep(Duration::from_secs(30)).await;
    assert!(ready(&sync) == TRUE && tries(&sync) <= 5, "{}", tries(&sync));
}

#[tokio::test(start_paused = true)]
async fn a_mistyped_key_is_an_event_without_exports_too() {
    let sync = declaring(&service("team/writer", &[("catalog-sync/imports", "db")], json!({}))).await;
    let note = sync.kubernetes.list("events")[0]["note"].to_string();
    assert!(note.contains("write catalog-sync/import,"), "{note}");
}

#[tokio::test(start_paused = true)]
async fn the_log_names_a_few_of_the_addresses_that_came_went_or_flipped() {
    let mut sync = declaring(&writer(&[], json!({}))).await;
    register(&sync, 2, "db 10.0.0.2 5432");
    settle().await;
    sync.crash();
    sync.consul.set_health("vm-0", "id", "critical");
    sync.consul.deregister("vm-2", "id");
    (3..10).for_each(|host| register(&sync, host, &format!("db 10.0.0.{host} 5432")));
    sync.restart(FLAGS).await;
    assert_eq!(
        sync.status.changes.recent()[0].change.detail,
        "EndpointSlice, 7 of 8 endpoints ready; came: 10.0.0.3:5432, 10.0.0.4:5432, 10.0.0.5:5432, 10.0.0.6:5432, \
         10.0.0.7:5432 and 2 more; now unready: 10.0.0.1:5432; went: 10.0.0.2:5432"
    );
}
