//! The removal limit, standbys that could not lead, and a changed node name or tag.

use lab::{Daemon, Product, SYNC_POLICY, consistently, eventually, eventually_eq, items, text};
use serde_json::Value;

use crate::scene::{A_WHILE, FAST_PASSES, Scene, assert_mentions};

const NAMES: [&str; 3] = ["a", "b", "c"];

/// Exports `web-a` to `web-c`, and imports `db-a` to `db-c`.
fn synced(scene: &Scene, product: &Product) -> Daemon {
    for name in NAMES {
        scene.add(&format!("web-{name}"), &["198.18.0.1"]);
        scene.consul.register(&format!("db-{name}"));
    }
    let daemon = product.start_ready();
    scene.expect_imports(&["db-a", "db-b", "db-c"]);
    eventually_eq("the number of exports", || scene.exports().len(), 3);
    daemon
}

fn check(product: &Product, name: &str) -> Value {
    let report = product.run(&["doctor", "-output=json"]).json();
    items(&report["checks"]).iter().find(|check| check["name"] == name).expect("the check").clone()
}

#[test]
fn plan_and_doctor_show_a_hold_and_the_typo_behind_it() {
    let scene = Scene::new();
    let _daemon = synced(&scene, &scene.product());
    let mistyped = scene.product().flags(&["-k8s-service-selector=taem=shop", "-import-tag=mv"]);
    let plan = mistyped.run(&["plan", "-removal-limit= 30 %\r\n"]).success().stdout;
    assert_mentions(&plan, &["3 of 3 exported names (web-a, web-b, web-c)", "3 of 3 imports", "`mv`", "No changes."]);
    assert_mentions(&mistyped.run(&["plan", "db-a"]).success().stdout, &["is held"]);
    assert_mentions(&mistyped.run(&["plan", "-removal-limit=3"]).success().stdout, &["6 to remove"]);

    let (filters, unlimited) =
        (check(&mistyped, "filters"), check(&mistyped.clone().flag("-removal-limit=100%"), "removals"));
    assert_eq!([&filters["status"], &unlimited["status"]], ["warn"; 2]);
    assert_mentions(text(&filters["detail"]), &["taem=shop", "`mv`"]);
    let limited = check(&mistyped, "removals");
    assert_eq!(limited["status"], "fail");
    assert_mentions(&limited.to_string(), &["don't match -k8s-service-selector", "Go back", "purge -held"]);
}

#[test]
fn without_a_limit_a_removal_of_over_half_is_one_warning() {
    let scene = Scene::new();
    drop(synced(&scene, &scene.product()));
    let daemon = scene.start(&["-k8s-default-sync=false", "-removal-limit=100%", FAST_PASSES]);
    scene.expect_exports(&[]);
    daemon.wait_for_log("removes 3 of 3 exported names");
    consistently(A_WHILE, "it is told once", || daemon.log().matches("one comparison removes").count() == 1);
    let series = r#"catalog_sync_last_mass_removal_timestamp_seconds{direction="to_consul"}"#;
    assert!(daemon.metric(series) > Some(0.0));
}

#[test]
fn purge_held_asks_and_ends_a_hold_with_no_flag_on_the_daemon() {
    let scene = Scene::new();
    drop(synced(&scene, &scene.product()));
    scene.add("kept", &["198.18.0.2"]);
    scene.annotate("kept", "service-sync", "on");
    scene.consul.register("db-kept");
    let narrowed =
        scene.product().flags(&["-k8s-default-sync=no", "-import-allow=*-kept", "-leader-elect", FAST_PASSES]);
    let daemon = narrowed.start();
    eventually_eq("the numbers of exports and imports", || (scene.exports().len(), scene.imports().len()), (4, 4));
    eventually_eq("the number of holds", || daemon.problems("held").len(), 2);
    assert!(!daemon.is_ready());

    let before = scene.versions();
    let asked = narrowed.command(&["purge", "-held"]).input("no\n").run();
    assert_mentions(&asked.stderr, &["web-a", "db-c"]);
    assert!(!asked.stderr.contains("db-kept"), "{asked:?}");
    assert_eq!(scene.versions(), before);

    narrowed.command(&["purge", "-held"]).input("yes\n").run().success();
    assert_eq!(scene.exports(), ["kept 198.18.0.2:8080 passing"]);
    assert_eq!(scene.imports(), ["db-kept"]);
    eventually("the hold ends", || daemon.is_ready() && daemon.problems("held").is_empty());
}

