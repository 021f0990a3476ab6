//! What a replica says about its own flags, and when a standby is ready.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use crate::{
    fakes::{Fault, Harness, settle},
    fixtures::{service, slice},
    status::Reason,
};

const GOOD: &[&str] = &["-leader-elect", "-removal-limit=30%", "-owner-id=us", "-token=t"];

async fn leader() -> Harness {
    let app =
        |name| [service(&format!("shop/{name}"), &[], json!({})), slice(&format!("shop/{name}.a"), &["10.0.0.1"])];
    Harness::with(GOOD, &["a", "b", "c"].map(app).concat()).await
}

async fn standby(leader: &Harness, flag: &str) -> Harness {
    let mut standby = leader.sibling();
    standby.start(&[GOOD, &[flag]].concat());
    settle().await;
    standby
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_could_not_lead_is_never_ready() {
    let leader = leader().await;
    leader.consul.state().acl.hidden.extend(["denied", "k8s-sync-shard-3", "x-a", "x-b", "x-c"].map(String::from));
    for (flag, reason, phrase) in [
        ("-consul-node-name=denied", Reason::Refused, "node denied"),
        ("-consul-node-shards=4", Reason::Refused, "k8s-sync-shard-3"),
        ("-consul-service-prefix=x-", Reason::Refused, "any of the services"),
        ("-owner-id=them", Reason::Claimed, "claimed by us"),
        ("-allow-k8s-namespace=shpo", Reason::Held, "3 of 3"),
    ] {
        let mut standby = leader.sibling();
        standby.start(&[GOOD, &[flag]].concat());
        for _ in 0..3000 {
            sleep(Duration::from_millis(1)).await;
            assert!(!standby.is_ready(), "{flag}");
        }
        assert!(standby.reports(reason, phrase), "{flag}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_follows_its_rights_and_is_ready_where_consul_will_not_say() {
    let leader = leader().await;
    leader.consul.state().acl.hidden.push("denied".into());
    leader.kubernetes.state().denied_verbs.push("delete");
    let standby = standby(&leader, "-consul-node-name=denied").await;
    assert!(standby.reports(Reason::Refused, "lacks delete on services in default"));
    leader.kubernetes.state().denied_verbs.clear();
    sleep(Duration::from_secs(31)).await;
    assert_eq!(standby.status.readiness.missing().len(), 1);
    for status in [404, 500] {
        leader.consul.state().internal_status = Some(status);
        let fresh = self::standby(&leader, "-consul-node-name=denied").await;
        sleep(Duration::from_mins(1)).await;
        assert!(fresh.is_ready(), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_is_not_ready_leads_only_if_no_other_does() {
    let mut leader = leader().await;
    let bad = standby(&leader, "-consul-service-prefix=x-").await;
    let mut good = standby(&leader, "-log-level=info").await;
    leader.crash();
    sleep(Duration::from_mins(2)).await;
    assert!(good.is_ready());
    assert_eq!(good.exports().len(), 3);
    good.crash();
    sleep(Duration::from_secs(32)).await;
    assert_eq!(bad.kubernetes.list("leases")[0]["spec"]["leaseTransitions"], 2);
    assert_eq!(bad.exports().len(), 3);
    assert!(!bad.is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_mistaken_replica_that_has_come_to_lead_hands_over_once_another_is_ready() {
    for flag in ["-allow-k8s-namespace=shpo", "-owner-id=them"] {
        let mut leader = leader().await;
        let _mistaken = standby(&leader, flag).await;
        leader.crash();
        sleep(Duration::from_mins(1)).await;
        leader.kubernetes.put(&slice("shop/a.a", &["!10.0.0.1"]));
        let good = standby(&leader, "-log-level=info").await;
        sleep(Duration::from_secs(30)).await;
        assert_eq!(good.exports()[0], "a 10.0.0.1:8080 critical", "{flag}");
        sleep(Duration::from_mins(5)).await;
        assert_eq!(good.kubernetes.list("leases")[0]["spec"]["leaseTransitions"], 2, "{flag}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flag_that_matches_nothing_is_reported_until_it_does() {
    let flags = ["-allow-k8s-namespace=shop", "-allow-k8s-namespace=paay", "-k8s-service-selector=taem=shop"];
    let flags = [&flags[..], &["-import-tag=vm", "-import-allow=db*"]].concat();
    let sync = Harness::with(&flags, &[service("shop/web", &[], json!({}))]).await;
    let reported = || ["paay", "`taem=shop`", "`vm`", "`db*`"].map(|word| sync.reports(Reason::Degraded, word));
    assert_eq!(reported(), [true; 4]);
    assert!(sync.is_ready());
    assert!(!sync.reports(Reason::Degraded, "namespace shop"));

    sync.kubernetes.put(&service("paay/web", &[], json!({"metadata": {"labels": {"taem": "shop"}}})));
    sync.consul.register("vm", "db", json!({"Tags": ["vm"]}));
    settle().await;
    assert_eq!(reported(), [false; 4]);
}

#[tokio::test(start_paused = true)]
async fn instances_under_an_earlier_node_or_tag_are_named_and_left_alone() {
    let mut sync = leader().await;
    let flags = |flag| ["-owner-id=us", "-to-k8s=false", "-consul-node-shards=8", flag];
    sync.restart(&flags("-consul-k8s-tag=k8s")).await;
    assert!(!sync.reports(Reason::Stranded, ""));
    sync.restart(&["-owner-id=us", "-consul-node-name=second", "-consul-k8s-tag=it's ours"]).await;
    sync.restart(&["-owner-id=them", "-consul-node-name=theirs"]).await;
    assert!(!sync.reports(Reason::Stranded, ""));

    sync.restart(&flags("-consul-node-name=third")).await;
    assert!(sync.reports(Reason::Stranded, "-consul-node-name=k8s-sync -consul-k8s-tag=k8s -owner-id=us"));
    assert!(sync.reports(Reason::Stranded, r"-consul-node-name=second -consul-k8s-tag='it'\''s ours' -owner-id=us"));
    assert!(!sync.reports(Reason::Stranded, "theirs"));
    assert_eq!(sync.exports().len(), 12);
    assert!(sync.is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_leader_without_consul_hands_over_to_a_standby_that_has_it() {
    for fault in [Fault::Down, Fault::Frozen] {
        let first = leader().await;
        let second = standby(&first, "-addresses=127.0.0.2").await;
        let lease = || first.kubernetes.list("leases")[0]["spec"].clone();
        let (one, two) = ([127, 0, 0, 1].into(), [127, 0, 0, 2].into());
        sleep(Duration::from_mins(1)).await;

        first.consul.state().faults.extend([(one, fault), (two, fault)]);
        sleep(Duration::from_mins(5)).await;
        first.consul.state().faults.clear();
        sleep(Duration::from_mins(1)).await;
        assert_eq!(lease()["leaseTransitions"], 0);
        assert!(first.is_ready());
        assert!(second.is_ready());

        first.consul.state().faults.insert(one, fault);
        first.kubernetes.put(&slice("shop/a.a", &["!10.0.0.1"]));
        sleep(Duration::from_secs(15)).await;
        assert_eq!(second.exports()[0], "a 10.0.0.1:8080 critical");
        sleep(Duration::from_mins(5)).await;
        assert_eq!(lease()["leaseTransitions"], 1);
    }
}
