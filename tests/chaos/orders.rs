//! One Service with gated pods, a drain that comes and goes, and machines in two datacenters as its further sources.
//!
//! It has no model: what it should come to follows from what both sides hold, whatever a restore has done to them.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use fastrand::Rng;
use lab::manifest::{self, Manifest};
use lab::{Consul, Http, Kubernetes, Product, items, text};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::insist::{attempt, call};
use crate::replica::{self, NODES};

pub const NAMESPACE: &str = "team";
pub const NAME: &str = "orders";
pub const GATE: &str = "catalog-sync/registered";
const DRAIN: &str = "catalog-sync/drain";
const MOST_PODS: usize = 3;
const IMPORT_BELOW: usize = 2;
/// The machine of each datacenter, in the order of preference. Only data: nothing connects to them.
const MACHINES: [&str; 2] = ["192.0.2.210", "192.0.2.220"];
const MACHINE_NODE: &str = "orders-vm";
/// So seldom that some states outlast the 10 s that a way back waits.
const CHANGES_ONE_IN: u8 = 5;

pub struct Orders {
    kubernetes: Http,
    datacenters: [Http; 2],
    /// For `drain` and `undrain`, which take no path of a replica's.
    operator: Product,
    /// With the number of pods so far.
    dice: Mutex<(Rng, u32)>,
}

fn path(kind: &str, name: &str) -> String {
    format!("{}/{name}", Kubernetes::path(kind, NAMESPACE))
}

pub fn address_of_pod(name: &str) -> String {
    name.trim_start_matches("pod-").replace('-', ".")
}

fn is_open(pod: &Value) -> bool {
    items(&pod["status"]["conditions"]).iter().any(|one| one["type"] == GATE && one["status"] == "True")
}

fn passes(entry: &Value) -> bool {
    items(&entry["Checks"]).iter().all(|check| check["Status"] == "passing")
}

/// Each address, and whether it is ready.
fn endpoints(slice: &Value) -> impl Iterator<Item = (&str, bool)> {
    items(&slice["endpoints"]).iter().map(|one| (text(&one["addresses"][0]), one["conditions"]["ready"] == true))
}

impl Orders {
    pub fn new(kubernetes: &Kubernetes, datacenters: [&Consul; 2], dice: Rng) -> Self {
        kubernetes.create(&manifest::namespace(NAMESPACE));
        kubernetes.create(&manifest::slice(NAMESPACE, NAME, &[]));
        let service = manifest::declared_import(NAMESPACE, NAME, NAME)
            .annotate("catalog-sync/import-below", &IMPORT_BELOW.to_string())
            .annotate("catalog-sync/import-datacenter", "dc1, dc2")
            .spec(&json!({"selector": {"app": NAME}}));
        kubernetes.create(&service);
        let orders = Self {
            kubernetes: kubernetes.api.clone(),
            datacenters: datacenters.map(|consul| consul.api.clone()),
            operator: replica::product(&kubernetes.kubeconfig(), datacenters[0]).token(&datacenters[0].root_token),
            dice: Mutex::new((dice, 0)),
        };
        (0..MACHINES.len()).for_each(|datacenter| orders.set_machine(datacenter, true));
        orders.add_pod(0);
        orders.report_pods();
        orders
    }

    pub fn change(&self) {
        let (dice, serial) = &mut *self.dice.lock();
        if dice.u8(..CHANGES_ONE_IN) == 0 {
            let pods = self.pods();
            match dice.u8(..10) {
                0..4 if pods.len() == 1 || pods.len() < MOST_PODS && dice.bool() => {
                    *serial += 1;
                    self.add_pod(*serial);
                }
                0..4 => drop(call(&self.kubernetes, "DELETE", &path("Pod", text(&pods[0]["metadata"]["name"])), None)),
                4..8 => self.set_machine(dice.usize(..MACHINES.len()), dice.bool()),
                8 => {
                    let change = json!({}).annotate(DRAIN, &dice.bool().to_string());
                    call(&self.kubernetes, "PATCH", &path("Service", NAME), Some(&change));
                }
                // It may well time out. The mark on the node tells what came of it.
                _ => drop(self.operator.run(&[if dice.bool() { "drain" } else { "undrain" }, "-timeout=2s"])),
            }
        }
        self.report_pods();
    }

