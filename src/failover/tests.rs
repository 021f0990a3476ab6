//! Several real replicas, each with its own in-memory Kubernetes, on one in-memory Consul.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    fakes::{FakeCatalog, FakeKubernetes, Fault, Harness, settle},
    fixtures::{service, slice, text},
    status::Reason,
};

const ON: &str = "-heartbeat=20s";
const FAILOVER: Duration = Duration::from_secs(26);
const INTERVAL: Duration = Duration::from_secs(30);
const EAST_KEY: &str = "catalog-sync/heartbeat/east/east";

struct Cluster {
    sync: Harness,
    name: &'static str,
}

impl Cluster {
    /// Each service is a name and a pod.
    async fn join(others: &Harness, name: &'static str, services: &[(&str, &str)]) -> Self {
        let mut cluster = Self { sync: others.sibling(), name };
        cluster.sync.kubernetes = FakeKubernetes::default();
        cluster.sync.kubernetes.become_cluster(name);
        for (name, pod) in services {
            cluster.sync.kubernetes.put(&service(&format!("shop/{name}"), &[], json!({})));
            cluster.sync.kubernetes.put(&slice(&format!("shop/{name}.a"), &[pod]));
        }
        cluster.restart(&[ON]).await;
        cluster
    }

    fn replica(&self) -> Self {
        Self { sync: self.sync.sibling(), name: self.name }
    }

    async fn restart(&mut self, flags: &[&str]) {
        let own = [format!("-consul-node-name={}", self.name), format!("-consul-k8s-tag={}", self.name)];
        self.sync.restart(&[&[&own[0], &own[1], "-to-k8s=false", "-token=secret"], flags].concat()).await;
    }
}

async fn east_and_west() -> (Cluster, Cluster) {
    let world = Harness::new();
    tokio::spawn(world.consul.clone().expire_sessions());
    let east = Cluster::join(&world, "east", &[("web", "10.1.0.1"), ("solo", "10.1.0.2")]).await;
    (east, Cluster::join(&world, "west", &[("web", "10.2.0.1")]).await)
}

/// The addresses of the instances that give way.
fn giving_way(cluster: &Cluster) -> Vec<String> {
    let gives_way = |one: &&Value| one["Checks"].to_string().contains("catalog-sync/silent/");
    cluster.sync.instances().iter().filter(gives_way).map(|instance| text(&instance["Address"]).into()).collect()
}

/// The addresses that Consul's DNS would hand out, sorted.
fn answers(catalog: &FakeCatalog, name: &str) -> Vec<String> {
    let passes = |entry: &&Value| !entry["Checks"].to_string().contains("critical");
    let entries = catalog.health(name);
    let mut addresses: Vec<String> =
        entries.iter().filter(passes).map(|one| text(&one["Service"]["Address"]).into()).collect();
    addresses.sort();
    addresses
}

fn raft_index(cluster: &Cluster) -> u64 {
    cluster.sync.consul.state().catalog.index
}

fn has_east_key(cluster: &Cluster) -> bool {
    !cluster.sync.consul.state().catalog.keys.starting_with(EAST_KEY).is_empty()
}

