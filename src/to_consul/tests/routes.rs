//! Which Gateway API route stands for a Service.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    fakes::Harness,
    fixtures::{ingress, merged, service, slice},
    kubernetes::gateway_api::{GROUP, PLURALS},
    status::Reason,
};

const FLAGS: &[&str] = &["-enable-gateway-api", "-to-k8s=false", "-allow-k8s-namespace=shop"];
const HOST: &str = "a.example.com:80";
const POD: &str = "10.0.0.1:8080";

fn gateway(listeners: &Value) -> Value {
    let addresses =
        json!([{"value": "192.0.2.1"}, {"type": "Hostname", "value": "lb"}, {"type": "NamedAddress", "value": "x"}]);
    let metadata = json!({"namespace": "shop", "name": "edge"});
    json!({"kind": "Gateway", "metadata": metadata, "spec": {"listeners": listeners}, "status": {"addresses": addresses}})
}

fn listener(changes: Value) -> Value {
    merged(json!({"name": "one", "protocol": "HTTP", "port": 80}), changes)
}

fn route_through(parent: &Value, changes: Value) -> Value {
    let spec = json!({"parentRefs": [parent], "hostnames": ["a.example.com"], "rules": [{"backendRefs": [{"name": "web", "port": 80}]}]});
    let status = json!({"parents": [{"parentRef": parent, "conditions": [{"type": "Accepted", "status": "True"}]}]});
    let metadata = json!({"namespace": "shop", "name": "main"});
    merged(json!({"kind": "HTTPRoute", "metadata": metadata, "spec": spec, "status": status}), changes)
}

fn route(changes: Value) -> Value {
    route_through(&json!({"name": "edge"}), changes)
}

async fn synced(flags: &[&str], manifests: &[Value]) -> Harness {
    let mut sync = Harness::new();
    sync.kubernetes.state().gateway_kinds = PLURALS.into();
    for manifest in [service("shop/web", &[], json!({})), slice("shop/web.a", &["10.0.0.1"])].iter().chain(manifests) {
        sync.kubernetes.put(manifest);
    }
    sync.restart(&[FLAGS, flags].concat()).await;
    sync
}

fn sockets(sync: &Harness) -> String {
    sync.exports().iter().filter_map(|line| line.split(' ').nth(1)).collect::<Vec<_>>().join(" ")
}

#[tokio::test(start_paused = true)]
async fn the_more_specific_host_wins_and_a_wildcard_is_no_address() {
    for (of_listener, of_route, expected) in [
        (None, &["a.example.com", "b.example.com"][..], "a.example.com:80"),
        (Some("b.example.com"), &["a.example.com", "b.example.com"], "b.example.com:80"),
        (Some("*.example.com"), &["example.com", "badexample.com", "x.y.example.com"], "x.y.example.com:80"),
        (Some("a.example.com"), &["*.example.com"], "a.example.com:80"),
        (Some("a.example.com"), &[], "a.example.com:80"),
        (None, &["*.example.com", "b.example.com"], "b.example.com:80"),
        (None, &[], "192.0.2.1:80 lb:80"),
        (Some("*.example.com"), &[], POD),
        (Some("a.example.org"), &["a.example.com"], POD),
    ] {
        let manifests = [
            gateway(&json!([listener(json!({"hostname": of_listener}))])),
            route(json!({"spec": {"hostnames": of_route}})),
        ];
        assert_eq!(sockets(&synced(&[], &manifests).await), expected, "{of_listener:?} {of_route:?}");
    }
    let wildcard = [gateway(&json!([listener(json!({}))])), route(json!({"spec": {"hostnames": ["*.example.com"]}}))];
    assert!(synced(&[], &wildcard).await.reports(Reason::Invalid, "wildcard"));
    assert_eq!(sockets(&synced(&["-loadBalancer-ips"], &wildcard).await), "192.0.2.1:80 lb:80");
}

