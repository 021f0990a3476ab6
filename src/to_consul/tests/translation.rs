//! Tables of what each kind of Service exports.

use serde_json::{Value, json};

use crate::{
    fakes::Harness,
    fixtures::{ingress, merged, node, service, slice, text},
    status::Reason,
};

const ADDRESS: &str = "catalog-sync/address";
const PODS: &[&str] = &["web 10.0.0.1:8080 passing", "web 10.0.0.2:8080 critical"];

fn balancer() -> Value {
    let ports =
        json!([{"name": "http", "port": 80, "nodePort": 30080}, {"name": "rpc", "port": 90, "nodePort": 30090}]);
    json!({"spec": {"type": "LoadBalancer", "ports": ports}, "status": {"loadBalancer": {"ingress": [{"hostname": "lb"}]}}})
}

fn node_port() -> Value {
    merged(balancer(), json!({"spec": {"type": "NodePort"}, "status": null}))
}

async fn synced(flags: &[&str], annotations: &[(&str, &str)], changes: Value) -> Harness {
    let objects = [
        node("node-a", &[("InternalIP", "192.0.2.1")]),
        slice("shop/web.a", &["10.0.0.1", "!10.0.0.2"]),
        ingress("shop/b", "last.example", "web"),
        ingress("shop/a", "first.example", "web"),
        service("shop/web", annotations, changes),
    ];
    Harness::with(flags, &objects).await
}

#[tokio::test(start_paused = true)]
async fn each_type_exports_its_addresses() {
    let external = json!({"spec": {"externalIPs": ["203.0.113.5"]}});
    let on_nodes = &["web 192.0.2.1:30080 critical", "web 192.0.2.1:30080 passing"];
    let table: [(&[&str], Value, &[&str]); 12] = [
        (&[], json!({}), PODS),
        (&["-sync-clusterip-services=false"], external.clone(), &[]),
        (&["-k8s-default-sync=false"], json!({}), &[]),
        (&["-k8s-service-selector=team=a"], json!({}), &[]),
        (&[], external.clone(), &["web 203.0.113.5:80 passing"]),
        (&[], merged(node_port(), external), &["web 203.0.113.5:30080 passing"]),
        (&[], json!({"spec": {"type": "ExternalName"}}), &[]),
        (&[], balancer(), &["web lb:80 passing"]),
        (&["-sync-lb-services-endpoints"], balancer(), PODS),
        (&[], node_port(), &[]),
        (&["-node-port-sync-type=externalfirst"], node_port(), on_nodes),
        (&["-enable-ingress"], json!({}), &["web last.example:80 passing"]),
    ];
    for (flags, changes, expected) in table {
        assert_eq!(synced(flags, &[], changes.clone()).await.exports(), expected, "{flags:?} {changes}");
    }
}

