//! Declared imports beside a selector.

use serde_json::{Value, json};

use super::{
    endpoints::{register, with_instances},
    sources::{a_moment, seconds},
};
use crate::{
    fakes::{FakeKubernetes, Fault, Harness, settle},
    fixtures::{merged, node, service, slice},
    status::Reason,
};

const FLAGS: &[&str] = &["-import-into-namespace=shop", "-token=t"];
const MACHINE: [&str; 1] = ["10.0.0.1:1"];
const WAITING: [&str; 1] = ["~10.0.0.1:1"];
const BELOW: &str = "catalog-sync/import-below";

fn web(annotations: &[(&str, &str)], spec: Value) -> Value {
    let annotations = [&[("catalog-sync/import", "web")], annotations].concat();
    service("shop/web", &annotations, json!({"spec": merged(json!({"selector": {"app": "web"}}), spec)}))
}

fn set_pods(sync: &Harness, pods: &[&str]) {
    sync.kubernetes.put(&slice("shop/web.a", pods));
}

/// `web` runs on a machine, and on these pods.
async fn beside_a_machine(annotations: &[(&str, &str)], pods: &[&str], flags: &[&str]) -> Harness {
    let mut sync = with_instances(&["web 10.0.0.1 1"]);
    set_pods(&sync, pods);
    sync.kubernetes.put(&web(annotations, json!({})));
    sync.start(&[FLAGS, flags].concat());
    sync.publish_events();
    settle().await;
    sync
}

/// Two clusters on one Consul, with a pod each, at 10.1.0.1 and 10.2.0.1.
async fn two_clusters(manifest: impl Fn(u8) -> Value, flags: &[&str]) -> [Harness; 2] {
    let east = with_instances(&[]);
    let kubernetes = FakeKubernetes::default();
    kubernetes.become_cluster("west");
    let west = Harness::between(east.consul.clone(), kubernetes);
    let mut clusters = [east, west];
    for (sync, number) in clusters.iter_mut().zip(1..) {
        sync.kubernetes.put(&node("node-a", &[("ExternalIP", &format!("192.0.2.{number}"))]));
        set_pods(sync, &[&format!("10.{number}.0.1")]);
        sync.kubernetes.put(&manifest(number));
        sync.start(&[FLAGS, flags, &[&format!("-consul-node-name=cluster-{number}")]].concat());
    }
    settle().await;
    clusters
}

fn balancer(number: u8) -> Value {
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": format!("192.0.2.{number}")}]}}});
    merged(web(&[], json!({"type": "LoadBalancer"})), status)
}

#[tokio::test(start_paused = true)]
async fn it_has_the_other_instances_and_is_exported_with_its_pods_alone() {
    let mut sync = beside_a_machine(&[], &["10.1.0.1", "!10.1.0.2"], &[]).await;
    assert_eq!(sync.imported_endpoints("web"), MACHINE);
    let exports = ["web 10.0.0.1:1 unchecked", "web 10.1.0.1:8080 passing", "web 10.1.0.2:8080 critical"];
    assert_eq!(sync.exports(), exports);

    let writes = sync.kubernetes_writes();
    set_pods(&sync, &["10.1.0.3"]);
    settle().await;
    // The pod is replaced while no replica runs, so Consul has a stale export at the start.
    sync.crash();
    set_pods(&sync, &["10.1.0.4"]);
    sync.restart(FLAGS).await;
    assert_eq!(sync.kubernetes_writes(), writes);

    sync.consul.deregister("vm-0", "id");
    settle().await;
    assert!(sync.imported_endpoints("web").is_empty());
    assert_eq!(sync.problems(), []);
}

