//! Readiness gates.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    fakes::{Fault, Harness, settle},
    fixtures::{gate_of, gated_pod, ingress, merged, node, service, slice, text},
    status::Reason,
};

const ON: &str = "-readiness-gates";
const POD: &str = "10.1.0.2";
const REGISTERED: &str = "True Registered";
const WAITING: &str = "False WaitingForConsul";

fn web(annotations: &[(&str, &str)], spec: Value) -> Value {
    service("shop/web", annotations, json!({"spec": merged(json!({"selector": {"app": "web"}}), spec)}))
}

/// `web` has one ready pod.
async fn serving(flags: &[&str]) -> Harness {
    Harness::with(&[&[ON], flags].concat(), &[web(&[], json!({})), slice("shop/web.a", &["10.1.0.1"])]).await
}

fn add_to_slice(sync: &Harness) {
    sync.kubernetes.put(&slice("shop/web.a", &["10.1.0.1", &format!("!{POD}")]));
}

fn put_pod(sync: &Harness, are_containers_ready: bool) {
    sync.kubernetes.put(&gated_pod("shop/new", "web", POD, are_containers_ready));
}

fn condition(sync: &Harness) -> Value {
    gate_of(&sync.kubernetes.list("pods")[0])
}

fn gate(sync: &Harness) -> String {
    let condition = condition(sync);
    format!("{} {}", text(&condition["status"]), text(&condition["reason"]))
}

fn set_fault(sync: &Harness, fault: Fault) {
    sync.consul.state().faults.insert([127, 0, 0, 1].into(), fault);
}

fn has_metric(sync: &Harness, line: &str) -> bool {
    sync.status.metrics.render().unwrap().contains(&format!("catalog_sync_{line}\n"))
}

async fn a_moment() {
    sleep(Duration::from_millis(50)).await;
}

#[tokio::test(start_paused = true)]
async fn it_opens_once_the_containers_are_ready_and_consul_has_each_name() {
    let sync = serving(&[]).await;
    sync.kubernetes.put(&web(&[("catalog-sync/pods-name", "web-pods")], json!({})));
    put_pod(&sync, false);
    settle().await;
    assert_eq!(gate(&sync), "False WaitingForContainers");
    put_pod(&sync, true);
    settle().await;
    assert_eq!(condition(&sync)["message"], "It waits, since it is in no EndpointSlice of Service shop/web yet");
    assert!(has_metric(&sync, "gates_waiting 1"));

    sync.consul.state().denied.push("web-pods".into());
    add_to_slice(&sync);
    settle().await;
    assert!(text(&condition(&sync)["message"]).contains("web-pods is not in step: Consul refuses"));
    sync.consul.state().denied.clear();
    sleep(Duration::from_secs(10)).await;
    assert_eq!(gate(&sync), REGISTERED);
    assert!(sync.exports().contains(&format!("web-pods {POD}:8080 critical")));
    assert!(has_metric(&sync, "gates_waiting 0"));
    assert_eq!(sync.kubernetes.list("pods")[0]["status"]["conditions"][0]["type"], "ContainersReady");
}

#[tokio::test(start_paused = true)]
async fn the_usual_way_is_one_write_and_it_is_never_closed() {
    let mut sync = serving(&[]).await;
    put_pod(&sync, true);
    add_to_slice(&sync);
    a_moment().await;
    assert_eq!(gate(&sync), REGISTERED);
    set_fault(&sync, Fault::Down);
    sleep(Duration::from_mins(1)).await;
    sync.restart(&[ON]).await;
    assert_eq!(sync.kubernetes.requests("PATCH /api/v1/namespaces/shop/pods/new/status"), 1);
}

