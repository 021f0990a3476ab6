//! Upgrades, rollbacks and uninstalls.

use lab::{Consul, ConsulOptions, Folder, eventually, eventually_eq, manifest};
use serde_json::json;

use crate::cluster::{HOME, wait_for_export};
use crate::release::{CHART, Helm, Release};

/// A release of the packaged chart that has exported `web-<namespace>` and imported `db`.
fn synced(helm: Helm, namespace: &'static str, consul: &Consul, packages: &Folder) -> Release {
    let destination = packages.file("");
    let package = ["package", CHART, "--version=1.2.3", "--destination", &destination];
    helm.launch().args(package).run().success();

    let mut release = Release::new(helm, &HOME, namespace)
        .servers(consul)
        .values(&json!({"syncCatalog": {"k8sAllowNamespaces": [namespace]}}));
    release.chart = packages.file("catalog-sync-1.2.3.tgz");
    consul.register("db");
    HOME.serve(namespace, "web");
    let release = release.deploy();
    wait_for_export(consul, &format!("web-{namespace}"));
    HOME.wait_for_import(namespace, "db");
    release
}

#[track_caller]
pub fn assert_nothing_is_left(consul: &Consul, namespace: &str) {
    assert!(consul.nodes().iter().all(|node| node["Node"] != "k8s-sync"));
    assert_eq!(HOME.imports(namespace), [""; 0]);
    assert_eq!(consul.health("db").len(), 1, "Consul's own service stays");
    let own = HOME.kubernetes.get("Service", namespace, "web");
    assert!(own.is_some(), "Kubernetes's own Service stays");
}

fn upgrade_roll_back_and_uninstall(helm: Helm, namespace: &'static str) {
    let (consul, packages) = (Consul::start(ConsulOptions::in_memory()), Folder::new("packages"));
    let release = synced(helm, namespace, &consul, &packages);
    let exported = consul.instances("k8s-sync");

    let mut release = release.values(&json!({"syncCatalog": {"k8sPrefix": "new-"}})).deploy();
    eventually_eq("the imports", || HOME.imports(namespace), ["new-consul", "new-db"]);

    release.run(release.helm(&["rollback", Release::NAME]));
    release.wait_for_rollout();
    eventually_eq("the imports", || HOME.imports(namespace), ["db"]);
    assert_eq!(consul.instances("k8s-sync"), exported, "no export was rewritten");

    let mut release = release.values(&json!({"syncCatalog": {"k8sPrefix": "", "cleanupNodeOnRemoval": true}})).deploy();
    release.run(release.helm(&["uninstall", Release::NAME]));
    release.wait_for_rollout();
    assert_nothing_is_left(&consul, namespace);
    for kind in ["Deployment", "Job", "Role", "RoleBinding", "ServiceAccount"] {
        eventually(&format!("no {kind} is left"), || HOME.kubernetes.list(kind, namespace).is_empty());
    }
}

#[test]
fn helm_3_upgrades_rolls_back_and_cleans_up() {
    upgrade_roll_back_and_uninstall(Helm::V3, "helm3");
}

#[test]
fn helm_4_upgrades_rolls_back_and_cleans_up() {
    upgrade_roll_back_and_uninstall(Helm::V4, "helm4");
}

#[test]
fn a_plain_uninstall_keeps_what_was_synced() {
    let (consul, packages) = (Consul::start(ConsulOptions::in_memory()), Folder::new("packages"));
    let mut release = synced(Helm::V4, "kept", &consul, &packages);

    release.run(release.helm(&["uninstall", Release::NAME]));
    release.wait_for_rollout();

    assert_eq!(consul.health("web-kept").len(), 1);
    assert_eq!(HOME.imports("kept"), ["db"]);
}

#[test]
fn turning_the_sync_off_cleans_up_once() {
    let (consul, packages) = (Consul::start(ConsulOptions::in_memory()), Folder::new("packages"));
    let release = synced(Helm::V3, "disabled", &consul, &packages)
        .values(&json!({"syncCatalog": {"enabled": false, "cleanupNodeOnRemoval": true}}))
        .deploy();
    assert_nothing_is_left(&consul, "disabled");

    // A second Job would find no ServiceAccount, and hold up every later upgrade.
    release.deploy();
}

