//! Lists and watches under throttling, outages and restores, as exports show them.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    fakes::{Backup, Harness, settle},
    fixtures::{ingress, service, slice},
    status::Reason,
};

const SLICE_LISTS: &str = "GET /apis/discovery.k8s.io/v1/endpointslices?&limit=500";
const FLAGS: [&str; 2] = ["-to-k8s=false", "-enable-ingress"];

fn web() -> [Value; 2] {
    [service("shop/web", &[], json!({})), slice("shop/web.a", &["10.0.0.1", "10.0.0.2"])]
}

#[tokio::test(start_paused = true)]
async fn a_throttled_page_is_asked_for_again_after_retry_after() {
    let mut sync = Harness::new();
    let others = (0..1200).map(|number| slice(&format!("other/s{number}.a"), &[]));
    others.chain(web()).for_each(|manifest| sync.kubernetes.put(&manifest));
    let mut refused = None::<Instant>;
    sync.kubernetes.judge(move |request| match refused.take_if(|_| request.contains("continue")) {
        Some(at) => (at.elapsed() < Duration::from_secs(1)).then_some(500),
        None if request.contains("continue") => refused.replace(Instant::now()).or(refused).map(|_| 429),
        None => None,
    });
    sync.restart(&FLAGS).await;
    assert_eq!((sync.exports().len(), sync.kubernetes.requests(SLICE_LISTS)), (2, 5));
    assert!(!sync.reports(Reason::Unavailable, ""));
}

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_after_an_outage_without_a_list() {
    let sync = Harness::with(&FLAGS, &web()).await;
    sync.kubernetes.fail("/", 500);
    assert!(sync.put(&slice("shop/web.a", &["10.0.0.1"])).await.is_empty());
    assert!(sync.reports(Reason::Unavailable, "Kubernetes: the API server, or a proxy before it, answered 500"));
    sync.kubernetes.recover();
    sleep(Duration::from_secs(10)).await;
    assert_eq!((sync.exports().len(), sync.kubernetes.requests(SLICE_LISTS)), (1, 1));
    assert!(sync.is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_too_old_lists_again() {
    let sync = Harness::with(&FLAGS, &web()).await;
    let mut once = true;
    sync.kubernetes
        .judge(move |request| (request.contains("slices?&watch") && std::mem::take(&mut once)).then_some(410));
    settle().await;
    assert_eq!(sync.kubernetes.requests(SLICE_LISTS), 2);
    assert!(sync.is_ready());
}

#[tokio::test(start_paused = true)]
async fn pods_keep_crossing_while_another_watch_is_down() {
    for (failing, across_a_restart) in [("/services", false), ("/ingresses", false), ("/ingresses", true)] {
        let mut sync = Harness::with(&FLAGS, &web()).await;
        sync.kubernetes.fail(failing, 500);
        if across_a_restart {
            sync.start(&FLAGS);
        }
        settle().await;
        assert!(!sync.is_ready());
        sync.put(&slice("shop/web.a", &["!10.0.0.1", "10.0.0.3"])).await;
        assert_eq!(sync.exports(), ["web 10.0.0.1:8080 critical", "web 10.0.0.3:8080 passing"], "{failing}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_ingress_that_cannot_be_listed_keeps_its_instance() {
    let mut sync = Harness::with(&FLAGS, &[&web()[..], &[ingress("shop/a", "web.example", "web")]].concat()).await;
    sync.kubernetes.fail("/ingresses", 500);
    assert!(sync.restart(&FLAGS).await.is_empty());
    assert_eq!(sync.exports(), ["web web.example:80 passing"]);
}

#[tokio::test(start_paused = true)]
async fn a_restored_etcd_is_noticed_at_once_if_the_watch_breaks_and_by_the_next_list_if_not() {
    for watch_breaks in [true, false] {
        let sync = Harness::with(&FLAGS, &web()).await;
        let backup = sync.kubernetes.backup();
        for last in 3..9 {
            sync.put(&slice("shop/web.a", &[&format!("10.0.0.{last}")])).await;
        }
        sync.kubernetes.restore(backup);
        if watch_breaks {
            sync.kubernetes.judge(|_| None);
        }
        sleep(Duration::from_secs(if watch_breaks { 1 } else { 11 * 60 })).await;
        assert_eq!(sync.exports().len(), 2);
        assert_eq!(sync.put(&slice("shop/web.a", &["10.0.0.1"])).await.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_during_a_periodic_list_crosses_at_once_and_is_not_undone() {
    let mut sync = Harness::new();
    let others = (0..600).map(|number| slice(&format!("x/s{number}.a"), &[]));
    others.chain(web()).for_each(|manifest| sync.kubernetes.put(&manifest));
    sync.restart(&FLAGS).await;
    // The list has our slice on its first page, and is held on its second.
    sync.kubernetes.fail("continue", 429);
    while sync.kubernetes.requests(SLICE_LISTS) < 4 {
        settle().await;
    }
    assert_eq!(sync.put(&slice("shop/web.a", &["10.0.0.1"])).await.len(), 1);
    sync.kubernetes.recover();
    sleep(Duration::from_mins(1)).await;
    assert_eq!(sync.history(), [["web 10.0.0.1:8080 passing"]]);
}

#[tokio::test(start_paused = true)]
async fn an_empty_etcd_is_another_cluster_until_the_old_one_is_back() {
    let sync = Harness::with(&FLAGS[..1], &web()).await;
    let backup = sync.kubernetes.backup();

    sync.kubernetes.restore(Backup::default());
    sync.kubernetes.judge(|_| None);
    assert!(sync.written().await.is_empty());
    sync.kubernetes.become_cluster("new");
    assert!(sync.written().await.is_empty());
    sleep(Duration::from_mins(1)).await;
    assert_eq!(sync.exports().len(), 2);
    assert!(sync.reports(Reason::Claimed, "-owner-id=here"));
    assert!(!sync.is_ready());

    sync.kubernetes.restore(backup);
    sync.kubernetes.judge(|_| None);
    assert!(sync.written().await.is_empty());
    assert!(sync.is_ready());
    assert_eq!(sync.put(&slice("shop/web.a", &["10.0.0.1"])).await.len(), 1);
}
