//! What ACLs hide on today's Consul stays imported. A stand-in supplies its rules where the Consul at hand is older.

use lab::manifest::{self, Manifest};
use lab::stand_in::{HttpProxy, todays_consul};
use lab::{Consul, ConsulOptions, Product, Token, eventually, text};
use serde_json::json;

use crate::datacenters::two_datacenters;
use crate::scene::{FAST_PASSES, NODE, Scene, assert_mentions};

pub const READ_ALL: &str = r#"service_prefix "" { policy = "read" } node_prefix "" { policy = "read" }"#;
const READ_SERVICES: &str = r#"service_prefix "" { policy = "read" }"#;
const NODE_RULE: &str = r#"lacks node_prefix "" { policy = "read" }"#;

/// `db` runs on `vm-1`, and `web` on `vm-2`.
fn two_machines() -> (Scene, HttpProxy) {
    let scene = Scene::with_acl();
    scene.consul.register_at("vm-1", "db", "198.18.0.1", 5432, &["public"]);
    scene.consul.register_at("vm-2", "web", "198.18.0.2", 80, &["public"]);
    let consul = todays_consul(&scene.consul);
    (scene, consul)
}

fn importer(scene: &Scene, consul: &HttpProxy, token: &Token) -> Product {
    let flags = ["-to-consul=false", "-import-deny=consul", "-skip-server-watch", FAST_PASSES];
    scene.product().through(consul.port).token(&token.secret).flags(&flags)
}

fn named_and_anonymous() -> [fn(&Consul) -> Token; 2] {
    [|consul| consul.token(READ_ALL), |_| Token::anonymous()]
}

#[test]
fn without_the_rule_for_nodes_every_import_stays_and_the_rule_is_named() {
    for token in named_and_anonymous() {
        let (scene, consul) = two_machines();
        let token = token(&scene.consul);
        scene.consul.set_rules(&token, READ_ALL);
        let product = importer(&scene, &consul, &token);
        let mut daemon = product.start_ready();
        scene.expect_imports(&["db", "web"]);
        let before = scene.versions();

        scene.consul.set_rules(&token, READ_SERVICES);
        daemon.wait_for_problem("hidden", "/db");
        daemon.stop();
        let daemon = product.start_ready();
        daemon.wait_for_problem("hidden", NODE_RULE);
        daemon.wait_for_problem("hidden", "/db");
        scene.assert_untouched(&before);
        let doctor = product.run(&["doctor"]);
        assert_eq!(doctor.code, Some(1));
        assert_mentions(&doctor.stdout, &[NODE_RULE]);
        assert_mentions(&product.run(&["plan"]).stdout, &[NODE_RULE]);

        scene.consul.deregister_from("vm-1", "");
        scene.consul.set_rules(&token, READ_ALL);
        scene.expect_imports(&["web"]);
        eventually("the problems end", || daemon.problems("hidden").is_empty());
    }
}