#[tokio::test(start_paused = true)]
async fn a_stale_export_is_left_out_although_it_can_not_be_removed_or_has_moved() {
    for flags in [&[][..], &["-consul-node-name=new"], &["-consul-k8s-tag=new"], &["-consul-node-shards=4"]] {
        let mut sync = beside_a_machine(&[], &["10.1.0.1"], &["-leader-elect"]).await;
        sync.crash();
        sync.consul.state().acl.may_not_write = vec!["service"];
        set_pods(&sync, &["10.1.0.2"]);
        let writes = sync.kubernetes.requests("PATCH");
        sync.start(&[FLAGS, flags, &["-leader-elect"]].concat());
        seconds(60).await;
        assert!(sync.exports().contains(&"web 10.1.0.1:8080 passing".into()), "{flags:?}");
        assert_eq!(sync.imported_endpoints("web"), MACHINE, "{flags:?}");
        assert_eq!(sync.kubernetes.requests("PATCH"), writes, "{flags:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_pods_of_another_service_under_the_name_are_imported() {
    let sync = beside_a_machine(&[], &["10.1.0.1"], &[]).await;
    sync.kubernetes.put(&slice("shop/canary.a", &["10.1.0.9"]));
    sync.put(&service("shop/canary", &[("name", "web")], json!({}))).await;
    assert_eq!(sync.imported_endpoints("web"), [MACHINE[0], "10.1.0.9:8080"]);
    sync.put(&web(&[("name", "web-old")], json!({}))).await;
    assert_eq!(sync.imported_endpoints("web"), [MACHINE[0], "10.1.0.9:8080"]);
}

#[tokio::test(start_paused = true)]
async fn an_instance_at_its_own_pod_or_its_own_address_is_left_out() {
    let sync = beside_a_machine(&[], &["!10.1.0.1"], &["-to-consul=false"]).await;
    sync.kubernetes.put(&balancer(1));
    for (number, instance) in (1..).zip(["web 10.1.0.1 8080", "web 192.0.2.1 80", "web 10.1.0.1 7000"]) {
        register(&sync, number, instance);
    }
    settle().await;
    assert_eq!(sync.imported_endpoints("web"), [MACHINE[0], "10.1.0.1:7000"]);
}

#[tokio::test(start_paused = true)]
async fn below_so_many_pods_it_serves_at_once_and_waits_again_once_they_have_held() {
    for flags in [&[][..], &["-to-consul=false"], &["-allow-k8s-namespace=other"]] {
        let sync = beside_a_machine(&[(BELOW, " 2\n")], &["10.1.0.1", "10.1.0.2"], flags).await;
        assert_eq!(sync.imported_endpoints("web"), WAITING, "{flags:?}");
        for _ in 0..10 {
            set_pods(&sync, &["10.1.0.1", "!10.1.0.2"]);
            a_moment().await;
            assert_eq!(sync.imported_endpoints("web"), MACHINE, "{flags:?}");
            set_pods(&sync, &["10.1.0.1", "10.1.0.2"]);
            seconds(9).await;
            assert_eq!(sync.imported_endpoints("web"), MACHINE, "{flags:?}");
        }
        seconds(2).await;
        assert_eq!(sync.imported_endpoints("web"), WAITING, "{flags:?}");
        sync.consul.set_health("vm-0", "id", "critical");
        a_moment().await;
        assert_eq!(sync.imported_endpoints("web"), ["!10.0.0.1:1"], "{flags:?}");
        let expected = [
            "ImportFailedOver: calls now go to the servers' own datacenter, since 1 of its own pods is ready, fewer than 2",
            "ImportFailedBack: calls no longer go to the servers' own datacenter, since 2 of its own pods are ready",
        ];
        assert_eq!(sync.switches(), expected, "{flags:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_counts_once_and_only_while_it_is_truly_ready() {
    let sync = beside_a_machine(&[(BELOW, "2")], &["10.1.0.1"], &[]).await;
    sync.put(&merged(slice("shop/web.v6", &["fd00::1"]), json!({"addressType": "IPv6"}))).await;
    let mut published = slice("shop/web.b", &["10.1.0.1", "10.1.0.2"]);
    published["endpoints"][1]["conditions"]["serving"] = false.into();
    sync.put(&published).await;
    seconds(20).await;
    assert_eq!(sync.imported_endpoints("web"), MACHINE);
}

#[tokio::test(start_paused = true)]
async fn a_new_service_gives_kubernetes_a_moment_to_write_its_slice() {
    let mut sync = with_instances(&["web 10.0.0.1 1"]);
    sync.restart(FLAGS).await;
    sync.kubernetes.put(&web(&[(BELOW, "1")], json!({})));
    a_moment().await;
    set_pods(&sync, &["10.1.0.1"]);
    a_moment().await;
    assert_eq!(sync.imported_endpoints("web"), WAITING);
}

#[tokio::test(start_paused = true)]
async fn nothing_keeps_it_from_following_its_pods() {
    type Mishap = fn(&Harness);
    let mishaps: [(&str, Mishap); 4] = [
        ("an outage", |sync| _ = sync.consul.state().faults.insert([127, 0, 0, 1].into(), Fault::Down)),
        ("hidden instances", |sync| sync.consul.state().acl.hidden.push("vm-0".into())),
        ("a mistake", |sync| sync.kubernetes.put(&web(&[(BELOW, "one")], json!({})))),
        ("a hold", |sync| {
            let delete = |number| json!({"Node": {"Verb": "delete", "Node": {"Node": format!("vm-{number}")}}});
            sync.consul.write(&(0..12).map(delete).collect::<Vec<_>>());
        }),
    ];
    for (what, mishap) in mishaps {
        let sync = beside_a_machine(&[(BELOW, "1")], &["10.1.0.1"], &["-to-consul=false"]).await;
        (1..12).for_each(|number| register(&sync, number, &format!("other-{number} 10.0.1.{number} 1")));
        settle().await;
        mishap(&sync);
        seconds(60).await;
        assert_eq!(sync.imported_endpoints("web"), WAITING, "{what}");
        set_pods(&sync, &[]);
        a_moment().await;
        assert_eq!(sync.imported_endpoints("web"), MACHINE, "{what}");
        set_pods(&sync, &["10.1.0.1"]);
        seconds(11).await;
        assert_eq!(sync.imported_endpoints("web"), WAITING, "{what}");
    }
}

#[tokio::test(start_paused = true)]
async fn two_clusters_share_their_pods_and_nothing_echoes() {
    let [east, west] = two_clusters(|_| web(&[], json!({})), &[]).await;
    assert_eq!(east.imported_endpoints("web"), ["10.2.0.1:8080"]);
    assert_eq!(west.imported_endpoints("web"), ["10.1.0.1:8080"]);
    set_pods(&east, &[]);
    settle().await;
    assert_eq!(east.exports(), ["web 10.2.0.1:8080 passing"]);
    assert!(west.imported_endpoints("web").is_empty());
}

#[tokio::test(start_paused = true)]
async fn under_anothers_claim_the_instances_on_our_node_are_not_ours() {
    let [_east, mut west] = two_clusters(|_| web(&[], json!({})), &[]).await;
    west.restart(&[FLAGS, &["-consul-node-name=cluster-1"]].concat()).await;
    assert!(west.reports(Reason::Claimed, ""));
    assert_eq!(west.imported_endpoints("web"), ["10.1.0.1:8080"]);
}

#[tokio::test(start_paused = true)]
async fn another_clusters_front_is_called_only_while_it_has_a_pod_and_we_have_none() {
    let node_port = |_| web(&[], json!({"type": "NodePort", "ports": [{"name": "http", "port": 80, "nodePort": 80}]}));
    for manifest in [balancer as fn(u8) -> Value, node_port] {
        let [east, west] = two_clusters(manifest, &[]).await;
        assert_eq!(east.imported_endpoints("web"), ["~192.0.2.2:80"]);
        set_pods(&east, &["!10.1.0.1"]);
        a_moment().await;
        assert_eq!(east.imported_endpoints("web"), ["192.0.2.2:80"]);
        assert_eq!(west.imported_endpoints("web"), ["!192.0.2.1:80"]);
        set_pods(&west, &["!10.2.0.1"]);
        a_moment().await;
        assert_eq!(east.imported_endpoints("web"), ["!192.0.2.2:80"]);
        set_pods(&east, &["10.1.0.1"]);
        set_pods(&west, &["10.2.0.1"]);
        a_moment().await;
        assert_eq!(east.imported_endpoints("web"), ["~192.0.2.2:80"]);
        assert_eq!(west.imported_endpoints("web"), ["~192.0.2.1:80"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_front_without_a_check_is_never_called() {
    let [east, _west] = two_clusters(balancer, &["-balancer-health=false"]).await;
    set_pods(&east, &[]);
    settle().await;
    assert!(east.imported_endpoints("web").is_empty());
    assert!(east.reports(Reason::Invalid, "could send calls back here"));
}