    fn set_machine(&self, datacenter: usize, is_healthy: bool) {
        let status = if is_healthy { "passing" } else { "critical" };
        let registration = json!({
            "Node": MACHINE_NODE,
            "Address": MACHINES[datacenter],
            "Service": {"ID": NAME, "Service": NAME, "Port": 8080},
            "Check": {"CheckID": NAME, "Name": "alive", "ServiceID": NAME, "Status": status},
        });
        call(&self.datacenters[datacenter], "PUT", "/v1/catalog/register", Some(&registration));
    }

    fn add_pod(&self, serial: u32) {
        let address = Ipv4Addr::from_bits(Ipv4Addr::new(10, 128, 0, 1).to_bits() + serial).to_string();
        let name = format!("pod-{}", address.replace('.', "-"));
        let pod = manifest::gated_pod(NAMESPACE, &name, &address).label("app", NAME);
        // A pod that an outage has swallowed is not missed.
        attempt(&self.kubernetes, "POST", &Kubernetes::path("Pod", NAMESPACE), Some(&pod)).ok();
    }

    fn list(&self, kind: &str) -> Vec<Value> {
        items(&call(&self.kubernetes, "GET", &Kubernetes::path(kind, NAMESPACE), None)["items"]).to_vec()
    }

    fn pods(&self) -> Vec<Value> {
        self.list("Pod")
    }

    /// Stands in for the kubelet and the slice controller: a pod starts, and is ready once its gate is open.
    fn report_pods(&self) {
        let report = |pod: &Value| {
            let name = text(&pod["metadata"]["name"]);
            let address = address_of_pod(name);
            if pod["status"]["podIP"].is_null() {
                let running = json!({"status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}});
                let status = manifest::containers_ready().with(&running);
                call(&self.kubernetes, "PATCH", &format!("{}/status", path("Pod", name)), Some(&status));
            }
            manifest::endpoint(&address, is_open(pod))
        };
        let slice = json!({"endpoints": self.pods().iter().map(report).collect::<Vec<_>>()});
        call(&self.kubernetes, "PATCH", &path("EndpointSlice", NAME), Some(&slice));
    }

    fn is_draining(&self) -> bool {
        let node = call(&self.datacenters[0], "GET", &format!("/v1/catalog/node/{}?consistent", NODES[0]), None);
        let service = call(&self.kubernetes, "GET", &path("Service", NAME), None);
        node["Node"]["Meta"]["catalog-sync-drain-k8s"].is_string()
            || service["metadata"]["annotations"][DRAIN] == "true"
    }

    /// What should be, and what is.
    pub fn lines(&self) -> (BTreeSet<String>, Vec<String>) {
        let health = format!("/v1/health/service/{NAME}?consistent");
        let entries = self.datacenters.each_ref().map(|api| call(api, "GET", &health, None));
        let is_machine = |entry: &&Value| entry["Node"]["Node"] == MACHINE_NODE;
        let healthy = entries.each_ref().map(|all| items(all).iter().filter(is_machine).any(passes));
        let (own, imported): (Vec<_>, Vec<_>) =
            self.list("EndpointSlice").into_iter().partition(|slice| slice["metadata"]["name"] == NAME);
        let pods: Vec<_> = own.iter().flat_map(endpoints).collect();
        let answer = |address: &str, passes: bool| format!("{NAME}: {address} passes in Consul: {passes}");
        let import = |(address, is_ready): (&str, bool)| format!("{NAME}: {address} is imported, ready: {is_ready}");

        let gives_way = healthy[0] && self.is_draining();
        let source = healthy.iter().position(|is_healthy| *is_healthy).unwrap_or(0);
        let is_needed = pods.iter().filter(|(_, is_ready)| *is_ready).count() < IMPORT_BELOW;
        let mut expected = BTreeSet::from([import((MACHINES[source], healthy[source] && is_needed))]);
        expected.extend(pods.iter().map(|(address, is_ready)| answer(address, *is_ready && !gives_way)));

        let mut observed: Vec<_> = imported.iter().flat_map(endpoints).map(import).collect();
        let ours = items(&entries[0]).iter().filter(|entry| !is_machine(entry));
        observed.extend(ours.map(|entry| answer(text(&entry["Service"]["Address"]), passes(entry))));
        for pod in self.pods().iter().filter(|pod| !is_open(pod)) {
            let address = text(&pod["status"]["podIP"]);
            observed.extend(pods.iter().find(|pod| pod.0 == address).map(|_| format!("{NAME}: {address} is gated")));
        }
        (expected, observed)
    }
}