#[test]
fn a_deny_on_one_node_hides_a_name_or_its_tag_and_removes_neither() {
    for token in named_and_anonymous() {
        let (scene, consul) = two_machines();
        scene.consul.register_at("vm-1", "tagged", "198.18.0.1", 81, &[]);
        scene.consul.register_on("vm-1", "db", &json!({"Tags": ["public"]}));
        scene.consul.register_on("vm-1", "tagged", &json!({"Tags": ["public"]}));
        scene.consul.register_on("vm-2", "tagged", &json!({}));
        let token = token(&scene.consul);
        scene.consul.set_rules(&token, READ_ALL);
        let daemon = importer(&scene, &consul, &token).flag("-import-tag=public").start_ready();
        scene.expect_imports(&["db", "tagged", "web"]);
        let before = scene.versions();

        scene.consul.set_rules(&token, &format!(r#"{READ_ALL} node "vm-1" {{ policy = "deny" }}"#));
        daemon.wait_for_problem("hidden", "/db");
        daemon.wait_for_problem("hidden", "/tagged");
        scene.assert_untouched(&before);

        scene.consul.deregister_from("vm-1", "");
        scene.consul.set_rules(&token, READ_ALL);
        scene.expect_imports(&["web"]);
    }
}

#[test]
fn a_narrow_token_keeps_what_it_can_no_longer_read_and_loses_what_really_goes() {
    let (scene, consul) = two_machines();
    let token = scene.consul.token(READ_ALL);
    let daemon = importer(&scene, &consul, &token).start_ready();
    scene.expect_imports(&["db", "web"]);

    scene.consul.set_rules(&token, r#"service "web" { policy = "read" } node "vm-2" { policy = "read" }"#);
    daemon.wait_for_problem("hidden", "/db");
    scene.consul.deregister_from("vm-2", "");
    scene.expect_imports(&["db"]);
    scene.assert_untouched(&scene.versions());
    scene.consul.deregister_from("vm-1", "");
    scene.expect_imports(&[]);
}

#[test]
fn the_policy_that_doctor_prints_is_enough_to_import() {
    let (scene, consul) = two_machines();
    let token = scene.consul.token(READ_SERVICES);
    let product = importer(&scene, &consul, &token);
    let report = product.run(&["doctor", "-output=json"]).json();
    let check = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == "consul-rights").unwrap();
    scene.consul.set_rules(&token, text(&check["fix"]).split_once('\n').unwrap().1);
    product.run(&["doctor"]).success();
    let _daemon = product.start_ready();
    scene.expect_imports(&["db", "web"]);
}

#[test]
fn a_local_token_removes_nothing_from_another_datacenter_and_doctor_asks_there() {
    let (scene, east) = two_datacenters(&ConsulOptions::in_memory().with_acl());
    east.register_at("vm-1", "db", "198.18.1.1", 5432, &[]);
    east.set_rules(&Token::anonymous(), READ_ALL);
    let declared = manifest::declared_import(&scene.namespace, "far", "db");
    scene.kubernetes.create(&declared.annotate("catalog-sync/import-datacenter", "east"));
    let (consul, token) = (todays_consul(&scene.consul), scene.consul.local_token(READ_ALL));
    let declaring = importer(&scene, &consul, &token).flag(format!("-import-into-namespace={}", scene.namespace));
    let both = declaring.clone().flag("-datacenter=east");
    let daemon = both.start_ready();
    scene.expect_imports(&["db"]);
    scene.expect_endpoints("far", &["198.18.1.1:5432"]);
    assert_mentions(&declaring.run(&["doctor"]).success().stdout, &["east can be read"]);

    scene.assert_slices_stay(|| {
        east.set_rules(&Token::anonymous(), READ_SERVICES);
        for phrase in ["/far", "/db", "TokenLocality"] {
            daemon.wait_for_problem("hidden", phrase);
        }
    });
    for product in [&declaring, &importer(&scene, &consul, &token).flag("-datacenter=east")] {
        let doctor = product.run(&["doctor"]);
        assert_eq!(doctor.code, Some(1));
        assert_mentions(&doctor.stdout, &["is local, so east takes it for the anonymous token", NODE_RULE]);
    }

    east.deregister_from("vm-1", "");
    east.set_rules(&Token::anonymous(), READ_ALL);
    scene.expect_imports(&[]);
    scene.expect_endpoints("far", &[]);
}

#[test]
fn a_node_whose_other_instances_are_hidden_is_neither_tidied_away_nor_purged() {
    let (scene, token) = (Scene::with_acl(), Token::anonymous());
    scene.consul.set_rules(&token, r#"node_prefix "" { policy = "write" } service_prefix "web" { policy = "write" }"#);
    let surplus = format!("{NODE}-shard-1");
    let meta = json!({"external-source": "kubernetes", "catalog-sync-shard-of": NODE});
    scene.consul.api.put("/v1/catalog/register", &json!({"Node": surplus, "Address": "127.0.0.1", "NodeMeta": meta}));
    scene.consul.register_on(&surplus, "other", &json!({}));
    scene.add("web", &["198.18.0.1"]);
    let product = scene.product().token(&token.secret).flags(&["-to-k8s=false", FAST_PASSES]);
    let daemon = product.start_ready();
    scene.expect_exports(&["other :8080", "web 198.18.0.1:8080 passing"]);
    scene.consul.register_on(NODE, "other", &json!({}));
    scene.assert_untouched(&scene.versions());

    drop(daemon);
    product.run(&["purge", "-yes"]).success();
    assert_eq!(scene.exports(), ["other :8080"; 2]);
}
