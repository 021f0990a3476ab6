//! Each file of deploy/examples installs and syncs.

use std::fs;

use lab::manifest::{self, Manifest};
use lab::{Consul, ConsulOptions, ConsulTls, CoreDns, Folder, Rule, SYNC_POLICY, eventually, eventually_eq};
use serde_json::json;

use crate::cluster::{ABROAD, HOME, wait_for_export};
use crate::release::{Helm, Release};

#[test]
fn external_servers_sync_both_ways_with_one_leader() {
    let consul = Consul::start(ConsulOptions::in_memory());
    consul.register("db");
    consul.register("db-sidecar-proxy");
    let dns = CoreDns::serving_hosts();
    dns.set_hosts(&format!("{} consul.example.com\n", Consul::host(0)));
    let resolver = format!("-resolv-conf={}", dns.resolv_conf("cluster.local"));
    let release = Release::new(Helm::V4, &HOME, "external")
        .example("external-servers")
        .ports(&consul)
        .values(&json!({"syncCatalog": {"extraArgs": [resolver]}}))
        .deploy();
    HOME.serve("external", "web");

    wait_for_export(&consul, "web-external");
    eventually_eq("the imports", || HOME.imports("external"), ["db"]);
    assert_eq!(release.kubelet.daemons().count(), 2);
    assert_eq!(release.leaders(), 1);
    let lease = release.get("Lease").expect("a Lease");
    assert!(lease["spec"]["holderIdentity"].is_string());
    let budget = release.get("PodDisruptionBudget").expect("a budget");
    assert_eq!(budget["spec"]["maxUnavailable"], 1);

    let kube_system = HOME.kubernetes.get("Namespace", "", "kube-system");
    assert_eq!(
        consul.health("web-external")[0]["Node"]["Meta"]["catalog-sync-owner-k8s"],
        kube_system.expect("kube-system")["metadata"]["uid"],
    );

    let nameless = manifest::service("external", "nameless").annotate("service-name", " ");
    HOME.kubernetes.create(&nameless);
    eventually("an Event tells the Service's owner", || {
        let events = HOME.kubernetes.list("Event", "external");
        events.iter().any(|event| event["regarding"]["name"] == "nameless")
    });
    HOME.kubernetes.delete("Service", "external", "nameless");
}

#[test]
fn tls_and_acls_work_from_the_mounted_secrets() {
    let options = ConsulOptions::in_memory().with_acl();
    let consul = Consul::start(options.with_tls(ConsulTls::Mutual));
    consul.register("db");
    let client = consul.authority.issue(&["client.dc1.consul"]);
    let _release = Release::new(Helm::V3, &HOME, "secure")
        .example("tls-acl")
        .servers(&consul)
        .secret("consul-ca", &json!({"tls.crt": consul.authority.pem()}))
        .secret("consul-token", &json!({"token": consul.token(SYNC_POLICY).secret}))
        .secret("consul-client", &json!({"tls.crt": client.cert_pem, "tls.key": client.key_pem}))
        .deploy();
    HOME.serve("secure", "web");

    wait_for_export(&consul, "web-secure");
    HOME.wait_for_import("secure", "db");
}

#[test]
fn import_only_finds_the_servers_in_another_cluster() {
    let consul = Consul::start(ConsulOptions::in_memory());
    consul.register("db");
    let remote = &ABROAD.kubernetes;
    remote.create(&manifest::namespace("consul"));
    let server = manifest::pod("consul", "server-0", &Consul::host(0));
    remote.create(&server.label("app", "consul").label("component", "server"));
    let token = remote.create_account("consul", "finder");
    remote.grant("consul", "finder", Some("consul"), &[Rule::new("", "pods", "list")]);
    let kubeconfig = fs::read_to_string(remote.kubeconfig_for(&token)).expect("a kubeconfig");

    let _release = Release::new(Helm::V4, &HOME, "importer")
        .example("import-only")
        .ports(&consul)
        .secret("consul-cluster", &json!({"kubeconfig": kubeconfig}))
        .deploy();

    HOME.wait_for_import("importer", "consul-db");
    assert!(consul.nodes().iter().all(|node| node["Node"] != "k8s-sync"));
    let cluster_role = HOME.kubernetes.get("ClusterRole", "", "catalog-sync:importer:exports");
    assert_eq!(cluster_role, None);
}

