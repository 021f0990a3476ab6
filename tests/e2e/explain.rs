//! `plan NAME`, for a name that is broken in one way after another.

use lab::manifest::{self, Manifest};
use lab::{Product, SYNC_POLICY, eventually, eventually_eq, items, lookup, text};
use serde_json::{Value, json};

use crate::scene::{NODE, Scene, assert_mentions, new_namespace};

const PODS: [&str; 2] = ["198.18.0.1", "198.18.0.2"];
const MACHINE: &str = "198.18.1.1";

/// The verdict has to start the first line, and the causes have to be named.
#[track_caller]
fn expect(product: &Product, name: &str, verdict: &str, causes: &[&str]) -> String {
    let said = product.run(&["plan", name]).success().stdout;
    println!("$ plan {name}\n{said}");
    assert!(said.starts_with(verdict), "{said}");
    assert_mentions(&said, causes);
    said
}

fn in_dns(scene: &Scene, name: &str) -> usize {
    lookup(scene.consul.ports.dns, &format!("{name}.service.consul.")).unwrap_or_default().len()
}

fn put_check(scene: &Scene, node: &str, check: &Value) {
    scene.consul.api.put("/v1/catalog/register", &json!({"Node": node, "SkipNodeUpdate": true, "Check": check}));
}

fn declare(scene: &Scene, name: &str) -> Value {
    manifest::declared_import(&scene.namespace, name, "db")
}

fn importer(scene: &Scene) -> Product {
    scene.product().flags(&["-import-deny=consul", &format!("-import-into-namespace={}", scene.namespace)])
}

#[test]
fn any_form_of_a_name_leads_to_what_its_callers_get() {
    let scene = Scene::new();
    let here = &scene.namespace;
    scene.add_service(&scene.service("web"), &[]);
    scene.set_pods("web", &[(PODS[0], true), (PODS[1], false)]);
    scene.consul.register_at("vm-1", "db", MACHINE, 5432, &["primary"]);
    scene.consul.register_at("vm-2", "db", "198.18.1.2", 5432, &["replica"]);
    scene.kubernetes.create(&declare(&scene, "writer").annotate("catalog-sync/import-tag", "primary"));
    scene.kubernetes.create(&manifest::declared_import(&new_namespace(), "not-served", "db"));
    let product = importer(&scene).flag("-add-k8s-namespace-suffix");
    expect(&product, "web", "0 of 0 instances answer", &["check that the sync runs"]);
    let _daemon = product.start_ready();
    eventually_eq("the exports", || scene.instances().len(), 2);
    scene.expect_endpoints("writer", &["198.18.1.1:5432"]);

    let exported = format!("1 of 2 instances answer for web-{here}.service.consul.");
    for name in
        [format!("{here}/web"), "Web\n".into(), format!("web-{here}"), format!("http://web-{here}.service.consul:80/")]
    {
        expect(&product, &name, &exported, &["of this cluster", "`Kubernetes Readiness Check` is critical"]);
    }
    expect(
        &product,
        &format!("web.{here}.svc.cluster.local"),
        &format!("1 of 2 instances answer for Service {here}/web."),
        &[],
    );
    expect(
        &product,
        "primary.db.service.dc1.consul",
        "1 of 2 instances answer",
        &["lacks the tag `primary`", &format!("a declared import in {here}/writer, which")],
    );
    expect(
        &product,
        &format!("db.{here}.svc.cluster.local"),
        "2 of 2 instances answer for db.service.consul",
        &["is imported"],
    );
    expect(
        &product,
        &format!("writer.{here}"),
        "1 of 1 instances answer for Service",
        &["the import asks for the tag"],
    );
    expect(&product, "db.service.eu9.consul", "db.service.eu9.consul can't be read", &[]);
    expect(&product, "wrter", "0 of 0 instances answer", &[&format!("The nearest names are: {here}/writer")]);
    expect(&product, "db.elsewhere.svc", "Service elsewhere/db does not exist", &[&format!("{here}/db")]);
    assert_eq!(product.run(&["plan", "."]).code, Some(2));
}

