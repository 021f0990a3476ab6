//! What `-import-endpoints` writes.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    fakes::{Harness, settle},
    fixtures::{merged, text},
    status::Reason,
};

pub const OFF: &str = "-to-consul=false";
pub const ON: &[&str] = &[OFF, "-import-endpoints", "-token=t"];

/// Each instance is "NAME ADDRESS PORT TAG...", and has a node of its own, `vm-0` and so on, and the ID `id`.
pub fn with_instances(instances: &[&str]) -> Harness {
    let sync = Harness::new();
    sync.consul.state().speaks_http2 = true;
    for (number, instance) in instances.iter().enumerate() {
        register(&sync, number, instance);
    }
    sync
}

pub fn register(sync: &Harness, number: usize, instance: &str) {
    let words: Vec<_> = instance.split(' ').collect();
    let fields = json!({"ID": "id", "Address": words[1], "Port": words[2].parse::<i64>().unwrap(), "Tags": words[3..]});
    sync.consul.register(&format!("vm-{number}"), words[0], fields);
}

pub async fn importing(instances: &[&str]) -> Harness {
    let mut sync = with_instances(instances);
    sync.restart(ON).await;
    sync
}

fn only(sync: &Harness, plural: &str) -> Value {
    let [object] = sync.kubernetes.list(plural).try_into().unwrap();
    object
}

#[tokio::test(start_paused = true)]
async fn a_flip_is_one_write_however_large_the_service_and_a_restart_is_none() {
    let instances: Vec<_> = (0..250).map(|number| format!("db 10.0.0.{number} 80")).collect();
    let mut sync = importing(&instances.iter().map(String::as_str).collect::<Vec<_>>()).await;
    let sizes = |sync: &Harness| -> Vec<_> {
        sync.kubernetes
            .list("endpointslices")
            .iter()
            .map(|slice| slice["endpoints"].as_array().unwrap().len())
            .collect()
    };
    assert_eq!((sizes(&sync), sync.kubernetes_writes()), (vec![100, 100, 50], 4));

    sync.consul.set_health("vm-7", "id", "critical");
    settle().await;
    sync.consul.set_health("vm-8", "id", "warning");
    sync.consul.deregister("vm-0", "id");
    settle().await;
    sync.restart(ON).await;
    sleep(Duration::from_mins(20)).await;
    assert_eq!((sizes(&sync), sync.kubernetes_writes()), (vec![99, 100, 50], 6));
    assert_eq!(sync.endpoints("db")[..2], ["!10.0.0.7:80", "10.0.0.100:80"]);
}

