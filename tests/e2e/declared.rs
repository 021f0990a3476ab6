//! Imports that a team declares in its own namespace.

use lab::manifest::{self, Manifest};
use lab::{ConsulOptions, ConsulTls, Launch, Rule, eventually, eventually_eq, program, text};
use serde_json::{Value, json};

use crate::endpoints::{BOTH, importer, with_db};
use crate::scene::{Scene, assert_mentions, new_namespace};

const GRANTS: [Rule; 3] = [
    Rule::new("discovery.k8s.io", "endpointslices", "list watch create patch delete"),
    Rule::new("", "services", "list watch"),
    Rule::new("events.k8s.io", "events", "create patch"),
];

#[test]
fn a_role_in_the_teams_namespace_is_enough_for_the_daemon_and_every_command() {
    let (scene, team) = (with_db(Scene::with(ConsulOptions::in_memory().with_tls(ConsulTls::On))), new_namespace());
    let (kubernetes, home) = (scene.kubernetes, &scene.namespace);
    let token = kubernetes.create_account(home, "sync");
    kubernetes.grant(home, "sync", Some(home), &[Rule::new("", "services", "list watch create patch delete")]);
    let product = importer(&scene)
        .kubeconfig(&kubernetes.kubeconfig_for(&token))
        .flags(&["-to-consul=false", &format!("-import-into-namespace={team}")]);
    assert_mentions(
        &product.run(&["doctor"]).stdout,
        &[&format!("delete on endpointslices.discovery.k8s.io in {team}")],
    );
    kubernetes.grant(home, "sync", Some(&team), &GRANTS);
    product.run(&["doctor"]).success();

    let writer = manifest::declared_import(&team, "writer", "DB").annotate("catalog-sync/import-tag", "primary");
    let writer = kubernetes.create(&writer);
    let own_slice = kubernetes.create(&manifest::ready_slice(&team, "writer", &["198.18.9.9"]));
    let explanation = product.run(&["plan", &format!("{team}/writer")]).success().stdout;
    assert_mentions(&explanation, &["is synced", "Consul service db", BOTH[0], "1 to create"]);
    let mut daemon = product.start_ready();
    eventually_eq("the endpoints", || kubernetes.endpoints(&team, "writer"), [BOTH[0], "198.18.9.9:8080"]);
    eventually_eq("the count", || daemon.status()["counts"]["declared_imports"].clone(), 1);
    assert_eq!(daemon.problems("unavailable"), [""; 0]);

    daemon.stop();
    product.run(&["purge", "-yes"]).success();
    assert_eq!(kubernetes.list("EndpointSlice", &team).len(), 1);
    assert_eq!(kubernetes.get("EndpointSlice", &team, "writer"), Some(own_slice));
    assert_eq!(kubernetes.get("Service", &team, "writer"), Some(writer));
}

#[test]
fn kubectl_waits_for_the_condition_which_goes_with_the_annotation_and_with_a_purge() {
    let scene = Scene::new();
    let (kubernetes, team) = (scene.kubernetes, &scene.namespace);
    let product = scene.product().flags(&["-to-consul=false", &format!("-import-into-namespace={team}")]);
    let mut daemon = product.start_ready();
    let wait = |name: &str, state: &str| {
        let kubectl = Launch::new(program("kubectl")).args(["--kubeconfig", &kubernetes.kubeconfig(), "-n", team]);
        kubectl
            .args(["wait", &format!("service/{name}"), &format!("--for=condition=catalog-sync/Ready{state}")])
            .run()
            .success();
    };
    let conditions = |name| scene.get("Service", name).unwrap()["status"]["conditions"].clone();
    for name in ["writer", "reader"] {
        kubernetes.create(&manifest::declared_import(team, name, "db"));
    }
    wait("writer", "=false");
    scene.consul.register_at("vm-1", "db", "198.18.1.1", 5432, &[]);
    wait("writer", "");
    assert_eq!(scene.endpoints("writer"), ["198.18.1.1:5432"]);

    scene.consul.set_health("vm-1", "vm-1", "critical");
    wait("writer", "=false");
    assert_mentions(text(&conditions("writer")[0]["message"]), &["the check `lab` is critical"]);
    let is_told = |event: &Value| event["reason"] == "ImportNotReady" && event.to_string().contains("`lab`");
    eventually("there is an Event", || kubernetes.list("Event", team).iter().any(is_told));
    daemon.wait_for_log("now unready: 198.18.1.1:5432");

    scene.patch("Service", "writer", &json!({"metadata": {"annotations": {"catalog-sync/import": null}}}));
    eventually("it has gone", || conditions("writer").is_null());
    daemon.stop();
    assert!(conditions("reader").is_array());
    product.run(&["purge", "-yes"]).success();
    assert!(conditions("reader").is_null());
}

