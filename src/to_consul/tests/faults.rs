//! Refused and lost writes, drift, and other writers.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    fakes::{Fault, Harness, settle},
    fixtures::{service, slice, text},
    status::Reason,
};

const NODE: &str = "k8s-sync";

async fn web() -> Harness {
    Harness::with(&[], &[service("shop/web", &[], json!({})), slice("shop/web.a", &["10.0.0.1"])]).await
}

#[tokio::test(start_paused = true)]
async fn a_refused_step_backs_off_while_the_rest_of_its_name_goes_on() {
    let sync = web().await;
    sync.consul.state().denied.push("10.0.0.3".into());
    sync.put(&slice("shop/web.b", &["10.0.0.3", "10.0.0.4"])).await;
    assert_eq!(sync.exports(), ["web 10.0.0.1:8080 passing", "web 10.0.0.4:8080 passing"]);
    assert!(sync.reports(Reason::Refused, "doctor"));

    sleep(Duration::from_mins(5)).await;
    assert!(sync.consul.requests_to("/v1/txn") < 30);
    sync.consul.state().denied.clear();
    sleep(Duration::from_secs(31)).await;
    assert_eq!(sync.exports().len(), 3);
    assert!(!sync.reports(Reason::Refused, ""));
}

#[tokio::test(start_paused = true)]
async fn a_transaction_whose_reply_is_lost_is_not_sent_again() {
    let sync = web().await;
    let before = sync.consul.requests_to("/v1/txn");
    sync.consul.state().loses_next_reply = true;
    sync.put(&slice("shop/web.b", &["10.0.0.2"])).await;
    assert_eq!((sync.exports().len(), sync.consul.requests_to("/v1/txn")), (2, before + 1));
}

#[tokio::test(start_paused = true)]
async fn changes_during_an_outage_of_consul_cross_after_it() {
    let sync = web().await;
    sync.consul.state().faults.insert([127, 0, 0, 1].into(), Fault::Down);
    sync.kubernetes.put(&slice("shop/web.a", &["!10.0.0.1"]));
    sleep(Duration::from_mins(20)).await;
    assert!(!sync.is_ready());
    assert!(sync.status.liveness.stuck().is_none());
    sync.consul.state().faults.clear();
    settle().await;
    assert!(sync.is_ready());
    assert_eq!(sync.exports(), ["web 10.0.0.1:8080 critical"]);
}

#[tokio::test(start_paused = true)]
async fn a_fight_slows_repairs_but_no_real_change_and_ends_by_itself() {
    let sync = web().await;
    let (id, mut repairs) = (sync.only_instance()["ID"].clone(), 0);
    for _ in 0..600 {
        repairs += sync.exports().len();
        sync.consul.deregister(NODE, text(&id));
        sleep(Duration::from_millis(200)).await;
    }
    assert!((5..25).contains(&repairs), "{repairs}");
    assert!(sync.reports(Reason::Fight, "shop/web"), "{repairs}");

    sync.kubernetes.put(&slice("shop/web.b", &["10.0.0.2"]));
    sleep(Duration::from_millis(10)).await;
    assert_eq!(sync.exports().len(), 2);
    sleep(Duration::from_mins(2)).await;
    assert!(!sync.reports(Reason::Fight, ""));
}

