//! Runs the real import controller between an in-memory Consul and Kubernetes.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    fakes::{Fault, Harness, settle},
    fixtures::{merged, service},
    status::Reason,
};

const FLAGS: &[&str] = &["-to-consul=false"];
const DB: [&str; 1] = ["db -> db.service.consul"];

async fn importing(names: &[&str]) -> Harness {
    let mut sync = Harness::new();
    for name in names {
        sync.consul.register("vm", name, json!({}));
    }
    sync.restart(FLAGS).await;
    sync
}

fn only_service(sync: &Harness) -> Value {
    let [service] = sync.kubernetes.list("services").try_into().unwrap();
    service
}

#[tokio::test(start_paused = true)]
async fn a_name_comes_and_goes_with_one_write_each_and_a_restart_needs_none() {
    let mut sync = importing(&["db"]).await;
    assert_eq!(sync.imports(), DB);
    sync.restart(FLAGS).await;
    sleep(Duration::from_hours(1)).await;
    assert_eq!(sync.kubernetes_writes(), 1);
    assert!(sync.status.liveness.stuck().is_none());
    sync.consul.deregister("vm", "db");
    sleep(Duration::from_millis(5)).await;
    assert_eq!((sync.imports().len(), sync.kubernetes_writes()), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_consul_removes_nothing_even_across_a_restart() {
    let mut sync = importing(&["db"]).await;
    sync.consul.state().faults.insert([127, 0, 0, 1].into(), Fault::NoLeader);
    sync.consul.deregister("vm", "db");
    sync.restart(FLAGS).await;
    sleep(Duration::from_mins(5)).await;
    assert_eq!(sync.imports(), DB);
    assert!(!sync.is_ready());
    sync.consul.state().faults.clear();
    settle().await;
    assert!(sync.imports().is_empty());
    assert!(sync.is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_refused_import_backs_off_and_holds_up_no_other() {
    let sync = importing(&["db"]).await;
    sync.kubernetes.fail("DELETE", 403);
    sync.consul.deregister("vm", "db");
    sync.consul.register("vm", "web", json!({}));
    sleep(Duration::from_mins(5)).await;
    assert_eq!(sync.imports().len(), 2);
    assert!(sync.reports(Reason::Refused, "refuses to remove"));
    assert!(sync.kubernetes_writes() < 30);
    sync.kubernetes.recover();
    sleep(Duration::from_secs(31)).await;
    assert_eq!(sync.imports().len(), 1);
    assert!(!sync.reports(Reason::Refused, ""));
}

#[tokio::test(start_paused = true)]
async fn a_repair_keeps_what_others_added_and_a_takeover_ends_the_repairs() {
    let sync = importing(&["db"]).await;
    let edit = json!({"metadata": {"labels": {"team": "a"}}, "spec": {"externalName": "elsewhere"}});
    sync.put(&merged(only_service(&sync), edit)).await;
    assert_eq!(sync.imports(), DB);
    assert_eq!(only_service(&sync)["metadata"]["labels"]["team"], "a");

    sync.put(&service("default/db", &[], json!({}))).await;
    assert!(sync.reports(Reason::Taken, "default/db"));
    sync.consul.deregister("vm", "db");
    settle().await;
    assert!(only_service(&sync)["spec"]["clusterIP"].is_string());
    assert!(!sync.reports(Reason::Taken, ""));
}

#[tokio::test(start_paused = true)]
async fn a_fight_slows_repairs_and_ends_by_itself() {
    let sync = importing(&["db"]).await;
    let import = only_service(&sync);
    for _ in 0..600 {
        sync.kubernetes.delete(&import);
        sleep(Duration::from_millis(200)).await;
    }
    assert!((5..25).contains(&sync.kubernetes_writes()), "{}", sync.kubernetes_writes());
    assert!(sync.reports(Reason::Fight, "default/db"), "{}", sync.kubernetes_writes());
    sleep(Duration::from_mins(2)).await;
    assert_eq!(sync.imports(), DB);
    assert!(!sync.reports(Reason::Fight, ""));
}

#[tokio::test(start_paused = true)]
async fn an_import_under_an_earlier_prefix_goes_as_soon_as_its_name_shows() {
    let mut sync = importing(&["db"]).await;
    sync.consul.state().acl.hidden.push("db".into());
    sync.restart(&[FLAGS[0], "-k8s-service-prefix=c-"]).await;
    assert_eq!(sync.imports(), DB);
    sync.consul.state().acl.hidden.clear();
    sync.consul.register("vm", "db", json!({}));
    sleep(Duration::from_millis(5)).await;
    assert_eq!(sync.imports(), ["c-db -> db.service.consul"]);
}

#[tokio::test(start_paused = true)]
async fn throttling_pauses_all_writes_for_as_long_as_it_asks() {
    let names: Vec<_> = (0..300).map(|number| format!("db-{number}")).collect();
    let sync = importing(&[]).await;
    sync.kubernetes.fail("POST", 429);
    for name in &names {
        sync.consul.register("vm", name, json!({}));
    }
    sleep(Duration::from_mins(1)).await;
    assert!(sync.kubernetes_writes() <= 16 + 60, "{}", sync.kubernetes_writes());
    assert!(sync.reports(Reason::Unavailable, "throttles"), "{}", sync.kubernetes_writes());
    sync.kubernetes.recover();
    settle().await;
    assert_eq!(sync.imports().len(), 300);
    assert!(!sync.reports(Reason::Unavailable, ""));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_flaps_is_no_fight() {
    let sync = importing(&["db"]).await;
    // As when our copy of the Service is behind, so that each change crosses by a retry.
    let mut writes = 0;
    sync.kubernetes.judge(move |request| {
        writes += usize::from(!request.starts_with("GET"));
        (!request.starts_with("GET") && writes % 2 == 1).then_some(409)
    });
    for _ in 0..5 {
        sync.consul.deregister("vm", "db");
        settle().await;
        sync.consul.register("vm", "db", json!({}));
        settle().await;
    }
    assert_eq!(sync.imports(), DB);
    assert!(!sync.reports(Reason::Fight, ""));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_starts_with_a_digit_is_imported_once_the_api_server_allows_it() {
    let mut sync = Harness::new();
    sync.kubernetes.fail("POST", 422);
    sync.consul.register("vm", "3scale", json!({}));
    sync.restart(FLAGS).await;
    sleep(Duration::from_mins(5)).await;
    assert!(sync.reports(Reason::Invalid, "starting with a letter"));
    assert_eq!(sync.kubernetes_writes(), 1);
    sync.kubernetes.recover();
    sleep(Duration::from_mins(7)).await;
    assert_eq!(sync.imports(), ["3scale -> 3scale.service.consul"]);
    assert!(!sync.reports(Reason::Invalid, ""));
}

#[tokio::test(start_paused = true)]
async fn a_datacenter_that_the_servers_do_not_know_changes_no_import() {
    let mut sync = importing(&["db", "gone"]).await;
    sync.crash();
    sync.consul.deregister("vm", "gone");
    sync.consul.register("vm", "near", json!({}));
    let before = sync.imports();
    sync.restart(&[FLAGS[0], "-datacenter=east"]).await;
    sleep(Duration::from_mins(1)).await;
    assert_eq!(sync.imports(), before);
    assert!(sync.reports(Reason::Degraded, "the servers don't know east"));

    sync.consul.state().remote = Some("east");
    sleep(Duration::from_secs(10)).await;
    assert_eq!(sync.imports(), ["db -> db.service.east.consul", "near -> near.service.east.consul"]);
    assert!(!sync.reports(Reason::Degraded, "don't know"));
}
