//! values.yaml, its schema, and the values that the chart refuses, warns of or cleans up.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use lab::text;
use serde_json::Value;

use crate::release::{CHART, EXAMPLES, Helm, IMAGE};

/// `--set` values, and a part of the refusal that tells what to do instead.
const REFUSALS: &[(&str, &str)] = &[
    ("syncCatalog.image=", "set syncCatalog.image"),
    ("syncCatalog.image=hashicorp/consul-k8s-control-plane:1.8.16", "your catalog-sync image"),
    ("syncCatalog.toConsul=flase", "syncCatalog.toConsul is \"flase\". Set it to true or false"),
    ("syncCatalog.imports.formerNamespaces={*}", "Name each namespace"),
    ("syncCatalog.imports.namespace=a b", "name of one namespace"),
    ("syncCatalog.k8sAllowNamespaces=shop", "array"),
    ("syncCatalog.nodePortSyncType=Internal", "'InternalOnly'"),
    ("syncCatalog.consulNodeShards=2000", "want 1,024"),
    ("externalServers.enabled=true", "externalServers.hosts"),
    ("externalServers.kubeconfig.secretName=remote", "provider=k8s"),
    (
        "syncCatalog.aclSyncToken.secretName=a,syncCatalog.aclSyncToken.secretKey=b,syncCatalog.authMethod.name=c",
        "Remove either",
    ),
    ("syncCatalog.clientCert.secretName=client", "global.tls.enabled=true"),
    ("global.adminPartitions.enabled=true", "global.enableConsulNamespaces=true"),
    ("syncCatalog.rbac.scope=namespaces", "name each namespace"),
    ("syncCatalog.rbac.scope=namespaces,syncCatalog.k8sSourceNamespace=shop", "set syncCatalog.ownerId"),
    ("syncCatalog.metrics.port=8080", "another syncCatalog.metrics.port"),
    ("syncCatalog.metrics.alerts.enabled=true", "serviceMonitor.enabled=true"),
    ("syncCatalog.annotations=words", "`key: value` lines"),
];

#[test]
fn a_refused_value_comes_with_its_fix() {
    let image = format!("syncCatalog.image={IMAGE}");
    for helm in [Helm::V3, Helm::V4] {
        let lint = ["lint", "--strict", CHART, "--set", &image];
        helm.launch().args(lint).run().success();
        for (values, fix) in REFUSALS {
            let render = ["template", CHART, "--set", &image, "--set", values];
            let output = helm.launch().args(render).run();
            assert_eq!(output.code, Some(1), "{values}");
            assert!(output.stderr.contains(fix), "{values}: {}", output.stderr);
        }
    }
}

#[test]
fn exports_get_the_domain_and_only_a_multiport_value_that_is_set() {
    let image = format!("syncCatalog.image={IMAGE},syncCatalog.toK8S=false,global.domain=corp.example");
    for helm in [Helm::V3, Helm::V4] {
        for (value, flag) in [("null", None), ("", None), ("true", Some("true")), ("false", Some("false"))] {
            let multiport = format!("syncCatalog.consulMultiport={value}");
            let manifests =
                helm.launch().args(["template", CHART, "--set", &image, "--set", &multiport]).run().success().stdout;
            let given = manifests.split_once("-consul-multiport=").and_then(|(_, rest)| rest.split('"').next());
            assert_eq!(given, flag, "{value}");
            assert!(manifests.contains("-consul-domain=corp.example"));
        }
    }
}

/// Values that render, and a part of the warning that they get.
const WARNINGS: &[(&str, &str)] = &[
    (
        "syncCatalog: {toConsl: false}",
        "syncCatalog.toConsl is unknown, and is ignored. The nearest key is syncCatalog.toConsul.",
    ),
    (
        "syncCatalog: {ingress: {enable: true}}",
        "ingress.enable is unknown, and is ignored. The nearest key is syncCatalog.ingress.enabled.",
    ),
    ("syncCatalog: {consulAPITimeout: 20s}", "nearest key is global.consulAPITimeout."),
    ("syncCatalog: {import_tags: [a]}", "nearest key is syncCatalog.imports.tags."),
    ("syncCatalog: {aclToken: {secretName: a}}", "nearest key is syncCatalog.aclSyncToken."),
    ("syncCatalog: {toK8S: false, toK8s: true}", "Remove one of them"),
    ("syncCatalog: {toK8S: 'false'}", "on in consul-k8s"),
    ("syncCatalog: {aclSyncToken: {secretName: token}}", "Set both its secretName and its secretKey"),
    ("server: {enabled: false}", "no Consul servers: server.enabled is false"),
    ("global: {enabled: false}", "Set externalServers.enabled=true and externalServers.hosts"),
    ("externalServers: {hosts: [consul.example.com]}", "until you set externalServers.enabled=true"),
    ("global: {tls: {enabled: true}, secretsBackend: {vault: {enabled: true}}}", "consulCARole"),
];

