//! Instances as people register them: host names, both families, warnings, tags and meta.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::endpoints::{OFF, register, with_instances};
use crate::{
    fakes::{Harness, settle},
    fixtures::{merged, service, slice},
    status::Reason,
};

pub const BOTH: &[&str] = &[OFF, "-import-endpoints", "-import-into-namespace=team", "-token=t"];
/// Longer than the fake resolver's TTL, and than its time-out.
const TTL: Duration = Duration::from_secs(20);

/// `team/use`, which imports `db`. The keys are under `catalog-sync/`.
pub fn declaration(annotations: &[(&str, &str)], changes: Value) -> Value {
    let mut manifest = service("team/use", &[("catalog-sync/import", "db")], changes);
    for (key, value) in annotations {
        manifest["metadata"]["annotations"][format!("catalog-sync/{key}")] = json!(value);
    }
    manifest
}

fn resolve(sync: &Harness, host: &str, addresses: Option<&[&str]>) {
    let addresses = addresses.map(|all| all.iter().map(|one| one.parse().unwrap()).collect());
    sync.consul.state().hosts.insert(host.into(), addresses);
}

async fn two_hosts() -> Harness {
    let mut sync = with_instances(&["db A.example.com. 80", "db b.example.com 81"]);
    resolve(&sync, "a.example.com", Some(&["10.0.0.1", "fd00::1"]));
    resolve(&sync, "b.example.com", Some(&["10.0.0.2"]));
    sync.kubernetes.put(&declaration(&[], json!({})));
    sync.restart(BOTH).await;
    sync
}

#[track_caller]
fn assert_both(sync: &Harness, expected: &[&str]) {
    assert_eq!([sync.endpoints("db"), sync.endpoints("use")], [expected; 2]);
}