#[tokio::test(start_paused = true)]
async fn only_an_accepted_rule_that_takes_plain_requests_to_the_service_counts() {
    let rule = |rule: Value| json!({"spec": {"rules": [merged(json!({"backendRefs": [{"name": "web"}]}), rule)]}});
    let root = json!({"type": "PathPrefix", "value": "/"});
    for (changes, counts) in [
        (rule(json!({"matches": [{"path": {"value": "/api"}}, {"path": root}]})), true),
        (rule(json!({"matches": [{"path": {"value": "/api"}}]})), false),
        (rule(json!({"matches": [{"path": {"type": "PathPrefix", "value": "/.*"}}]})), false),
        (rule(json!({"matches": [{"path": root, "headers": [{"name": "canary"}]}]})), false),
        (merged(rule(json!({"matches": [{"method": {"service": "x"}}]})), json!({"kind": "GRPCRoute"})), true),
        (rule(json!({"backendRefs": [{"name": "web", "weight": 0}]})), false),
        (
            rule(json!({"backendRefs": [{"name": "web", "group": "multicluster.x-k8s.io", "kind": "ServiceImport"}]})),
            false,
        ),
        (json!({"spec": {"parentRefs": [{"name": "other"}]}}), false),
        (
            json!({"status": {"parents": [{"parentRef": {"name": "edge"}, "conditions": [{"type": "Accepted", "status": "False"}]}]}}),
            false,
        ),
        (json!({"kind": "TLSRoute"}), false),
    ] {
        let sync = synced(&[], &[gateway(&json!([listener(json!({}))])), route(changes.clone())]).await;
        assert_eq!(sockets(&sync), if counts { "a.example.com:80" } else { POD }, "{changes}");
    }
}