#[test]
fn a_release_that_holds_the_consul_servers_is_not_upgraded() {
    let release = Release::new(Helm::V4, &HOME, "servers");
    let consul_k8s = Folder::new("consul-k8s");
    consul_k8s.write("Chart.yaml", "{apiVersion: v2, name: consul, version: 1.0.0}");
    consul_k8s.write(
        "templates/server.yaml",
        "{apiVersion: v1, kind: ServiceAccount, metadata: {name: catalog-sync-consul-server}}",
    );
    let install = release.helm(&["install", Release::NAME, &consul_k8s.file("")]);
    install.run().success();

    let refusal = release.upgrade().run();

    assert!(refusal.stderr.contains("under another release name"), "{refusal:?}");
    assert_eq!(release.get("Deployment"), None);
}

#[test]
fn an_install_beside_consul_k8ss_running_sync_says_what_to_turn_off() {
    let release = Release::new(Helm::V3, &HOME, "beside").example("in-cluster");
    let consul_k8s = Folder::new("consul-k8s");
    consul_k8s.write("Chart.yaml", "{apiVersion: v2, name: consul, version: 1.0.0}");
    consul_k8s.write(
        "templates/account.yaml",
        "{apiVersion: v1, kind: ServiceAccount, metadata: {name: consul-sync-catalog, labels: {component: sync-catalog}}}",
    );
    release.helm(&["install", "consul", &consul_k8s.file("")]).run().success();

    let refusal = release.upgrade().run();

    assert!(refusal.stderr.contains("release consul"), "{refusal:?}");
    assert!(refusal.stderr.contains("enabled=false"), "{refusal:?}");
}

#[test]
fn a_namespace_that_is_taken_off_loses_its_slices_and_then_the_rights() {
    let consul = Consul::start(ConsulOptions::in_memory());
    consul.register("db");
    for namespace in ["tenant-a", "tenant-b"] {
        HOME.create_namespace(namespace);
        HOME.kubernetes.create(&manifest::declared_import(namespace, "db", "db"));
    }
    let into = |list: &[&str]| json!({"syncCatalog": {"toConsul": false, "imports": {"intoNamespaces": list}}});
    let slices = || ["tenant-a", "tenant-b"].map(|namespace| HOME.kubernetes.slices_of(namespace, "db").len());
    let roles = || ["tenant-a", "tenant-b"].map(|namespace| HOME.kubernetes.list("Role", namespace).len());
    let release = Release::new(Helm::V3, &HOME, "landlord").servers(&consul);
    let mut release = release.values(&into(&["tenant-a", "tenant-b"])).deploy();
    eventually_eq("the slices", slices, [1, 1]);

    for (list, left) in [(&["tenant-a"][..], [1, 0]), (&[], [0, 0])] {
        release = release.values(&into(list)).deploy();
        eventually_eq("the slices", slices, left);
        release = release.deploy();
        assert_eq!(roles(), left);
    }
}

#[test]
fn the_import_namespace_changes_only_once_no_endpoints_would_stay_behind() {
    let consul = Consul::start(ConsulOptions::in_memory());
    consul.register("db");
    HOME.create_namespace("second-home");
    let imports = |values| json!({"syncCatalog": {"toConsul": false, "imports": values}});
    let release = Release::new(Helm::V4, &HOME, "first-home").servers(&consul);
    let release = release.values(&imports(json!({"endpoints": true}))).deploy();
    eventually_eq("the endpoints", || HOME.kubernetes.endpoints("first-home", "db").len(), 1);

    let moved = imports(json!({"namespace": "second-home", "endpoints": true}));
    let refusal = release.upgrade_with(&moved).run();
    assert!(refusal.stderr.contains("first-home/db has endpoints"), "{refusal:?}");

    let release = release.values(&imports(json!({"endpoints": false}))).deploy();
    let kind = || HOME.kubernetes.get("Service", "first-home", "db").unwrap()["spec"]["type"].clone();
    eventually_eq("the old import's type", kind, "ExternalName");
    let _release = release.values(&moved).deploy();
    eventually_eq("the endpoints", || HOME.kubernetes.endpoints("second-home", "db").len(), 1);
}