#[test]
fn a_node_check_maintenance_a_drain_and_silence_are_named() {
    let scene = Scene::new();
    scene.add("web", &PODS);
    let (product, web) =
        (scene.product().flags(&["-to-k8s=false", "-heartbeat=1m"]), &format!("{}/web", scene.namespace));
    let mut daemon = product.start_ready();
    eventually_eq("the answers", || in_dns(&scene, "web"), 2);

    let output = "disk \u{1b}[2J\u{9b}full\n2 of 2 instances answer";
    put_check(&scene, NODE, &json!({"CheckID": "disk", "Name": "Disk", "Status": "critical", "Output": output}));
    let said =
        expect(&product, web, "0 of 2 instances answer", &["its node's check `Disk` is critical: disk \\u{1b}[2J"]);
    let as_json = product.run(&["plan", web, "-output=json"]).success();
    assert!(!(said + &as_json.stdout).contains(['\u{1b}', '\u{9b}']));
    assert_eq!(
        [
            &as_json.json()["instances"][0]["health"],
            &as_json.json()["lookups"][0]["instances"][0]["checks"][0]["output"]
        ],
        ["critical", output]
    );
    scene.consul.api.put("/v1/catalog/deregister", &json!({"Node": NODE, "CheckID": "disk"}));

    let (_agent, agent) = scene.consul.add_client("vm-1");
    agent.put("/v1/agent/service/register", &json!({"Name": "web", "Address": MACHINE, "Port": 80}));
    eventually_eq("the answers", || in_dns(&scene, "web"), 3);
    agent.put("/v1/agent/service/maintenance/web?enable=true&reason=new+kernel", &json!({}));
    eventually_eq("the answers", || in_dns(&scene, "web"), 2);
    expect(&product, web, "2 of 3 instances answer", &["Maintenance", "new kernel", "on node vm-1"]);
    agent.put("/v1/agent/service/maintenance/web?enable=false", &json!({}));
    eventually_eq("the answers", || in_dns(&scene, "web"), 3);

    product.run(&["drain"]).success();
    expect(&product, web, "1 of 3 instances answer", &["is being drained", "draining since"]);
    product.run(&["undrain"]).success();

    let sessions = || scene.consul.api.get("/v1/session/list");
    eventually("there is a heartbeat", || !items(&sessions()).is_empty());
    product.run(&["doctor"]).success();
    daemon.kill();
    scene.consul.api.put(&format!("/v1/session/destroy/{}", text(&sessions()[0]["ID"])), &json!({}));
    expect(&product, web, "3 of 3 instances answer", &["its cluster is silent"]);
    let _watchdog = scene.product().start_command("watchdog");
    eventually_eq("the answers", || in_dns(&scene, "web"), 1);
    expect(&product, web, "1 of 3 instances answer", &["`Cluster Heartbeat` is critical", "is silent"]);
    let doctor = product.run(&["doctor"]);
    assert_eq!(doctor.code, Some(1));
    assert_mentions(&doctor.stdout, &["this installation is silent", "2 instances have given way"]);
}

#[test]
fn a_hold_a_refused_name_and_a_wrong_port_are_named() {
    let (scene, dev) = (Scene::new(), new_namespace());
    for name in ["web", "api", "cart", "search"] {
        scene.add(name, &PODS);
    }
    let product = scene.product().flags(&["-to-k8s=false", &format!("-allow-k8s-namespace={dev}")]);
    let web = &format!("{}/web", scene.namespace);
    let _daemon = product.start_ready();
    eventually_eq("the exports", || scene.instances().len(), 8);

    let mistyped = product.clone().flag("-k8s-service-selector=typo=1");
    expect(&mistyped, web, "2 of 2 instances answer", &["is held", "-k8s-service-selector"]);
    let mistyped = product.clone().flag(format!("-deny-k8s-namespace={}", scene.namespace));
    expect(&mistyped, web, "2 of 2 instances answer", &["is held", "-deny-k8s-namespace"]);

    scene.add_service(&manifest::service(&dev, "web"), &["198.18.0.9"]);
    let holder = format!("namespace {}", scene.namespace);
    expect(&product, &format!("{dev}/web"), "2 of 2 instances answer", &["is not synced", &holder, "share-with"]);
    let denying = product.clone().flag("-export-deny=root");
    scene.add_service(&scene.service("root"), &[]);
    expect(&denying, &format!("{}/root", scene.namespace), "Nothing answers", &["-export-deny"]);

    scene.annotate("web", "service-port", "8008");
    eventually_eq("the port", || scene.consul.health("web")[0]["Service"]["Port"].clone(), 8008);
    expect(&product, web, "2 of 2 instances answer", &["service-port is 8008, which no EndpointSlice has"]);
}

#[test]
fn a_hidden_node_is_named() {
    let scene = Scene::with_acl();
    scene.consul.register_at("vm-1", "db", MACHINE, 5432, &[]);
    scene.kubernetes.create(&declare(&scene, "writer"));
    let blind = SYNC_POLICY.replace(r#"node_prefix "" { policy = "read" }"#, "");
    let product = importer(&scene).token(&scene.consul.token(&blind).secret);
    for name in ["db.service.consul", &format!("{}/writer", scene.namespace)] {
        expect(&product, name, "0 of 0 instances answer", &["ACLs hide instances from this token", "node_prefix"]);
    }
}

#[test]
fn a_leftover_slice_a_port_that_a_slice_lacks_and_a_failing_source_are_named() {
    let scene = Scene::new();
    scene.consul.register_at("vm-1", "db", MACHINE, 5432, &[]);
    scene.kubernetes.create(&declare(&scene, "far").annotate("catalog-sync/import-datacenter", "eu9, dc1"));
    scene.kubernetes.create(&declare(&scene, "writer"));
    let product = importer(&scene);
    let _daemon = product.start_ready();
    for service in ["far", "writer"] {
        scene.expect_endpoints(service, &["198.18.1.1:5432"]);
    }
    let [far, writer] = ["far", "writer"].map(|name| format!("{}/{name}", scene.namespace));
    expect(
        &product,
        &far,
        "1 of 1 instances answer",
        &["datacenter eu9: can't be read", "db.service.eu9.consul can't be read"],
    );

    let manager = ("endpointslice.kubernetes.io/managed-by", "endpointslice-controller.k8s.io");
    let leftover = manifest::ready_slice(&scene.namespace, "writer", &["198.18.9.9"]).label(manager.0, manager.1);
    scene.kubernetes.create(&leftover);
    expect(&product, &writer, "2 of 2 instances answer", &[manager.1, "198.18.9.9", "delete endpointslice writer"]);

    scene.patch("EndpointSlice", "writer", &json!({"ports": [{"name": "renamed", "port": 8080}]}));
    expect(&product, &writer, "1 of 2 instances answer", &["it lacks the Service's port"]);
}