#[tokio::test(start_paused = true)]
async fn annotations_choose_names_ports_and_addresses() {
    let table: [((&str, &str), &[&str]); 10] = [
        (("sync", " False\n"), &[]),
        (("name", " Shop "), &["Shop lb:80 passing"]),
        (("port", "rpc"), &["web lb:90 passing"]),
        (("port", "010"), &["web lb:10 passing"]),
        (("port", "70000"), &[]),
        ((ADDRESS, " Pods "), PODS),
        ((ADDRESS, "balancer"), &["web lb:80 passing"]),
        ((ADDRESS, "cluster-ip"), &["web 10.96.0.1:80 passing"]),
        ((ADDRESS, "nodes"), &["web 192.0.2.1:30080 critical", "web 192.0.2.1:30080 passing"]),
        (
            ("catalog-sync/pods-name", "web2"),
            &["web lb:80 passing", "web2 10.0.0.1:8080 passing", "web2 10.0.0.2:8080 critical"],
        ),
    ];
    for (annotation, expected) in table {
        assert_eq!(
            synced(&["-node-port-sync-type=InternalOnly"], &[annotation], balancer()).await.exports(),
            expected,
            "{annotation:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_is_chosen_by_its_name_or_its_targets_and_the_only_one_by_any() {
    let two = json!([{"name": "http", "port": 80}, {"name": "rpc", "port": 90, "targetPort": "grpc"}]);
    let one = json!([{"name": "rpc", "port": 90}]);
    for (choice, ports, expected) in [
        ("RPC", &two, Some(9090)),
        ("grpc", &two, Some(9090)),
        ("rcp", &two, None),
        ("rcp", &one, Some(9090)),
        ("9O90", &one, None),
    ] {
        let sync = synced(&[], &[("port", choice)], json!({"spec": {"ports": ports}})).await;
        assert_eq!(sync.instances().first().and_then(|one| one["Port"].as_i64()), expected, "{choice} {ports}");
        assert_eq!(sync.reports(Reason::Unknown, choice), expected.is_none(), "{choice} {ports}");
    }
}

#[tokio::test(start_paused = true)]
async fn tags_may_stand_on_lines_of_their_own() {
    let sync = synced(&[], &[("tags", "one\r\ntwo,\n  three, four\n")], balancer()).await;
    assert_eq!(sync.only_instance()["Tags"], json!(["k8s", "one", "two", "three", "four"]));
}

#[tokio::test(start_paused = true)]
async fn a_near_miss_of_a_key_is_reported_on_a_service_that_is_left_out_too() {
    let sync = synced(&["-k8s-default-sync=false"], &[("snyc", "true")], json!({})).await;
    assert!(sync.exports().is_empty());
    assert!(sync.reports(Reason::Invalid, "service-snyc has no effect; write consul.hashicorp.com/service-sync"));
}

/// Stored instances are recognised by exactly these values, consul-k8s's too.
#[tokio::test(start_paused = true)]
async fn an_instance_is_written_as_consul_k8s_writes_it() {
    let annotations = [("tags", r"one, ,a\,b"), ("meta-team", "checkout"), ("meta-app.version", "1"), ("weight", "7")];
    let sync =
        Harness::with(&[], &[service("shop/web", &annotations, json!({})), slice("shop/web.a", &["198.18.0.1"])]).await;
    let instance = sync.only_instance();
    assert_eq!(instance["ID"], "web-75c6a2f4b730");
    assert_eq!(instance["Tags"], json!(["k8s", "one", "a,b"]));
    assert_eq!(instance["Weights"], json!({"Passing": 7, "Warning": 0}));
    let meta = json!({
        "external-source": "kubernetes", "external-k8s-ns": "shop", "external-k8s-node-name": "node-a", "team": "checkout",
        "external-k8s-ref-kind": "Pod", "external-k8s-ref-name": "pod-198.18.0.1", "port-http": "80", "port-rpc": "90",
    });
    assert_eq!(instance["Meta"], meta);
    let check = ["CheckID", "Name", "Output", "Type"].map(|field| text(&instance["Checks"][0][field]));
    assert_eq!(
        check,
        [
            "shop/web-75c6a2f4b730",
            "Kubernetes Readiness Check",
            "Kubernetes health checks passing",
            "kubernetes-readiness"
        ]
    );
    assert!(sync.reports(Reason::Invalid, "app.version"));
}

#[tokio::test(start_paused = true)]
async fn meta_beyond_consuls_limit_is_dropped_and_reported() {
    let names: Vec<_> = (0..70).map(|number| format!("meta-k{number:02}")).collect();
    let annotations: Vec<_> = names.iter().map(|name| (name.as_str(), "v")).collect();
    let sync =
        Harness::with(&[], &[service("shop/web", &annotations, json!({})), slice("shop/web.a", &["10.0.0.1"])]).await;
    assert_eq!(sync.only_instance()["Meta"].as_object().unwrap().len(), 64);
    assert!(sync.reports(Reason::Invalid, "k69"));
}

#[tokio::test(start_paused = true)]
async fn prefixes_suffixes_and_namespaces_shape_the_name() {
    let flags = [
        "-consul-service-prefix=eu-",
        "-add-k8s-namespace-suffix",
        "-enable-namespaces",
        "-enable-k8s-namespace-mirroring",
        "-k8s-namespace-mirroring-prefix=k-",
    ];
    let instance = synced(&flags, &[], balancer()).await.only_instance();
    assert_eq!([&instance["Namespace"], &instance["Service"]], ["k-shop", "eu-web-shop"]);
}

#[tokio::test(start_paused = true)]
async fn multiport_lists_every_port_with_the_chosen_one_as_default() {
    let table: [(&str, &[&str]); 3] =
        [("", &["http 80", "rpc 90"]), ("rpc", &["rpc 90", "http 80"]), ("7", &["default 7", "http 80", "rpc 90"])];
    for (choice, expected) in table {
        let mut sync =
            Harness::with(&["-consul-multiport"], &[service("shop/web", &[("port", choice)], balancer())]).await;
        let ports = sync.only_instance()["Ports"].as_array().unwrap().clone();
        assert_eq!(
            ports.iter().map(|port| format!("{} {}", text(&port["Name"]), port["Port"])).collect::<Vec<_>>(),
            expected
        );
        assert_eq!(ports[0]["Default"], true);
        assert_eq!(ports[1]["Default"], false);
        assert!(sync.restart(&["-consul-multiport"]).await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn with_one_address_and_two_ports_a_stored_instance_keeps_its_id() {
    let on_port = |key, port| service(key, &[("name", "web"), ("port", port)], balancer());
    let ids = |sync: &Harness| {
        let mut ids: Vec<_> =
            sync.instances().iter().map(|instance| (instance["Port"].as_i64(), instance["ID"].to_string())).collect();
        ids.sort();
        ids
    };
    let sync = Harness::with(&[], &[on_port("shop/high", "2")]).await;
    let plain = ids(&sync)[0].1.clone();
    sync.put(&on_port("shop/low", "1")).await;
    let both = ids(&sync);
    assert_ne!(both[0].1, plain);
    assert_eq!(both[1].1, plain);

    sync.delete(&on_port("shop/high", "2")).await;
    assert_eq!(ids(&sync), both[..1]);
    assert_eq!(ids(&Harness::with(&[], &[on_port("shop/high", "2"), on_port("shop/low", "1")]).await)[0].1, plain);
}

#[tokio::test(start_paused = true)]
async fn of_two_equal_instances_the_lowest_service_supplies_the_fields() {
    let tagged = |key, tag| service(key, &[("tags", tag)], balancer());
    let sync = Harness::with(&[], &[tagged("shop/web", "later"), tagged("blog/web", "earlier")]).await;
    assert_eq!(sync.only_instance()["Tags"], json!(["k8s", "earlier"]));
}

#[tokio::test(start_paused = true)]
async fn a_wildcard_is_no_address_and_covers_one_label_for_tls() {
    let table = [
        ("", "shop.example.com", "web shop.example.com:443 passing"),
        ("", "a.shop.example.com", "web a.shop.example.com:80 passing"),
        ("", "example.com", "web example.com:80 passing"),
        ("", "*.example.com", "web 10.0.0.1:8080 passing"),
        ("-loadBalancer-ips", "*.example.com", "web 192.0.2.7:443 passing"),
    ];
    let rest = json!({"spec": {"tls": [{"hosts": ["*.example.com"]}]}, "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}});
    for (flag, host, expected) in table {
        let front = merged(ingress("shop/a", host, "web"), rest.clone());
        let objects = [service("shop/web", &[], json!({})), slice("shop/web.a", &["10.0.0.1"]), front];
        let sync = Harness::with(&["-enable-ingress", flag], &objects).await;
        assert_eq!(sync.exports(), [expected]);
        assert_eq!(sync.reports(Reason::Invalid, "wildcard"), expected.contains("8080"));
    }
}

#[tokio::test(start_paused = true)]
async fn tags_past_the_limit_are_left_out_and_reported() {
    for (count, kept) in [(2048, 2048), (2049, 2048), (30_000, 2048)] {
        let tags: Vec<_> = (0..count).map(|number| format!("t{number:06}")).collect();
        let sync = synced(&[], &[("tags", &tags.join(","))], balancer()).await;
        assert_eq!(sync.only_instance()["Tags"].as_array().unwrap()[1..], tags[..kept]);
        assert_eq!(sync.reports(Reason::Invalid, "16 KiB"), count > kept);
    }
}

#[tokio::test(start_paused = true)]
async fn many_nodes_without_the_address_are_one_condition() {
    let (mut pods, mut objects) = (slice("shop/web.a", &["10.0.0.1", "10.0.0.2", "10.0.0.3"]), Vec::new());
    for (number, pod) in pods["endpoints"].as_array_mut().unwrap().iter_mut().enumerate() {
        pod["nodeName"] = json!(format!("n{number}"));
        objects.push(node(&format!("n{number}"), &[("InternalIP", "192.0.2.1")]));
    }
    objects.extend([pods, service("shop/web", &[], node_port())]);
    let sync = Harness::with(&[], &objects).await;
    assert_eq!(sync.status.conditions.list().iter().filter(|condition| condition.reason == Reason::Invalid).count(), 1);
    assert!(sync.reports(Reason::Invalid, "several Nodes have no ExternalIP"));
}

#[tokio::test(start_paused = true)]
async fn a_balancer_is_checked_unless_it_only_names_an_outside_address() {
    let balancer =
        json!({"spec": {"type": "LoadBalancer"}, "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}});
    let with_selector = merged(balancer.clone(), json!({"spec": {"selector": {"app": "web"}}}));
    let manifests = [service("shop/web", &[], with_selector), slice("shop/web.a", &["!10.0.0.1", "10.0.0.2"])];
    let mut sync = Harness::with(&["-balancer-health=false"], &manifests).await;
    assert_eq!(sync.exports(), ["web 192.0.2.1:80 unchecked"]);
    assert_eq!(sync.restart(&[]).await.len(), 1);
    assert_eq!(sync.exports(), ["web 192.0.2.1:80 passing"]);
    sync.delete(&manifests[1]).await;
    assert_eq!(sync.exports(), ["web 192.0.2.1:80 critical"]);
    sync.put(&service("shop/web", &[], balancer)).await;
    assert_eq!(sync.exports(), ["web 192.0.2.1:80 unchecked"]);
    sync.put(&slice("shop/web.a", &["!10.0.0.1"])).await;
    assert_eq!(sync.exports(), ["web 192.0.2.1:80 critical"]);
}