#[test]
fn under_an_election_a_new_node_name_or_tag_moves_the_instances_without_a_gap() {
    let scene = Scene::new();
    let product = scene.product().flags(&["-leader-elect", FAST_PASSES]);
    let mut daemon = synced(&scene, &product);
    let places = || {
        let place = |entry: &Value| format!("{} {}", text(&entry["Node"]["Node"]), text(&entry["Service"]["Tags"][0]));
        let passing = scene.consul.api.get("/v1/health/service/web-a?passing");
        assert!(!items(&passing).is_empty(), "web-a had no passing instance");
        items(&passing).iter().map(place).collect::<Vec<_>>()
    };
    for (node, tag) in [("k8s-sync", "blue"), ("east", "blue"), ("west", "green")] {
        let next = product.clone().flag(format!("-consul-node-name={node}")).flag(format!("-consul-k8s-tag={tag}"));
        std::mem::replace(&mut daemon, next.start_ready()).stop();
        eventually_eq("where web-a is", places, [format!("{node} {tag}")]);
        assert_eq!(scene.imports(), ["db-a", "db-b", "db-c"]);
    }
    eventually("the old nodes go", || {
        scene.consul.nodes().iter().all(|node| node["Node"] != "east") && scene.nodes().is_empty()
    });
    assert_eq!(daemon.problems("stranded"), [""; 0]);
}

#[test]
fn a_standby_is_ready_only_once_its_token_may_write_its_node() {
    let scene = Scene::with_acl();
    let token = scene.consul.token(SYNC_POLICY);
    let product = scene.product().token(&token.secret).flags(&["-leader-elect", FAST_PASSES]);
    let _leader = synced(&scene, &product);
    let mut standby = product.flag("-consul-node-name=elsewhere").start();
    standby.wait_for_problem("refused", "node elsewhere");
    assert!(!standby.is_ready());
    scene.consul.set_rules(&token, &format!(r#"{SYNC_POLICY} node "elsewhere" {{ policy = "write" }}"#));
    standby.wait_ready();
}

#[test]
fn without_an_election_the_command_in_the_problem_ends_a_change_of_node_name_or_tag() {
    for (change, node, tag) in [("-consul-node-name=new", "new", "k8s"), ("-consul-k8s-tag=new", "k8s-sync", "new")] {
        let scene = Scene::new();
        let product = scene.product().flag(FAST_PASSES);
        drop(synced(&scene, &product));
        let product = product.flag(change);
        let daemon = product.start_ready();
        daemon.wait_for_problem("stranded", "Consul node k8s-sync");
        let problem = daemon.problems("stranded").remove(0);
        let command = problem.split('`').find_map(|part| part.strip_prefix("with-pod-flags ")).expect("a command");
        assert_mentions(&product.run(&["plan"]).success().stdout, &[command]);
        assert_mentions(text(&check(&product, "stranded")["fix"]), &[command]);
        assert_eq!(scene.exports().len(), 3);

        product.run(&command.split(' ').chain(["-yes"]).collect::<Vec<_>>()).success();
        eventually("only the new instance is left", || {
            let entries = scene.consul.health("web-a");
            entries.len() == 1 && entries[0]["Node"]["Node"] == node && entries[0]["Service"]["Tags"][0] == tag
        });
        eventually("no problem is left", || daemon.problems("stranded").len() + daemon.problems("taken").len() == 0);
    }
}

#[test]
fn a_purge_that_finds_nothing_says_what_there_is() {
    let scene = Scene::new();
    drop(synced(&scene, &scene.product().flags(&["-consul-k8s-tag=k8s-east", "-owner-id=east"])));
    let purge = |flag| scene.product().flags(&["-to-k8s=false", flag]).run(&["purge", "-yes"]).success().stdout;
    assert_mentions(&purge("-owner-id=east"), &["Removed 0", "k8s-east (3 instances)", "east for the tag k8s-east"]);
    assert_mentions(&purge("-consul-node-name=east"), &["no node east", "it has k8s-sync"]);
    assert_eq!(scene.exports().len(), 3);
}

#[test]
fn an_import_named_like_the_domain_is_made_only_when_asked_for_and_then_stays() {
    let scene = Scene::new();
    let daemon = scene.start(&[]);
    scene.sync_with_removals();
    assert_eq!(scene.imports(), ["db-1"]);
    drop(daemon);

    let daemon = scene.start(&["-import-allow=consul", "-import-allow=*"]);
    scene.expect_imports(&["consul", "db-1"]);
    drop(daemon);
    let before = scene.versions();
    let _daemon = scene.start(&[]);
    scene.sync_with_removals();
    scene.assert_untouched(&before);
    assert_eq!(check(&scene.product(), "filters")["status"], "warn");
}
