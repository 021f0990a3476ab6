//! `-removal-limit`, for exports.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    fakes::{FakeKubernetes, Fault, Harness, settle},
    fixtures::{ingress, node, service, slice, text},
    status::Reason,
};

const GOOD: [&str; 2] = ["-to-k8s=false", "-owner-id="];

fn app(number: usize) -> [Value; 2] {
    let pods = [format!("10.0.{number}.1"), format!("10.0.{number}.2")];
    [service(&format!("shop/s{number}"), &[], json!({})), slice(&format!("shop/s{number}.a"), &[&pods[0], &pods[1]])]
}

async fn ten_apps() -> Harness {
    let sync = Harness::with(&GOOD, &(0..10).flat_map(app).collect::<Vec<_>>()).await;
    assert!(sync.is_ready());
    assert_eq!(sync.exports().len(), 20);
    sync
}

fn old_instances(sync: &Harness) -> usize {
    sync.exports().iter().filter(|line| line.starts_with('s')).count()
}

/// Deletes some apps while no replica runs.
async fn restart_without(sync: &mut Harness, apps: usize, flags: &[&str]) {
    sync.crash();
    (0..apps).flat_map(app).for_each(|manifest| sync.kubernetes.delete(&manifest));
    sync.restart(flags).await;
}

#[tokio::test(start_paused = true)]
async fn each_typo_is_held_with_its_cause_until_it_is_taken_back_or_meant() {
    for (typo, cause) in [
        ("-allow-k8s-namespace=shpo", "leaves out its namespace"),
        ("-k8s-service-selector=taem=shop", "don't match -k8s-service-selector"),
        ("-k8s-default-sync=false", "-k8s-default-sync is false"),
        ("-consul-service-prefix=x-", "-consul-service-prefix"),
    ] {
        let mut sync = ten_apps().await;
        sync.restart(&[GOOD[0], "-removal-limit=60%", typo]).await;
        sleep(Duration::from_mins(25)).await;
        assert_eq!(old_instances(&sync), 20, "{typo}");
        assert!(!sync.is_ready(), "{typo}");
        assert!(sync.reports(Reason::Held, "10 of 10 exported names (s0, s1, s2, ...)"), "{typo}");
        assert!(sync.reports(Reason::Held, cause), "{typo}: {:?}", sync.status.conditions.list());

        sync.restart(&[GOOD[0], "-removal-limit=100%", typo]).await;
        assert_eq!(old_instances(&sync), 0, "{typo}");
        assert!(sync.is_ready(), "{typo}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_whose_service_has_lost_every_address_counts_too() {
    let node_ports = json!({"spec": {"type": "NodePort", "ports": [{"name": "http", "port": 80, "nodePort": 30000}]}});
    let services = (0..10).map(|number| service(&format!("shop/s{number}"), &[], node_ports.clone()));
    let mut manifests: Vec<_> = (0..10).flat_map(app).chain(services).collect();
    manifests.push(node("node-a", &[("InternalIP", "192.0.2.1")]));
    let mut sync = Harness::with(&[GOOD[0], GOOD[1], "-node-port-sync-type=InternalOnly"], &manifests).await;
    assert!(sync.restart(&GOOD).await.is_empty());
    assert!(sync.reports(Reason::Held, "no address"));
    sync.put(&slice("shop/s0.a", &["!10.0.0.1", "10.0.0.2"])).await;
    assert_eq!(sync.exports()[..2], ["s0 192.0.2.1:30000 critical", "s0 192.0.2.1:30000 passing"]);
    assert_eq!(sync.exports().len(), 20);
}

#[tokio::test(start_paused = true)]
async fn what_is_seen_being_deleted_is_never_held() {
    let sync = ten_apps().await;
    (0..5).for_each(|number| sync.kubernetes.delete(&app(number)[0]));
    (5..10).for_each(|number| sync.kubernetes.delete(&app(number)[1]));
    settle().await;
    assert!(sync.exports().is_empty());
    assert!(!sync.reports(Reason::Held, ""));
}

#[tokio::test(start_paused = true)]
async fn a_held_name_loses_the_pods_and_the_service_that_are_seen_to_go() {
    let mut sync = ten_apps().await;
    sync.restart(&[GOOD[0], GOOD[1], "-k8s-service-selector=taem=shop"]).await;
    assert_eq!(sync.put(&slice("shop/s0.a", &["10.0.0.2"])).await.len(), 1);
    assert_eq!(sync.delete(&app(1)[0]).await.len(), 2);
    assert_eq!(sync.exports()[..2], ["s0 10.0.0.2:8080 passing", "s2 10.0.2.1:8080 passing"]);
    assert!(sync.reports(Reason::Held, "9 of 10"));
}

#[tokio::test(start_paused = true)]
async fn a_held_name_keeps_the_pods_of_its_other_service() {
    let mut sync = ten_apps().await;
    sync.put(&service("shop/canary", &[("name", "s0")], json!({}))).await;
    sync.put(&slice("shop/canary.a", &["10.1.0.1"])).await;
    sync.restart(&[GOOD[0], GOOD[1], "-k8s-service-selector=taem=shop"]).await;
    assert_eq!(sync.put(&slice("shop/s0.a", &["10.0.0.2"])).await.len(), 1);
    sync.delete(&app(0)[1]).await;
    sync.delete(&app(0)[0]).await;
    assert_eq!(sync.exports()[..2], ["s0 10.1.0.1:8080 passing", "s1 10.0.1.1:8080 passing"]);
}

#[tokio::test(start_paused = true)]
async fn a_held_name_keeps_a_service_that_only_a_late_list_of_slices_shows() {
    let mut sync = ten_apps().await;
    sync.put(&service("shop/canary", &[("name", "s0")], json!({}))).await;
    sync.put(&slice("shop/canary.a", &["10.1.0.1"])).await;
    sync.put(&service("shop/canary", &[("name", " ")], json!({}))).await;
    sync.kubernetes.judge(|request| request.contains("endpointslices").then_some(429));
    sync.restart(&[GOOD[0], GOOD[1], "-k8s-service-selector=taem=shop"]).await;
    sleep(Duration::from_secs(10)).await;

    sync.kubernetes.judge(|_| None);
    sleep(Duration::from_mins(1)).await;
    assert_eq!(
        sync.exports()[..3],
        ["s0 10.0.0.1:8080 passing", "s0 10.0.0.2:8080 passing", "s0 10.1.0.1:8080 passing"]
    );
    assert!(sync.reports(Reason::Held, "10 of 10"));
}

#[tokio::test(start_paused = true)]
async fn a_held_ingress_outlives_the_pods_behind_it() {
    let flags = [GOOD[0], GOOD[1], "-enable-ingress"];
    let manifests: Vec<_> = (0..10).flat_map(app).chain([ingress("shop/s0", "s0.example.com", "s0")]).collect();
    let mut sync = Harness::with(&flags, &manifests).await;
    sync.restart(&[&flags[..], &["-k8s-service-selector=taem=shop"]].concat()).await;
    sync.put(&slice("shop/s0.a", &["10.0.0.3"])).await;
    assert_eq!(sync.exports()[0], "s0 s0.example.com:80 passing");
    assert_eq!(sync.delete(&app(0)[0]).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_rest_keeps_crossing_and_the_hold_ends_once_it_is_within_the_limit() {
    let mut sync = ten_apps().await;
    restart_without(&mut sync, 4, &GOOD).await;
    assert!(sync.reports(Reason::Held, "4 of 10"));
    assert!(!sync.is_ready());
    assert_eq!(sync.put(&slice("shop/s9.a", &["!10.0.9.1", "10.0.9.2"])).await.len(), 1);
    assert_eq!(sync.delete(&app(8)[0]).await.len(), 2);

    sync.put(&app(0)[1]).await;
    sync.put(&app(0)[0]).await;
    assert_eq!(old_instances(&sync), 12);
    assert!(sync.is_ready());
    assert!(!sync.reports(Reason::Held, ""));
}

#[tokio::test(start_paused = true)]
async fn lists_of_single_namespaces_are_judged_together() {
    let spaces = ["a", "b", "c"].map(|namespace| format!("-allow-k8s-namespace={namespace}"));
    let flags: Vec<_> = GOOD.into_iter().chain(spaces.iter().map(String::as_str)).collect();
    let key = |number: usize| format!("{}/s{number}", ["a", "b", "c"][number % 3]);
    let manifests = |number| [service(&key(number), &[], json!({})), slice(&(key(number) + ".a"), &["10.0.0.1"])];
    let mut sync = Harness::with(&flags, &(0..6).flat_map(manifests).collect::<Vec<_>>()).await;
    let mut refusals = 0;
    sync.kubernetes.judge(move |request| {
        let is_late = request.contains("/b/services") && refusals < 1;
        refusals += usize::from(is_late);
        (request.contains("/v1/") && !request.contains("/namespaces/")).then_some(403).or(is_late.then_some(429))
    });
    sync.restart(&[&flags[..], &["-k8s-default-sync=false"]].concat()).await;
    sleep(Duration::from_mins(1)).await;
    assert_eq!(sync.exports().len(), 6);
    assert!(sync.reports(Reason::Held, "6 of 6"));
}

#[tokio::test(start_paused = true)]
async fn a_restored_etcd_is_held_and_leaves_a_running_replica_ready() {
    let mut sync = Harness::new();
    let empty = sync.kubernetes.backup();
    (0..10).flat_map(app).for_each(|manifest| sync.kubernetes.put(&manifest));
    sync.restart(&GOOD).await;
    sync.kubernetes.restore(empty);
    sleep(Duration::from_mins(15)).await;
    assert_eq!(sync.exports().len(), 20);
    assert!(sync.is_ready());
    assert!(sync.reports(Reason::Held, "another cluster"));
}

#[tokio::test(start_paused = true)]
async fn within_the_limit_over_half_goes_and_is_noted() {
    for (apps, is_noted) in [(5, false), (6, true)] {
        let mut sync = ten_apps().await;
        restart_without(&mut sync, apps, &[GOOD[0], "-removal-limit=100%"]).await;
        assert_eq!(old_instances(&sync), 20 - 2 * apps);
        assert!(sync.is_ready());
        assert_eq!(sync.has_noted_mass_removal("to_consul"), is_noted);
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_name_follows_its_pods_and_going_back_is_enough() {
    for typo in ["-allow-k8s-namespace=shpo", "-k8s-service-selector=taem=shop", "-consul-service-prefix=x-"] {
        let mut sync = ten_apps().await;
        sync.restart(&[GOOD[0], GOOD[1], typo]).await;
        sync.put(&slice("shop/s0.a", &["!10.0.0.2", "10.0.0.3"])).await;
        assert_eq!(sync.exports()[..2], ["s0 10.0.0.2:8080 critical", "s0 10.0.0.3:8080 passing"], "{typo}");
        assert_eq!(sync.exports().len(), 20, "{typo}");
        assert!(sync.restart(&GOOD).await.is_empty(), "{typo}");
        assert!(sync.is_ready(), "{typo}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_typo_leaves_no_name_to_its_canary_alone() {
    let mut sync = ten_apps().await;
    sync.put(&service("shop/canary", &[("name", "s0")], json!({}))).await;
    sync.put(&slice("shop/canary.a", &["10.1.0.1"])).await;
    assert!(sync.restart(&[GOOD[0], GOOD[1], "-consul-service-prefix=x-"]).await.is_empty());
    assert!(sync.reports(Reason::Held, "10 of 10"));

    sync.restart(&[GOOD[0], "-removal-limit=100%", "-consul-service-prefix=x-"]).await;
    assert_eq!(sync.exports()[..2], ["s0 10.1.0.1:8080 passing", "x-s0 10.0.0.1:8080 passing"]);
}

#[tokio::test(start_paused = true)]
async fn a_typo_makes_no_new_name_while_the_watch_of_services_is_down() {
    let mut sync = ten_apps().await;
    sync.consul.state().faults.insert([127, 0, 0, 1].into(), Fault::Down);
    sync.restart(&[GOOD[0], GOOD[1], "-consul-service-prefix=x-"]).await;
    sync.kubernetes.fail("services", 500);
    sleep(Duration::from_secs(10)).await;
    sync.consul.state().faults.clear();
    sleep(Duration::from_mins(1)).await;
    assert_eq!((old_instances(&sync), sync.exports().len()), (20, 20));

    sync.kubernetes.recover();
    sleep(Duration::from_mins(1)).await;
    assert_eq!((old_instances(&sync), sync.exports().len()), (20, 20));
    assert!(sync.reports(Reason::Held, "10 of 10"));
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_goes_on_holding_a_shared_name_whose_pods_were_all_replaced() {
    let (mut leader, flags) = (ten_apps().await, [GOOD[0], GOOD[1], "-leader-elect", "-consul-service-prefix=x-"]);
    leader.put(&service("shop/canary", &[("name", "s0")], json!({}))).await;
    leader.put(&slice("shop/canary.a", &["10.1.0.1"])).await;
    leader.restart(&flags).await;
    let mut standby = leader.sibling();
    standby.restart(&flags).await;
    leader.crash();
    standby.put(&slice("shop/s0.a", &["10.0.0.3"])).await;
    sleep(Duration::from_mins(1)).await;
    assert_eq!(standby.exports()[..2], ["s0 10.0.0.3:8080 passing", "s0 10.1.0.1:8080 passing"]);
    assert!(standby.reports(Reason::Held, "10 of 10"));
}

#[tokio::test(start_paused = true)]
async fn services_without_pods_are_never_held() {
    let mut sync = ten_apps().await;
    sync.crash();
    (0..8).for_each(|number| sync.kubernetes.put(&slice(&format!("shop/s{number}.a"), &[])));
    sync.restart(&GOOD).await;
    assert_eq!(sync.exports().len(), 4);
    assert!(sync.is_ready());
}

#[tokio::test(start_paused = true)]
async fn services_that_a_standby_saw_being_deleted_are_never_held() {
    let (mut leader, flags) = (ten_apps().await, [GOOD[0], GOOD[1], "-leader-elect"]);
    leader.restart(&flags).await;
    let mut standby = leader.sibling();
    standby.restart(&flags).await;
    leader.crash();
    (0..8).flat_map(app).for_each(|manifest| leader.kubernetes.delete(&manifest));
    sleep(Duration::from_secs(20)).await;
    assert_eq!(standby.exports().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn services_that_the_claimed_cluster_lacks_are_gone_and_another_clusters_are_held() {
    let (mut sync, flags) = (ten_apps().await, [GOOD[0], GOOD[1], "-owner-id=east"]);
    sync.restart(&flags).await;
    restart_without(&mut sync, 6, &flags).await;
    assert_eq!(sync.exports().len(), 8);

    sync.kubernetes = FakeKubernetes::default();
    sync.restart(&flags).await;
    assert_eq!(sync.exports().len(), 8);
    assert!(sync.reports(Reason::Held, "4 of 4"));
}

#[tokio::test(start_paused = true)]
async fn a_hold_names_only_what_its_reader_can_do_and_no_service_in_public() {
    for (flag, can_set_flags) in [("-removal-limit=", false), ("-leader-elect", true)] {
        let mut sync = ten_apps().await;
        sync.restart(&[GOOD[0], flag, "-deny-k8s-namespace=shop"]).await;
        assert!(sync.reports(Reason::Held, "with-pod-flags purge -held"));
        assert_eq!(sync.reports(Reason::Held, "raise -removal-limit"), can_set_flags);
        let public = sync.status.readiness.missing_in_public().concat();
        assert!(public.contains("held"));
        assert!(!public.contains("s0"));
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_purged_under_a_hold_is_not_put_back_and_ends_it() {
    for (typo, new_instances) in [("-deny-k8s-namespace=shop", 0), ("-consul-service-prefix=x-", 18)] {
        let mut sync = ten_apps().await;
        sync.restart(&[GOOD[0], typo]).await;
        // A held name without pods leaves a purge nothing to remove.
        sync.put(&slice("shop/s9.a", &[])).await;
        for (place, instance) in sync.instances().iter().enumerate() {
            assert!(sync.reports(Reason::Held, ""), "{typo}");
            sync.consul.deregister("k8s-sync", text(&instance["ID"]));
            settle().await;
            assert_eq!(old_instances(&sync), 17 - place, "{typo}");
        }
        assert_eq!(sync.exports().len(), new_instances, "{typo}");
        assert!(sync.is_ready(), "{typo}");
    }
}
