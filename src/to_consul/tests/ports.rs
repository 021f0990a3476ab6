//! Which port counts as the first, and Consul's `Ports`.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    fakes::{Harness, settle},
    fixtures::{merged, service, slice, text},
    status::Reason,
};

fn web(annotations: &[(&str, &str)]) -> Value {
    service("shop/web", annotations, json!({}))
}

/// The Service has `http` first.
fn in_hash_order(pods: &[&str]) -> Value {
    merged(slice("shop/web.a", pods), json!({"ports": [{"name": "rpc", "port": 9090}, {"name": "http", "port": 8080}]}))
}

#[tokio::test(start_paused = true)]
async fn the_first_port_is_the_services_and_a_new_one_moves_no_traffic() {
    let only_http = merged(slice("shop/web.a", &["10.0.0.1"]), json!({"ports": [{"name": "http", "port": 8080}]}));
    let sync = Harness::with(&[], &[web(&[]), only_http]).await;
    assert!(sync.put(&in_hash_order(&["10.0.0.1"])).await.is_empty());
    assert!(!sync.reports(Reason::Degraded, "shop/web"));
    assert_eq!(
        Harness::with(&[], &[web(&[]), in_hash_order(&["10.0.0.1"])]).await.exports(),
        ["web 10.0.0.1:8080 passing"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_port_of_the_old_rule_is_kept_for_new_pods_too_until_the_annotation_chooses() {
    // That writes what the old rule wrote.
    let mut sync = Harness::with(&[], &[web(&[("port", "rpc")]), in_hash_order(&["10.0.0.1"])]).await;
    sync.crash();
    sync.kubernetes.put(&web(&[]));
    assert!(sync.restart(&[]).await.is_empty());
    assert!(sync.reports(Reason::Degraded, "service-port"));
    sync.put(&in_hash_order(&["10.0.0.2", "10.0.0.3"])).await;
    assert_eq!(sync.exports(), ["web 10.0.0.2:9090 passing", "web 10.0.0.3:9090 passing"]);

    sync.put(&web(&[("port", "http")])).await;
    assert!(sync.put(&web(&[])).await.is_empty());
    assert!(!sync.reports(Reason::Degraded, "service-port"));
    assert_eq!(sync.exports(), ["web 10.0.0.2:8080 passing", "web 10.0.0.3:8080 passing"]);
}

#[tokio::test(start_paused = true)]
async fn another_services_instances_decide_no_port() {
    let other = [service("blog/web", &[("port", "rpc")], json!({})), slice("blog/web.a", &["10.0.1.1"])];
    let sync = Harness::with(&["-export-share=web"], &[&other[..], &[in_hash_order(&["10.0.0.1"])]].concat()).await;
    sync.put(&web(&[])).await;
    assert_eq!(sync.exports(), ["web 10.0.0.1:8080 passing", "web 10.0.1.1:9090 passing"]);
}

#[tokio::test(start_paused = true)]
async fn a_name_with_ports_keeps_them_without_the_flag_and_no_instance_is_ever_seen_without() {
    let single = |pods| merged(slice("shop/web.a", pods), json!({"ports": [{"name": "http", "port": 8080}]}));
    let mut sync = Harness::with(&["-consul-multiport"], &[web(&[]), single(&["10.0.0.1"])]).await;
    assert!(sync.restart(&[]).await.is_empty());

    let ports = json!([{"Name": "http", "Port": 8080, "Default": true}]);
    for (change, calls) in
        [(single(&["10.0.0.1", "!10.0.0.2"]), 1), (web(&[("tags", "new")]), 2), (single(&["10.0.0.2"]), 1)]
    {
        sync.put(&change).await;
        let written = &sync.consul.state().transactions;
        assert_eq!(written.len(), calls);
        for instance in written.iter().flat_map(|write| write.after.instances()) {
            assert_eq!(instance["Ports"], ports, "{instance}");
            assert!(instance["Checks"][0].is_object(), "{instance}");
        }
    }
}

/// For each instance, whether it has `Ports`.
fn have_ports(sync: &Harness) -> Vec<bool> {
    sync.instances().iter().map(|instance| instance["Ports"].is_array()).collect()
}

fn recorded(sync: &Harness) -> Vec<String> {
    let meta = sync.consul.state().catalog.node_services("k8s-sync")["Node"]["Meta"].clone();
    let pairs = meta.as_object().into_iter().flatten().filter(|(key, _)| key.contains("port"));
    pairs.map(|(_, value)| text(value).into()).collect()
}

/// As Kubernetes writes it for a Service without pods.
fn no_pods() -> Value {
    merged(slice("shop/web.a", &[]), json!({"ports": null}))
}

/// What consul-k8s 1.9 leaves: instances with `Ports`, and no record of ours.
async fn left_with_ports() -> Harness {
    let mut sync = Harness::with(&["-consul-multiport"], &[web(&[]), slice("shop/web.a", &["10.0.0.1"])]).await;
    sync.crash();
    sync.consul.write(&[json!({"Node": {"Verb": "set", "Node": {"Node": "k8s-sync"}}})]);
    sync
}

#[tokio::test(start_paused = true)]
async fn ports_outlast_the_last_pod_and_a_restart_and_go_to_new_names_until_the_flag_is_false() {
    for shards in ["-consul-node-shards=1", "-consul-node-shards=4"] {
        let mut sync = left_with_ports().await;
        sync.kubernetes.put(&no_pods());
        sync.restart(&[shards]).await;
        assert_eq!(have_ports(&sync), [false; 0]);
        assert_eq!(sync.restart(&[shards]).await, [Value::Null; 0]);
        for manifest in
            [slice("shop/web.a", &["10.0.0.2"]), slice("shop/db.a", &["10.0.1.1"]), service("shop/db", &[], json!({}))]
        {
            sync.put(&manifest).await;
        }
        assert_eq!(have_ports(&sync), [true; 2]);

        for flag in ["-consul-multiport=false", ""] {
            sync.restart(&[shards, flag]).await;
            assert_eq!(have_ports(&sync), [false; 2], "{flag}");
            assert_eq!(sync.exports(), ["db 10.0.1.1:8080 passing", "web 10.0.0.2:8080 passing"]);
            assert_eq!(recorded(&sync), [""; 0]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_our_own_instances_bring_ports_into_use_and_then_for_all_names_at_once() {
    let sync = Harness::with(&[], &[web(&[]), slice("shop/web.a", &["10.0.0.1"])]).await;
    let with_ports = |tag| json!({"Port": 0, "Ports": [{"Name": "http", "Port": 80, "Default": true}], "Tags": [tag]});
    sync.consul.register("k8s-sync", "foreign", with_ports("other"));
    assert_eq!(sync.written().await, [Value::Null; 0]);
    sync.consul.register("k8s-sync", "foreign", with_ports("k8s"));
    settle().await;
    assert_eq!(have_ports(&sync), [true]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_record_is_reported_and_holds_up_no_change() {
    let mut sync = left_with_ports().await;
    sync.consul.state().denied.push("catalog-sync-multiport".into());
    sync.restart(&[]).await;
    sync.put(&no_pods()).await;
    sync.put(&slice("shop/web.a", &["10.0.0.2"])).await;
    assert_eq!(have_ports(&sync), [true]);
    assert!(sync.reports(Reason::Refused, "can't be recorded"));

    sync.consul.state().denied.clear();
    sleep(Duration::from_secs(35)).await;
    assert_eq!(recorded(&sync), ["true"]);
    assert!(!sync.reports(Reason::Refused, ""));
}

#[tokio::test(start_paused = true)]
async fn agents_that_do_not_know_ports_are_named_for_as_long_as_ports_are_written() {
    let mut sync = left_with_ports().await;
    sync.consul.state().agents =
        vec![("new", "1.22.0:abc"), ("old-1", "1.21.5:abc"), ("old-2", "1.7.3:"), ("next", "2.0.1:")];
    sync.restart(&[]).await;
    assert!(sync.reports(Reason::Degraded, "port 0: old-1 (1.21.5), old-2 (1.7.3); upgrade"));
    sync.restart(&["-consul-multiport=false"]).await;
    assert!(!sync.reports(Reason::Degraded, "port 0"));
}

/// The pods are on `rpc`, as consul-k8s chose it, and nothing runs.
async fn left_on_the_slices_first_port() -> Harness {
    let mut sync = Harness::with(&[], &[web(&[("port", "rpc")]), in_hash_order(&["10.0.0.1"])]).await;
    sync.crash();
    sync.kubernetes.put(&web(&[]));
    sync
}

#[tokio::test(start_paused = true)]
async fn a_kept_port_outlasts_a_moment_without_pods_whenever_the_daemon_restarts() {
    for flag in ["", "-consul-multiport", "-consul-node-shards=4"] {
        for restarts_after in 0..4 {
            let mut sync = left_on_the_slices_first_port().await;
            sync.restart(&[flag]).await;
            sync.kubernetes.put(&no_pods());
            // A transaction takes 2 ms, so this restarts before, between and after the two writes.
            sleep(Duration::from_millis([0, 3, 5, 60_000][restarts_after])).await;
            sync.restart(&[flag]).await;
            assert_eq!(sync.exports(), [""; 0]);
            sync.put(&in_hash_order(&["10.0.0.2"])).await;
            assert_eq!(sync.exports(), ["web 10.0.0.2:9090 passing"], "{flag} {restarts_after}");
            assert!(recorded(&sync).iter().all(|value| value == "true"), "{flag} {restarts_after}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_last_port_goes_with_its_service_and_the_first_port_is_never_recorded() {
    let mut sync = left_on_the_slices_first_port().await;
    sync.restart(&[]).await;
    sync.put(&no_pods()).await;
    assert_eq!(recorded(&sync), ["9090 default/web"]);
    sync.delete(&web(&[])).await;
    assert_eq!(recorded(&sync), [""; 0]);

    sync.put(&web(&[])).await;
    sync.put(&in_hash_order(&["10.0.0.2"])).await;
    assert_eq!(sync.exports(), ["web 10.0.0.2:8080 passing"]);
    assert_eq!(sync.put(&no_pods()).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_keeps_coming_back_with_ports_is_no_fight() {
    // Shards are only polled, so each change arrives before the last one's index is known.
    let flags = ["-to-k8s=false", "-consul-multiport", "-consul-node-shards=4"];
    let sync = Harness::with(&flags, &[web(&[]), slice("shop/web.a", &["10.0.0.1"])]).await;
    for turn in 0..20 {
        for (pods, expected) in [(&["!10.0.0.2"][..], "critical"), (&["10.0.0.2"], "passing"), (&[], "")] {
            sync.kubernetes.put(&slice("shop/web.a", &[&["10.0.0.1"], pods].concat()));
            sleep(Duration::from_millis(10)).await;
            let health = sync.exports().get(1).map(|line| line.replace("web 10.0.0.2:8080 ", ""));
            assert_eq!(health.unwrap_or_default(), expected, "turn {turn}");
        }
    }
    assert!(!sync.reports(Reason::Fight, ""));
}

#[tokio::test(start_paused = true)]
async fn a_change_of_leader_during_a_registration_is_no_refusal_but_a_lasting_error_is() {
    for (failures, is_refused) in [(1, false), (usize::MAX, true)] {
        let sync = Harness::with(&["-consul-multiport"], &[web(&[])]).await;
        sync.consul.state().failing_registrations = failures;
        sync.kubernetes.put(&slice("shop/web.a", &["10.0.0.1"]));
        sleep(Duration::from_millis(20)).await;
        assert_eq!(sync.reports(Reason::Refused, "leadership lost"), is_refused);
        assert_eq!(sync.exports().is_empty(), is_refused);
    }
}
