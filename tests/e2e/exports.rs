//! Kubernetes to Consul.

use lab::manifest::{self, Manifest};
use lab::{eventually, eventually_eq, lookup};
use serde_json::json;

use crate::scene::{NODE, Scene, new_namespace};

#[test]
fn a_pod_is_registered_as_consul_k8s_registers_it() {
    let scene = Scene::new();
    scene.add("web", &["198.18.0.1"]);
    let _daemon = scene.start(&[]);
    scene.expect_exports(&["web 198.18.0.1:8080 passing"]);

    let instance = &scene.instances()[0];
    assert_eq!(instance["ID"], "web-75c6a2f4b730");
    assert_eq!(instance["Tags"], json!(["k8s"]));
    assert_eq!(instance["Weights"], json!({"Passing": 1, "Warning": 1}));
    assert_eq!(instance["Meta"], scene.first_pod_meta());
    assert_eq!(instance["Check"]["CheckID"], format!("{}/web-75c6a2f4b730", scene.namespace));
    assert_eq!(instance["Check"]["Name"], "Kubernetes Readiness Check");
    let node = &scene.consul.api.get(&format!("/v1/catalog/node/{NODE}"))["Node"];
    assert_eq!(node["Address"], "127.0.0.1");
    assert_eq!(node["Meta"]["external-source"], "kubernetes");
}

#[test]
fn pods_are_followed_from_their_start_to_their_end() {
    let scene = Scene::new();
    let _daemon = scene.start(&[]);
    scene.add_service(&manifest::headless_service(&scene.namespace, "web"), &["198.18.0.1", "198.18.0.2"]);
    scene.expect_exports(&["web 198.18.0.1:8080 passing", "web 198.18.0.2:8080 passing"]);

    scene.set_pods("web", &[("198.18.0.1", true), ("198.18.0.2", false)]);
    scene.expect_exports(&["web 198.18.0.1:8080 passing", "web 198.18.0.2:8080 critical"]);
    assert_eq!(lookup(scene.consul.ports.dns, "web.service.consul.").unwrap(), ["198.18.0.1"]);

    let terminating = json!({"conditions": {"serving": true, "terminating": true}});
    scene.set_endpoints("web", &[manifest::endpoint("198.18.0.1", false).with(&terminating)]);
    scene.expect_exports(&["web 198.18.0.1:8080 critical"]);

    scene.delete("Service", "web");
    scene.expect_exports(&[]);
}

#[test]
fn the_real_controller_manager_writes_the_slices() {
    let scene = Scene::new();
    let _controllers = scene.kubernetes.start_controllers(&["endpointslice"]);
    let _daemon = scene.start(&[]);
    let node = scene.add_node("a", &[]);
    for (name, address) in [("one", "198.18.0.1"), ("two", "198.18.0.2")] {
        let pod = manifest::pod(&scene.namespace, name, address).label("app", "web");
        scene.kubernetes.create(&pod.spec(&json!({"nodeName": node})));
    }
    scene.kubernetes.create(&scene.service("web").spec(&json!({"selector": {"app": "web"}})));
    scene.expect_exports(&["web 198.18.0.1:8080 passing", "web 198.18.0.2:8080 passing"]);

    scene.patch("Pod", "two", &manifest::pod_readiness(false));
    scene.expect_exports(&["web 198.18.0.1:8080 passing", "web 198.18.0.2:8080 critical"]);
    scene.delete("Pod", "one");
    scene.expect_exports(&["web 198.18.0.2:8080 critical"]);
}

#[test]
fn deleting_one_slice_keeps_the_pods_of_the_other() {
    let scene = Scene::new();
    scene.add("web", &["198.18.0.1"]);
    let _daemon = scene.start(&[]);
    scene.expect_exports(&["web 198.18.0.1:8080 passing"]);
    let before = scene.versions();

    let second = json!({"metadata": {"name": "web-v6"}, "addressType": "IPv6"});
    scene.kubernetes.create(&manifest::ready_slice(&scene.namespace, "web", &["2001:db8::1"]).with(&second));
    scene.expect_exports(&["web 198.18.0.1:8080 passing", "web 2001:db8::1:8080 passing"]);
    scene.delete("EndpointSlice", "web-v6");
    scene.expect_exports(&["web 198.18.0.1:8080 passing"]);
    scene.assert_untouched(&before);
}

