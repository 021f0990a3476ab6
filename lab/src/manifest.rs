//! Short builders for Kubernetes manifests. Their addresses are data only: nothing connects to them.

use serde_json::{Value, json};

/// Adjusts a manifest.
pub trait Manifest: Sized {
    /// Applies a JSON merge patch: objects merge, `null` removes, and anything else replaces.
    fn with(self, patch: &Value) -> Self;

    fn spec(self, fields: &Value) -> Self {
        self.with(&json!({"spec": fields}))
    }

    fn label(self, key: &str, value: &str) -> Self {
        self.with(&json!({"metadata": {"labels": {key: value}}}))
    }

    /// A key without a prefix gets `consul.hashicorp.com/`.
    fn annotate(self, key: &str, value: &str) -> Self {
        let prefix = if key.contains('/') { "" } else { "consul.hashicorp.com/" };
        self.with(&json!({"metadata": {"annotations": {format!("{prefix}{key}"): value}}}))
    }

    /// Gives a Service or an Ingress these load balancer addresses or host names.
    fn balanced_at(self, addresses: &[&str]) -> Self {
        let entry = |address: &&str| match address.parse::<std::net::IpAddr>() {
            Ok(_) => json!({"ip": address}),
            Err(_) => json!({"hostname": address}),
        };
        let entries: Vec<_> = addresses.iter().map(entry).collect();
        self.with(&json!({"status": {"loadBalancer": {"ingress": entries}}}))
    }
}

impl Manifest for Value {
    fn with(self, patch: &Value) -> Self {
        let Value::Object(changes) = patch else {
            return patch.clone();
        };
        let mut fields = match self {
            Value::Object(fields) => fields,
            _ => serde_json::Map::new(),
        };
        for (key, change) in changes {
            let old = fields.remove(key).unwrap_or_default();
            if !change.is_null() {
                fields.insert(key.clone(), old.with(change));
            }
        }
        fields.into()
    }
}

fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}})
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", "", name)
}

/// `addresses` are pairs such as `("InternalIP", "192.0.2.1")`.
pub fn node(name: &str, addresses: &[(&str, &str)]) -> Value {
    let addresses = addresses.iter().map(|(kind, address)| json!({"type": kind, "address": address}));
    object("v1", "Node", "", name).with(&json!({"status": {"addresses": addresses.collect::<Value>()}}))
}

/// A `ClusterIP` Service whose port `http` leads from 80 to 8080.
pub fn service(namespace: &str, name: &str) -> Value {
    let ports = json!([{"name": "http", "port": 80, "targetPort": 8080}]);
    object("v1", "Service", namespace, name).spec(&json!({"ports": ports}))
}

pub fn headless_service(namespace: &str, name: &str) -> Value {
    service(namespace, name).spec(&json!({"clusterIP": "None"}))
}

/// A Service without a selector that asks for the endpoints of a Consul service.
pub fn declared_import(namespace: &str, name: &str, consul_service: &str) -> Value {
    service(namespace, name).annotate("catalog-sync/import", consul_service)
}

pub fn load_balancer(namespace: &str, name: &str) -> Value {
    let spec = json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false});
    service(namespace, name).spec(&spec)
}

/// A pod's entry in an `EndpointSlice`, on the node `node-a`.
pub fn endpoint(address: &str, ready: bool) -> Value {
    json!({
        "addresses": [address],
        "conditions": {"ready": ready},
        "nodeName": "node-a",
        "zone": "zone-a",
        "targetRef": {"kind": "Pod", "name": format!("pod-{}", address.replace(['.', ':'], "-"))},
    })
}

/// An `EndpointSlice` with its Service's name, and the port `http` at 8080.
pub fn slice(namespace: &str, service: &str, endpoints: &[Value]) -> Value {
    object("discovery.k8s.io/v1", "EndpointSlice", namespace, service)
        .label("kubernetes.io/service-name", service)
        .with(&json!({
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": 8080}],
            "endpoints": endpoints,
        }))
}

/// A [`slice`] of ready pods.
pub fn ready_slice(namespace: &str, service: &str, addresses: &[&str]) -> Value {
    let endpoints: Vec<_> = addresses.iter().map(|address| endpoint(address, true)).collect();
    slice(namespace, service, &endpoints)
}

