//! How little is written, and in which order.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    fakes::Harness,
    fixtures::{service, slice},
};

fn pods(key: &str, prefix: &str, count: usize) -> Value {
    let addresses: Vec<_> = (0..count).map(|number| format!("{prefix}.{number}")).collect();
    slice(key, &addresses.iter().map(String::as_str).collect::<Vec<_>>())
}

async fn web() -> Harness {
    Harness::with(&[], &[service("shop/web", &[], json!({})), slice("shop/web.a", &["10.0.0.1", "10.0.0.2"])]).await
}

#[tokio::test(start_paused = true)]
async fn a_readiness_flip_writes_the_check_alone() {
    let ops = web().await.put(&slice("shop/web.a", &["10.0.0.1", "!10.0.0.2"])).await;
    assert!(matches!(&ops[..], [op] if op["Check"]["Check"]["Status"] == "critical"), "{ops:?}");
}

#[tokio::test(start_paused = true)]
async fn an_idle_hour_writes_nothing_and_looks_alive() {
    let sync = web().await;
    sync.consul.state().transactions.clear();
    sleep(Duration::from_hours(1)).await;
    assert!(sync.history().is_empty());
    assert!(sync.is_ready());
    assert!(sync.status.liveness.stuck().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_swap_over_many_transactions_always_leaves_a_passing_instance() {
    for old_pods_linger in [false, true] {
        let old = pods("shop/web.a", "10.0.0", 30);
        let sync = Harness::with(&[], &[service("shop/web", &[], json!({})), old]).await;
        sync.consul.state().max_ops = Some(8);
        let mut swapped = pods("shop/web.a", "10.0.1", 30);
        let lingering = pods("shop/web.a", "!10.0.0", if old_pods_linger { 30 } else { 0 });
        swapped["endpoints"].as_array_mut().unwrap().extend(lingering["endpoints"].as_array().unwrap().clone());
        sync.put(&swapped).await;
        assert!(sync.history().len() > 8);
        assert!(sync.history().iter().all(|exports| exports.iter().any(|line| line.ends_with("passing"))));
        assert_eq!(sync.exports().len(), if old_pods_linger { 60 } else { 30 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_health_overtakes_a_first_load() {
    let mut sync = web().await;
    sync.crash();
    for number in 0..30 {
        sync.kubernetes.put(&service(&format!("shop/bulk-{number}"), &[], json!({})));
        sync.kubernetes.put(&pods(&format!("shop/bulk-{number}.a"), "10.0.1", 4));
    }
    sync.consul.state().max_ops = Some(8);
    sync.start(&[]);
    while sync.exports().len() == 2 {
        sleep(Duration::from_millis(1)).await;
    }
    sync.put(&slice("shop/web.a", &["10.0.0.1", "!10.0.0.2"])).await;
    let flipped = sync.history().iter().position(|exports| exports.iter().any(|line| line.ends_with("critical")));
    assert!(flipped.unwrap() <= 1, "{flipped:?}");
    assert!(sync.history().len() > 20, "{flipped:?}");
}

#[tokio::test(start_paused = true)]
async fn what_arrives_during_a_write_shares_the_next() {
    let sync = web().await;
    sync.kubernetes.put(&slice("shop/web.a", &["10.0.0.1"]));
    sleep(Duration::from_millis(1)).await;
    for number in 0..10 {
        sync.kubernetes.put(&slice(&format!("shop/web.b{number}"), &[&format!("10.0.1.{number}")]));
    }
    sync.written().await;
    assert_eq!(sync.history().iter().map(Vec::len).collect::<Vec<_>>(), [1, 11]);
}