#[test]
fn a_load_balancer_exports_its_addresses_or_its_pods() {
    let scene = Scene::new();
    scene.add_service(&manifest::load_balancer(&scene.namespace, "web"), &["198.18.0.1"]);
    let daemon = scene.start(&[]);
    scene.patch("Service", "web", &json!({}).balanced_at(&["203.0.113.9", "lb.example.com"]));
    scene.expect_exports(&["web 203.0.113.9:80 passing", "web lb.example.com:80 passing"]);

    drop(daemon);
    let _daemon = scene.start(&["-sync-lb-services-endpoints"]);
    scene.expect_exports(&["web 198.18.0.1:8080 passing"]);
}

#[test]
fn external_ips_replace_the_pods_and_an_external_name_exports_nothing() {
    let scene = Scene::new();
    let alias = json!({"type": "ExternalName", "externalName": "web.example.com"});
    scene.add_service(&scene.service("alias").spec(&alias), &["198.18.0.2"]);
    scene.add_service(&scene.service("web").spec(&json!({"externalIPs": ["203.0.113.5"]})), &["198.18.0.1"]);
    let _daemon = scene.start(&[]);
    scene.expect_exports(&["web 203.0.113.5:80 passing"]);
}

#[test]
fn a_node_port_follows_its_node_and_its_pod() {
    let scene = Scene::new();
    let node = scene.add_node("a", &[("InternalIP", "192.0.2.1")]);
    let port = scene.add_node_port(scene.service("web"), &node);
    let _daemon = scene.start(&["-node-port-sync-type=ExternalFirst"]);
    scene.expect_exports(&[&format!("web 192.0.2.1:{port} passing")]);

    let addresses = [("InternalIP", "192.0.2.1"), ("ExternalIP", "203.0.113.1")];
    scene.patch("Node", &node, &manifest::node(&node, &addresses));
    scene.expect_exports(&[&format!("web 203.0.113.1:{port} passing")]);

    scene.set_endpoints("web", &[manifest::endpoint("198.18.0.1", false).with(&json!({"nodeName": node}))]);
    scene.expect_exports(&[&format!("web 203.0.113.1:{port} critical")]);
}

#[test]
fn an_ingress_stands_for_the_pods_while_it_exists() {
    let scene = Scene::new();
    scene.add("web", &["198.18.0.1"]);
    let ingress = manifest::ingress(&scene.namespace, "web", "shop.example.com");
    scene.kubernetes.create(&ingress.balanced_at(&["203.0.113.9"]));
    let daemon = scene.start(&["-enable-ingress"]);
    scene.expect_exports(&["web shop.example.com:80 passing"]);

    scene.patch("Ingress", "web", &json!({"spec": {"tls": [{"hosts": ["shop.example.com"]}]}}));
    scene.expect_exports(&["web shop.example.com:443 passing"]);

    drop(daemon);
    let _daemon = scene.start(&["-enable-ingress", "-loadBalancer-ips"]);
    scene.expect_exports(&["web 203.0.113.9:443 passing"]);
    scene.delete("Ingress", "web");
    scene.expect_exports(&["web 198.18.0.1:8080 passing"]);
}

#[test]
fn annotations_shape_the_instance() {
    let scene = Scene::new();
    let service = scene
        .service("web")
        .annotate("service-port", "4141")
        .annotate("service-tags", r"one, two,,a\,b")
        .annotate("service-meta-team", "checkout")
        .annotate("service-weight", "25");
    scene.add_service(&service, &["198.18.0.1"]);
    let _daemon = scene.start(&["-consul-service-prefix=eu-", "-add-k8s-namespace-suffix", "-consul-k8s-tag=runtime"]);
    scene.expect_exports(&[&format!("eu-web-{} 198.18.0.1:4141 passing", scene.namespace)]);
    let instance = &scene.instances()[0];
    assert_eq!(instance["Tags"], json!(["runtime", "one", "two", "a,b"]));
    assert_eq!(instance["Meta"]["team"], "checkout");
    assert_eq!(instance["Weights"], json!({"Passing": 25, "Warning": 0}));

    scene.annotate("web", "service-name", " storefront ");
    scene.expect_exports(&["storefront 198.18.0.1:4141 passing"]);
    scene.annotate("web", "service-sync", "false");
    scene.expect_exports(&[]);
}

