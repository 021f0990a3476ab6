//! One Service with several sources: its own pods, other datacenters and peers.

use lab::manifest::{self, Manifest};
use lab::{Consul, ConsulOptions, CoreDns, Daemon, Kubernetes, Product, Rule, SYNC_POLICY};
use lab::{consistently, eventually, eventually_eq, items, lookup, text};
use serde_json::{Value, json};

use crate::datacenters::two_datacenters;
use crate::endpoints::{importer, watching_and_polling};
use crate::scene::{A_WHILE, Scene, assert_mentions, binary};

const NEAR: [&str; 1] = ["198.18.1.1:5432"];
const FAR: [&str; 1] = ["198.18.2.1:5432"];
const OVER: &str = "ImportFailedOver";
const BACK: &str = "ImportFailedBack";

/// Registers `db` on both sides, and declares it with these sources.
fn declare(scene: &Scene, far: &Consul, sources: &str) -> Product {
    scene.consul.register_at("vm", "db", "198.18.1.1", 5432, &[]);
    far.register_at("vm", "db", "198.18.2.1", 5432, &[]);
    let db = manifest::declared_import(&scene.namespace, "writer", "db");
    scene.kubernetes.create(&db.annotate("catalog-sync/import-datacenter", sources));
    importer(scene).flag(format!("-import-into-namespace={}", scene.namespace))
}

/// Each switch has one Event, with this reason and this phrase, and one log line.
#[track_caller]
fn expect_switches(scene: &Scene, daemon: &Daemon, expected: &[(&str, &str)]) {
    let switches = || {
        let mut events = scene.kubernetes.list("Event", &scene.namespace);
        events.retain(|event| text(&event["reason"]).starts_with("ImportFailed"));
        events.sort_by_key(|event| text(&event["eventTime"]).to_owned());
        events
    };
    eventually_eq("the number of Events", || switches().len(), expected.len());
    for (event, (reason, phrase)) in switches().iter().zip(expected) {
        assert_eq!(event["reason"], *reason, "{event}");
        assert_mentions(text(&event["note"]), &[phrase]);
    }
    eventually_eq("the log lines", || daemon.log().matches("its import now comes from").count(), expected.len());
}

/// The lines of `plan` about the sources.
fn sources(product: &Product, scene: &Scene) -> Vec<String> {
    let report = product.run(&["plan", &format!("{}/writer", scene.namespace), "-output=json"]).success().json();
    let line = |one: &Value| format!("{} {} {}", text(&one["source"]), text(&one["state"]), one["healthy"]);
    items(&report["sources"]).iter().map(line).collect()
}

#[test]
fn it_fails_over_to_another_datacenter_and_back() {
    for options in watching_and_polling() {
        let (scene, east) = two_datacenters(&options);
        let product = declare(&scene, &east, "west, east");
        let daemon = product.start_ready();
        scene.expect_endpoints("writer", &NEAR);
        scene.consul.set_health("vm", "vm", "critical");
        scene.expect_endpoints("writer", &FAR);
        assert_eq!(sources(&product, &scene), ["west unused 0", "east serves 1"]);
        assert_mentions(&product.run(&["doctor"]).success().stdout, &["east can be read"]);
        scene.consul.set_health("vm", "vm", "passing");
        scene.expect_endpoints("writer", &NEAR);
        expect_switches(&scene, &daemon, &[(OVER, "datacenter west has no ready instance"), (BACK, "is preferred")]);
    }
}

#[test]
fn a_datacenter_that_hangs_gives_way_but_never_to_nothing() {
    let [options, _] = watching_and_polling();
    let (scene, mut east) = two_datacenters(&options);
    let product = declare(&scene, &east, "east, west");
    let daemon = product.start_ready();
    scene.expect_endpoints("writer", &FAR);
    east.servers[0].freeze();
    scene.expect_endpoints("writer", &NEAR);
    let plan = product.run(&["plan", &format!("{}/writer", scene.namespace)]).success().stdout;
    assert_mentions(&plan, &["unused  datacenter east: can't be read", "serves  datacenter west: 1 of 1 healthy"]);
    scene.consul.set_health("vm", "vm", "critical");
    scene.expect_endpoints("writer", &FAR);
    assert!(daemon.is_ready());

    east.servers[0].thaw();
    east.set_health("vm", "vm", "critical");
    scene.expect_endpoints("writer", &["!198.18.2.1:5432"]);
    eventually_eq("the problems", || daemon.problems("unknown"), [""; 0]);
    expect_switches(&scene, &daemon, &[(OVER, "east can't be read"), (BACK, "west has no ready instance")]);
}

