//! Declared imports with several sources.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::endpoints::{register, with_instances};
use crate::{
    fakes::{Fault, Harness, SiteFault, settle},
    fixtures::service,
    status::Reason,
};

const FLAGS: &[&str] = &["-import-into-namespace=team", "-to-consul=false", "-token=t"];
const PEER: &str = "peer:partner";
const HERE: [&str; 1] = ["10.0.0.1:1"];
const IN_EU2: [&str; 1] = ["10.2.0.1:1"];
const AT_PEER: [&str; 1] = ["10.3.0.1:1"];

pub async fn seconds(count: u64) {
    sleep(Duration::from_secs(count)).await;
}

pub async fn a_moment() {
    sleep(Duration::from_millis(50)).await;
}

fn declaration(sources: &str) -> Value {
    service("team/db", &[("catalog-sync/import", "db"), ("catalog-sync/import-datacenter", sources)], json!({}))
}

fn set_health(sync: &Harness, site: &str, passes: bool) {
    let address = match site {
        "dc1" => return sync.consul.set_health("vm-0", "id", if passes { "passing" } else { "critical" }),
        PEER => "10.3.0.1",
        _ => "10.2.0.1",
    };
    sync.consul.change_site(site, |site| _ = site.instances.insert(("db".into(), address.into()), passes));
}

fn set_fault(sync: &Harness, site: &str, fault: impl Into<Option<SiteFault>>) {
    sync.consul.change_site(site, |site| site.fault = fault.into());
}

/// `db` passes in each of three sites. Nothing runs yet.
fn three_sites(sources: &str) -> Harness {
    let sync = with_instances(&["db 10.0.0.1 1"]);
    set_health(&sync, "eu2", true);
    set_health(&sync, PEER, true);
    sync.kubernetes.put(&declaration(sources));
    sync
}

async fn start(mut sync: Harness) -> Harness {
    sync.start(FLAGS);
    sync.publish_events();
    settle().await;
    sync
}

