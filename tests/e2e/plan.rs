//! The `plan` command.

use std::collections::BTreeSet;

use lab::manifest::{self, Manifest};
use lab::stand_in::FaultyProxy;
use lab::{Daemon, Product, eventually_eq, free_port, items, text};
use serde_json::{Value, json};

use crate::random_cluster::RandomCluster;
use crate::scene::{Scene, Versions, assert_mentions, new_namespace, sorted};

fn describe(change: &Value) -> String {
    ["side", "action", "name", "id"].map(|key| text(&change[key])).join(" ")
}

fn logged_changes(daemon: &Daemon) -> Vec<String> {
    let log = daemon.log();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    sorted(lines.filter(|line| line["action"].is_string()).map(|change| describe(&change)))
}

fn differences<'a>(before: &'a Versions, after: &'a Versions) -> BTreeSet<&'a str> {
    let keys = before.keys().chain(after.keys());
    keys.filter(|&key| before.get(key) != after.get(key)).map(String::as_str).collect()
}

fn assert_plan_comes_true(scene: &Scene, product: &Product) {
    let before = scene.versions();
    let output = product.run(&["plan", "-output=json", "-detailed-exitcode"]);
    assert_eq!(output.code, Some(3), "{output:?}");
    assert_eq!(scene.versions(), before, "plan writes nothing");
    let plan = output.json();
    let changes = items(&plan["changes"]);
    let planned = sorted(changes.iter().map(describe));

    let mut daemon = product.clone().flag("-log-json").start_ready();
    eventually_eq("what the daemon writes", || logged_changes(&daemon), planned.clone());
    let second = product.run(&["plan", "-output=json", "-detailed-exitcode"]).success();
    assert_eq!(second.json()["changes"], json!([]));
    daemon.stop();
    assert_eq!(logged_changes(&daemon), planned);

    let ids = changes.iter().map(|change| text(&change["id"])).filter(|id| !id.starts_with("node/"));
    assert_eq!(differences(&before, &scene.versions()), ids.collect(), "what really changed");
}

#[test]
fn a_plan_lists_exactly_what_the_daemon_then_writes() {
    for seed in 1..=3 {
        let scene = Scene::new();
        let mut cluster = RandomCluster::new(&scene, seed);
        for round in 1..=3 {
            println!("seed {seed}, round {round}");
            cluster.stir();
            assert_plan_comes_true(&scene, &scene.product().flag("-removal-limit=100%").flags(&cluster.flags()));
        }
    }
}

#[test]
fn the_text_is_a_plain_diff_that_ends_in_a_count() {
    let scene = Scene::new();
    let daemon = scene.start(&[]);
    scene.sync_both_ways();
    drop(daemon);
    scene.annotate("web-1", "service-port", "4141");
    scene.consul.deregister("db-1");
    scene.add("fresh", &["198.18.0.1"]);

    let proxy = FaultyProxy::before(&scene.consul);
    let report = scene.product().through(proxy.port).run(&["plan"]).success().stdout;
    for (sign, name) in [('+', "fresh"), ('~', "web-1"), ('-', "db-1")] {
        assert!(report.lines().any(|line| line.trim_start().starts_with(sign) && line.contains(name)), "{report}");
    }
    assert_mentions(&report, &["8080", "4141"]);
    assert_mentions(report.trim_end().lines().last().unwrap(), &["1 to create", "1 to remove"]);
    assert!(!report.contains('\x1b'), "colour without a terminal");
    assert_eq!(proxy.writes().len(), 0);
}

#[test]
fn one_service_is_shown_with_its_instances_and_their_health() {
    let scene = Scene::new();
    scene.add_service(&scene.service("web").annotate("service-name", "storefront"), &[]);
    scene.set_pods("web", &[("198.18.0.1", true), ("198.18.0.2", false)]);
    scene.add("other", &["198.18.0.3"]);
    for subject in [&format!("{}/web", scene.namespace), "storefront"] {
        let answer = scene.product().run(&["plan", "-output=json", subject]).success().json();
        let line = |instance: &Value| {
            format!(
                "{} {}:{} {}",
                text(&instance["name"]),
                text(&instance["address"]),
                instance["port"],
                text(&instance["health"])
            )
        };
        assert_eq!(answer["synced"], true);
        assert_eq!(
            sorted(items(&answer["instances"]).iter().map(line)),
            ["storefront 198.18.0.1:8080 passing", "storefront 198.18.0.2:8080 critical"]
        );
        assert!(items(&answer["changes"]).iter().all(|change| change["name"] != "other"), "{answer}");
    }
}

#[test]
fn the_rule_that_leaves_something_out_is_named() {
    let (scene, denied) = (Scene::new(), new_namespace());
    let pods = ["198.18.0.1"];
    scene.add_service(&manifest::service(&denied, "web"), &pods);
    scene.add_service(&scene.service("opted-out").annotate("service-sync", "false"), &pods);
    scene.add_service(&scene.service("blank").annotate("service-name", " "), &pods);
    scene.add_service(&manifest::load_balancer(&scene.namespace, "pending"), &pods);
    scene.add_node_port(scene.service("inward"), &scene.add_node("a", &[("InternalIP", "192.0.2.1")]));
    for name in ["under_score", "opted-out", "filtered"] {
        scene.consul.register(name);
    }
    let product =
        scene.product().flags(&["-allow-k8s-namespace", &denied, "-deny-k8s-namespace", &denied, "-import-deny=filt*"]);

    let here = |name| format!("{}/{name}", scene.namespace);
    let rules = [
        (format!("{denied}/web"), "deny-k8s-namespace"),
        (here("opted-out"), "service-sync"),
        (here("blank"), "service-name"),
        (here("pending"), "balancer"),
        (here("inward"), "node-port-sync-type"),
        ("under_score".to_owned(), "valid"),
        ("opted-out".to_owned(), "k8s-service-prefix"),
        ("filtered".to_owned(), "import-deny"),
    ];
    for (subject, rule) in rules {
        let answer = product.run(&["plan", "-output=json", &subject]).success().json();
        assert_eq!(answer["synced"], false, "{answer}");
        assert_mentions(&answer["explanation"].to_string(), &[rule]);
    }
}

#[test]
fn an_unreachable_consul_fails_the_plan_instead_of_looking_empty() {
    let scene = Scene::new();
    scene.add("web", &["198.18.0.1"]);
    let output = scene.product().through(free_port()).run(&["plan", "-timeout=2s"]);
    assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""), "{output:?}");
    assert_mentions(&output.stderr, &["refused"]);
}

#[test]
fn a_plan_foresees_the_imports_that_follow_from_removed_exports() {
    let scene = Scene::new();
    scene.consul.register("moved");
    let product = scene.product().flag("-k8s-service-prefix=vm-");
    let mut daemon = product.clone().start_ready();
    scene.expect_imports(&["vm-moved"]);
    scene.add("moved", &["198.18.0.1"]);
    scene.add("shared", &["198.18.0.2"]);
    eventually_eq("both exports", || scene.exports().len(), 2);
    daemon.stop();

    scene.consul.deregister("moved");
    scene.consul.register("shared");
    scene.remove("moved");
    scene.remove("shared");
    assert_plan_comes_true(&scene, &product);
    scene.expect_imports(&["vm-shared"]);
}