#[tokio::test(start_paused = true)]
async fn with_nothing_to_wait_for_it_opens_at_once_although_consul_is_down() {
    let balancer = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}});
    let table = [
        (web(&[], json!({"selector": {"app": "other"}})), ""),
        (web(&[], json!({"selector": {"app": "web", "track": "stable"}})), ""),
        (web(&[("sync", "false")], json!({})), ""),
        (web(&[], json!({})), "-deny-k8s-namespace=shop"),
        (web(&[], json!({})), "-allow-k8s-namespace=other"),
        (web(&[], json!({})), "-export-deny=web"),
        (web(&[], json!({})), "-enable-ingress"),
        (web(&[("catalog-sync/address", "cluster-ip")], json!({})), ""),
        (merged(web(&[], json!({"type": "LoadBalancer"})), balancer), ""),
    ];
    for (manifest, flag) in table {
        let sync = Harness::with(&[ON, flag], &[manifest.clone(), ingress("shop/web", "example.com", "web")]).await;
        set_fault(&sync, Fault::Down);
        sleep(Duration::from_mins(1)).await;
        put_pod(&sync, false);
        a_moment().await;
        assert_eq!(gate(&sync), "True NothingToWaitFor", "{flag} {manifest}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_port_is_waited_for_unless_the_pod_gets_no_instance() {
    let spec = json!({"type": "NodePort", "ports": [{"name": "http", "port": 80, "nodePort": 30080}]});
    for (kind, expected) in [("ExternalIP", REGISTERED), ("InternalIP", "True NothingToWaitFor")] {
        let manifests = [web(&[], spec.clone()), node("node-a", &[(kind, "192.0.2.1")])];
        let sync = Harness::with(&[ON, "-node-port-sync-type=ExternalOnly"], &manifests).await;
        put_pod(&sync, true);
        settle().await;
        assert_eq!(gate(&sync), WAITING);
        add_to_slice(&sync);
        settle().await;
        assert_eq!(gate(&sync), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn it_stays_shut_while_consul_is_away_although_that_has_the_instance() {
    for fault in [Fault::Down, Fault::Frozen, Fault::NoLeader] {
        let sync = serving(&[]).await;
        add_to_slice(&sync);
        settle().await;
        set_fault(&sync, fault);
        put_pod(&sync, true);
        sleep(Duration::from_mins(1)).await;
        assert_eq!(gate(&sync), WAITING, "{fault:?}");
        sync.consul.state().faults.clear();
        sleep(Duration::from_secs(15)).await;
        assert_eq!(gate(&sync), REGISTERED, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_opens_after_twenty_intervals_with_an_event_also_if_consul_was_never_reached() {
    let mut sync = serving(&[]).await;
    set_fault(&sync, Fault::Down);
    sync.start(&[ON, "-leader-elect"]);
    sync.publish_events();
    put_pod(&sync, true);
    add_to_slice(&sync);
    sleep(Duration::from_secs(595)).await;
    assert_eq!(condition(&sync)["message"], "It waits, since exports are not in step: Consul can't be reached");
    sleep(Duration::from_secs(15)).await;
    assert_eq!(gate(&sync), "True TimedOut");
    let [event] = sync.kubernetes.list("events").try_into().unwrap();
    assert_eq!([&event["reason"], &event["regarding"]["kind"]], ["GateTimedOut", "Pod"]);
    assert!(has_metric(&sync, "gate_timeouts_total 1"));
}

#[tokio::test(start_paused = true)]
async fn an_earlier_leaders_wait_counts_but_a_new_one_tries_first() {
    let mut sync = serving(&[]).await;
    sync.crash();
    let mut pod = gated_pod("shop/new", "web", POD, true);
    let old = json!({"type": "catalog-sync/registered", "status": "False", "reason": "WaitingForConsul", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    pod["status"]["conditions"].as_array_mut().unwrap().push(old);
    sync.kubernetes.put(&pod);
    sync.restart(&[ON]).await;
    assert_eq!(gate(&sync), WAITING);
    sleep(Duration::from_secs(30)).await;
    assert_eq!(gate(&sync), "True TimedOut");
}

#[tokio::test(start_paused = true)]
async fn no_drain_hold_or_foreign_check_keeps_it_shut() {
    for flag in ["", "-consul-service-prefix=x-", "-k8s-service-selector=typo=1"] {
        let mut sync = serving(&[]).await;
        for name in ["a", "b", "c", "d"] {
            sync.kubernetes.put(&service(&format!("shop/{name}"), &[], json!({})));
            sync.put(&slice(&format!("shop/{name}.a"), &["10.1.0.9"])).await;
        }
        sync.consul.register("vm", "web", json!({}));
        sync.consul.set_drain_mark("k8s-sync", "k8s", true);
        sync.consul.set_health("k8s-sync", "", "critical");
        sync.restart(&[ON, flag]).await;
        assert_eq!(sync.reports(Reason::Held, ""), !flag.is_empty());
        put_pod(&sync, true);
        add_to_slice(&sync);
        a_moment().await;
        assert_eq!(condition(&sync)["status"], "True", "{flag}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_mistake_or_anothers_claim_is_named_on_the_pod() {
    let mut sync = serving(&[]).await;
    sync.kubernetes.put(&web(&[("port", "htp")], json!({})));
    put_pod(&sync, true);
    add_to_slice(&sync);
    settle().await;
    assert!(text(&condition(&sync)["message"]).contains("`catalog-sync plan shop/web` says why"));
    sync.restart(&[ON, "-owner-id=another"]).await;
    sync.put(&web(&[], json!({}))).await;
    assert!(text(&condition(&sync)["message"]).contains("it is claimed by"));
    sync.restart(&[ON]).await;
    assert_eq!(gate(&sync), REGISTERED);
}

#[tokio::test(start_paused = true)]
async fn a_refused_write_is_reported_and_tried_again() {
    let sync = serving(&[]).await;
    sync.kubernetes.fail("/status", 403);
    put_pod(&sync, true);
    add_to_slice(&sync);
    sleep(Duration::from_secs(10)).await;
    assert!(sync.reports(Reason::Refused, "grant patch on pods/status"));
    assert!(has_metric(&sync, "gates_waiting 1"));
    sync.kubernetes.recover();
    sleep(Duration::from_secs(30)).await;
    assert_eq!(gate(&sync), REGISTERED);
    assert_eq!(sync.problems(), []);
}

#[tokio::test(start_paused = true)]
async fn only_the_leader_writes_and_only_to_pods_with_both_the_label_and_the_gate() {
    let sync = serving(&["-leader-elect"]).await;
    let mut standby = sync.sibling();
    standby.restart(&[ON, "-leader-elect"]).await;
    let changes = [
        ("open", json!({"metadata": {"labels": {"catalog-sync/gate": "True"}}})),
        ("off", json!({"metadata": {"labels": {"catalog-sync/gate": "false"}}})),
        ("unlabelled", json!({"metadata": {"labels": {"catalog-sync/gate": null}}})),
        ("ungated", json!({"spec": {"readinessGates": []}})),
        ("deleted", json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})),
    ];
    for (name, change) in changes {
        sync.put(&merged(gated_pod(&format!("shop/{name}"), "other", POD, true), change)).await;
    }
    assert_eq!(sync.kubernetes.requests("PATCH /api/v1/namespaces/shop/pods/"), 1);
    assert_eq!(sync.kubernetes.requests("PATCH /api/v1/namespaces/shop/pods/open/"), 1);
}

#[tokio::test(start_paused = true)]
async fn without_the_flag_no_pod_is_read() {
    let sync = Harness::with(&[], &[gated_pod("shop/new", "web", POD, true)]).await;
    assert!(sync.kubernetes.state().requests.iter().all(|request| !request.contains("/pods")));
}