#[test]
fn every_type_that_has_endpoints_gets_them_and_none_is_exported() {
    let scene = with_db(Scene::new());
    let specs = [
        ("plain", json!({})),
        ("headless", json!({"clusterIP": "None"})),
        ("node-port", json!({"type": "NodePort"})),
        ("balancer", json!({"type": "LoadBalancer", "externalIPs": ["192.0.2.1"]})),
        ("unnamed", json!({"ports": [{"port": 53, "protocol": "UDP"}]})),
    ];
    let _daemon = scene.start(&[&format!("-import-into-namespace={}", scene.namespace)]);
    for (name, spec) in &specs {
        scene.kubernetes.create(&manifest::declared_import(&scene.namespace, name, "db").spec(spec));
        scene.expect_endpoints(name, &BOTH);
    }
    scene.assert_slices_stay(|| ());
    assert_eq!(scene.exports(), [""; 0]);

    scene.patch("Service", "plain", &json!({"metadata": {"annotations": {"catalog-sync/import": null}}}));
    scene.delete("Service", "headless");
    scene.expect_endpoints("plain", &[]);
    scene.expect_endpoints("headless", &[]);
}

#[test]
fn each_mistake_gets_an_event_and_harms_no_other_import() {
    let scene = with_db(Scene::with(ConsulOptions::in_memory().with_tls(ConsulTls::On)));
    let (home, other) = (&scene.namespace, &new_namespace());
    let daemon = importer(&scene).flag(format!("-import-into-namespace={home}")).start_ready();
    let declare = |name, source| manifest::declared_import(home, name, source);
    let mistakes = [
        (declare("peer", "db").annotate("catalog-sync/import-datacenter", "eu1, pear:shop"), "peer:NAME"),
        (declare("typo", "bd"), "Consul has no service bd"),
        (declare("query", "db?dc=x#"), "Consul has no service db?dc=x#"),
        (declare("path", "../../agent/self"), "../../agent/self"),
        (declare("denied", "consul"), "-import-deny"),
        (declare("far", "db").annotate("catalog-sync/import-datacenter", "eu2"), "datacenter eu2"),
        (manifest::declared_import(other, "elsewhere", "db"), "-import-into-namespace"),
    ];
    for (manifest, phrase) in &mistakes {
        let (namespace, name) = (text(&manifest["metadata"]["namespace"]), text(&manifest["metadata"]["name"]));
        scene.kubernetes.create(manifest);
        eventually(&format!("an Event on {name} says {phrase}"), || {
            scene.kubernetes.list("Event", namespace).iter().any(|event| {
                event["regarding"]["name"] == name
                    && text(&event["reason"]).starts_with("Import")
                    && text(&event["note"]).contains(phrase)
            })
        });
        assert_eq!(scene.kubernetes.endpoints(namespace, name), [""; 0]);
    }
    scene.kubernetes.create(&declare("good", "db"));
    scene.expect_endpoints("good", &BOTH);
    scene.consul.register_at("vm-3", "bd", "198.18.0.1", 8001, &[]);
    scene.expect_endpoints("typo", &BOTH[..1]);
    assert!(daemon.is_ready());
}
