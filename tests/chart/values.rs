//! values.yaml, its schema, and the values that the chart refuses.

use std::collections::BTreeSet;
use std::fs;

use lab::{items, text};
use serde_json::Value;

use crate::release::{CHART, Helm, IMAGE};

/// `--set` values, and a part of the refusal that tells what to do instead.
const REFUSALS: &[(&str, &str)] = &[
    ("syncCatalog.image=", "set syncCatalog.image"),
    ("syncCatalog.image=hashicorp/consul-k8s-control-plane:1.8.16", "your catalog-sync image"),
    ("syncCatalog.toConsl=false", "'toConsul'"),
    ("syncCatalog.ingress.enable=true", "'enabled'"),
    ("syncCatalog.toConsul=no", "want boolean"),
    ("syncCatalog.k8sAllowNamespaces=shop", "array"),
    ("syncCatalog.nodePortSyncType=Internal", "'InternalOnly'"),
    ("syncCatalog.consulNodeShards=2000", "want 1,024"),
    ("syncCatalog.toK8S=false,syncCatalog.toK8s=true", "Remove toK8s"),
    ("syncCatalog.toConsul=false,syncCatalog.toK8s=false", "Turn on syncCatalog.toConsul"),
    ("externalServers.enabled=true", "externalServers.hosts"),
    ("externalServers.kubeconfig.secretName=remote", "provider=k8s"),
    ("syncCatalog.aclSyncToken.secretName=token", "secretKey"),
    (
        "syncCatalog.aclSyncToken.secretName=a,syncCatalog.aclSyncToken.secretKey=b,syncCatalog.authMethod.name=c",
        "Remove either",
    ),
    ("syncCatalog.clientCert.secretName=client", "global.tls.enabled=true"),
    ("global.tls.enabled=true,global.secretsBackend.vault.enabled=true", "into a Secret"),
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
fn every_value_is_documented_and_in_the_schema() {
    let read = |name: &str| fs::read_to_string(format!("{CHART}/{name}")).expect("a chart file");
    let schema = serde_json::from_str(&read("values.schema.json")).expect("JSON");
    assert_eq!(documented_values(&read("values.yaml")), schema_values("", &schema));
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

fn schema_values(path: &str, schema: &Value) -> BTreeSet<String> {
    let Some(properties) = schema["properties"].as_object() else {
        return [path.to_owned()].into();
    };
    if path.starts_with(".syncCatalog") {
        let allowed: BTreeSet<_> = items(&schema["propertyNames"]["enum"]).iter().map(text).collect();
        let known = properties.keys().map(String::as_str).collect();
        assert_eq!(allowed, known, "the propertyNames of {path}");
    }
    properties.iter().flat_map(|(key, schema)| schema_values(&format!("{path}.{key}"), schema)).collect()
}
