//! Draining, by the node's mark and by a Service's annotation.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    fakes::{FakeCatalog, FakeKubernetes, Harness, Latency, settle},
    fixtures::{service, slice, text},
    status::Reason,
};

const EAST: &str = "10.1.0.1";
const WEST: &str = "10.2.0.1";
const SOLO: &str = "10.1.0.2";
const DRAIN: (&str, &str) = ("catalog-sync/drain", "true");

/// The addresses that Consul's DNS would hand out, sorted.
fn answers_in(catalog: &FakeCatalog, name: &str) -> Vec<String> {
    let entries = catalog.health(name);
    let passing = entries.iter().filter(|entry| !entry["Checks"].to_string().contains("critical"));
    let mut addresses: Vec<String> = passing.map(|entry| text(&entry["Service"]["Address"]).into()).collect();
    addresses.sort();
    addresses
}

fn answers(sync: &Harness, name: &str) -> Vec<String> {
    answers_in(&sync.consul.state().catalog, name)
}

fn put_app(sync: &Harness, name: &str, annotations: &[(&str, &str)], pods: &[&str]) {
    sync.kubernetes.put(&slice(&format!("shop/{name}.a"), pods));
    sync.kubernetes.put(&service(&format!("shop/{name}"), annotations, json!({})));
}

async fn restart(sync: &mut Harness, node: &str, flags: &[&str]) {
    sync.restart(&[&[&format!("-consul-node-name={node}"), "-to-k8s=false", "-token=t"], flags].concat()).await;
}

/// Both run `web`, and east also `solo`.
async fn east_and_west(flags: &[&str]) -> [Harness; 2] {
    let east = Harness::new();
    east.consul.state().speaks_http2 = true;
    tokio::spawn(east.consul.clone().expire_sessions());
    let kubernetes = FakeKubernetes::default();
    kubernetes.become_cluster("west");
    let [mut west, mut east] = [Harness::between(east.consul.clone(), kubernetes), east];
    put_app(&east, "web", &[], &[EAST]);
    put_app(&east, "solo", &[], &[SOLO]);
    put_app(&west, "web", &[], &[WEST]);
    restart(&mut east, "east", flags).await;
    restart(&mut west, "west", flags).await;
    [east, west]
}

async fn drain(sync: &Harness, node: &str, is_draining: bool) -> Vec<Value> {
    sync.consul.set_drain_mark(node, "k8s", is_draining);
    sync.written().await
}

async fn seconds(count: u64) {
    sleep(Duration::from_secs(count)).await;
}