#[test]
fn only_the_chosen_namespaces_and_services_go_out() {
    let scene = Scene::new();
    let (denied, unlisted) = (new_namespace(), new_namespace());
    let chosen =
        |namespace, name| manifest::service(namespace, name).annotate("service-sync", "True").label("tier", "edge");
    scene.add_service(&chosen(&denied, "denied"), &["198.18.0.2"]);
    scene.add_service(&chosen(&unlisted, "unlisted"), &["198.18.0.3"]);
    scene.add_service(&chosen(&scene.namespace, "inner").label("tier", "core"), &["198.18.0.4"]);
    scene.add_service(&scene.service("silent").label("tier", "edge"), &["198.18.0.5"]);
    scene.add_service(&chosen(&scene.namespace, "web"), &["198.18.0.1"]);
    let _daemon = scene.start(&[
        &format!("-allow-k8s-namespace={denied}"),
        &format!("-deny-k8s-namespace={denied}"),
        "-k8s-default-sync=false",
        "-k8s-service-selector=tier in (edge, public)",
    ]);
    scene.expect_exports(&["web 198.18.0.1:8080 passing"]);

    scene.patch("Service", "inner", &json!({}).label("tier", "public"));
    scene.patch("Service", "web", &json!({}).label("tier", "core"));
    scene.expect_exports(&["inner 198.18.0.4:8080 passing"]);
}

#[test]
fn two_services_can_feed_one_name() {
    let scene = Scene::new();
    scene.add("web", &["198.18.0.1"]);
    let twin = scene.service("twin").annotate("service-name", "web").annotate("service-port", "8081");
    scene.add_service(&twin, &["198.18.0.1"]);
    let _daemon = scene.start(&[]);
    scene.expect_exports(&["web 198.18.0.1:8080 passing", "web 198.18.0.1:8081 passing"]);
    scene.remove("web");
    scene.expect_exports(&["web 198.18.0.1:8081 passing"]);
}

#[test]
fn a_blank_name_keeps_the_last_good_instances() {
    let scene = Scene::new();
    let daemon = scene.start(&[]);
    scene.sync_both_ways();
    let before = scene.versions();
    scene.annotate("web-1", "service-name", " ");
    daemon.wait_for_problem("unknown", "web-1");
    scene.sync_with_removals();
    scene.assert_untouched(&before);
}

#[test]
fn a_service_larger_than_one_transaction_is_loaded_and_removed() {
    let scene = Scene::new();
    let pods: Vec<_> = (1..=200).map(|host| format!("198.18.0.{host}")).collect();
    scene.add("web", &pods.iter().map(String::as_str).collect::<Vec<_>>());
    let _daemon = scene.start(&[]);
    eventually_eq("the number of checks", || scene.consul.checks(NODE).len(), pods.len());
    scene.remove("web");
    eventually("every instance is gone", || scene.consul.instances(NODE).is_empty());
}

#[test]
fn drift_is_repaired() {
    let scene = Scene::new();
    scene.add("web", &["198.18.0.1"]);
    let _daemon = scene.start(&[]);
    let exported = ["web 198.18.0.1:8080 passing"];
    scene.expect_exports(&exported);

    let check = scene.consul.checks(NODE).remove(0).with(&json!({"Status": "critical", "Definition": null}));
    scene.consul.api.put("/v1/catalog/register", &json!({"Node": NODE, "SkipNodeUpdate": true, "Check": check}));
    scene.expect_exports(&exported);

    scene.consul.register_on(NODE, "stray", &json!({"Tags": ["k8s"]}));
    scene.expect_exports(&exported);

    scene.consul.deregister_from(NODE, "");
    scene.expect_exports(&exported);
}
