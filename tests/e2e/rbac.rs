//! Narrow rights in Kubernetes.

use lab::manifest::{self, Manifest};
use lab::{Product, Rule, eventually};

use crate::scene::{FAST_PASSES, Scene, new_namespace};

const ACCOUNT: &str = "sync";
pub const READ_SERVICES: Rule = Rule::new("", "services", "get list watch");
pub const WRITE_SERVICES: Rule = Rule::new("", "services", "create update patch delete");
pub const READ_SLICES: Rule = Rule::new("discovery.k8s.io", "endpointslices", "get list watch");

/// An installation with these rights in the namespace `scope`, or everywhere.
pub fn restricted(scene: &Scene, scope: Option<&str>, rules: &[Rule]) -> Product {
    let token = scene.kubernetes.create_account(&scene.namespace, ACCOUNT);
    scene.kubernetes.grant(&scene.namespace, ACCOUNT, scope, rules);
    scene.product().kubeconfig(&scene.kubernetes.kubeconfig_for(&token))
}

#[test]
fn the_rights_of_consul_k8s_are_enough() {
    let scene = Scene::new();
    let node = scene.add_node("a", &[("ExternalIP", "203.0.113.1")]);
    let port = scene.add_node_port(scene.service("web").annotate("service-meta-wants.event", "1"), &node);
    let rules = [READ_SERVICES, WRITE_SERVICES, READ_SLICES, Rule::new("", "nodes", "get")];
    let _daemon = restricted(&scene, None, &rules).flags(&["-owner-id=auto", FAST_PASSES]).start_ready();
    scene.expect_exports(&[&format!("web 203.0.113.1:{port} passing")]);

    scene.patch("Node", &node, &manifest::node(&node, &[("ExternalIP", "203.0.113.2")]));
    scene.expect_exports(&[&format!("web 203.0.113.2:{port} passing")]);
    scene.sync_both_ways();
}

#[test]
fn roles_in_the_allowed_namespaces_are_enough() {
    let (scene, other) = (Scene::new(), new_namespace());
    let product = restricted(&scene, Some(&scene.namespace), &[READ_SERVICES, WRITE_SERVICES, READ_SLICES]);
    scene.kubernetes.grant(&scene.namespace, ACCOUNT, Some(&other), &[READ_SERVICES, READ_SLICES]);
    scene.add_service(&manifest::service(&other, "blog"), &["198.18.0.1"]);
    let _daemon = product.flags(&["-allow-k8s-namespace", &other]).start_ready();
    scene.expect_exports(&["blog 198.18.0.1:8080 passing"]);
    scene.sync_both_ways();
}

#[test]
fn slices_that_may_not_be_listed_are_unknown_until_they_may() {
    let scene = Scene::new();
    let first = scene.start(&[]);
    scene.sync_both_ways();
    let before = scene.versions();
    drop(first);

    let daemon = restricted(&scene, None, &[READ_SERVICES, WRITE_SERVICES]).flag(FAST_PASSES).start();
    eventually("the log names the missing right", || daemon.log().to_lowercase().contains("endpointslices"));
    scene.assert_stays_as(&before);
    assert!(!daemon.is_ready());

    scene.kubernetes.grant(&scene.namespace, ACCOUNT, None, &[READ_SLICES]);
    scene.sync_with_removals();
    scene.assert_untouched(&before);
}

#[test]
fn a_node_that_may_not_be_read_keeps_its_instances() {
    let scene = Scene::new();
    let node = scene.add_node("a", &[("ExternalIP", "203.0.113.1")]);
    let port = scene.add_node_port(scene.service("web"), &node);
    let first = scene.start(&[]);
    scene.expect_exports(&[&format!("web 203.0.113.1:{port} passing")]);
    let before = scene.versions();
    drop(first);

    let daemon = restricted(&scene, None, &[READ_SERVICES, WRITE_SERVICES, READ_SLICES]).start();
    daemon.wait_for_problem("unknown", "web");
    scene.sync_with_removals();
    scene.assert_untouched(&before);
}
