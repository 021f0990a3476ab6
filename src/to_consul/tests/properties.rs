//! Seeded properties over random histories of a small cluster, in which names and addresses often collide.

use std::{collections::BTreeMap, time::Duration};

use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    fakes::{Harness, settle},
    fixtures::{ingress, merged, node, service, slice, text},
    invariants::seeded,
};

/// Without `-export-share`, whose a name is would depend on the history.
const FLAGS: [&str; 4] = ["-to-k8s=false", "-export-share=*", "-enable-ingress", "-node-port-sync-type=InternalOnly"];

/// An object, whether it is put or deleted, and the milliseconds until the next event. A transaction takes two.
type Event = (Value, bool, u64);

fn manifest() -> impl Strategy<Value = Value> {
    let key = || select(&["shop/web", "shop/db", "blog/web"][..]);
    let annotations = [
        ("name", "web"),
        ("name", "WEB"),
        ("port", "rpc"),
        ("port", "7"),
        ("tags", "a"),
        ("sync", "false"),
        ("catalog-sync/pods-name", "direct"),
    ];
    let services = (
        key(),
        vec(select(annotations.to_vec()), 0..3),
        select(&["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"][..]),
    );
    let services = services.prop_filter("a mistake holds old instances", |(_, annotations, kind)| {
        *kind != "ExternalName" || annotations.is_empty()
    });
    let ports =
        json!([{"name": "http", "port": 80, "nodePort": 30080}, {"name": "rpc", "port": 90, "nodePort": 30090}]);
    let pods = vec(select(&["10.0.0.1", "!10.0.0.1", "10.0.0.2", "!10.0.0.2", "10.0.0.3", "10.0.0.4"][..]), 0..5);
    prop_oneof![
        4 => services.prop_map(move |(key, annotations, kind)| {
            service(key, &annotations, json!({"spec": {"type": kind, "ports": ports}, "status": {"loadBalancer": {"ingress": [{"ip": "10.0.0.1"}]}}}))
        }),
        4 => (key(), 0..2, pods).prop_map(|(key, part, pods)| slice(&format!("{key}.{part}"), &pods)),
        1 => (1..3).prop_map(|last| node("node-a", &[("InternalIP", &format!("192.0.2.{last}"))])),
        1 => (key(), select(&["web", "db"][..])).prop_map(|(key, backend)| ingress(key, "example.com", backend)),
    ]
}

/// Mostly the slices of one Service, whose pods move between them, and which may change their port.
fn history_of_pods() -> impl Strategy<Value = Vec<Event>> {
    let pods = vec(
        (1..9, any::<bool>()).prop_map(|(pod, ready)| format!("{}10.0.0.{pod}", if ready { "" } else { "!" })),
        0..4,
    );
    let slices = (0..4, pods).prop_map(|(part, pods)| {
        slice(&format!("shop/web.{part}"), &pods.iter().map(String::as_str).collect::<Vec<_>>())
    });
    let moved = slices.clone().prop_map(|slice| merged(slice, json!({"ports": [{"name": "http", "port": 8081}]})));
    let events =
        vec((prop_oneof![20 => slices, 2 => moved, 1 => manifest()], prop::bool::weighted(0.9), 0..9u64), 1..40);
    events.prop_map(|events| [vec![(service("shop/web", &[], json!({})), true, 0)], events].concat())
}

fn history() -> impl Strategy<Value = Vec<Event>> {
    vec((manifest(), prop::bool::weighted(0.85), 0..6u64), 1..30)
}

async fn play(sync: &mut Harness, history: &[Event]) {
    play_with(&FLAGS, sync, history).await;
}

async fn play_with(flags: &[&str], sync: &mut Harness, history: &[Event]) {
    sync.restart(flags).await;
    for (manifest, present, pause) in history {
        if *present {
            sync.kubernetes.put(manifest);
        } else {
            sync.kubernetes.delete(manifest);
        }
        sleep(Duration::from_millis(*pause)).await;
    }
    settle().await;
}

fn on_paused_clock(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(test);
}

fn survivors(history: &[Event]) -> Vec<Value> {
    let key = |manifest: &Value| {
        format!("{} {} {}", manifest["kind"], manifest["metadata"]["namespace"], manifest["metadata"]["name"])
    };
    let last: BTreeMap<_, _> =
        history.iter().map(|(manifest, present, _)| (key(manifest), present.then_some(manifest))).collect();
    last.into_values().flatten().cloned().collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, ..seeded() })]

    #[test]
    fn any_history_ends_where_a_fresh_start_does_and_a_restart_writes_nothing(history in history()) {
        on_paused_clock(async {
            let mut sync = Harness::new();
            play(&mut sync, &history).await;
            assert_eq!(sync.exports(), Harness::with(&FLAGS, &survivors(&history)).await.exports());
            assert_eq!(sync.restart(&FLAGS).await, [Value::Null; 0]);
        });
    }

    #[test]
    fn pods_that_move_between_slices_leave_nothing_for_a_restart_to_write(history in history_of_pods(), shards in 1..4) {
        on_paused_clock(async {
            let (mut sync, shards) = (Harness::new(), format!("-consul-node-shards={shards}"));
            let flags = [&FLAGS[..], &[&shards]].concat();
            play_with(&flags, &mut sync, &history).await;
            assert_eq!(sync.restart(&flags).await, [Value::Null; 0]);
        });
    }

    #[test]
    fn nothing_foreign_is_touched(history in history(), squatter in any::<prop::sample::Index>()) {
        on_paused_clock(async {
            let ours = Harness::with(&FLAGS, &survivors(&history)).await.instances();
            let ids: Vec<_> = ours.iter().map(|ours| text(&ours["ID"])).chain(["unrelated"]).collect();
            let mut sync = Harness::new();
            sync.consul.register("k8s-sync", "web", json!({"ID": squatter.get(&ids)}));
            sync.consul.register("k8s-sync", "db", json!({"Tags": ["other-cluster"]}));
            let foreign = sync.instances();
            play(&mut sync, &history).await;
            assert!(foreign.iter().all(|instance| sync.instances().contains(instance)));
        });
    }

    #[test]
    fn changing_the_number_of_shards_leaves_no_gap(history in history(), counts in vec(1..6usize, 1..4)) {
        on_paused_clock(async {
            let mut sync = Harness::with(&FLAGS, &survivors(&history)).await;
            let before = sync.exports();
            sync.consul.state().max_ops = Some(8);
            for count in counts {
                sync.restart(&[&FLAGS[..], &[&format!("-consul-node-shards={count}")]].concat()).await;
                assert!(sync.history().iter().all(|exports| *exports == before));
                let shard = |node: &&Value| text(&node["Node"]).rsplit('-').next().unwrap().parse().unwrap_or(0);
                assert!(sync.consul.state().catalog.nodes().iter().all(|node| count > shard(node)));
            }
        });
    }
}