/// An Ingress with its Service's name, which sends all of `host` to it.
pub fn ingress(namespace: &str, service: &str, host: &str) -> Value {
    let backend = json!({"service": {"name": service, "port": {"number": 80}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    object("networking.k8s.io/v1", "Ingress", namespace, service)
        .spec(&json!({"rules": [{"host": host, "http": {"paths": paths}}]}))
}

/// A running, ready pod on the node `node-a`, as a kubelet would report it.
pub fn pod(namespace: &str, name: &str, address: &str) -> Value {
    object("v1", "Pod", namespace, name)
        .spec(&json!({
            "nodeName": "node-a",
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "app", "image": "app"}],
        }))
        .with(&json!({"status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}}))
        .with(&pod_readiness(true))
}

/// A pod with our label and our gate, whose containers are not ready.
pub fn gated_pod(namespace: &str, name: &str, address: &str) -> Value {
    pod(namespace, name, address)
        .label("catalog-sync/gate", "true")
        .spec(&json!({"readinessGates": [{"conditionType": "catalog-sync/registered"}]}))
        .with(&pod_readiness(false))
}

/// The status patch with which a kubelet reports that only a gate keeps a pod unready. It drops any other condition.
pub fn containers_ready() -> Value {
    let conditions = json!([{"type": "ContainersReady", "status": "True"}, {"type": "Ready", "status": "False"}]);
    json!({"status": {"conditions": conditions}})
}

/// The status patch with which a kubelet reports a readiness probe.
pub fn pod_readiness(ready: bool) -> Value {
    let status = if ready { "True" } else { "False" };
    json!({"status": {"conditions": [{"type": "Ready", "status": status}]}})
}

/// With the listeners `http`, `https`, `tls` and `tcp`, on the ports 80, 443, 8443 and 5432, for every namespace.
pub fn gateway(namespace: &str, name: &str, address: &str) -> Value {
    let listener = |(protocol, port): (&str, u16)| {
        let mut listener = json!({"name": protocol.to_lowercase(), "protocol": protocol, "port": port});
        listener["allowedRoutes"] = json!({"namespaces": {"from": "All"}});
        match protocol {
            "HTTPS" => listener.with(&json!({"tls": {"certificateRefs": [{"name": "certificate"}]}})),
            "TLS" => listener.with(&json!({"tls": {"mode": "Passthrough"}})),
            _ => listener,
        }
    };
    let listeners = [("HTTP", 80), ("HTTPS", 443), ("TLS", 8443), ("TCP", 5432)].map(listener);
    object("gateway.networking.k8s.io/v1", "Gateway", namespace, name)
        .spec(&json!({"gatewayClassName": "lab", "listeners": listeners}))
        .with(&json!({"status": {"addresses": [{"type": "IPAddress", "value": address}]}}))
}

/// From `<name>.example.com` to the Service of its own name, and accepted. `gateway` is `NAMESPACE/NAME`.
pub fn route(kind: &str, namespace: &str, name: &str, gateway: &str) -> Value {
    let (gateway_namespace, gateway) = gateway.split_once('/').expect("NAMESPACE/NAME");
    let is_tcp = kind == "TCPRoute";
    let parent =
        json!({"namespace": gateway_namespace, "name": gateway}).with(&json!({"port": is_tcp.then_some(5432)}));
    let accepted = json!({
        "type": "Accepted", "status": "True", "reason": "Accepted", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    let status =
        json!({"parents": [{"parentRef": parent, "controllerName": "example.com/lab", "conditions": [accepted]}]});
    object("gateway.networking.k8s.io/v1", kind, namespace, name)
        .spec(&json!({"parentRefs": [parent], "rules": [{"backendRefs": [{"name": name, "port": 80}]}]}))
        .spec(&json!({"hostnames": (!is_tcp).then(|| [format!("{name}.example.com")])}))
        .with(&json!({"status": status}))
}

/// Lets routes of this kind lead from one namespace to the Services of another.
pub fn reference_grant(kind: &str, from: &str, to: &str) -> Value {
    let from = json!([{"group": "gateway.networking.k8s.io", "kind": kind, "namespace": from}]);
    object("gateway.networking.k8s.io/v1", "ReferenceGrant", to, "routes")
        .spec(&json!({"from": from, "to": [{"group": "", "kind": "Service"}]}))
}