#[tokio::test(start_paused = true)]
async fn it_gives_way_where_something_better_passes_and_an_undrain_leaves_no_trace() {
    for flags in [&[][..], &["-consul-multiport"], &["-consul-node-shards=4"]] {
        let [mut east, _west] = east_and_west(flags).await;
        let content = |sync: &Harness| -> Vec<_> {
            let of = |one: Value| json!([one["Meta"], one["Ports"], one["Checks"].as_array().unwrap().len()]);
            sync.instances().into_iter().map(of).collect()
        };
        let before = content(&east);
        drain(&east, "east", true).await;
        assert_eq!([answers(&east, "web"), answers(&east, "solo")], [[WEST], [SOLO]], "{flags:?}");
        let drained = east.instances().into_iter().find(|one| one["Address"] == EAST).unwrap();
        assert_eq!(drained["Checks"][0]["CheckID"], format!("catalog-sync/drained/{}", text(&drained["ID"])));
        assert_eq!(drained["Checks"][1]["Status"], "passing");

        restart(&mut east, "east", flags).await;
        assert!(east.history().is_empty(), "{flags:?}");
        put_app(&east, "web", &[], &[EAST, "10.1.0.3"]);
        settle().await;
        assert_eq!(answers(&east, "web"), [WEST], "{flags:?}");
        put_app(&east, "web", &[], &[EAST]);
        drain(&east, "east", false).await;
        assert_eq!(content(&east), before, "{flags:?}");
        assert_eq!(east.problems(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_back_at_once_and_gives_way_again_only_to_what_has_held() {
    for is_watched in [true, false] {
        let [mut east, west] = east_and_west(&[]).await;
        east.consul.state().speaks_http2 = is_watched;
        restart(&mut east, "east", &[]).await;
        drain(&east, "east", true).await;
        for _ in 0..8 {
            put_app(&west, "web", &[], &[&format!("!{WEST}")]);
            sleep(Duration::from_millis(100)).await;
            assert_eq!(answers(&east, "web"), [EAST]);
            put_app(&west, "web", &[], &[WEST]);
            seconds(9).await;
            assert_eq!(answers(&east, "web"), [EAST, WEST]);
        }
        seconds(2).await;
        assert_eq!(answers(&east, "web"), [WEST]);
        assert_eq!(east.problems(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn two_that_drain_at_once_never_leave_a_name_empty() {
    for seed in 0..40 {
        let [east, _west] = east_and_west(&[]).await;
        east.consul.state().latency = Latency::seeded(seed);
        east.consul.set_drain_mark("east", "k8s", true);
        sleep(Duration::from_millis(seed * seed / 4)).await;
        east.consul.set_drain_mark("west", "k8s", true);
        seconds(30).await;
        assert_eq!(answers(&east, "web"), [EAST, WEST]);
        let state = east.consul.state();
        let mut since_both = state.transactions.iter().map(|one| answers_in(&one.after, "web"));
        assert!(since_both.all(|answers| !answers.is_empty()), "{seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_back_when_the_other_cluster_falls_silent_also_without_a_heartbeat_of_its_own() {
    let [mut east, mut west] = east_and_west(&[]).await;
    restart(&mut west, "west", &["-heartbeat=20s"]).await;
    drain(&east, "east", true).await;
    west.crash();
    seconds(22).await;
    assert_eq!(answers(&east, "web"), [EAST, WEST]);
    restart(&mut east, "east", &[]).await;
    assert!(east.history().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_watcher_brings_back_what_a_silent_cluster_has_drained() {
    let [mut east, west] = east_and_west(&["-heartbeat=20s"]).await;
    drain(&east, "east", true).await;
    east.crash();
    seconds(30).await;
    assert_eq!(answers(&west, "web"), [WEST]);
    put_app(&west, "web", &[], &[&format!("!{WEST}")]);
    settle().await;
    assert_eq!(answers(&west, "web"), [EAST]);
    put_app(&west, "web", &[], &[WEST]);
    seconds(15).await;
    restart(&mut east, "east", &["-heartbeat=20s"]).await;
    settle().await;
    assert_eq!(answers(&west, "web"), [WEST]);
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_nothing_better_has_keeps_it_serving_and_is_reported() {
    let [east, _west] = east_and_west(&[]).await;
    put_app(&east, "web", &[DRAIN, ("tags", "primary")], &[EAST]);
    settle().await;
    assert_eq!(answers(&east, "web"), [EAST, WEST]);
    assert!(east.reports(Reason::Degraded, "no better instance has the tag `primary`"));
    put_app(&east, "web", &[DRAIN, ("tags", "primary"), ("catalog-sync/give-way", "always")], &[EAST]);
    seconds(11).await;
    assert_eq!(answers(&east, "web"), [WEST]);
}

#[tokio::test(start_paused = true)]
async fn one_service_gives_way_to_another_of_its_own_cluster_with_no_gap() {
    let mut sync = Harness::new();
    put_app(&sync, "blue", &[("name", "web"), ("catalog-sync/drain", " Yes\n")], &["10.1.0.1"]);
    put_app(&sync, "green", &[("name", "web")], &["10.1.0.2"]);
    restart(&mut sync, "east", &[]).await;
    assert_eq!(answers(&sync, "web"), ["10.1.0.2"]);
    sync.consul.state().max_ops = Some(2);
    sync.put(&slice("shop/green.a", &["!10.1.0.2"])).await;
    assert!(sync.consul.state().transactions.iter().all(|one| !answers_in(&one.after, "web").is_empty()));
    assert_eq!(answers(&sync, "web"), ["10.1.0.1"]);
}

#[tokio::test(start_paused = true)]
async fn it_reaches_instances_under_a_mistake_a_hold_and_an_outage_of_kubernetes() {
    for case in ["mistake", "hold", "outage"] {
        let [mut east, _west] = east_and_west(&[]).await;
        for name in ["a", "b", "c"] {
            put_app(&east, name, &[], &["10.1.0.9"]);
        }
        settle().await;
        match case {
            "mistake" => put_app(&east, "web", &[("port", "htp")], &[EAST]),
            "hold" => restart(&mut east, "east", &["-allow-k8s-namespace=shpo"]).await,
            _ => east.kubernetes.fail("/", 500),
        }
        seconds(30).await;
        drain(&east, "east", true).await;
        assert_eq!(answers(&east, "web"), [WEST], "{case}");
        drain(&east, "east", false).await;
        assert_eq!(answers(&east, "web"), [EAST, WEST], "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_serves_while_it_can_not_see_anything_better() {
    let [east, _west] = east_and_west(&[]).await;
    drain(&east, "east", true).await;
    east.consul.state().health_status = Some(500);
    seconds(40).await;
    assert_eq!(answers(&east, "web"), [EAST, WEST]);
    east.consul.state().health_status = None;
    seconds(20).await;
    assert_eq!(answers(&east, "web"), [WEST]);
}

#[tokio::test(start_paused = true)]
async fn it_outlasts_a_change_of_the_node_name_or_the_tag() {
    for (node, flag) in [("new", ""), ("east", "-consul-k8s-tag=new")] {
        let [mut east, _west] = east_and_west(&["-leader-elect"]).await;
        drain(&east, "east", true).await;
        restart(&mut east, node, &["-leader-elect", flag]).await;
        seconds(60).await;
        let state = east.consul.state();
        assert!(state.transactions.iter().all(|one| answers_in(&one.after, "web") == [WEST]), "{node}");
        let marks = state.catalog.nodes().iter().filter(|one| one.to_string().contains("catalog-sync-drain-")).count();
        assert_eq!(marks, 1, "{node}");
        assert!(!state.transactions.is_empty(), "{node}");
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_followed_before_a_drain_or_after_it() {
    let [east, _west] = east_and_west(&[]).await;
    let reads = || ["/v1/health/service/web", "/v1/kv/catalog-sync/heartbeat/"].map(|at| east.consul.requests_to(at));
    assert_eq!(reads(), [0, 0]);
    drain(&east, "east", true).await;
    drain(&east, "east", false).await;
    seconds(60).await;
    let before = reads();
    seconds(120).await;
    assert_eq!(reads(), before);
}
