//! How the instances of imports are followed, and what happens when they can't be.

use std::time::Duration;

use tokio::time::sleep;

use super::endpoints::{OFF, ON, importing, register, with_instances};
use crate::{
    fakes::{Fault, Harness, settle},
    status::Reason,
};

const TWO: &[&str] = &["db 10.0.0.1 80", "db 10.0.0.2 80"];
const BOTH: [&str; 2] = ["10.0.0.1:80", "10.0.0.2:80"];

fn many(count: usize) -> Harness {
    let sync = with_instances(&[]);
    for number in 0..count {
        register(&sync, number, &format!("db-{number} 10.0.{}.{} 80", number / 200, number % 200));
    }
    sync
}

fn health_reads(sync: &Harness) -> usize {
    sync.consul.state().requests.iter().filter(|(_, path)| path.starts_with("/v1/health/service/")).count()
}

#[tokio::test(start_paused = true)]
async fn what_acls_hide_stays_whether_or_not_consul_marks_the_reply() {
    for flags in [ON, &ON[..2]] {
        for hidden in ["vm-1", "db"] {
            let mut sync = with_instances(TWO);
            sync.restart(flags).await;
            sync.consul.state().acl.hidden.push(hidden.into());
            sleep(Duration::from_mins(3)).await;
            assert_eq!(sync.endpoints("db"), BOTH, "{flags:?} {hidden}");
            assert!(sync.reports(Reason::Hidden, "default/db"), "{flags:?} {hidden}");

            sync.consul.state().acl.hidden.clear();
            sync.consul.deregister("vm-1", "id");
            settle().await;
            assert_eq!(sync.endpoints("db"), BOTH[..1], "{flags:?} {hidden}");
            assert!(!sync.reports(Reason::Hidden, ""), "{flags:?} {hidden}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_health_of_what_is_still_in_sight_goes_on_crossing() {
    let mut sync = importing(TWO).await;
    sync.consul.state().acl.hidden.push("vm-1".into());
    sync.restart(ON).await;
    sync.consul.set_health("vm-0", "id", "critical");
    settle().await;
    assert_eq!(sync.endpoints("db"), ["!10.0.0.1:80", BOTH[1]]);
}

#[tokio::test(start_paused = true)]
async fn a_restore_is_followed_but_empties_nothing_before_agents_have_had_their_time() {
    let mut sync = with_instances(&["other 10.0.1.1 80", TWO[0]]);
    let snapshot = sync.consul.state().catalog.clone();
    register(&sync, 2, TWO[1]);
    register(&sync, 3, "new 10.0.2.1 80");
    sync.restart(ON).await;
    sync.consul.restore(snapshot);
    sleep(Duration::from_secs(100)).await;
    assert_eq!(sync.endpoints("db"), BOTH[..1]);
    assert_eq!(sync.endpoints("new"), ["10.0.2.1:80"]);
    assert!(sync.reports(Reason::Unknown, "restored from a snapshot that lacks new"));
    sleep(Duration::from_secs(100)).await;
    assert!(sync.endpoints("new").is_empty());
    assert_eq!(sync.kubernetes.list("services").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_restore_is_noticed_though_the_index_has_moved_on_and_a_later_removal_is_not_taken_for_one() {
    for speaks_http2 in [true, false] {
        let mut sync = with_instances(&[TWO[0]]);
        sync.consul.state().speaks_http2 = speaks_http2;
        let snapshot = sync.consul.state().catalog.clone();
        register(&sync, 3, "new 10.0.2.1 80");
        sync.restart(ON).await;
        sync.consul.restore_and_move_on(snapshot).await;
        settle().await;
        assert_eq!(sync.endpoints("new"), ["10.0.2.1:80"], "{speaks_http2}");
        assert!(sync.reports(Reason::Unknown, "restored"), "{speaks_http2}");

        sync.consul.deregister("vm-0", "id");
        settle().await;
        assert!(sync.endpoints("db").is_empty(), "{speaks_http2}");
    }
}

#[tokio::test(start_paused = true)]
async fn without_http2_an_instance_that_comes_or_goes_waits_for_no_sweep_unless_the_uis_list_is_closed() {
    for internal_status in [None, Some(403)] {
        let mut sync = many(1000);
        sync.consul.state().speaks_http2 = false;
        sync.consul.state().internal_status = internal_status;
        register(&sync, 1000, "db-999 10.1.0.1 80");
        sync.restart(ON).await;
        sleep(Duration::from_secs(20)).await;
        let patience = Duration::from_millis(if internal_status.is_some() { 20_000 } else { 50 });
        sync.consul.deregister("vm-999", "id");
        sleep(patience).await;
        assert_eq!(sync.endpoints("db-999"), ["10.1.0.1:80"]);
        register(&sync, 1001, "DB-999 10.1.0.2 80");
        sync.consul.deregister("vm-1000", "id");
        sleep(patience).await;
        assert_eq!(sync.endpoints("db-999"), ["10.1.0.2:80"]);

        register(&sync, 1001, "DB-999 10.1.0.3 80");
        sleep(Duration::from_secs(20)).await;
        assert_eq!(sync.endpoints("db-999"), ["10.1.0.3:80"]);
        let counts = sync.consul.requests_to("/v1/internal/ui/services");
        sleep(Duration::from_mins(2)).await;
        assert!(sync.is_ready() && sync.consul.requests_to("/v1/internal/ui/services") == counts);
    }
}

#[tokio::test(start_paused = true)]
async fn failing_watches_share_one_backoff_and_empty_nothing() {
    let mut sync = many(250);
    sync.restart(ON).await;
    assert_eq!(sync.consul.state().http2_connections, 3);
    let (reads, writes) = (health_reads(&sync), sync.kubernetes_writes());
    sync.consul.state().health_status = Some(500);
    sync.consul.set_health("vm-7", "id", "critical");
    sleep(Duration::from_mins(1)).await;
    assert!(health_reads(&sync) - reads < 30, "{}", health_reads(&sync) - reads);
    assert!(!sync.is_ready());
    assert!(sync.reports(Reason::Unavailable, "instances of imported services"));
    assert_eq!(sync.kubernetes_writes(), writes);

    sync.consul.state().health_status = None;
    sleep(Duration::from_secs(6)).await;
    assert!(sync.is_ready());
    assert_eq!(sync.endpoints("db-7"), ["!10.0.0.7:80"]);
}

#[tokio::test(start_paused = true)]
async fn watches_move_when_their_server_freezes() {
    let mut sync = with_instances(TWO);
    sync.restart(&[ON, &["-addresses=127.0.0.1,127.0.0.2"]].concat()).await;
    let watching = sync.consul.state().requests.iter().rfind(|(_, path)| path.contains("health/service")).unwrap().0;
    sync.consul.state().faults.insert(watching, Fault::Frozen);
    sync.consul.set_health("vm-0", "id", "critical");
    sleep(Duration::from_secs(8)).await;
    assert_eq!(sync.endpoints("db"), ["!10.0.0.1:80", BOTH[1]]);
}

#[tokio::test(start_paused = true)]
async fn watches_that_are_turned_away_give_way_to_polling_for_a_while() {
    for status in [Some(429), Some(504), None] {
        let sync = importing(TWO).await;
        sync.consul.state().health_status = status;
        sync.consul.state().ignores_indexes = status.is_none();
        sync.consul.set_health("vm-0", "id", "passing");
        sleep(Duration::from_secs(20)).await;
        sync.consul.state().health_status = None;
        sync.consul.set_health("vm-0", "id", "critical");
        sleep(Duration::from_secs(10)).await;
        assert_eq!(sync.endpoints("db")[0], "!10.0.0.1:80", "{status:?}");
        assert!(sync.reports(Reason::Degraded, "are polled"), "{status:?}");
        assert!(health_reads(&sync) < 40, "{status:?} {}", health_reads(&sync));
        sync.consul.state().ignores_indexes = false;
        sleep(Duration::from_mins(11)).await;
        assert!(!sync.reports(Reason::Degraded, "are polled"), "{status:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn without_http2_a_flip_reads_one_service_and_idling_reads_few() {
    let mut sync = many(300);
    sync.consul.state().speaks_http2 = false;
    sync.restart(ON).await;
    sleep(Duration::from_secs(5)).await;
    let reads = health_reads(&sync);
    assert!(reads < 330, "the start took {reads} reads");
    sleep(Duration::from_secs(30)).await;
    assert_eq!(health_reads(&sync), reads);

    // The last in a sweep's order.
    sync.consul.set_health("vm-99", "id", "critical");
    sleep(Duration::from_millis(30)).await;
    assert_eq!(sync.endpoints("db-99"), ["!10.0.0.99:80"]);
    register(&sync, 99, "db-99 10.0.7.7 80");
    sleep(Duration::from_secs(10)).await;
    assert_eq!(sync.endpoints("db-99"), ["!10.0.7.7:80"]);
}

#[tokio::test(start_paused = true)]
async fn only_a_leader_with_endpoints_to_import_reads_health() {
    let mut sync = with_instances(TWO);
    sync.restart(&[OFF, "-import-into-namespace=*", "-leader-elect"]).await;
    let mut standby = sync.sibling();
    standby.restart(&[ON, &["-leader-elect"]].concat()).await;
    assert!(standby.is_ready());
    assert_eq!(health_reads(&sync), 0);
    sync.crash();
    sleep(Duration::from_secs(20)).await;
    assert_eq!(sync.endpoints("db"), BOTH);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_has_gone_is_no_longer_read() {
    let sync = importing(&TWO[..1]).await;
    sync.consul.deregister("vm-0", "id");
    sleep(Duration::from_mins(1)).await;
    let reads = health_reads(&sync);
    sleep(Duration::from_mins(30)).await;
    assert_eq!(health_reads(&sync), reads);
    assert!(sync.kubernetes.list("services").is_empty());
}