/// Values as people write them, and the clean ones that mean the same.
const SPELLINGS: &[(&str, &str)] = &[
    (
        "syncCatalog: {enabled: 'true', default: ' False', logLevel: Debug}",
        "syncCatalog: {default: false, logLevel: debug}",
    ),
    ("syncCatalog: {toK8S: 'Yes', default: 'off', heartbeat: on}", "syncCatalog: {default: false}"),
    ("syncCatalog: {heartbeat: off}", "syncCatalog: {heartbeat: null}"),
    ("global: {logJSON: 'TRUE', tls: {enabled: 'true'}}", "global: {logJSON: true, tls: {enabled: true}}"),
    (
        "syncCatalog: {k8sTag: 20261226, k8sAllowNamespaces: [7]}",
        "syncCatalog: {k8sTag: '20261226', k8sAllowNamespaces: ['7']}",
    ),
    ("syncCatalog: {k8sPrefix: false, toConsul: null, replicas: '3'}", "syncCatalog: {toConsul: false, replicas: 3}"),
    ("{global: {name: 1, enabled: false}, server: {enabled: 'true'}}", "global: {name: '1'}"),
    (r#"syncCatalog: {nodeSelector: 'a: {{ template "consul.name" . }}'}"#, "syncCatalog: {nodeSelector: {a: consul}}"),
    ("syncCatalog: {resources: 'limits: {cpu: 1}'}", "syncCatalog: {resources: '{{ print `limits: {cpu: 1}` }}'}"),
];

/// On one line, since YAML folds long ones.
fn render(helm: Helm, values: &str, flags: &[&str]) -> String {
    let arguments = ["template", CHART, "--values=-", "--set", &format!("syncCatalog.image={IMAGE}")];
    let manifests = helm.launch().args(arguments).args(flags).input(values).run().success().stdout;
    manifests.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_likely_mistake_that_consul_k8s_takes_renders_with_a_warning() {
    for helm in [Helm::V3, Helm::V4] {
        for (values, warning) in WARNINGS {
            let manifests = render(helm, values, &[]);
            assert!(manifests.contains(warning), "{values}: {manifests}");
        }
    }
    for example in fs::read_dir(EXAMPLES).expect("the examples").flatten() {
        let values = fs::read_to_string(example.path()).expect("an example");
        assert!(!render(Helm::V4, &values, &[]).contains("catalog-sync/warnings"), "{example:?}");
    }
}

#[test]
fn values_as_people_write_them_render_like_clean_ones() {
    for helm in [Helm::V3, Helm::V4] {
        for (written, clean) in SPELLINGS {
            assert_eq!(render(helm, written, &[]), render(helm, clean, &[]), "{written}");
        }
    }
}

#[test]
fn the_http_port_follows_tls_unless_it_is_set() {
    for (tls, servers, port) in [
        (false, "hosts: [consul.example.com]", 8500),
        (true, "hosts: [consul.example.com]", 8501),
        (false, "hosts: ['https://consul.example.com']", 8501),
        (false, "hosts: [consul.example.com], httpsPort: 8501", 8501),
        (true, "hosts: [consul.example.com], httpsPort: 443", 443),
    ] {
        let values = format!("{{global: {{tls: {{enabled: {tls}}}}}, externalServers: {{enabled: true, {servers}}}}}");
        let manifests = render(Helm::V4, &values, &[]);
        let (_, rest) = manifests.split_once("name: CONSUL_HTTP_PORT").expect("the variable");
        assert_eq!(rest.split('"').find_map(|word| word.parse().ok()), Some(port), "{values}");
    }
}

#[test]
fn a_guard_is_off_only_where_a_value_says_so() {
    for (value, default, off) in [
        ("ownerId: ''", "-owner-id=auto", Some(r#""-owner-id=""#)),
        ("balancerHealth: false", "-balancer-health=true", Some("-balancer-health=false")),
        ("heartbeat: 'off'", "-heartbeat=auto", None),
    ] {
        assert!(render(Helm::V4, "", &[]).contains(default), "{default}");
        let manifests = render(Helm::V4, &format!("syncCatalog: {{{value}}}"), &[]);
        assert!(!manifests.contains(default) && off.is_none_or(|flag| manifests.contains(flag)), "{value}");
    }
}

#[test]
fn the_budgets_newer_field_waits_for_kubernetes_1_26() {
    let has_it = |version| render(Helm::V4, "", &["--kube-version", version]).contains("unhealthyPodEvictionPolicy");
    assert_eq!(["1.21.0", "v1.25.16-eks-1", "v1.26.0-gke.1", "1.34.3"].map(has_it), [false, false, true, true]);
}

#[test]
fn every_value_is_documented_in_the_schema_and_of_its_kind() {
    let read = |name: &str| fs::read_to_string(format!("{CHART}/{name}")).expect("a chart file");
    let schema = schema_values("", &serde_json::from_str(&read("values.schema.json")).expect("JSON"));
    assert_eq!(documented_values(&read("values.yaml")), schema.keys().cloned().collect());

    let (mut kinds, mut kind) = (BTreeMap::new(), "");
    let file = read("files/value-kinds.yaml");
    for word in file.lines().skip(1).flat_map(|line| line.split([' ', ',', '[', ']'])).filter(|word| !word.is_empty()) {
        match word.strip_suffix(':') {
            Some(next) => kind = next,
            None => _ = kinds.insert(format!(".{word}"), kind),
        }
    }
    assert_eq!(kinds, schema);
}

/// The paths of the keys that follow a `# --` comment. Any other key has to be a mere group.
fn documented_values(yaml: &str) -> BTreeSet<String> {
    let (mut values, mut groups, mut described) = (BTreeSet::new(), Vec::new(), false);
    for line in yaml.lines() {
        let content = line.trim_start();
        described |= content.starts_with("# -- ");
        let depth = (line.len() - content.len()) / 2;
        let is_inside_a_value = depth > groups.len();
        match content.split_once(':') {
            Some((key, default)) if !content.starts_with('#') && !is_inside_a_value => {
                groups.truncate(depth);
                if std::mem::take(&mut described) {
                    values.insert(format!("{}.{key}", groups.concat()));
                } else {
                    assert_eq!(default, "", "{key} has no comment");
                    groups.push(format!(".{key}"));
                }
            }
            _ => {}
        }
    }
    values
}

/// Each value's path and kind.
fn schema_values(path: &str, schema: &Value) -> BTreeMap<String, &'static str> {
    let Some(properties) = schema["properties"].as_object() else {
        let definition = text(&schema["$ref"]).trim_start_matches("#/definitions/").replace("nodeName", "text");
        let kind =
            ["switch", "switchOrGlobal", "switchOrUnset", "text", "texts"].into_iter().find(|kind| *kind == definition);
        return [(path.to_owned(), kind.unwrap_or("other"))].into();
    };
    properties.iter().flat_map(|(key, schema)| schema_values(&format!("{path}.{key}"), schema)).collect()
}

#[test]
fn the_chart_the_changelog_and_the_manual_name_the_version_of_the_binary() {
    let version = env!("CARGO_PKG_VERSION");
    let read = |path: &str| fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();

    let chart = Helm::V4.launch().args(["show", "chart", CHART]).run().success().stdout;
    for key in ["version", "appVersion"] {
        assert!(chart.lines().any(|line| line == format!("{key}: {version}")), "{chart}");
    }
    assert_eq!(read("CHANGELOG.md").lines().find_map(|line| line.strip_prefix("## ")), Some(version));
    for page in ["docs/install.md", "docs/migration.md"] {
        let text = read(page);
        let images: Vec<_> = text.split("/catalog-sync:").skip(1).collect();
        assert!(!images.is_empty() && images.iter().all(|rest| rest.starts_with(version)), "{page}");
    }
}
