//! Whose a node and tag are by default, and what becomes of the instances when either changes.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    fakes::{FakeKubernetes, Harness, settle},
    fixtures::{service, slice, text},
    status::Reason,
};

const ELECT: &str = "-leader-elect";
const NEW_PLACES: [&[&str]; 4] = [
    &["-consul-k8s-tag=east"],
    &["-consul-node-name=east"],
    &["-consul-k8s-tag=not a key", "-consul-node-name=east", "-consul-node-shards=3"],
    &["-consul-node-name=east", "-consul-multiport=false", "-heartbeat=20s"],
];

fn apps() -> Vec<Value> {
    let app =
        |name| [service(&format!("shop/{name}"), &[], json!({})), slice(&format!("shop/{name}.a"), &["10.0.0.1"])];
    ["a", "b", "c", "d"].map(app).concat()
}

fn other_cluster(first: &Harness) -> Harness {
    let kubernetes = FakeKubernetes::default();
    kubernetes.become_cluster("there");
    Harness::between(first.consul.clone(), kubernetes)
}

/// "node first-tag" of each instance, without repeats.
fn places(sync: &Harness) -> Vec<String> {
    let base = |instance: &Value| text(&instance["Node"]).split("-shard-").next().unwrap().to_owned();
    let mut places: Vec<_> =
        sync.instances().iter().map(|one| format!("{} {}", base(one), text(&one["Tags"][0]))).collect();
    places.sort();
    places.dedup();
    places
}

fn claims(sync: &Harness) -> usize {
    json!(sync.consul.state().catalog.nodes()).to_string().matches("catalog-sync-owner-").count()
}

async fn roll_out(sync: &mut Harness, flags: &[&str]) {
    sync.terminate();
    settle().await;
    sync.restart(&[&[ELECT], flags].concat()).await;
}

#[tokio::test(start_paused = true)]
async fn a_second_cluster_with_default_flags_writes_nothing_and_hears_what_it_can_do() {
    let first = Harness::with(&[], &apps()).await;
    let mut second = other_cluster(&first);
    assert!(second.restart(&[]).await.is_empty());
    assert!(second.reports(Reason::Claimed, "with-pod-flags purge -to-k8s=false -owner-id=here"));
    assert!(second.restart(&[ELECT]).await.is_empty());
    assert!(second.reports(Reason::Claimed, "set -owner-id=here"));
}