#[test]
fn two_clusters_share_one_consul() {
    let consul = Consul::start(ConsulOptions::in_memory());
    let _releases = [(&HOME, "east"), (&ABROAD, "west")].map(|(cluster, side)| {
        let release =
            Release::new(Helm::V3, cluster, "twins").example(&format!("two-clusters-{side}")).servers(&consul);
        cluster.serve("twins", "both");
        cluster.serve("twins", side);
        release.deploy()
    });

    eventually_eq("one instance from each", || consul.health("both-twins").len(), 2);
    HOME.wait_for_import("twins", "west-twins");
    ABROAD.wait_for_import("twins", "east-twins");
    let heartbeats = || consul.api.try_get("/v1/kv/catalog-sync/heartbeat/?keys").unwrap_or_default();
    let keys = ["east", "west"].map(|side| format!("catalog-sync/heartbeat/k8s-{side}/k8s-{side}"));
    eventually_eq("the heartbeats", heartbeats, json!(keys));
}

#[test]
fn roles_alone_are_enough_to_install_sync_and_clean_up() {
    let consul = Consul::start(ConsulOptions::in_memory());
    consul.register("db");
    let mut release = Release::new(Helm::V4, &HOME, "team").example("roles-only").servers(&consul);
    HOME.create_namespace("shop");
    HOME.create_namespace("billing");
    let token = HOME.kubernetes.create_account("team", "installer");
    for namespace in ["team", "shop", "billing"] {
        let everything = [Rule::new("*", "*", "*")];
        HOME.kubernetes.grant("team", "installer", Some(namespace), &everything);
        HOME.serve(namespace, "web");
    }
    release.kubeconfig = HOME.kubernetes.kubeconfig_for(&token);
    let mut release = release.values(&json!({"syncCatalog": {"cleanupNodeOnRemoval": true}})).deploy();

    wait_for_export(&consul, "web-shop");
    wait_for_export(&consul, "web-billing");
    HOME.wait_for_import("team", "db");
    assert_eq!(consul.instances("k8s-shop").len(), 2);

    release.run(release.helm(&["uninstall", Release::NAME]));
    assert!(consul.instances("k8s-shop").is_empty());
    assert!(HOME.imports("team").is_empty());
}

#[test]
fn endpoints_are_imported_in_both_forms_and_switched_off_without_a_trace() {
    let consul = Consul::start(ConsulOptions::in_memory());
    consul.register("db");
    consul.register_at("outside", "db", "198.18.0.1", 8080, &[]);
    HOME.create_namespace("checkout");
    HOME.kubernetes.create(&manifest::declared_import("checkout", "writer", "db"));
    let release = Release::new(Helm::V4, &HOME, "callable").example("endpoints").servers(&consul).deploy();
    let endpoints = || {
        [("callable", "db"), ("checkout", "writer")].map(|(namespace, name)| HOME.kubernetes.endpoints(namespace, name))
    };
    eventually_eq("the endpoints", endpoints, [["192.0.2.200:8080"]; 2]);
    assert_eq!(HOME.kubernetes.get("ClusterRole", "", "catalog-sync:callable:imports"), None);

    let folder = Folder::new("values");
    let unset = folder.write("unset.yaml", "syncCatalog: {imports: {endpoints: null}, cleanupNodeOnRemoval: true}");
    let release = release.file(unset).deploy();
    let annotations = || HOME.kubernetes.get("Service", "callable", "db").unwrap()["metadata"]["annotations"].clone();
    eventually_eq(
        "the import's annotations",
        annotations,
        json!({"consul.hashicorp.com/service-sync": "false", "catalog-sync/installation": "callable/catalog-sync"}),
    );
    assert_eq!(endpoints().map(|lines| lines.len()), [0, 1]);

    let mut release = release.deploy();
    assert!(!release.get("Role").unwrap()["rules"].to_string().contains("endpointslices"));
    release.run(release.helm(&["uninstall", Release::NAME]));
    assert_eq!(endpoints().map(|lines| lines.len()), [0, 0]);
}
