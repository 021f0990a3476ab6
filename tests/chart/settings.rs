//! Values arrive at the running binary.

use lab::manifest::{self, Manifest};
use lab::{Consul, ConsulOptions, ConsulTls, eventually, eventually_eq, items, text};
use serde_json::json;

use crate::cluster::{HOME, wait_for_export};
use crate::release::{Helm, Release};

#[test]
fn a_consul_k8s_values_file_works_unchanged() {
    let consul = Consul::start(ConsulOptions::in_memory().with_acl().with_tls(ConsulTls::On));
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/chart/consul-k8s-values.yaml");
    let release = Release::new(Helm::V4, &HOME, "moved")
        .file(file.to_owned())
        .servers(&consul)
        .secret("consul-ca-cert", &json!({"tls.crt": consul.authority.pem()}));
    let (kubernetes, method) = (&HOME.kubernetes, "consul-k8s-component-auth-method");
    consul.allow_login(method, kubernetes, "moved", &json!({}));
    consul.register("db");
    kubernetes.create(&manifest::node("node-a", &[("InternalIP", "192.0.2.1")]));
    let node_port = manifest::service("moved", "web").spec(&json!({"type": "NodePort"}));
    for service in [node_port, manifest::service("moved", "site")] {
        let slice = manifest::ready_slice("moved", text(&service["metadata"]["name"]), &["192.0.2.10"]);
        kubernetes.create(&service.annotate("service-sync", "true"));
        kubernetes.create(&slice);
    }
    kubernetes.create(&manifest::ingress("moved", "site", "site.example.com"));
    let release = release.deploy();

    for (name, address) in [("kube-web", "192.0.2.1"), ("kube-site", "site.example.com")] {
        wait_for_export(&consul, name);
        assert_eq!(consul.health(name)[0]["Service"]["Address"], address);
    }
    HOME.wait_for_import("moved", "vm-db");
    assert_eq!(consul.login_tokens(method).len(), 2, "one login for each pod");

    let pod = release.pod_template();
    for (field, expected) in [
        ("/metadata/labels/team", "platform"),
        ("/metadata/annotations/example.com~1release", Release::NAME),
        ("/metadata/annotations/prometheus.io~1port", "20400"),
        ("/spec/serviceAccountName", "consul-sync-catalog"),
        ("/spec/nodeSelector/kubernetes.io~1os", "linux"),
        ("/spec/tolerations/0/key", "dedicated"),
    ] {
        assert_eq!(pod.pointer(field), Some(&json!(expected)), "{field}");
    }
    assert!(pod["spec"]["affinity"]["nodeAffinity"].is_object());
    let account = kubernetes.get("ServiceAccount", "moved", "consul-sync-catalog");
    let annotations = &account.expect("a ServiceAccount")["metadata"]["annotations"];
    assert_eq!(annotations["example.com/role"], "sync");
}

#[test]
fn filters_shards_and_extras_arrive_whole() {
    let consul = Consul::start(ConsulOptions::in_memory().with_acl());
    // The command's $(POD_NAME) is not the kubelet's to expand.
    let command = r#"exec=sh -c "test '$(POD_NAME)' = '$''(POD_NAME)' && echo 127.0.0.1""#;
    let release = Release::new(Helm::V3, &HOME, "extras")
        .servers(&consul)
        .secret("consul", &json!({"root": consul.root_token}))
        .values(&json!({"externalServers": {"hosts": [command]}, "syncCatalog": {
            "replicas": 1,
            "k8sSourceNamespace": "extras",
            "k8sServiceSelector": "app in (web, api),!hidden",
            "consulNodeShards": 8,
            "imports": {"tags": ["public"], "allow": ["db*"], "deny": ["*-old"]},
            "extraArgs": ["-consul-service-prefix=$(PREFIX)-", "-token-file=/extra/token"],
            "extraEnv": [{"name": "PREFIX", "value": "blue"}, {"name": "CONSUL_API_TIMEOUT", "value": "9s"}],
            "extraVolumes": [{"name": "extra", "secret": {"secretName": "consul", "items": [{"key": "root", "path": "token"}]}}],
            "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra/"}],
        }}));
    consul.register("db-private");
    for name in ["db", "db-old", "cache"] {
        consul.register_on(Consul::MACHINE, name, &json!({"Tags": ["public"]}));
    }
    for name in ["batch", "web", "api"] {
        HOME.serve("extras", name);
    }
    let release = release.deploy();

    wait_for_export(&consul, "blue-web-extras");
    wait_for_export(&consul, "blue-api-extras");
    assert!(consul.health("blue-batch-extras").is_empty());
    eventually("a shard holds an export", || {
        let nodes = consul.nodes();
        nodes.iter().any(|node| text(&node["Node"]).starts_with("k8s-sync-shard-"))
    });
    eventually_eq("the imports", || HOME.imports("extras"), ["db"]);
    assert_eq!(release.get("PodDisruptionBudget"), None);
}

