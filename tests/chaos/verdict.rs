//! Compares both sides with the model.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use lab::{Http, Kubernetes, items, text};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::catalog::Catalog;
use crate::cluster::Cluster;
use crate::foreign;
use crate::insist::call;
use crate::orders::{self, Orders};
use crate::replica::{IMPORT_NAMESPACE, NODES, WRITE_INTERVAL};
use crate::stage::Stage;

/// For when the faults and the changes have stopped.
pub struct Judge {
    foreign: Vec<Value>,
}

/// Both servers and both models, for any thread.
pub struct Sides {
    kubernetes: Http,
    consul: Http,
    cluster: Arc<Mutex<Cluster>>,
    catalog: Arc<Catalog>,
    orders: Arc<Orders>,
}

impl Judge {
    pub fn new(stage: &Stage) -> Self {
        Self { foreign: foreign::observe(&stage.kubernetes, &stage.consul) }
    }

    pub fn converges(&self, stage: &mut Stage) {
        stage.wait_until("both sides equal the model", compare);
        if stage.west.is_dead {
            stage.west.come_back();
            stage.wait_until("the second cluster is back", compare);
            stage.referee.let_west_give_way(false);
        }
        stage.wait_until("both replicas are ready", |stage| {
            let unready = stage.replicas.iter().find(|replica| !replica.daemon.is_ready());
            unready.map_or(Ok(()), |replica| Err(replica.daemon.status().to_string()))
        });
        let foreign = foreign::observe(&stage.kubernetes, &stage.consul);
        assert_eq!(foreign, self.foreign, "something foreign has changed");
    }

    /// A last retry may still come, but then two full comparisons have to pass without a write.
    pub fn falls_silent(&self, stage: &mut Stage) {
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
        assert_eq!(compare(stage), Ok(()), "the silence hid a difference");
        self.converges(stage);
    }
}

fn compare(stage: &Stage) -> Result<(), String> {
    let differences = Sides::of(stage).differences();
    if differences.is_empty() { stage.west.compare(&stage.consul.api) } else { Err(differences.join("\n")) }
}

impl Sides {
    pub fn of(stage: &Stage) -> Self {
        let (kubernetes, consul) = (stage.kubernetes.api.clone(), stage.consul.api.clone());
        let (cluster, catalog) = (Arc::clone(&stage.cluster), Arc::clone(&stage.catalog));
        Self { kubernetes, consul, cluster, catalog, orders: Arc::clone(&stage.orders) }
    }

    pub fn differences(&self) -> Vec<String> {
        let export = |instance: crate::apps::Instance| format!("{} {}", instance.id, instance.fields);
        let (mut expected, of_orders) = self.orders.lines();
        expected.extend(self.cluster.lock().instances().map(export));
        for (name, instances) in self.catalog.services() {
            expected.insert(format!("{name} {}", json!(["None", 8080, "true", "false"])));
            expected.extend(instances.iter().map(|(address, is_ready)| format!("{name} {address}:8080 {is_ready}")));
        }

        let (mut observed, mut differences) = (BTreeSet::new(), Vec::new());
        for line in [self.exports(), self.imports(), self.endpoints(), of_orders].concat() {
            differences.extend(observed.replace(line).map(|line| format!("twice:   {line}")));
        }
        differences.extend(expected.difference(&observed).map(|line| format!("missing: {line}")));
        differences.extend(observed.difference(&expected).map(|line| format!("surplus: {line}")));
        differences
    }

    fn exports(&self) -> Vec<String> {
        let is_modelled = |one: &&Value| one["ID"] != foreign::SQUATTER && one["Service"] != orders::NAME;
        let mut lines = Vec::new();
        for node in NODES {
            let [instances, checks] = ["catalog/node-services", "health/node"]
                .map(|route| call(&self.consul, "GET", &format!("/v1/{route}/{node}?consistent"), None));
            for instance in items(&instances["Services"]).iter().filter(is_modelled) {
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

    fn list(&self, kind: &str) -> Value {
        call(&self.kubernetes, "GET", &Kubernetes::path(kind, IMPORT_NAMESPACE), None)["items"].take()
    }

    fn imports(&self) -> Vec<String> {
        let describe = |service: &Value| {
            let (metadata, name) = (&service["metadata"], text(&service["metadata"]["name"]));
            let fields = json!([
                service["spec"]["clusterIP"],
                service["spec"]["ports"][0]["port"],
                metadata["labels"]["consul"],
                metadata["annotations"]["consul.hashicorp.com/service-sync"],
            ]);
            (!foreign::SERVICES.contains(&name) && name != orders::NAME).then(|| format!("{name} {fields}"))
        };
        items(&self.list("Service")).iter().filter_map(describe).collect()
    }

    fn endpoints(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for slice in items(&self.list("EndpointSlice")) {
            let (name, port) =
                (text(&slice["metadata"]["labels"]["kubernetes.io/service-name"]), &slice["ports"][0]["port"]);
            // Whether `orders` has an automatic import too depends on which direction saw it first.
            lines.extend(items(&slice["endpoints"]).iter().filter(|_| name != orders::NAME).map(|endpoint| {
                format!("{name} {}:{port} {}", text(&endpoint["addresses"][0]), endpoint["conditions"]["ready"])
            }));
        }
        lines
    }
}