#[test]
fn it_fails_over_to_a_peer_and_back_and_a_dead_peer_gives_way() {
    let (scene, mut partner) = (Scene::with(ConsulOptions::for_peering()), Consul::start(ConsulOptions::for_peering()));
    let stand_in = scene.consul.peer_with(&partner, "partner");
    let product = declare(&scene, &partner, "dc1, peer:partner");
    let product = stand_in.iter().fold(product, |product, proxy| product.through(proxy.port));
    let daemon = product.start_ready();
    scene.expect_endpoints("writer", &NEAR);
    scene.consul.set_health("vm", "vm", "critical");
    scene.expect_endpoints("writer", &FAR);
    assert_eq!(sources(&product, &scene), ["dc1 unused 0", "peer:partner serves 1"]);
    scene.consul.set_health("vm", "vm", "passing");
    scene.expect_endpoints("writer", &NEAR);

    scene.annotate("writer", "catalog-sync/import-datacenter", "peer:partner, dc1");
    scene.expect_endpoints("writer", &FAR);
    partner.servers[0].kill();
    scene.expect_endpoints("writer", &NEAR);
    assert_mentions(&product.run(&["doctor"]).stdout, &["peer partner: the peering is FAILING"]);
    partner.servers[0].restart();
    scene.expect_endpoints("writer", &FAR);
    let expected = [(OVER, "peer partner"), (BACK, "dc1"), (BACK, "peer partner"), (OVER, "FAILING"), (BACK, "peer")];
    expect_switches(&scene, &daemon, &expected);
}

#[test]
fn doctor_prints_the_rights_that_a_peer_takes_and_an_unknown_peer_is_never_the_own_datacenter() {
    let scene = Scene::with(ConsulOptions::for_peering().with_acl());
    let partner = Consul::start(ConsulOptions::for_peering());
    let (stand_in, token) = (scene.consul.peer_with(&partner, "partner"), scene.consul.token(SYNC_POLICY));
    let product = declare(&scene, &partner, "peer:partner").token(&token.secret).flag("-consul-write-interval=2s");
    let product = stand_in.iter().fold(product, |product, proxy| product.through(proxy.port));
    assert_mentions(&product.run(&["doctor"]).stdout, &["its death would go unnoticed", r#"peering = "read""#]);
    let daemon = product.start_ready();
    scene.expect_endpoints("writer", &FAR);
    daemon.wait_for_problem("degraded", r#"grant peering = "read""#);

    let rule = if Consul::has_peering() { r#"peering = "read""# } else { r#"operator = "read""# };
    scene.consul.set_rules(&token, &format!("{SYNC_POLICY}\n{rule}"));
    assert_mentions(&product.run(&["doctor"]).success().stdout, &["peer partner is active, and can be read"]);
    eventually("the problem ends", || daemon.problems("degraded").iter().all(|problem| !problem.contains("peer")));
    let slices = scene.kubernetes.slices_of(&scene.namespace, "writer");
    scene.annotate("writer", "catalog-sync/import-datacenter", "peer:partnr");
    daemon.wait_for_problem("unknown", "no such peering");
    consistently(A_WHILE, "the slices stay", || scene.kubernetes.slices_of(&scene.namespace, "writer") == slices);
}

#[test]
fn coredns_answers_with_the_import_only_while_the_real_controller_shows_too_few_pods() {
    let (kubernetes, consul) = (Kubernetes::start(), Consul::start(ConsulOptions::in_memory()));
    let (_controller, dns) = (kubernetes.start_controllers(&["endpointslice"]), CoreDns::of_cluster(&kubernetes));
    kubernetes.create(&manifest::node("node-a", &[]));
    consul.register_at("vm", "web", "198.18.1.1", 8080, &[]);
    kubernetes.create(&manifest::pod("default", "web-1", "198.18.0.1").label("app", "web"));
    let web = manifest::declared_import("default", "web", "web").annotate("catalog-sync/import-below", "1");
    kubernetes.create(&web.spec(&json!({"clusterIP": "None", "selector": {"app": "web"}})));
    // These are the chart's rights in a namespace that isn't exported.
    let token = kubernetes.create_account("default", "sync");
    let grants = [
        Rule::new("discovery.k8s.io", "endpointslices", "list watch create patch delete"),
        Rule::new("", "services", "list watch"),
    ];
    kubernetes.grant("default", "sync", Some("default"), &grants);
    kubernetes.grant("default", "sync", Some("kube-public"), &grants[1..]);
    let _daemon = Product::new(binary(), &kubernetes.kubeconfig_for(&token), &consul)
        .flags(&["-to-consul=false", "-k8s-write-namespace=kube-public", "-import-into-namespace=default"])
        .start();

    let answers = || lookup(dns.port, "web.default.svc.cluster.local.").unwrap_or_default();
    eventually_eq("the endpoints", || kubernetes.endpoints("default", "web"), ["!198.18.1.1:8080", "198.18.0.1:8080"]);
    eventually_eq("the answers", answers, ["198.18.0.1"]);
    for (is_ready, expected) in [(false, "198.18.1.1"), (true, "198.18.0.1")] {
        kubernetes.patch("Pod", "default", "web-1", &manifest::pod_readiness(is_ready));
        eventually_eq("the answers", answers, [expected]);
    }
}