#[tokio::test(start_paused = true)]
async fn host_names_become_endpoints_and_follow_their_ttl() {
    let sync = two_hosts().await;
    assert_both(&sync, &["10.0.0.1:80", "10.0.0.2:81", "fd00::1:80"]);
    let writes = sync.kubernetes_writes();
    sleep(TTL).await;
    assert_eq!(sync.kubernetes_writes(), writes);
    resolve(&sync, "a.example.com", Some(&["10.0.0.3", "169.254.169.254"]));
    sleep(TTL).await;
    assert_both(&sync, &["10.0.0.2:81", "10.0.0.3:80"]);
    assert!(sync.reports(Reason::Invalid, "at 169.254.169.254"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_look_up_keeps_its_last_answer_through_a_restart_and_health_goes_on() {
    for answer in [None, Some(&[][..])] {
        let mut sync = two_hosts().await;
        resolve(&sync, "a.example.com", answer);
        let writes = sync.kubernetes_writes();
        sleep(TTL).await;
        assert!(sync.reports(Reason::Degraded, "its last answer stays"));
        sync.restart(BOTH).await;
        sleep(TTL).await;
        assert_eq!(sync.kubernetes_writes(), writes);
        sync.consul.set_health("vm-0", "id", "critical");
        settle().await;
        assert_both(&sync, &["!10.0.0.1:80", "!fd00::1:80", "10.0.0.2:81"]);

        resolve(&sync, "a.example.com", Some(&["10.0.0.4"]));
        sleep(TTL * 2).await;
        assert_both(&sync, &["!10.0.0.4:80", "10.0.0.2:81"]);
        assert!(!sync.reports(Reason::Degraded, "resolve"));
    }
}

#[tokio::test(start_paused = true)]
async fn look_ups_that_hang_delay_no_other_instance() {
    let sync = two_hosts().await;
    for number in 2..200 {
        resolve(&sync, &format!("slow-{number}"), None);
        register(&sync, number, &format!("db slow-{number} 80"));
    }
    sleep(TTL).await;
    resolve(&sync, "c.example.com", Some(&["10.0.0.3"]));
    register(&sync, 0, "db c.example.com 80");
    sync.consul.set_health("vm-1", "id", "critical");
    sleep(Duration::from_millis(50)).await;
    assert_both(&sync, &["!10.0.0.2:81", "10.0.0.3:80"]);
}

#[tokio::test(start_paused = true)]
async fn one_host_name_is_an_alias_only_while_it_passes_and_may_be_called() {
    let mut sync = with_instances(&["db db.example.com 80"]);
    resolve(&sync, "db.example.com", Some(&["10.0.0.1"]));
    sync.restart(BOTH).await;
    for (status, imports, endpoints) in
        [("critical", &[][..], &["!10.0.0.1:80"][..]), ("passing", &["db -> db.example.com"], &[])]
    {
        sync.consul.set_health("vm-0", "id", status);
        settle().await;
        assert_eq!([sync.imports(), sync.endpoints("db")], [imports, endpoints]);
    }
    resolve(&sync, "db.example.com", Some(&["100.100.100.200"]));
    sleep(TTL).await;
    assert_eq!([sync.imports(), sync.endpoints("db")], [[""; 0]; 2]);
    assert!(sync.reports(Reason::Invalid, "metadata service"));
}

#[tokio::test(start_paused = true)]
async fn a_plain_import_stays_one_until_a_host_name_resolves() {
    let mut sync = with_instances(&["db a.example.com 80", "db b.example.com 80"]);
    sync.restart(&[OFF]).await;
    sync.restart(BOTH).await;
    assert_eq!(sync.imports(), ["db -> db.service.consul"]);
    assert!(sync.reports(Reason::Degraded, "don't resolve"));
    resolve(&sync, "b.example.com", Some(&["10.0.0.2"]));
    sleep(TTL * 2).await;
    assert_eq!([sync.imports(), sync.endpoints("db")], [&[][..], &["10.0.0.2:80"]]);
}

#[tokio::test(start_paused = true)]
async fn tagged_addresses_count_as_in_consuls_dns() {
    let at = |address| json!({"Address": address, "Port": 1});
    let wan = json!({"lan_ipv4": at("10.0.0.5"), "wan_ipv4": at("10.0.0.5"), "wan": at("203.0.113.5")});
    let table = [
        ("", json!(null), false, "10.0.0.1 fd00::1"),
        ("db.service.consul.", json!(null), false, "10.0.0.1 fd00::1"),
        ("10.0.0.1", json!(null), false, "10.0.0.1"),
        ("10.0.0.5", json!(null), false, "10.0.0.5"),
        ("fd00::5", json!(null), false, "fd00::5"),
        ("", json!({"lan_ipv6": at("fd00::5")}), false, "10.0.0.1 fd00::5"),
        ("10.0.0.9", json!({"lan_ipv4": at("10.0.0.5"), "lan_ipv6": at("fd00::5")}), false, "10.0.0.5 fd00::5"),
        ("a.example.com", json!({"lan_ipv4": at("10.0.0.5")}), false, "10.0.0.5 fd00::a"),
        ("10.0.0.5", wan.clone(), false, "10.0.0.5"),
        ("203.0.113.5", wan, true, "203.0.113.5"),
        ("", json!(null), true, "2001:db8::1 203.0.113.1"),
    ];
    for (address, tagged, translates, expected) in table {
        let mut sync = with_instances(&[]);
        (sync.consul.state().remote, sync.consul.state().translates_addresses) = (Some("far"), translates);
        resolve(&sync, "a.example.com", Some(&["10.0.0.10", "fd00::a"]));
        let of_node =
            json!({"lan_ipv4": "10.0.0.1", "lan_ipv6": "fd00::1", "wan": "203.0.113.1", "wan_ipv6": "2001:db8::1"});
        let node = json!({"Node": "vm", "Address": "10.0.0.1", "TaggedAddresses": of_node});
        sync.consul.write(&[json!({"Node": {"Verb": "set", "Node": node}})]);
        sync.consul.register("vm", "db", json!({"Address": address, "TaggedAddresses": tagged}));
        sync.kubernetes.put(&declaration(&[("import-datacenter", "far")], json!({})));
        sync.restart(BOTH).await;
        let found: Vec<_> = sync.endpoints("use").iter().map(|one| one[..one.len() - 2].to_owned()).collect();
        assert_eq!(found.join(" "), expected, "{address} {tagged}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_warning_counts_as_the_weight_the_servers_and_the_annotation_say() {
    // The status, the weight during a warning, `only_passing`, the annotation, and whether each import calls it.
    let table = [
        ("warning", 1, None, "no", [true, true]),
        ("warning", 1, Some(false), " On", [true, false]),
        ("warning", 1, Some(true), "false", [false, false]),
        ("warning", 0, None, "false", [false, false]),
        ("passing", 0, Some(true), "true", [true, true]),
        ("maintenance", 1, None, "false", [false, false]),
    ];
    for (speaks_http2, (status, weight, only_passing, asked, expected)) in
        [true, false].into_iter().flat_map(|one| table.map(|row| (one, row)))
    {
        let mut sync = with_instances(&[]);
        (sync.consul.state().speaks_http2, sync.consul.state().only_passing) = (speaks_http2, only_passing);
        sync.consul.register("vm", "db", json!({"Weights": {"Passing": 5, "Warning": weight}}));
        sync.kubernetes.put(&declaration(&[("import-passing", asked)], json!({})));
        sync.restart(BOTH).await;
        assert_eq!(sync.consul.requests_to("/v1/agent/self"), 0);
        let is_ready = || ["db", "use"].map(|service| !sync.endpoints(service)[0].starts_with('!'));
        for (status, expected) in [(status, expected), ("passing", [true; 2])] {
            sync.consul.set_health("vm", "db", status);
            sleep(Duration::from_secs(1)).await;
            assert_eq!(is_ready(), expected, "{status} {weight} {only_passing:?} {asked} {speaks_http2}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_passing_is_followed_through_a_reload_and_kept_when_it_is_denied() {
    let mut sync = with_instances(&["db 10.0.0.1 80"]);
    sync.consul.set_health("vm-0", "id", "warning");
    sync.consul.state().only_passing = Some(false);
    sync.restart(BOTH).await;
    for setting in [Some(true), None] {
        sync.consul.state().only_passing = setting;
        sleep(Duration::from_secs(70)).await;
        assert_eq!(sync.endpoints("db"), ["!10.0.0.1:80"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_needs_every_tag_and_every_pair_and_that_costs_no_query() {
    let mut sync = with_instances(&["db 10.0.0.1 80 eu primary", "db 10.0.0.2 80 eu a,b", "db 10.0.0.3 80 primary"]);
    let meta = json!({"Address": "10.0.0.4", "Port": 80, "Tags": ["eu"], "Meta": {"version": "v2", "tier": "a=b, c"}});
    sync.consul.register("vm-3", "db", meta);
    sync.restart(BOTH).await;
    let table = [
        (&[("import-tag", " EU,\r\nprimary, ")][..], "10.0.0.1:80"),
        (&[("import-tag", r"a\,b")], "10.0.0.2:80"),
        (&[("import-meta", r"Version = V2, tier=a=b\, c"), ("import-tag", "eu")], "10.0.0.4:80"),
        (&[("import-meta", "version=v2"), ("import-tag", "primary")], ""),
    ];
    let reads = sync.consul.requests_to("/v1/health/service/db");
    for (annotations, expected) in table {
        sync.put(&declaration(annotations, json!({}))).await;
        assert_eq!(sync.endpoints("use").join(" "), expected, "{annotations:?}");
    }
    assert!(sync.reports(Reason::Invalid, "has the tag `primary` and the meta `version=v2`"));
    assert_eq!(sync.consul.requests_to("/v1/health/service/db"), reads);

    sync.put(&declaration(table[2].0, json!({}))).await;
    let too_many = "a,".repeat(17);
    for mistake in
        [("import-meta", "version"), ("import-meta", "version="), ("import-passing", "ture"), ("import-tag", &too_many)]
    {
        sync.kubernetes.put(&declaration(&[mistake], json!({})));
        sync.restart(BOTH).await;
        assert!(sync.reports(Reason::Unknown, mistake.0), "{mistake:?}");
        assert_eq!(sync.endpoints("use"), ["10.0.0.4:80"], "{mistake:?}");
    }
    sync.consul.register("vm-3", "db", json!({"Address": "10.0.0.4", "Port": 80, "Tags": ["eu"]}));
    settle().await;
    assert_eq!(sync.endpoints("use"), ["!10.0.0.4:80"]);
}

#[tokio::test(start_paused = true)]
async fn tags_become_labels_and_those_in_use_outlast_a_flood() {
    let mut sync = with_instances(&["db 10.0.0.1 80 Primary traefik.enable=true -x", "db 10.0.0.2 80 v1.2_b"]);
    sync.restart(BOTH).await;
    let tags = |sync: &Harness| {
        let labels = sync.kubernetes.list("services")[0]["metadata"]["labels"].clone();
        let keys = labels.as_object().unwrap().keys().filter_map(|key| key.strip_prefix("tag.catalog-sync/"));
        keys.map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(tags(&sync), ["Primary", "v1.2_b"]);
    let flood: Vec<_> = (0..40).map(|number| format!("a{number}")).collect();
    register(&sync, 0, &format!("db 10.0.0.1 80 {}", flood.join(" ")));
    settle().await;
    assert_eq!((tags(&sync).len(), tags(&sync).pop()), (32, Some("v1.2_b".into())));
    assert!(sync.reports(Reason::Degraded, "only 32 of its instances' tags"));
    sync.restart(&[OFF]).await;
    assert_eq!(tags(&sync), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_slice_that_kubernetes_has_left_is_reported_until_it_goes() {
    let mut sync = with_instances(&["db 10.0.0.1 80"]);
    sync.restart(BOTH).await;
    assert!(!sync.kubernetes.state().requests.iter().any(|request| request.contains("mirroring")));
    sync.put(&declaration(&[], json!({}))).await;
    for (manager, command) in [
        ("endpointslice-controller.k8s.io", "kubectl -n team delete endpointslice use.old"),
        ("endpointslicemirroring-controller.k8s.io", "kubectl -n team delete endpoints use"),
    ] {
        let labels = json!({"metadata": {"labels": {"endpointslice.kubernetes.io/managed-by": manager}}});
        let leftover = merged(slice("team/use.old", &["10.1.0.1"]), labels);
        sync.put(&leftover).await;
        assert!(sync.reports(Reason::Invalid, command), "{:?}", sync.problems());
        sync.delete(&leftover).await;
        assert!(!sync.reports(Reason::Invalid, ""));
    }
}
