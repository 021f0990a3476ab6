//! Upgrades with mistaken values, on top of a release that was given only its servers.

use lab::{Consul, ConsulOptions, Daemon, eventually, eventually_eq};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::release::{Helm, Release};

const NAMESPACE: &str = "mistaken";
const SHOP: &str = "mistaken-shop";

/// Runs `helm upgrade --wait`, which has to fail with a new pod that holds and an old one that leads.
#[track_caller]
fn assert_stalls(release: &mut Release, mistake: &Value, cause: &str) {
    let old: Vec<_> = release.kubelet.daemons().filter(|pod| pod.is_ready()).map(|pod| pod.id()).collect();
    let mut helm = release.upgrade_with(mistake).args(["--wait", "--timeout=5s"]).spawn();
    let holds = |pod: &Daemon| pod.problems("held").iter().any(|problem| problem.contains(cause));
    eventually(&format!("Helm ends, and a new pod says {cause:?}"), || {
        release.kubelet.step();
        let (kept, new): (Vec<_>, Vec<_>) = release.kubelet.daemons().partition(|pod| old.contains(&pod.id()));
        assert!(!new.iter().any(|pod| pod.is_ready() || pod.is_leading()), "{mistake}");
        !helm.is_running() && new.into_iter().any(holds) && kept.into_iter().any(Daemon::is_leading)
    });
    assert!(!helm.wait().success(), "{mistake}");
}

#[test]
fn five_mistakes_stall_their_upgrades_and_remove_nothing() {
    let [consul, empty] = [(); 2].map(|()| Consul::start(ConsulOptions::in_memory()));
    // The defaults export every namespace, so other tests' Services would count.
    let cluster = Box::leak(Box::new(Cluster::start()));
    cluster.create_namespace(SHOP);
    for name in ["a", "b", "c"] {
        cluster.serve(SHOP, name);
        consul.register(&format!("db-{name}"));
    }
    let mut release = Release::new(Helm::V3, cluster, NAMESPACE).servers(&consul).deploy();
    let synced = || (consul.instances("k8s-sync"), cluster.kubernetes.list("Service", NAMESPACE));
    eventually_eq("the numbers of exports and imports", || (synced().0.len(), synced().1.len()), (3, 3));
    let before = synced();

    let prefix = json!({"syncCatalog": {"consulPrefix": "k8s-"}});
    for (mistake, cause) in [
        (json!({"syncCatalog": {"k8sAllowNamespaces": ["shpo", "paay"]}}), "leaves out its namespace"),
        (json!({"syncCatalog": {"k8sServiceSelector": "taem=shop"}}), "-k8s-service-selector"),
        (prefix.clone(), "-consul-service-prefix"),
        (json!({"syncCatalog": {"imports": {"tags": ["pubilc"]}}}), "-import-tag"),
        (json!({"externalServers": {"httpsPort": empty.ports.http, "grpcPort": empty.ports.grpc}}), "another Consul"),
    ] {
        assert_stalls(&mut release, &mistake, cause);
        release = release.deploy();
        assert_eq!(synced(), before, "{mistake}");
    }

    assert_stalls(&mut release, &prefix, "-consul-service-prefix");
    let _release = release.values(&prefix).values(&json!({"syncCatalog": {"removalLimit": "100%"}})).deploy();
    let names = || consul.instances("k8s-sync").iter().map(|one| one["Service"].clone()).collect::<Vec<_>>();
    eventually_eq("the exports", names, ["a", "b", "c"].map(|name| format!("k8s-{name}-{SHOP}")));
}