#[tokio::test(start_paused = true)]
async fn a_claim_under_either_id_of_the_cluster_is_ours() {
    for (first, then) in [("kube-system", "nothing"), ("nothing", "kube-system")] {
        let mut sync = Harness::new();
        let api_server = service("default/kubernetes", &[("sync", "false")], json!({}));
        apps().iter().chain([&api_server]).for_each(|manifest| sync.kubernetes.put(manifest));
        for forbidden in [first, then] {
            sync.kubernetes.fail(forbidden, 403);
            sync.restart(&[]).await;
            assert!(sync.is_ready(), "{forbidden}");
            assert_eq!((claims(&sync), sync.exports().len()), (1, 4));
        }
        assert!(sync.restart(&[]).await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn under_an_election_a_new_tag_or_node_moves_everything_with_no_gap() {
    for (owner, place) in
        ["-owner-id=auto", "-owner-id=us"].into_iter().flat_map(|owner| NEW_PLACES.map(|place| (owner, place)))
    {
        let mut sync = Harness::with(&[ELECT, owner, "-consul-node-shards=2", "-heartbeat=20s"], &apps()).await;
        let before = sync.exports();
        roll_out(&mut sync, &[&[owner], place].concat()).await;
        assert!(sync.history().iter().all(|exports| *exports == before), "{place:?}");
        assert_eq!(places(&sync).len(), 1, "{place:?}");
        assert_ne!(places(&sync), ["k8s-sync k8s"], "{place:?}");
        assert_eq!(claims(&sync), 1, "{place:?}");
        let has_old_node = json!(sync.consul.state().catalog.nodes()).to_string().contains("k8s-sync");
        assert_eq!(has_old_node, place.len() == 1 && place[0].contains("tag"), "{place:?}");
        assert!(sync.consul.state().catalog.keys.starting_with("catalog-sync/heartbeat/k8s-sync/k8s").is_empty());
        sleep(Duration::from_mins(2)).await;
        assert_eq!(sync.imports(), [""; 0], "{place:?}");
        assert_eq!(sync.problems(), [], "{place:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_moved_yet_keeps_its_health_and_its_claim() {
    let mut sync = Harness::with(&[ELECT], &apps()).await;
    sync.put(&service("shop/a", &[("port", "rcp")], json!({}))).await;
    roll_out(&mut sync, &["-consul-node-name=east"]).await;
    sync.put(&slice("shop/a.a", &["!10.0.0.1"])).await;
    assert_eq!(places(&sync), ["east k8s", "k8s-sync k8s"]);
    assert_eq!((sync.exports()[0].as_str(), claims(&sync)), ("a 10.0.0.1:8080 critical", 2));
    sync.put(&service("shop/a", &[], json!({}))).await;
    assert_eq!((places(&sync), claims(&sync)), (vec!["east k8s".into()], 1));
}

#[tokio::test(start_paused = true)]
async fn a_typo_beside_a_new_node_name_keeps_a_standby_unready() {
    let leader = Harness::with(&[ELECT], &apps()).await;
    let mut standby = leader.sibling();
    assert!(standby.restart(&[ELECT, "-consul-node-name=east", "-allow-k8s-namespace=shpo"]).await.is_empty());
    assert!(standby.reports(Reason::Held, "4 of 4"));
    assert!(!standby.is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_has_waited_for_the_old_node_keeps_what_it_puts_there() {
    let mut first = Harness::with(&[ELECT], &apps()).await;
    first.consul.register("k8s-sync", "squatter", json!({}));
    let mut second = other_cluster(&first);
    second.kubernetes.put(&service("shop/a", &[], json!({})));
    second.kubernetes.put(&slice("shop/a.a", &["10.2.0.1"]));
    second.restart(&[ELECT]).await;
    roll_out(&mut first, &["-consul-node-name=east"]).await;
    assert!(first.exports().contains(&"a 10.2.0.1:8080 passing".into()));
    let before = first.instances();
    sleep(Duration::from_mins(2)).await;
    assert_eq!(first.instances(), before);
}

#[tokio::test(start_paused = true)]
async fn another_installations_instances_are_never_moved_and_are_reported_once_it_has_stopped() {
    let mut first = Harness::with(&[ELECT], &apps()).await;
    let mut second = first.sibling();
    second.restart(&[ELECT, "-leader-elect-lease-name=second", "-consul-node-name=second"]).await;
    sleep(Duration::from_mins(2)).await;
    assert!(!second.reports(Reason::Stranded, ""));
    first.crash();
    sleep(Duration::from_mins(2)).await;
    assert!(second.reports(Reason::Stranded, "-consul-node-name=k8s-sync"));
    assert_eq!(places(&second), ["k8s-sync k8s", "second k8s"]);
}

#[tokio::test(start_paused = true)]
async fn two_clusters_with_one_owner_name_and_one_lease_name_leave_each_other_alone() {
    let first = Harness::with(&[ELECT, "-owner-id=prod"], &apps()).await;
    let mut second = other_cluster(&first);
    second.restart(&[ELECT, "-owner-id=prod", "-consul-node-name=second"]).await;
    sleep(Duration::from_mins(2)).await;
    assert_eq!((places(&second), claims(&second)), (vec!["k8s-sync k8s".into()], 2));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_the_token_may_no_longer_write_is_reported() {
    let mut sync = Harness::with(&[ELECT, "-token=t"], &apps()).await;
    sync.consul.state().acl.read_only.push("k8s-sync");
    roll_out(&mut sync, &["-consul-node-name=east", "-token=t"]).await;
    assert_eq!(places(&sync), ["east k8s", "k8s-sync k8s"]);
    assert!(sync.reports(Reason::Stranded, "-consul-node-name=k8s-sync"));
}

#[tokio::test(start_paused = true)]
async fn a_name_whose_move_is_refused_stays_ours_under_a_new_tag_too() {
    let mut sync = Harness::with(&[ELECT], &apps()).await;
    sync.put(&slice("shop/a.a", &["10.0.0.8", "10.0.0.9"])).await;
    sync.consul.state().denied.push("10.0.0.9".into());
    roll_out(&mut sync, &["-consul-node-name=east", "-consul-k8s-tag=east"]).await;
    sync.put(&slice("shop/a.a", &["!10.0.0.8", "10.0.0.9"])).await;
    assert_eq!(sync.exports()[0], "a 10.0.0.8:8080 critical");
    sync.consul.state().denied.clear();
    sleep(Duration::from_mins(1)).await;
    assert_eq!((places(&sync), claims(&sync)), (vec!["east east".into()], 1));
}

#[tokio::test(start_paused = true)]
async fn a_move_that_a_restored_snapshot_undoes_is_made_again() {
    for place in NEW_PLACES {
        let mut sync = Harness::with(&[ELECT, "-consul-node-shards=3", "-heartbeat=20s"], &apps()).await;
        let snapshot = sync.consul.state().catalog.clone();
        roll_out(&mut sync, place).await;
        let moved = places(&sync);
        sync.consul.restore_and_move_on(snapshot).await;
        sleep(Duration::from_mins(2)).await;
        assert_eq!((places(&sync), claims(&sync)), (moved, 1), "{place:?}");
        assert!(sync.consul.state().catalog.keys.starting_with("catalog-sync/heartbeat/k8s-sync/k8s").is_empty());
    }
}