#[tokio::test(start_paused = true)]
async fn it_fails_over_at_once_and_back_once_the_preferred_source_has_held() {
    let sync = start(three_sites(" DC1,eu2 ,\r\n Peer: Partner, eu2,")).await;
    assert_eq!(sync.endpoints("db"), HERE);
    let writes = sync.kubernetes.requests("PATCH");
    for (site, expected) in [("dc1", IN_EU2), ("eu2", AT_PEER), (PEER, ["!10.0.0.1:1"]), ("", IN_EU2)] {
        set_health(&sync, if site.is_empty() { "eu2" } else { site }, site.is_empty());
        a_moment().await;
        assert_eq!(sync.endpoints("db"), expected);
    }
    for passes in [true, false, true] {
        set_health(&sync, "dc1", passes);
        seconds(9).await;
        assert_eq!(sync.endpoints("db"), IN_EU2);
    }
    seconds(2).await;
    assert_eq!(sync.endpoints("db"), HERE);
    assert_eq!(sync.kubernetes.requests("PATCH") - writes, 5 + 2, "slices, and the condition");
    let expected = [
        "ImportFailedOver: its import now comes from datacenter eu2, since datacenter dc1 has no ready instance",
        "ImportFailedOver: its import now comes from peer partner, since datacenter eu2 has no ready instance",
        "ImportFailedOver: its import now comes from datacenter dc1, since no source has a ready instance",
        "ImportFailedOver: its import now comes from datacenter eu2, since datacenter dc1 has no ready instance",
        "ImportFailedBack: its import now comes from datacenter dc1, since it is preferred to datacenter eu2, and has been ready for 10s",
    ];
    assert_eq!(sync.switches(), expected);
    assert_eq!(sync.problems(), []);
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_source_gives_way_after_a_while_but_never_to_nothing() {
    let faults =
        [(SiteFault::Down, Reason::Unknown), (SiteFault::Frozen, Reason::Unknown), (SiteFault::Hidden, Reason::Hidden)];
    for (is_watched, (fault, reason)) in [true, false].into_iter().flat_map(|mode| faults.map(|one| (mode, one))) {
        let (sync, case) = (three_sites("eu2, dc1"), format!("{fault:?}, watched: {is_watched}"));
        sync.consul.state().speaks_http2 = is_watched;
        let sync = start(sync).await;
        set_fault(&sync, "eu2", fault);
        seconds(9).await;
        assert_eq!(sync.endpoints("db"), IN_EU2, "{case}");
        assert!(sync.reports(reason, "db in datacenter eu2"), "{case}");
        seconds(5).await;
        assert_eq!(sync.endpoints("db"), HERE, "{case}");
        assert!(sync.switches()[0].contains("datacenter eu2 can't be read"), "{case}");

        set_health(&sync, "dc1", false);
        seconds(1).await;
        assert_eq!(sync.endpoints("db"), IN_EU2, "{case}");
        seconds(60).await;
        assert_eq!(sync.endpoints("db"), IN_EU2, "{case}");
        set_health(&sync, "dc1", true);
        seconds(1).await;
        assert_eq!(sync.endpoints("db"), HERE, "{case}");

        set_fault(&sync, "eu2", None);
        seconds(20).await;
        assert_eq!(sync.endpoints("db"), IN_EU2, "{case}");
        assert_eq!(sync.problems(), [], "{case}");
        assert!(sync.is_ready(), "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_gives_way_as_soon_as_its_peering_is_not_active() {
    for (is_watched, fault) in [(true, SiteFault::Down), (false, SiteFault::Down), (true, SiteFault::Terminated)] {
        let sync = three_sites("peer:partner, dc1");
        sync.consul.state().speaks_http2 = is_watched;
        let sync = start(sync).await;
        set_fault(&sync, PEER, fault);
        seconds(2).await;
        assert_eq!(sync.endpoints("db"), HERE, "{fault:?}");
        assert!(sync.reports(Reason::Unknown, "of peer partner can't be read: the peering is"), "{fault:?}");
        set_health(&sync, "dc1", false);
        seconds(1).await;
        assert_eq!(sync.endpoints("db"), AT_PEER, "{fault:?}");

        set_fault(&sync, PEER, None);
        set_health(&sync, PEER, false);
        seconds(3).await;
        assert_eq!(sync.endpoints("db"), ["!10.3.0.1:1"], "{fault:?}");
        assert_eq!(sync.problems(), [], "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_is_polled_by_itself_since_the_lists_ignore_it() {
    let sync = three_sites(PEER);
    sync.consul.state().speaks_http2 = false;
    let sync = start(sync).await;
    sync.consul.state().sites.get_mut(PEER).unwrap().instances.values_mut().for_each(|passes| *passes = false);
    seconds(1).await;
    assert_eq!(sync.endpoints("db"), ["!10.3.0.1:1"]);
}

#[tokio::test(start_paused = true)]
async fn a_peering_that_may_not_be_read_counts_as_active_and_is_reported() {
    let sync = three_sites("peer:partner, dc1");
    set_fault(&sync, PEER, SiteFault::StateDenied);
    let sync = start(sync).await;
    assert_eq!(sync.endpoints("db"), AT_PEER);
    assert!(sync.reports(Reason::Degraded, r#"grant peering = "read""#));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_entry_is_reported_and_changes_nothing_while_health_still_crosses() {
    let table = [
        ("eu2, pear:partner", "or up to 8"),
        ("eu2; dc1", "or up to 8"),
        ("eu2, peer:", "or up to 8"),
        ("a,b,c,d,e,f,g,h,eu2", "or up to 8"),
        ("eu3", "in datacenter eu3 can't be read"),
        ("eu3, eu2", "in datacenter eu3 can't be read"),
        ("peer:partnr", "no such peering"),
        ("peer:partnr, eu2", "no such peering"),
    ];
    for (sources, phrase) in table {
        let sync = start(three_sites("eu2")).await;
        let slices = sync.kubernetes.list("endpointslices");
        sync.put(&declaration(sources)).await;
        seconds(30).await;
        assert!(sync.reports(Reason::Unknown, phrase), "{sources}: {:?}", sync.problems());
        assert_eq!(sync.kubernetes.list("endpointslices"), slices, "{sources}");
        set_health(&sync, "eu2", false);
        a_moment().await;
        assert_eq!(sync.endpoints("db"), ["!10.2.0.1:1"], "{sources}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_hangs_delays_no_other() {
    for (sources, time) in [("dc1, eu2, peer:partner", 1), ("eu2, dc1, peer:partner", 3)] {
        let mut sync = three_sites(sources);
        set_fault(&sync, "eu2", SiteFault::Frozen);
        sync.start(FLAGS);
        seconds(time).await;
        assert_eq!(sync.endpoints("db"), HERE, "{sources}");
        settle().await;
        set_health(&sync, "dc1", false);
        a_moment().await;
        assert_eq!(sync.endpoints("db"), AT_PEER, "{sources}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slower_reply_of_the_preferred_source_still_wins() {
    let mut sync = three_sites("eu2, dc1");
    set_fault(&sync, "eu2", SiteFault::Frozen);
    sync.start(FLAGS);
    seconds(1).await;
    assert!(sync.endpoints("db").is_empty());
    set_fault(&sync, "eu2", None);
    a_moment().await;
    assert_eq!(sync.endpoints("db"), IN_EU2);
}

#[tokio::test(start_paused = true)]
async fn neither_a_restart_nor_an_outage_of_our_own_servers_switches() {
    let mut sync = start(three_sites("eu2, dc1, peer:partner")).await;
    set_fault(&sync, "eu2", SiteFault::Down);
    seconds(20).await;
    assert_eq!(sync.endpoints("db"), HERE);
    let slices = sync.kubernetes.list("endpointslices");
    for fault in [Fault::Down, Fault::Frozen, Fault::NoLeader] {
        sync.consul.state().faults.insert([127, 0, 0, 1].into(), fault);
        sync.consul.write(&[]);
        seconds(90).await;
        sync.consul.state().faults.clear();
        seconds(60).await;
        assert_eq!(sync.kubernetes.list("endpointslices"), slices, "{fault:?}");
    }
    sync.restart(FLAGS).await;
    seconds(30).await;
    assert_eq!(sync.kubernetes.list("endpointslices"), slices);
}

#[tokio::test(start_paused = true)]
async fn a_hold_keeps_a_lost_source_only_until_another_has_a_ready_instance() {
    let sync = three_sites("dc1, eu2");
    set_health(&sync, "eu2", false);
    (1..12).for_each(|number| register(&sync, number, &format!("other-{number} 10.0.1.{number} 1")));
    let sync = start(sync).await;
    let nodes = (0..12).map(|number| json!({"Node": {"Verb": "delete", "Node": {"Node": format!("vm-{number}")}}}));
    sync.consul.write(&nodes.collect::<Vec<_>>());
    settle().await;
    assert!(sync.reports(Reason::Held, ""));
    assert_eq!(sync.endpoints("db"), HERE);
    set_health(&sync, "eu2", true);
    a_moment().await;
    assert_eq!(sync.endpoints("db"), IN_EU2);
}

#[tokio::test(start_paused = true)]
async fn a_source_whose_addresses_may_not_be_used_is_passed_over() {
    let mut sync = three_sites("dc1, eu2");
    sync.restart(&[FLAGS, &["-import-deny-cidr=10.0.0.0/16"]].concat()).await;
    assert_eq!(sync.endpoints("db"), IN_EU2);
}

#[tokio::test(start_paused = true)]
async fn a_single_source_is_never_probed() {
    let sync = start(three_sites("eu2")).await;
    sync.put(&declaration("eu2, dc1")).await;
    let probes = || sync.consul.requests_to("/v1/health/service/catalog-sync-any-name");
    assert!(probes() > 0);
    sync.put(&declaration("eu2")).await;
    let before = probes();
    seconds(60).await;
    assert_eq!(probes(), before);
}