#[tokio::test(start_paused = true)]
async fn random_changes_always_end_in_step_and_move_no_endpoint() {
    for (seed, speaks_http2) in [(1, true), (2, false)] {
        let (mut sync, mut dice) = (with_instances(&["db 10.0.9.9 80"]), fastrand::Rng::with_seed(seed));
        sync.consul.state().speaks_http2 = speaks_http2;
        sync.restart(ON).await;
        let mut expected = BTreeMap::from([(0, "10.0.9.9:80".to_owned())]);
        let mut homes = BTreeMap::new();
        for _ in 0..150 {
            let (number, port) = (dice.usize(1..12), dice.u8(80..83));
            let (node, address) =
                (format!("vm-{number}"), ["10.0.0.", "fd00::"][number % 2].to_owned() + &number.to_string());
            let (status, mark) = dice.choice([("passing", ""), ("critical", "!")]).unwrap();
            register(&sync, number, &format!("db {address} {port}"));
            sync.consul.set_health(&node, "", status);
            expected.insert(number, format!("{mark}{address}:{port}"));
            if dice.u8(..4) == 0 {
                sync.consul.deregister(&node, "id");
                expected.remove(&number);
            }
            sleep(Duration::from_millis(200)).await;
            let mut lines: Vec<_> = expected.values().cloned().collect();
            lines.sort();
            assert_eq!(sync.endpoints("db"), lines);

            let earlier = std::mem::take(&mut homes);
            for slice in sync.kubernetes.list("endpointslices") {
                for endpoint in slice["endpoints"].as_array().unwrap() {
                    let place = format!("{} {}", endpoint["addresses"], slice["ports"]);
                    assert!(earlier.get(&place).is_none_or(|home| *home == slice["metadata"]["name"]), "{place}");
                    homes.insert(place, slice["metadata"]["name"].clone());
                }
            }
        }
        assert_eq!(sync.status.conditions.list().iter().filter(|one| one.reason == Reason::Fight).count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_instance_harms_only_itself() {
    let sync = importing(&[
        "db 10.0.0.1 80",
        "db 10.0.0.1 80",
        "db 127.0.0.1 80",
        "db 10.0.0.2 70000",
        "db 10.0.0.3 0",
        "db http://db 80",
    ])
    .await;
    sync.consul.set_health("vm-0", "id", "critical");
    settle().await;
    assert_eq!(sync.endpoints("db"), ["10.0.0.1:80", "10.0.0.3:null"]);
    for phrase in ["`127.0.0.1` port 80 (id on vm-2)", "port 70000", "`http://db`"] {
        assert!(sync.reports(Reason::Invalid, phrase), "{phrase}");
    }
    let ports: Vec<_> = sync.kubernetes.list("endpointslices").iter().map(|slice| slice["ports"].clone()).collect();
    assert!(ports.contains(&json!([])), "a port without a number crashes CoreDNS: {ports:?}");
}

#[tokio::test(start_paused = true)]
async fn the_type_follows_the_kind_of_address_in_place() {
    let sync = importing(&["db DB.example.com. 5432"]).await;
    let uid = only(&sync, "services")["metadata"]["uid"].clone();
    assert_eq!(sync.imports(), ["db -> db.example.com"]);
    assert!(!sync.reports(Reason::Invalid, ""));
    register(&sync, 1, "db other.example.com 5432");
    settle().await;
    assert_eq!(sync.imports(), ["db -> db.example.com"], "callers may resolve what we can't");
    assert!(sync.reports(Reason::Degraded, "other.example.com (no such name; left out)"));
    register(&sync, 1, "db 10.0.0.1 5432");
    settle().await;
    assert!(sync.imports().is_empty());
    assert_eq!(sync.endpoints("db"), ["10.0.0.1:5432"]);
    sync.consul.deregister("vm-1", "id");
    settle().await;
    assert_eq!(sync.imports(), ["db -> db.example.com"]);
    assert!(sync.endpoints("db").is_empty());
    assert_eq!(only(&sync, "services")["metadata"]["uid"], uid);
}

#[tokio::test(start_paused = true)]
async fn the_services_port_stays_while_any_instance_has_it() {
    let sync = importing(&["db 10.0.0.1 81", "db 10.0.0.2 81", "db 10.0.0.3 80"]).await;
    for (gone, port) in [("vm-0", 81), ("vm-1", 80)] {
        sync.consul.deregister(gone, "id");
        settle().await;
        assert_eq!(
            only(&sync, "services")["spec"]["ports"],
            json!([{"name": "default", "port": port, "targetPort": port}])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn of_names_that_clash_the_incumbent_wins_and_else_the_one_without_mapping() {
    let mut sync = importing(&["a_b 10.0.0.1 80", "c_d 10.0.0.2 80", "c-d 10.0.0.3 80", "c.d 10.0.0.4 80"]).await;
    register(&sync, 4, "a-b 10.0.0.5 80");
    sync.restart(ON).await;
    assert_eq!([sync.endpoints("a-b"), sync.endpoints("c-d")], [["10.0.0.1:80"], ["10.0.0.3:80"]]);
    for (loser, winner) in [("a-b", "a_b"), ("c_d", "c-d"), ("c.d", "c-d")] {
        let phrase = format!(
            "service {loser}: it is not imported, since Service default/{} is the import of {winner}",
            winner.replace('_', "-")
        );
        assert!(sync.reports(Reason::Taken, &phrase), "{phrase}");
    }

    sync.consul.state().acl.hidden.push("a_b".into());
    sleep(Duration::from_mins(2)).await;
    assert_eq!(sync.endpoints("a-b"), ["10.0.0.1:80"], "a name that is only hidden keeps its import");
    sync.consul.state().acl.hidden.clear();
    sync.consul.deregister("vm-0", "id");
    settle().await;
    assert_eq!(sync.endpoints("a-b"), ["10.0.0.5:80"]);
    assert!(!sync.reports(Reason::Taken, "a-b"));
}

#[tokio::test(start_paused = true)]
async fn switching_off_finishes_even_if_the_right_to_slices_comes_late() {
    let mut sync = with_instances(&["db 10.0.0.1 80", "a_b 10.0.0.2 80"]);
    sync.restart(&[OFF]).await;
    let before = only(&sync, "services");
    assert!(
        sync.kubernetes
            .state()
            .requests
            .iter()
            .filter(|request| request.contains("endpointslices"))
            .all(|request| !request.contains("watch"))
    );
    sync.restart(ON).await;
    let order: Vec<_> =
        sync.kubernetes.state().requests.iter().filter(|line| !line.starts_with("GET")).cloned().collect();
    let place = |start: &str| order.iter().position(|line| line.starts_with(start)).unwrap();
    assert!(place("POST /apis/discovery") < place("PATCH /api/v1"), "it has endpoints before it turns headless");

    sync.kubernetes.fail("endpointslices", 403);
    sync.restart(&[OFF]).await;
    assert_eq!(sync.imports(), ["db -> db.service.consul"]);
    assert!(sync.is_ready());
    assert!(sync.reports(Reason::Unavailable, "endpointslices"));
    sync.kubernetes.recover();
    sync.restart(&[OFF]).await;
    assert!(sync.kubernetes.list("endpointslices").is_empty());
    let version = json!({"metadata": {"resourceVersion": before["metadata"]["resourceVersion"]}});
    assert_eq!(merged(only(&sync, "services"), version), before);
}

#[tokio::test(start_paused = true)]
async fn damage_is_repaired_and_a_takeover_takes_our_slices_away() {
    let sync = importing(&["db 10.0.0.1 80"]).await;
    let edit = json!({"metadata": {"labels": {"team": "a"}}, "ports": [{"name": "default"}], "endpoints": []});
    sync.put(&merged(only(&sync, "endpointslices"), edit)).await;
    assert_eq!(sync.endpoints("db"), ["10.0.0.1:80"]);
    assert_eq!(only(&sync, "endpointslices")["metadata"]["labels"]["team"], "a");

    sync.delete(&only(&sync, "services")).await;
    let owner = &only(&sync, "endpointslices")["metadata"]["ownerReferences"][0];
    assert_eq!(text(&owner["uid"]), only(&sync, "services")["metadata"]["uid"]);

    sync.put(&merged(only(&sync, "services"), json!({"spec": {"selector": {"app": "db"}}}))).await;
    assert!(sync.endpoints("db").is_empty());
    assert!(sync.reports(Reason::Taken, "default/db"));
}

#[tokio::test(start_paused = true)]
async fn a_slice_that_is_refused_holds_back_no_health() {
    let sync = importing(&["db 10.0.0.1 80", "db 10.0.0.2 81"]).await;
    sync.kubernetes.fail("POST", 403);
    register(&sync, 2, "db fd00::1 82");
    settle().await;
    sync.consul.set_health("vm-0", "id", "critical");
    sync.consul.deregister("vm-1", "id");
    sleep(Duration::from_millis(50)).await;
    assert_eq!(sync.endpoints("db"), ["!10.0.0.1:80"]);
    assert!(sync.reports(Reason::Refused, "create its EndpointSlice db-consul-"));
}

#[tokio::test(start_paused = true)]
async fn ranges_bind_endpoints_and_what_host_names_resolve_to_even_while_acls_hide_instances() {
    let mut sync = importing(&["db 10.0.0.1 80", "db 10.9.0.1 80", "web web.example.com 80"]).await;
    sync.consul.state().hosts.insert("web.example.com".into(), Some(vec![[10, 9, 0, 2].into(), [10, 0, 0, 2].into()]));
    sync.consul.state().acl.hidden.push("vm-1".into());
    sync.restart(&[ON, &["-import-deny-cidr=10.9.0.0/16"]].concat()).await;
    assert_eq!(sync.endpoints("db"), ["10.0.0.1:80"]);
    sync.consul.state().acl.hidden.clear();
    sleep(Duration::from_secs(35)).await;
    assert!(sync.reports(Reason::Invalid, "range of -import-deny-cidr"));
    assert!(sync.reports(Reason::Invalid, "`web.example.com` at 10.9.0.2"));
    assert_eq!(sync.endpoints("web"), ["10.0.0.2:80"]);
    assert_eq!(sync.imports(), [""; 0]);

    sync.restart(&[OFF, "-import-deny-cidr=10.9.0.1"]).await;
    assert!(sync.reports(Reason::Degraded, "none are imported"));
}
