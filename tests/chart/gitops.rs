//! A release's whole life from rendered manifests, without Helm's state or hooks.

use lab::{Consul, ConsulOptions, eventually, eventually_eq};
use serde_json::json;

use crate::cluster::{HOME, wait_for_export};
use crate::lifecycle::assert_nothing_is_left;
use crate::release::{Helm, Release};

const NAMESPACE: &str = "gitops";

fn apply(release: Release) -> Release {
    release.kubectl(&["apply", "--server-side", "--filename=-"]).input(&release.template()).run().success();
    release
}

#[test]
fn manifests_alone_install_upgrade_purge_and_remove() {
    let consul = Consul::start(ConsulOptions::in_memory());
    let values = json!({"syncCatalog": {"k8sAllowNamespaces": [NAMESPACE], "cleanupNodeOnRemoval": true}});
    let release = Release::new(Helm::V3, &HOME, NAMESPACE).servers(&consul).values(&values);
    consul.register("db");
    HOME.serve(NAMESPACE, "web");
    let manifests = release.template();
    assert!(!manifests.contains("kind: Job") && manifests.contains("cleanupNodeOnRemoval does nothing"), "{manifests}");
    let mut release = apply(release);
    release.wait_for_rollout();
    wait_for_export(&consul, "web-gitops");

    let exported = consul.instances("k8s-sync");
    let mut release = apply(release.values(&json!({"syncCatalog": {"k8sPrefix": "vm-"}})));
    release.wait_for_rollout();
    eventually_eq("the imports", || HOME.imports(NAMESPACE), ["vm-consul", "vm-db"]);
    assert_eq!(consul.instances("k8s-sync"), exported, "no export was rewritten");

    // A second apply makes no second Job, and one with other values does, since a Job can't be changed.
    for (jobs, log_level) in [(1, "info"), (1, "info"), (2, "debug")] {
        release = apply(release.values(&json!({"syncCatalog": {"purge": true, "logLevel": log_level}})));
        let succeeded = || {
            release.kubelet.step();
            HOME.kubernetes.list("Job", NAMESPACE).iter().map(|job| job["status"]["succeeded"] == 1).collect::<Vec<_>>()
        };
        eventually_eq("which Jobs have succeeded", succeeded, vec![true; jobs]);
        assert_nothing_is_left(&consul, NAMESPACE);
    }

    let kinds = "deployments,jobs,poddisruptionbudgets,serviceaccounts,roles,rolebindings";
    release.kubectl(&["delete", "--filename=-"]).input(&release.template()).run().success();
    eventually("only the first Job is left", || {
        release.kubectl(&["get", kinds, "--namespace", NAMESPACE, "--output=name"]).run().stdout.lines().count() == 1
    });
    assert_eq!(HOME.kubernetes.get("ClusterRole", "", "catalog-sync:gitops:exports"), None);
}