/// No Enterprise server installs, so this stops at the Deployment.
#[test]
fn enterprise_values_become_consul_k8s_flags_and_variables() {
    let release = Release::new(Helm::V4, &HOME, "enterprise")
        .values(&json!({
            "global": {
                "datacenter": "dc2",
                "enableConsulNamespaces": true,
                "adminPartitions": {"enabled": true, "name": "blue"},
                "acls": {"manageSystemACLs": true},
                "federation": {"enabled": true, "primaryDatacenter": "dc1"},
            },
            "syncCatalog": {
                "replicas": 0,
                "toK8s": false,
                "consulMultiport": true,
                "consulNamespaces": {"mirroringK8SPrefix": "k8s-"},
            },
        }))
        .deploy();

    let container = &release.pod_template()["spec"]["containers"][0];
    for flag in [
        "-addresses=catalog-sync-consul-server.enterprise.svc",
        "-to-k8s=false",
        "-consul-multiport=true",
        "-enable-namespaces=true",
        "-enable-k8s-namespace-mirroring=true",
        "-k8s-namespace-mirroring-prefix=k8s-",
        "-consul-cross-namespace-acl-policy=cross-namespace-policy",
    ] {
        assert!(items(&container["args"]).contains(&json!(flag)), "{flag}");
    }
    for (name, value) in [
        ("CONSUL_HTTP_PORT", "8500"),
        ("CONSUL_PARTITION", "blue"),
        ("CONSUL_LOGIN_PARTITION", "blue"),
        ("CONSUL_LOGIN_DATACENTER", "dc1"),
        ("CONSUL_LOGIN_AUTH_METHOD", "catalog-sync-consul-k8s-component-auth-method-dc2"),
    ] {
        let variable = json!({"name": name, "value": value});
        assert!(items(&container["env"]).contains(&variable), "{variable}");
    }
}

#[test]
fn no_datacenter_is_passed_unless_one_is_set() {
    let release = Release::new(Helm::V4, &HOME, "no-datacenter")
        .values(&json!({"global": {"acls": {"manageSystemACLs": true}}, "syncCatalog": {"replicas": 0}}))
        .deploy();

    let container = release.pod_template()["spec"]["containers"][0].to_string();
    assert!(container.contains("CONSUL_LOGIN_AUTH_METHOD"), "{container}");
    assert!(!container.contains("DATACENTER"), "{container}");
}

#[test]
fn servers_in_this_cluster_bring_the_right_to_list_their_pods() {
    HOME.create_namespace("consul-servers");
    let host = r#"provider=k8s namespace=consul-servers label_selector="app=consul""#;
    let release = Release::new(Helm::V3, &HOME, "finder")
        .values(&json!({"externalServers": {"enabled": true, "hosts": [host]}, "syncCatalog": {"replicas": 0}}))
        .deploy();

    let account = &release.pod_template()["spec"]["serviceAccountName"];
    let token = HOME.kubernetes.account_token("finder", text(account));
    let api = HOME.kubernetes.api.with_header("Authorization", &format!("Bearer {token}"));
    let list = |namespace: &str| api.status(&format!("/api/v1/namespaces/{namespace}/pods"));
    eventually_eq("the servers' pods", || list("consul-servers"), Some(200));
    assert_eq!(list("finder"), Some(403));
}

#[test]
fn routes_and_name_filters_reach_the_daemon_with_their_rights() {
    let consul = Consul::start(ConsulOptions::in_memory());
    for kind in ["Gateway", "HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute", "ReferenceGrant"] {
        HOME.kubernetes.define("gateway.networking.k8s.io", "v1", kind);
    }
    let release = Release::new(Helm::V4, &HOME, "routed").servers(&consul).values(&json!({"syncCatalog": {
        "k8sAllowNamespaces": ["routed"],
        "gatewayAPI": {"enabled": true},
        "readinessGates": true,
        "ingress": {"loadBalancerIPs": true},
        "exports": {"allow": ["*-{namespace}"], "deny": ["admin-*"]},
    }}));
    for name in ["admin", "web"] {
        HOME.serve("routed", name);
    }
    HOME.kubernetes.create(&manifest::gateway("routed", "edge", "192.0.2.80"));
    HOME.kubernetes.create(&manifest::route("HTTPRoute", "routed", "web", "routed/edge"));
    let release = release.deploy();

    let addresses = || consul.instances("k8s-sync").iter().map(|one| one["Address"].clone()).collect::<Vec<_>>();
    eventually_eq("the addresses", addresses, ["192.0.2.80"]);
    assert!(release.kubelet.daemons().all(|daemon| daemon.problems("unavailable").is_empty()));
}

