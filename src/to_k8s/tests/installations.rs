//! Several installations that import into one cluster.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::endpoints::{OFF, with_instances};
use crate::{
    fakes::{FakeConsul, Harness},
    fixtures::{merged, service},
    status::Reason,
};

const LAPSE: Duration = Duration::from_secs(30);

fn flags(lease: &str) -> [&str; 7] {
    [
        OFF,
        "-import-endpoints",
        "-import-into-namespace=team",
        "-token=t",
        "-leader-elect",
        "-leader-elect-lease-name",
        lease,
    ]
}

/// Each has a Consul of its own, and both have `db`. The first was there first.
async fn two() -> (Harness, Harness) {
    let mut first = with_instances(&["db 10.0.0.1 80", "only-first 10.0.0.2 80"]);
    first.kubernetes.put(&service("team/store", &[("catalog-sync/import", "db")], json!({})));
    first.restart(&flags("first")).await;
    let consul: FakeConsul = with_instances(&["db 10.1.0.1 80", "only-second 10.1.0.2 80"]).consul;
    let mut second = Harness::between(consul, first.kubernetes.clone());
    second.restart(&flags("second")).await;
    (first, second)
}

fn endpoints(sync: &Harness) -> String {
    ["db", "store", "only-first", "only-second"].map(|service| sync.endpoints(service).join(",")).join(" ")
}

#[tokio::test(start_paused = true)]
async fn another_installations_imports_are_foreign_until_its_lease_lapses() {
    let (mut first, second) = two().await;
    let writes = first.kubernetes.state().writes.len();
    first.terminate();
    sleep(Duration::from_secs(5)).await;
    first.restart(&flags("first")).await;
    sleep(LAPSE * 10).await;
    assert_eq!(endpoints(&first), "10.0.0.1:80 10.0.0.1:80 10.0.0.2:80 10.1.0.2:80");
    assert_eq!(first.kubernetes.state().writes.len(), writes);
    assert!(second.reports(Reason::Taken, "default/db is an import of the installation with the Lease default/first"));
    assert!(second.reports(Reason::Taken, "team/store"));

    first.crash();
    sleep(LAPSE).await;
    assert_eq!(endpoints(&first), "10.1.0.1:80 10.1.0.1:80 10.0.0.2:80 10.1.0.2:80");
    assert!(second.reports(Reason::Stranded, "default/only-first"));
    assert!(!second.reports(Reason::Taken, ""));
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_may_not_be_read_leaves_an_import_to_its_users() {
    let (mut first, second) = two().await;
    first.crash();
    second.kubernetes.fail("leases/first", 403);
    sleep(LAPSE).await;
    assert_eq!(endpoints(&first), "10.0.0.1:80 10.1.0.1:80 10.0.0.2:80 10.1.0.2:80");
    assert!(second.reports(Reason::Taken, "kubectl annotate -n default service db catalog-sync/installation-"));
    let mut db = second.kubernetes.list("services").remove(0);
    db["metadata"]["annotations"].as_object_mut().unwrap().remove("catalog-sync/installation");
    second.put(&db).await;
    assert_eq!(second.endpoints("db"), ["10.1.0.1:80"]);
}

#[tokio::test(start_paused = true)]
async fn an_import_without_a_record_gets_one_only_under_an_election() {
    let mut sync = with_instances(&["db 10.0.0.1 80"]);
    let marks = json!({"metadata": {"labels": {"consul": "true"}}, "spec": {"type": "ExternalName", "externalName": "db.service.consul"}});
    sync.kubernetes.put(&merged(service("default/db", &[("sync", "false")], json!({})), marks));
    sync.restart(&[OFF]).await;
    assert_eq!(sync.kubernetes_writes(), 0);
    sync.restart(&[OFF, "-leader-elect"]).await;
    assert_eq!(
        sync.kubernetes.list("services")[0]["metadata"]["annotations"]["catalog-sync/installation"],
        "default/catalog-sync"
    );
}

#[tokio::test(start_paused = true)]
async fn a_declared_import_keeps_its_slice_through_a_change_of_the_write_namespace() {
    let mut sync = with_instances(&["db 10.0.0.1 80"]);
    sync.kubernetes.put(&service("team/store", &[("catalog-sync/import", "db")], json!({})));
    let flags = |namespace| [&flags("first")[..], &["-leader-elect-namespace=default", namespace]].concat();
    let slices = |sync: &Harness| {
        let all = sync.kubernetes.list("endpointslices").into_iter().map(|slice| slice["metadata"].clone());
        let declared = all.filter(|metadata| metadata["namespace"] == "team");
        declared
            .map(|one| (one["uid"].clone(), one["labels"]["catalog-sync/write-namespace"].clone()))
            .collect::<Vec<_>>()
    };
    sync.restart(&flags("-k8s-write-namespace=old")).await;
    let uid = slices(&sync).remove(0).0;
    sync.terminate();
    sleep(Duration::from_secs(5)).await;
    sync.restart(&flags("-k8s-write-namespace=new")).await;
    assert_eq!(slices(&sync), [(uid, json!("new"))]);
    assert!(!sync.reports(Reason::Taken, ""));
}
