//! Compares both sides with the model, once the faults and the changes have stopped.

use std::collections::BTreeSet;
use std::time::Instant;

use lab::{Kubernetes, items, text};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::foreign;
use crate::insist::call;
use crate::replica::{IMPORT_NAMESPACE, NODES, WRITE_INTERVAL};
use crate::stage::Stage;

pub struct Judge {
    foreign: Vec<Value>,
}

impl Judge {
    pub fn new(stage: &Stage) -> Self {
        Self { foreign: foreign::observe(&stage.kubernetes, &stage.consul) }
    }

    pub fn converges(&self, stage: &mut Stage, cluster: &Cluster) {
        stage.wait_until("both sides equal the model", |stage| compare(stage, cluster));
        stage.wait_until("both replicas are ready", |stage| {
            let unready = stage.replicas.iter().find(|replica| !replica.daemon.is_ready());
            unready.map_or(Ok(()), |replica| Err(replica.daemon.status().to_string()))
        });
        let foreign = foreign::observe(&stage.kubernetes, &stage.consul);
        assert_eq!(foreign, self.foreign, "something foreign has changed");
    }

    /// A last retry may still come, but then two full comparisons have to pass without a write.
    pub fn falls_silent(&self, stage: &mut Stage, cluster: &Cluster) {
        let first = stage.referee.writes();
        let mut last = (first, Instant::now());
        stage.wait_until("the replicas fall silent", |stage| {
            let writes = stage.referee.writes();
            if writes != last.0 {
                last = (writes, Instant::now());
            }
            let is_silent = last.1.elapsed() > WRITE_INTERVAL.mul_f64(2.5);
            is_silent.then_some(()).ok_or_else(|| format!("{} writes since converging", writes - first))
        });
        assert_eq!(compare(stage, cluster), Ok(()), "the silence hid a difference");
        self.converges(stage, cluster);
    }
}

fn compare(stage: &Stage, cluster: &Cluster) -> Result<(), String> {
    let exports = cluster.instances().map(|instance| format!("{} {}", instance.id, instance.fields));
    let names = stage.catalog.names().into_iter().chain(foreign::IMPORTED.map(String::from));
    let imports = names.map(|name| format!("{name} {}", json!([format!("{name}.service.consul"), "true", "false"])));
    let expected: BTreeSet<_> = exports.chain(imports).collect();

    let mut observed = BTreeSet::new();
    let mut differences = Vec::new();
    for line in observe_exports(stage).into_iter().chain(observe_imports(stage)) {
        differences.extend(observed.replace(line).map(|line| format!("twice:   {line}")));
    }
    differences.extend(expected.difference(&observed).map(|line| format!("missing: {line}")));
    differences.extend(observed.difference(&expected).map(|line| format!("surplus: {line}")));
    if differences.is_empty() { Ok(()) } else { Err(differences.join("\n")) }
}

fn observe_exports(stage: &Stage) -> Vec<String> {
    let mut lines = Vec::new();
    for node in NODES {
        let [instances, checks] = ["catalog/node-services", "health/node"]
            .map(|route| call(&stage.consul.api, "GET", &format!("/v1/{route}/{node}?consistent"), None));
        for instance in items(&instances["Services"]).iter().filter(|instance| instance["ID"] != foreign::SQUATTER) {
            let own_checks = items(&checks).iter().filter(|check| check["ServiceID"] == instance["ID"]);
            let fields = json!({
                "name": instance["Service"],
                "address": instance["Address"],
                "port": instance["Port"],
                "tags": instance["Tags"],
                "namespace": instance["Meta"]["external-k8s-ns"],
                "revision": instance["Meta"]["revision"],
                "weight": instance["Weights"]["Passing"],
                "checks": own_checks.map(|check| &check["Status"]).collect::<Vec<_>>(),
            });
            lines.push(format!("{} {fields}", text(&instance["ID"])));
        }
    }
    lines
}

fn observe_imports(stage: &Stage) -> Vec<String> {
    let list = call(&stage.kubernetes.api, "GET", &Kubernetes::path("Service", IMPORT_NAMESPACE), None);
    let describe = |service: &Value| {
        let (metadata, name) = (&service["metadata"], text(&service["metadata"]["name"]));
        let fields = json!([
            service["spec"]["externalName"],
            metadata["labels"]["consul"],
            metadata["annotations"]["consul.hashicorp.com/service-sync"],
        ]);
        (!foreign::SERVICES.contains(&name)).then(|| format!("{name} {fields}"))
    };
    items(&list["items"]).iter().filter_map(describe).collect()
}