#[test]
fn with_both_directions_off_the_pods_are_ready_and_idle_and_the_notes_warn() {
    let consul = Consul::start(ConsulOptions::in_memory());
    let values = json!({"syncCatalog": {"toConsul": "False", "toK8S": false, "replica": 1}});
    let release = Release::new(Helm::V3, &HOME, "idle").servers(&consul).values(&values);
    HOME.serve("idle", "web");
    let release = release.deploy();

    assert!(consul.instances("k8s-sync").is_empty());
    assert!(HOME.imports("idle").is_empty());
    let show = |part: &str| release.helm(&["get", part, Release::NAME]).run().success().stdout;
    for warning in ["WARNING: Both directions are off", "WARNING: syncCatalog.replica is unknown"] {
        assert!(show("notes").contains(warning), "{warning}");
    }
    assert!(show("values").contains(r#"toConsul: "False""#), "Helm keeps the values as they were given");
}

#[test]
fn imports_go_to_their_own_namespace_and_the_lease_stays() {
    let consul = Consul::start(ConsulOptions::in_memory());
    consul.register("db");
    HOME.create_namespace("machines");
    let imports = json!({"namespace": "Machines ", "endpoints": true});
    let values = json!({"syncCatalog": {"toConsul": false, "imports": imports, "cleanupNodeOnRemoval": true}});
    let release = Release::new(Helm::V4, &HOME, "elsewhere").servers(&consul).values(&values).deploy();

    eventually_eq("the endpoints", || HOME.kubernetes.endpoints("machines", "db").len(), 1);
    assert!(release.get("Lease").is_some());
    assert!(HOME.kubernetes.list("Lease", "machines").is_empty());
    assert!(!release.get("Role").expect("a Role")["rules"].to_string().contains("services"));

    let mut release = release.values(&json!({"syncCatalog": {"imports": {"endpoints": null}}})).deploy();
    eventually("the slices go", || HOME.kubernetes.slices_of("machines", "db").is_empty());
    release.run(release.helm(&["uninstall", Release::NAME]));
    assert!(HOME.imports("machines").is_empty());
}

/// A Secret stands in for the Vault agent.
#[test]
fn a_ca_from_vault_is_asked_for_and_read_where_the_agent_puts_it() {
    let consul = Consul::start(ConsulOptions::in_memory().with_tls(ConsulTls::On));
    let vault = json!({
        "enabled": true, "consulCARole": "ca-reader", "vaultNamespace": "ignored",
        "ca": {"secretName": "vault-ca", "secretKey": "ca.pem"},
        "agentAnnotations": "vault.hashicorp.com/namespace: {{ .Release.Namespace }}",
    });
    consul.register("db");
    let file = json!({"secretName": "agent", "items": [{"key": "ca", "path": "serverca.crt"}]});
    let release = Release::new(Helm::V4, &HOME, "vault")
        .servers(&consul)
        .secret("agent", &json!({"ca": consul.authority.pem()}))
        .values(&json!({
            "global": {"tls": {"enabled": true, "caCert": {"secretName": "pki/cert/ca"}}, "secretsBackend": {"vault": vault}},
            "externalServers": {"tlsServerName": Consul::SERVER_NAME},
            "syncCatalog": {
                "toConsul": false,
                "extraVolumes": [{"name": "agent", "secret": file}],
                "extraVolumeMounts": [{"name": "agent", "mountPath": "/vault/secrets"}],
            },
        }))
        .deploy();

    HOME.wait_for_import("vault", "db");
    let annotations = &release.pod_template()["metadata"]["annotations"];
    for (name, value) in [
        ("agent-inject", "true"),
        ("role", "ca-reader"),
        ("namespace", "vault"),
        ("agent-inject-secret-serverca.crt", "pki/cert/ca"),
        ("agent-inject-template-serverca.crt", r#"{{ with secret "pki/cert/ca" }}{{ .Data.certificate }}{{ end }}"#),
        ("agent-extra-secret", "vault-ca"),
        ("ca-cert", "/vault/custom/ca.pem"),
    ] {
        assert_eq!(annotations[format!("vault.hashicorp.com/{name}")], value);
    }
    let ends = "agent-pre-populate-only";
    assert!(!release.template().contains(ends));
    assert!(release.values(&json!({"syncCatalog": {"purge": true}})).template().contains(ends));
}