#[tokio::test(start_paused = true)]
async fn an_instance_gives_way_for_as_long_as_a_better_one_passes() {
    let (mut east, west) = east_and_west().await;
    east.restart(&[ON, "-consul-node-shards=8"]).await;
    east.sync.crash();
    sleep(FAILOVER).await;
    assert_eq!(giving_way(&west), ["10.1.0.1"]);
    assert!(west.sync.reports(Reason::Silent, "east"));

    west.sync.kubernetes.put(&slice("shop/web.a", &["!10.2.0.1"]));
    west.sync.consul.register("vm", "solo", json!({}));
    sleep(INTERVAL).await;
    assert_eq!(giving_way(&west), ["10.1.0.2"]);
    west.sync.consul.set_health("vm", "", "warning");
    sleep(INTERVAL).await;
    assert!(giving_way(&west).is_empty());
    assert_eq!(west.sync.instances().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn on_its_return_a_cluster_never_serves_a_pod_that_has_gone() {
    let (mut east, west) = east_and_west().await;
    east.sync.kubernetes.fail("/", 500);
    sleep(FAILOVER).await;
    assert_eq!(giving_way(&west), ["10.1.0.1"]);
    east.sync.kubernetes.put(&slice("shop/web.a", &["10.1.0.9"]));
    east.sync.kubernetes.recover();
    east.restart(&[ON]).await;
    let serves_it = |catalog: &FakeCatalog| {
        catalog
            .instances()
            .iter()
            .any(|one| one["Address"] == "10.1.0.1" && one["Checks"].as_array().unwrap().len() < 2)
    };
    assert!(!west.sync.consul.state().transactions.iter().any(|transaction| serves_it(&transaction.after)));
    assert!(giving_way(&west).is_empty());
    assert!(!west.sync.reports(Reason::Silent, ""));
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_outlives_an_outage_of_kubernetes_clears_its_checks() {
    let (east, west) = east_and_west().await;
    east.sync.kubernetes.fail("/", 500);
    sleep(5 * INTERVAL).await;
    assert_eq!(giving_way(&west), ["10.1.0.1"]);
    east.sync.kubernetes.recover();
    sleep(Duration::from_secs(10)).await;
    assert!(giving_way(&west).is_empty());
}

#[tokio::test(start_paused = true)]
async fn living_restarting_and_rolling_write_nothing() {
    let (mut east, west) = east_and_west().await;
    east.restart(&[ON, "-leader-elect"]).await;
    let (before, mut second) = (raft_index(&west), east.replica());
    second.restart(&[ON, "-leader-elect", "-leader-elect-lease-duration=10m"]).await;
    sleep(Duration::from_mins(5)).await;
    east.sync.crash();
    sleep(Duration::from_mins(5)).await;
    second.sync.terminate();
    east.restart(&[ON, "-leader-elect"]).await;
    assert_eq!(raft_index(&west), before);
}

#[tokio::test(start_paused = true)]
async fn sessions_that_end_in_an_outage_of_consul_silence_nobody() {
    let (east, west) = east_and_west().await;
    west.sync.consul.register("vm", "web", json!({}));
    west.sync.consul.state().faults.insert([127, 0, 0, 1].into(), Fault::Frozen);
    sleep(Duration::from_mins(2)).await;
    assert!(west.sync.consul.state().catalog.keys.sessions.is_empty());
    west.sync.consul.state().faults.clear();
    west.sync.consul.state().transactions.clear();
    sleep(Duration::from_mins(2)).await;
    let state = east.sync.consul.state();
    assert!(state.transactions.iter().flat_map(|transaction| &transaction.ops).all(|op| op["Check"].is_null()));
    assert_eq!(state.catalog.keys.sessions.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn watchers_agree_and_one_silent_cluster_is_no_better_than_another() {
    let (mut east, mut west) = east_and_west().await;
    let north = Cluster::join(&west.sync, "north", &[]).await;
    let _south = Cluster::join(&west.sync, "south", &[]).await;
    east.sync.crash();
    sleep(FAILOVER).await;
    assert_eq!(giving_way(&north), ["10.1.0.1"]);
    let settled = raft_index(&north);
    sleep(Duration::from_mins(10)).await;
    assert_eq!(raft_index(&north), settled);

    west.sync.crash();
    sleep(FAILOVER).await;
    assert!(giving_way(&north).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_watcher_that_cannot_see_everything_changes_nothing() {
    let (mut east, west) = east_and_west().await;
    east.sync.crash();
    sleep(FAILOVER).await;
    west.sync.consul.state().acl.hidden = vec!["west".into(), "catalog-sync/heartbeat/west/west".into()];
    west.sync.consul.register("vm", "solo", json!({}));
    sleep(5 * INTERVAL).await;
    assert_eq!(giving_way(&west), ["10.1.0.1"]);
    assert!(west.sync.reports(Reason::Hidden, "heartbeat"));
}

#[tokio::test(start_paused = true)]
async fn a_refused_name_holds_back_no_other() {
    let (mut east, west) = east_and_west().await;
    west.sync.consul.register("vm", "solo", json!({}));
    west.sync.consul.state().denied.push("silent/solo".into());
    east.sync.crash();
    sleep(FAILOVER).await;
    assert_eq!(giving_way(&west), ["10.1.0.1"]);
    assert!(west.sync.reports(Reason::Refused, "give way"));
}

#[tokio::test(start_paused = true)]
async fn a_rollout_that_switches_it_off_leaves_no_key_even_after_a_restore() {
    let (mut old, west) = east_and_west().await;
    let mut new = old.replica();
    let snapshot = west.sync.consul.state().catalog.clone();
    old.sync.crash();
    new.restart(&["-leader-elect"]).await;
    old.restart(&[ON, "-leader-elect"]).await;
    sleep(INTERVAL).await;
    old.sync.crash();
    assert!(!has_east_key(&west));

    west.sync.consul.restore(snapshot);
    sleep(Duration::from_mins(5)).await;
    assert!(!has_east_key(&west));
    assert!(giving_way(&west).is_empty());
}

#[tokio::test(start_paused = true)]
async fn another_owner_neither_keeps_a_dead_cluster_alive_nor_removes_its_key() {
    for flags in [&["-owner-id=other", ON][..], &["-owner-id=other"]] {
        let (mut east, west) = east_and_west().await;
        east.restart(&[ON, "-owner-id=east"]).await;
        east.restart(flags).await;
        sleep(FAILOVER).await;
        assert_eq!(giving_way(&west), ["10.1.0.1"], "{flags:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_duration_replaces_the_session_without_a_gap() {
    let (mut east, west) = east_and_west().await;
    east.restart(&["-heartbeat=2m"]).await;
    settle().await;
    east.sync.crash();
    sleep(Duration::from_secs(90)).await;
    assert!(giving_way(&west).is_empty());
    assert_eq!(west.sync.consul.state().catalog.keys.sessions.len(), 2);
    sleep(Duration::from_secs(40)).await;
    assert_eq!(giving_way(&west), ["10.1.0.1"]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_left_behind_without_rights_is_reported() {
    let (mut east, _west) = east_and_west().await;
    east.sync.consul.state().denied.push(format!(r#"{EAST_KEY}","Verb":"delete"#));
    east.restart(&[]).await;
    assert!(has_east_key(&east));
    assert!(east.sync.reports(Reason::Refused, EAST_KEY));
    east.sync.consul.state().denied.clear();
    sleep(Duration::from_mins(3)).await;
    assert!(!has_east_key(&east));
    assert!(giving_way(&east).is_empty());
    assert!(!east.sync.reports(Reason::Refused, ""));
}

#[tokio::test(start_paused = true)]
async fn a_returning_cluster_revives_no_dead_pod_of_a_name_that_is_held_or_unknown() {
    let apps = [("web", "10.1.0.1"), ("b", "10.1.0.2"), ("c", "10.1.0.3")];
    for (flag, annotations) in [("-k8s-service-selector=taem=shop", &[][..]), ("-log-level=info", &[("name", " ")])] {
        let (mut east, west) = east_and_west().await;
        east.sync.kubernetes.put(&slice("shop/web.b", &["10.1.0.7"]));
        for (name, pod) in apps {
            east.sync.kubernetes.put(&service(&format!("shop/{name}"), &[], json!({})));
            east.sync.put(&slice(&format!("shop/{name}.a"), &[pod])).await;
        }
        east.sync.crash();
        sleep(FAILOVER).await;
        east.sync.kubernetes.put(&slice("shop/web.a", &[]));
        east.sync.kubernetes.put(&service("shop/web", annotations, json!({})));
        east.restart(&[ON, "-removal-limit=30%", flag]).await;
        let history =
            west.sync.consul.state().transactions.iter().map(|one| answers(&one.after, "web")).collect::<Vec<_>>();
        assert!(!history.concat().contains(&"10.1.0.1".to_owned()), "{flag}");
        assert_eq!(answers(&west.sync.consul.state().catalog, "web"), ["10.1.0.7", "10.2.0.1"], "{flag}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_refused_write_keeps_no_other_instance_of_a_returning_cluster_critical() {
    let (mut east, west) = east_and_west().await;
    east.sync.crash();
    sleep(FAILOVER).await;
    east.sync.kubernetes.put(&slice("shop/web.b", &["10.1.0.8"]));
    east.sync.consul.state().denied.push("10.1.0.8".into());
    east.restart(&[ON]).await;
    assert!(east.sync.reports(Reason::Refused, "shop/web"));
    assert_eq!(answers(&west.sync.consul.state().catalog, "web"), ["10.1.0.1", "10.2.0.1"]);
}

#[tokio::test(start_paused = true)]
async fn the_heartbeat_stops_while_nobody_leads() {
    let (mut east, west) = east_and_west().await;
    east.restart(&[ON, "-leader-elect"]).await;
    east.sync.kubernetes.fail("leases", 500);
    sleep(2 * FAILOVER).await;
    assert_eq!(giving_way(&west), ["10.1.0.1"]);
}

#[tokio::test(start_paused = true)]
async fn the_heartbeat_stops_while_no_service_may_be_written() {
    let (east, _west) = east_and_west().await;
    east.sync.consul.state().acl.may_not_write.push("service");
    sleep(FAILOVER).await;
    assert!(east.sync.consul.state().catalog.keys.sessions.is_empty());
    east.sync.consul.state().acl.may_not_write.clear();
    settle().await;
    assert_eq!(east.sync.consul.state().catalog.keys.sessions.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_heartbeat_goes_on_without_the_watch_of_ingresses() {
    let (mut east, west) = east_and_west().await;
    east.restart(&[ON, "-enable-ingress"]).await;
    east.sync.kubernetes.fail("ingresses", 500);
    sleep(3 * FAILOVER).await;
    assert!(giving_way(&west).is_empty());
    east.sync.put(&slice("shop/web.a", &["!10.1.0.1"])).await;
    assert_eq!(answers(&west.sync.consul.state().catalog, "web"), ["10.2.0.1"]);
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_could_not_keep_the_heartbeat_is_not_ready() {
    let (mut east, _west) = east_and_west().await;
    east.restart(&[ON, "-leader-elect"]).await;
    let mut standby = east.replica();
    standby.restart(&[ON, "-leader-elect"]).await;
    assert!(standby.sync.is_ready());
    east.sync.consul.state().acl.may_not_write.push("session");
    sleep(2 * INTERVAL).await;
    assert!(!standby.sync.is_ready());
    assert!(standby.sync.reports(Reason::Refused, "heartbeat"));
}

#[tokio::test(start_paused = true)]
async fn a_primary_gives_way_to_no_replica_unless_it_is_annotated_to() {
    for (give_way, giving) in [(None, &[][..]), (Some(("catalog-sync/give-way", " Always")), &["10.1.0.1"])] {
        let (mut east, west) = east_and_west().await;
        let annotations: Vec<_> = [("tags", "primary")].into_iter().chain(give_way).collect();
        east.sync.put(&service("shop/web", &annotations, json!({}))).await;
        west.sync.put(&service("shop/web", &[("tags", "replica")], json!({}))).await;
        east.sync.crash();
        sleep(FAILOVER).await;
        assert_eq!(giving_way(&west), giving);
        assert_eq!(west.sync.reports(Reason::Degraded, "`primary` of web"), give_way.is_none());

        west.sync.put(&service("shop/web", &[("tags", "Primary")], json!({}))).await;
        assert_eq!(giving_way(&west), giving);
        sleep(Duration::from_secs(10)).await;
        assert_eq!(giving_way(&west), ["10.1.0.1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn quick_silences_in_a_row_are_no_fight() {
    let (east, west) = east_and_west().await;
    for _ in 0..8 {
        east.sync.kubernetes.fail("/", 500);
        sleep(FAILOVER).await;
        assert_eq!(giving_way(&west), ["10.1.0.1"]);
        east.sync.kubernetes.recover();
        sleep(Duration::from_secs(10)).await;
        assert!(giving_way(&west).is_empty());
        assert!(!east.sync.reports(Reason::Fight, ""));
    }
}

#[tokio::test(start_paused = true)]
async fn auto_starts_the_heartbeat_as_soon_as_the_token_allows_it() {
    let world = Harness::new();
    tokio::spawn(world.consul.clone().expire_sessions());
    world.consul.state().acl.may_not_write.push("session");
    let mut east = Cluster::join(&world, "east", &[("web", "10.1.0.1")]).await;
    east.restart(&["-heartbeat=auto"]).await;
    assert!(east.sync.is_ready());
    assert!(!has_east_key(&east));
    assert!(east.sync.reports(Reason::Degraded, r#"session "east" { policy = "write" }"#));
    assert_eq!(east.sync.problems().len(), 1);

    world.consul.state().acl.may_not_write.clear();
    let west = Cluster::join(&world, "west", &[("web", "10.2.0.1")]).await;
    sleep(INTERVAL).await;
    assert!(has_east_key(&east));
    assert_eq!(east.sync.problems(), []);
    let before = raft_index(&west);
    east.restart(&["-heartbeat=auto"]).await;
    assert_eq!(raft_index(&west), before);
    east.sync.crash();
    sleep(Duration::from_mins(2) + FAILOVER).await;
    assert_eq!(giving_way(&west), ["10.1.0.1"]);
}