#[tokio::test(start_paused = true)]
async fn a_claim_is_written_once_and_holds_against_others_with_its_tag() {
    let mut sync = Harness::with(&["-owner-id=east"], &[]).await;
    assert_eq!(sync.consul.state().catalog.nodes()[0]["Meta"]["catalog-sync-owner-k8s"], "east");
    assert!(sync.restart(&["-owner-id=east"]).await.is_empty());

    sync.kubernetes.put(&service("shop/web", &[], json!({"spec": {"externalIPs": ["192.0.2.7"]}})));
    for other in ["-owner-id=west", "-owner-id="] {
        assert!(sync.restart(&[other]).await.is_empty());
        assert!(sync.reports(Reason::Claimed, "-owner-id=east"));
        assert!(!sync.is_ready());
    }
    sync.restart(&["-owner-id=west", "-consul-k8s-tag=another tag"]).await;
    assert!(sync.is_ready());
    assert_eq!(sync.exports().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_appears_later_stops_the_writes() {
    let sync = web().await;
    let claimed = json!({"Node": NODE, "Meta": {"catalog-sync-owner-k8s": "west"}});
    sync.consul.write(&[json!({"Node": {"Verb": "set", "Node": claimed}})]);
    settle().await;
    assert!(sync.put(&slice("shop/web.a", &[])).await.is_empty());
    assert!(sync.reports(Reason::Claimed, "west"));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_may_not_move_stays_current_where_it_is_and_moves_later() {
    let mut sync = web().await;
    sync.consul.state().denied.push("-shard-".into());
    sync.restart(&["-consul-node-shards=64"]).await;
    sync.put(&slice("shop/web.a", &["!10.0.0.1"])).await;
    assert_eq!(sync.exports(), ["web 10.0.0.1:8080 critical"]);
    sync.put(&slice("shop/web.a", &["10.0.0.2"])).await;
    assert_eq!(sync.exports(), ["web 10.0.0.2:8080 passing"]);
    assert!(sync.history().iter().all(|exports| !exports.is_empty()));
    assert!(sync.reports(Reason::Refused, "shop/web"));

    sync.consul.state().denied.clear();
    sleep(Duration::from_secs(31)).await;
    assert_ne!(sync.only_instance()["Node"], NODE);
    assert!(!sync.reports(Reason::Refused, ""));
}

#[tokio::test(start_paused = true)]
async fn a_refused_update_holds_back_neither_health_nor_a_removal() {
    let sync = web().await;
    sync.consul.state().denied.push("forbidden-tag".into());
    sync.put(&service("shop/web", &[("tags", "forbidden-tag")], json!({}))).await;
    sleep(Duration::from_mins(5)).await;
    for (pods, exports) in [(&["!10.0.0.1"][..], &["web 10.0.0.1:8080 critical"][..]), (&[], &[])] {
        sync.kubernetes.put(&slice("shop/web.a", pods));
        sleep(Duration::from_millis(10)).await;
        assert_eq!(sync.exports(), exports);
    }
}

#[tokio::test(start_paused = true)]
async fn shards_that_a_snapshot_brings_back_are_cleaned_up() {
    let mut sync = web().await;
    sync.restart(&["-consul-node-shards=64"]).await;
    let snapshot = sync.consul.state().catalog.clone();
    sync.restart(&[]).await;
    sync.consul.restore(snapshot);
    sleep(Duration::from_mins(1)).await;
    assert_eq!(sync.only_instance()["Node"], NODE);
    assert_eq!(sync.consul.state().catalog.nodes().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_shard_whose_meta_was_overwritten_stays_ours_under_any_number_of_shards() {
    for flag in ["-consul-node-shards=64", "-consul-node-shards=1"] {
        let mut sync = web().await;
        sync.restart(&["-consul-node-shards=64"]).await;
        sync.crash();
        let shard = sync.only_instance()["Node"].clone();
        sync.consul.write(&[json!({"Node": {"Verb": "set", "Node": {"Node": shard}}})]);
        sync.kubernetes.put(&slice("shop/web.a", &["10.0.0.2"]));
        sync.restart(&[flag]).await;
        assert_eq!(sync.exports(), ["web 10.0.0.2:8080 passing"]);
        let is_tidy = |node: &&Value| node["Node"] == NODE || node["Meta"]["catalog-sync-shard-of"] == NODE;
        assert!(sync.consul.state().catalog.nodes().iter().all(is_tidy), "{flag}");
    }
}

#[tokio::test(start_paused = true)]
async fn queries_that_never_block_are_paced_and_reported_and_drift_is_still_repaired() {
    let mut sync = web().await;
    sync.consul.state().ignores_indexes = true;
    sync.start(&["-token=t"]);
    sleep(Duration::from_mins(1)).await;
    let requests = sync.consul.state().requests.len();
    assert!(requests < 60 * 8, "{requests}");
    assert!(sync.is_ready());
    assert!(sync.reports(Reason::Degraded, "blocking queries"));
    sync.consul.deregister(NODE, text(&sync.only_instance()["ID"]));
    assert_eq!(sync.written().await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_turns_out_to_be_an_agents_is_reported() {
    let sync = web().await;
    let check = json!({"Node": NODE, "CheckID": "serfHealth", "ServiceID": ""});
    sync.consul.write(&[json!({"Check": {"Verb": "set", "Check": check}})]);
    settle().await;
    assert!(sync.reports(Reason::Taken, "belongs to a Consul agent"));
}

#[tokio::test(start_paused = true)]
async fn a_restore_just_after_a_move_takes_no_instance_for_its_own_copy() {
    let mut sync = web().await;
    let snapshot = sync.consul.state().catalog.clone();
    sync.restart(&["-consul-node-shards=64"]).await;
    sync.consul.restore_and_move_on(snapshot).await;
    sleep(Duration::from_mins(1)).await;
    assert!(sync.history().iter().all(|exports| exports.len() == 1));
    assert_ne!(sync.only_instance()["Node"], NODE);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_leader_during_a_registration_is_no_refusal() {
    let mut sync = web().await;
    sync.restart(&["-consul-multiport"]).await;
    sync.consul.state().failing_registrations = 1;
    sync.kubernetes.put(&slice("shop/web.b", &["10.0.0.2"]));
    sleep(Duration::from_millis(10)).await;
    assert_eq!(sync.exports().len(), 2);
    assert!(!sync.reports(Reason::Refused, ""));
}

#[tokio::test(start_paused = true)]
async fn a_refused_removal_holds_back_nothing_else() {
    let sync = web().await;
    sync.consul.state().denied.push("10.0.0.1".into());
    sync.put(&slice("shop/web.a", &["10.0.0.2"])).await;
    sleep(Duration::from_mins(1)).await;
    sync.put(&slice("shop/web.a", &["!10.0.0.2"])).await;
    assert_eq!(sync.exports()[1], "web 10.0.0.2:8080 critical");
    assert!(sync.reports(Reason::Refused, "shop/web"));
    assert!(sync.is_ready(), "{:?}", sync.status.conditions.list());
}