#[tokio::test(start_paused = true)]
async fn of_the_listeners_that_a_route_may_use_an_encrypted_one_comes_first() {
    let selector = |team| json!({"namespaces": {"from": "Selector", "selector": {"matchLabels": {"team": team}}}});
    let namespace = |team| json!({"kind": "Namespace", "metadata": {"name": "shop", "labels": {"team": team}}});
    for (parent, allowed, port) in [
        (json!({}), json!({}), 443),
        (json!({"sectionName": "one"}), json!({}), 80),
        (json!({"port": 80}), json!({}), 80),
        (json!({}), json!({"kinds": [{"kind": "GRPCRoute"}]}), 80),
        (json!({}), selector("other"), 80),
        (json!({}), selector("shop"), 443),
    ] {
        let second = listener(json!({"name": "two", "protocol": "HTTPS", "port": 443, "allowedRoutes": allowed}));
        let route = route_through(&merged(json!({"name": "edge"}), parent), json!({}));
        let sync = synced(&[], &[gateway(&json!([listener(json!({})), second])), route, namespace("shop")]).await;
        assert_eq!(sockets(&sync), format!("a.example.com:{port}"), "{allowed}");
        if allowed == selector("shop") {
            sync.put(&namespace("other")).await;
            assert_eq!(sockets(&sync), "a.example.com:80");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_order_decides_among_several_and_a_restart_writes_nothing() {
    let named = |kind, name| route(json!({"kind": kind, "metadata": {"name": name}, "spec": {"hostnames": [name]}}));
    let fronts = [
        ingress("shop/z", "ingress", "web"),
        named("HTTPRoute", "b"),
        named("HTTPRoute", "c"),
        named("GRPCRoute", "a"),
    ];
    let mut sync =
        synced(&["-enable-ingress"], &[&fronts[..], &[gateway(&json!([listener(json!({}))]))]].concat()).await;
    for (front, expected) in fronts.iter().zip(["ingress:80", "b:80", "c:80", "a:80"]) {
        assert!(sync.restart(&[FLAGS, &["-enable-ingress"]].concat()).await.is_empty());
        assert_eq!(sockets(&sync), expected);
        sync.delete(front).await;
    }
    assert_eq!(sockets(&sync), POD);
}

#[tokio::test(start_paused = true)]
async fn a_first_sync_never_shows_the_pods_and_a_new_pod_writes_nothing() {
    let sync = synced(&[], &[gateway(&json!([listener(json!({}))])), route(json!({}))]).await;
    assert!(sync.history().iter().flatten().all(|line| !line.contains(POD)));
    assert!(sync.put(&slice("shop/web.a", &["10.0.0.2"])).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_read_keeps_the_way_in_and_health_goes_on() {
    for fault in [Some(403), Some(500), None] {
        let mut sync = synced(&[], &[gateway(&json!([listener(json!({}))])), route(json!({}))]).await;
        sync.crash();
        match fault {
            Some(status) => sync.kubernetes.fail("/gateway", status),
            None => sync.kubernetes.put(&route(json!({"spec": {"rules": 7}}))),
        }
        sync.kubernetes.put(&service("shop/new", &[], json!({})));
        sync.kubernetes.put(&slice("shop/new.a", &["10.0.0.9"]));
        sync.kubernetes.put(&slice("shop/web.a", &["!10.0.0.1"]));
        sync.restart(FLAGS).await;
        assert_eq!(sync.exports(), ["new 10.0.0.9:8080 passing", "web a.example.com:80 critical"], "{fault:?}");
        assert!(sync.is_ready());
        assert!((sync.reports(Reason::Unavailable, "") || sync.reports(Reason::Unknown, "HTTPRoute")));
    }
}

#[tokio::test(start_paused = true)]
async fn an_absent_kind_is_empty_also_after_a_takeover_and_is_picked_up_later() {
    let mut leader = synced(&["-leader-elect"], &[gateway(&json!([listener(json!({}))])), route(json!({}))]).await;
    leader.kubernetes.state().gateway_kinds.clear();
    let mut standby = leader.sibling();
    standby.restart(&[FLAGS, &["-leader-elect"]].concat()).await;
    leader.crash();
    sleep(Duration::from_secs(20)).await;
    assert_eq!(sockets(&standby), POD);
    assert!(standby.is_ready());
    leader.kubernetes.state().gateway_kinds = vec!["gateways", "httproutes"];
    sleep(Duration::from_secs(6)).await;
    assert_eq!(sockets(&standby), "a.example.com:80");
}

#[tokio::test(start_paused = true)]
async fn one_kind_that_is_forbidden_keeps_no_other_from_being_followed() {
    let grpc = route(json!({"kind": "GRPCRoute"}));
    for forbidden in ["httproutes", "tcproutes"] {
        let mut sync = synced(&[], &[gateway(&json!([listener(json!({}))]))]).await;
        sync.kubernetes.fail(forbidden, 403);
        sync.restart(FLAGS).await;
        sync.put(&grpc).await;
        assert_eq!(sockets(&sync), "a.example.com:80");
        sync.delete(&grpc).await;
        assert_eq!(sockets(&sync), POD);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pattern_that_matches_every_path_is_the_root() {
    let every = ["/.*", ".*", "^/.*$", "/(.*)", r"\/.*", "(/|$)(.*)", "/.*?", "/?.+"];
    let some = ["/api/.*", "/.+", "/[a-z]*", "/[^/]*", "/$", "(", "", "((a{999}){999}){999}"];
    for (pattern, expected) in every.map(|one| (one, HOST)).into_iter().chain(some.map(|one| (one, POD))) {
        let path = json!({"type": "RegularExpression", "value": pattern});
        let rules = json!([{"matches": [{"path": path}], "backendRefs": [{"name": "web"}]}]);
        let sync =
            synced(&[], &[gateway(&json!([listener(json!({}))])), route(json!({"spec": {"rules": rules}}))]).await;
        assert_eq!(sockets(&sync), expected, "{pattern}");
    }
}

fn conditions(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(kind, status)| json!({"type": kind, "status": status})).collect()
}

fn secure(port: u16) -> Value {
    listener(json!({"name": "secure", "protocol": "HTTPS", "port": port}))
}

#[tokio::test(start_paused = true)]
async fn a_listener_is_an_address_only_while_its_controller_says_that_it_serves() {
    let both = gateway(&json!([listener(json!({})), secure(443)]));
    let status = |name, pairs: &[_]| json!({"name": name, "conditions": conditions(pairs)});
    let serves = [("Accepted", "True"), ("Programmed", "True"), ("Conflicted", "False")];
    let sync = synced(&[], &[both.clone(), route(json!({}))]).await;
    for (statuses, expected) in [
        (vec![status("one", &serves), status("secure", &[("Programmed", "False")])], HOST),
        (vec![status("one", &serves), status("secure", &serves)], "a.example.com:443"),
        (vec![status("one", &serves), status("secure", &[("Programmed", "Unknown")])], HOST),
        (vec![status("one", &serves), status("secure", &[("Accepted", "False")])], HOST),
        (vec![status("one", &serves)], HOST),
        (vec![status("one", &[("Programmed", "False")]), status("secure", &[serves[1], ("Conflicted", "True")])], POD),
    ] {
        sync.put(&merged(both.clone(), json!({"status": {"listeners": statuses}}))).await;
        assert_eq!(sockets(&sync), expected, "{statuses:?}");
        assert_eq!(
            sync.reports(Reason::Invalid, "listener secure of Gateway shop/edge is conflicted"),
            expected == POD
        );
    }
    sync.put(&merged(both, json!({"status": {"conditions": conditions(&[("Programmed", "False")])}}))).await;
    assert_eq!(sockets(&sync), POD);
}

#[tokio::test(start_paused = true)]
async fn a_status_entry_counts_only_for_a_parent_that_the_route_names_in_the_same_way() {
    let edge = gateway(&json!([listener(json!({})), secure(443)]));
    let parent = |changes| merged(json!({"name": "edge"}), changes);
    let named = parent(json!({"sectionName": "one"}));
    let spelt_out = merged(named.clone(), json!({"group": GROUP, "kind": "Gateway", "namespace": "shop"}));
    for (answered, expected) in [
        (vec![parent(json!({"sectionName": "secure"})), named.clone()], HOST),
        (vec![parent(json!({})), spelt_out], HOST),
        (vec![parent(json!({"port": 443}))], POD),
    ] {
        let accepted = |parent| json!({"parentRef": parent, "conditions": conditions(&[("Accepted", "True")])});
        let parents: Vec<_> = answered.iter().map(accepted).collect();
        let route = route_through(&named, json!({"status": {"parents": parents}}));
        assert_eq!(sockets(&synced(&[], &[edge.clone(), route]).await), expected, "{answered:?}");
    }
}

/// A Service at the Gateway's address that is not exported.
fn balancer(ports: &Value) -> Value {
    let status = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
    service(
        "shop/traefik",
        &[("sync", "false")],
        json!({"spec": {"type": "LoadBalancer", "ports": ports}, "status": status}),
    )
}

fn behind_8443() -> [Value; 2] {
    [gateway(&json!([secure(8443)])), route(json!({}))]
}

#[tokio::test(start_paused = true)]
async fn the_port_is_the_one_that_the_gateways_service_sends_to_the_listener() {
    let port = |port, target| json!({"name": format!("p{port}"), "port": port, "targetPort": target});
    let sync = synced(&[], &behind_8443()).await;
    for (ports, expected) in [
        (json!([port(80, 8000), port(443, 8443)]), 443),
        (json!([port(443, 8443), port(8443, 8443)]), 8443),
        (json!([merged(port(444, 8443), json!({"protocol": "UDP"})), port(443, 8443)]), 443),
        (json!([port(443, 10443)]), 8443),
        (json!([port(443, 8443)]), 443),
    ] {
        sync.put(&balancer(&ports)).await;
        assert_eq!(sockets(&sync), format!("a.example.com:{expected}"), "{ports}");
    }
    sync.put(&merged(balancer(&json!([port(443, 8443)])), json!({"status": null}))).await;
    assert_eq!(sockets(&sync), "a.example.com:8443");
}

#[tokio::test(start_paused = true)]
async fn a_named_target_is_followed_and_outlasts_the_gateways_pods_and_a_failing_list() {
    let traefik = balancer(&json!([{"name": "https", "port": 443, "targetPort": "websecure"}]));
    let pods = merged(slice("shop/traefik.a", &["10.0.9.9"]), json!({"ports": [{"name": "https", "port": 8443}]}));
    let elsewhere = |manifest: &Value| merged(manifest.clone(), json!({"metadata": {"namespace": "infra"}}));
    let flags = [FLAGS, &["-allow-k8s-namespace=infra"]].concat();
    let mut sync = synced(&flags, &[&behind_8443()[..], &[elsewhere(&traefik)]].concat()).await;
    sync.put(&elsewhere(&pods)).await;
    assert_eq!(sockets(&sync), "a.example.com:443");
    assert_eq!(sync.delete(&elsewhere(&pods)).await, [Value::Null; 0]);

    // Each namespace gets its own watch, and the Gateway's is late, or never lists.
    for failures in [1, usize::MAX] {
        let mut tries = 0;
        sync.kubernetes.judge(move |request| {
            tries += usize::from(request.contains("/infra/services"));
            let is_wide = request.contains("/v1/services") || request.contains("/v1/endpointslices");
            if is_wide { Some(403) } else { (request.contains("/infra/services") && tries <= failures).then_some(500) }
        });
        assert_eq!(sync.restart(&flags).await, [Value::Null; 0], "{failures}");
    }
    sync.put(&slice("shop/web.a", &["!10.0.0.1"])).await;
    assert_eq!(sync.exports(), ["web a.example.com:443 critical"]);
}

#[tokio::test(start_paused = true)]
async fn the_annotation_overrides_the_port_and_a_wrong_one_changes_nothing() {
    let annotated = |value| service("shop/web", &[("catalog-sync/route-port", value)], json!({}));
    let traefik = balancer(&json!([{"port": 443, "targetPort": 8443}]));
    let sync = synced(&[], &[&behind_8443()[..], &[traefik, annotated(" 4443\n")]].concat()).await;
    assert_eq!(sockets(&sync), "a.example.com:4443");
    for wrong in ["https", "0", "65536", ""] {
        assert_eq!(sync.put(&annotated(wrong)).await, [Value::Null; 0], "{wrong}");
        assert!(sync.reports(Reason::Unknown, "route-port"), "{wrong}");
    }
    sync.put(&service("shop/web", &[], json!({}))).await;
    assert_eq!(sockets(&sync), "a.example.com:443");
}

fn through_a_listener_set() -> [Value; 3] {
    let edge =
        json!({"metadata": {"namespace": "infra"}, "spec": {"allowedListeners": {"namespaces": {"from": "All"}}}});
    let set = json!({
        "kind": "ListenerSet",
        "metadata": {"namespace": "shop", "name": "team"},
        "spec": {"parentRef": {"namespace": "infra", "name": "edge"}, "listeners": [secure(443)]},
        "status": {"conditions": conditions(&[("Accepted", "True")])},
    });
    let route = route_through(&json!({"kind": "ListenerSet", "name": "team"}), json!({}));
    [merged(gateway(&json!([listener(json!({}))])), edge), set, route]
}

#[tokio::test(start_paused = true)]
async fn a_listener_set_counts_while_its_gateway_allows_and_accepts_it() {
    let manifests @ [edge, set, _] = &through_a_listener_set();
    assert_eq!(sockets(&synced(&["-loadBalancer-ips"], manifests).await), "192.0.2.1:443 lb:443");
    let sync = synced(&[], manifests).await;
    let unprogrammed = json!([{"name": "secure", "conditions": conditions(&[("Programmed", "False")])}]);
    for (manifest, changes) in [
        (edge, json!({"spec": {"allowedListeners": {"namespaces": {"from": null}}}})),
        (edge, json!({"spec": {"allowedListeners": {"namespaces": {"from": "Same"}}}})),
        (set, json!({"status": {"conditions": conditions(&[("Accepted", "False")])}})),
        (set, json!({"status": {"listeners": unprogrammed}})),
        (set, json!({"spec": {"parentRef": {"name": "other"}}})),
    ] {
        assert_eq!(sockets(&sync), "a.example.com:443");
        sync.put(&merged(manifest.clone(), changes.clone())).await;
        assert_eq!(sockets(&sync), POD, "{changes}");
        sync.put(manifest).await;
    }
}

#[tokio::test(start_paused = true)]
async fn listener_sets_that_may_not_be_read_keep_their_routes_and_stop_no_other() {
    let mut sync = synced(&[], &through_a_listener_set()).await;
    sync.kubernetes.fail("listenersets", 403);
    assert_eq!(sync.restart(FLAGS).await, [Value::Null; 0]);
    sync.kubernetes.put(&gateway(&json!([listener(json!({}))])));
    sync.put(&route(json!({}))).await;
    assert_eq!(sockets(&sync), HOST);
}

#[tokio::test(start_paused = true)]
async fn a_route_in_front_of_two_services_passes_while_either_has_a_ready_pod() {
    let backends = json!([{"name": "canary", "weight": 1}, {"name": "web", "weight": 99}]);
    let by_route =
        vec![gateway(&json!([listener(json!({}))])), route(json!({"spec": {"rules": [{"backendRefs": backends}]}}))];
    let by_ingress = vec![ingress("shop/a", "a.example.com", "canary"), ingress("shop/b", "a.example.com", "web")];
    for mut manifests in [by_route, by_ingress] {
        manifests.push(service("shop/canary", &[("name", "web")], json!({})));
        let sync = synced(&["-enable-ingress"], &manifests).await;
        for (canary, stable, health) in [("!", "", "passing"), ("", "!", "passing"), ("!", "!", "critical")] {
            sync.kubernetes.put(&slice("shop/canary.a", &[&format!("{canary}10.0.0.2")]));
            sync.put(&slice("shop/web.a", &[&format!("{stable}10.0.0.1")])).await;
            assert_eq!(sync.exports(), [format!("web {HOST} {health}")]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_under_consuls_domain_is_no_address() {
    for (flag, host, is_address) in [
        ("", "web.service.consul", false),
        ("-consul-domain=Corp.Example.", "web.service.dc1.corp.example", false),
        ("-consul-domain=dc1.consul", "web.service.consul", false),
        ("-consul-domain=corp.example", "web.mycorp.example", true),
        ("", "consul.example.com", true),
    ] {
        let by_route = vec![gateway(&json!([listener(json!({}))])), route(json!({"spec": {"hostnames": [host]}}))];
        for manifests in [by_route, vec![ingress("shop/a", host, "web")]] {
            let sync = synced(&["-enable-ingress", flag], &manifests).await;
            assert_eq!(sockets(&sync), if is_address { format!("{host}:80") } else { POD.into() }, "{flag} {host}");
            assert_eq!(sync.reports(Reason::Invalid, "Consul's own domain"), !is_address, "{flag} {host}");
        }
    }
    let two = route(json!({"spec": {"hostnames": ["web.service.consul", "a.example.com"]}}));
    assert_eq!(sockets(&synced(&[], &[gateway(&json!([listener(json!({}))])), two]).await), HOST);
}
