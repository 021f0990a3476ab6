//! What an earlier release or consul-k8s stored is recognised whole.
//!
//! Each `stored-by-*.json` was read back from both sides after that program had run with its `flags`, and was killed:
//! 0.1.0 on Consul 1.16.4, and the others on 1.22.6. Kubernetes's own controller wrote the pods' slices. They are
//! records, so they are never edited to make a test pass.

use lab::stand_in::{HttpProxy, todays_consul};
use lab::{
    Consul, ConsulOptions, Daemon, Http, Kubernetes, Product, consistently, eventually, eventually_eq, items, text,
};
use serde_json::{Value, json};

use crate::scene::{A_WHILE, FAST_PASSES, NODE, binary, sorted};

/// Both sides, as a record has them.
struct Replay {
    kubernetes: Kubernetes,
    consul: Consul,
    /// Keeps `Ports` on an older Consul.
    proxy: HttpProxy,
    product: Product,
}

impl Replay {
    fn of(record: &str) -> Self {
        let (kubernetes, consul) = (Kubernetes::start(), Consul::start(ConsulOptions::in_memory()));
        let parse = |record: &str| serde_json::from_str::<Value>(record).expect("JSON");
        // The API server gives out UIDs, so each that is referred to is replaced by its new one.
        let mut record = record.to_owned();
        for place in 0..items(&parse(&record)["kubernetes"]).len() {
            let mut object = parse(&record)["kubernetes"][place].take();
            let uid = object["metadata"].as_object_mut().and_then(|metadata| metadata.remove("uid"));
            let there =
                kubernetes.get("Namespace", "", "kube-system").filter(|_| object["metadata"]["name"] == "kube-system");
            let stored = there.unwrap_or_else(|| kubernetes.create(&object));
            if let Some(uid) = uid {
                record = record.replace(text(&uid), text(&stored["metadata"]["uid"]));
            }
        }
        let (record, proxy) = (parse(&record), todays_consul(&consul));
        let flags: Vec<_> = items(&record["flags"]).iter().map(text).collect();
        let product = Product::new(binary(), &kubernetes.kubeconfig(), &consul).through(proxy.port).flags(&flags);
        let replay = Self { kubernetes, consul, proxy, product };
        for registration in items(&record["consul"]) {
            replay.api().put("/v1/catalog/register", registration);
        }
        for key in items(&record["keys"]) {
            let session = replay.api().put("/v1/session/create", &key["Session"]);
            replay.api().put(&format!("/v1/kv/{}?acquire={}", text(&key["Key"]), text(&session["ID"])), &key["Value"]);
        }
        replay
    }

    fn api(&self) -> Http {
        Http::new(format!("http://127.0.0.1:{}", self.proxy.port))
    }

    /// With the index of their last write.
    fn instances(&self) -> Vec<Value> {
        let nodes = self.consul.nodes().into_iter().filter(|node| text(&node["Node"]).starts_with(NODE));
        nodes.flat_map(|node| self.consul.instances(text(&node["Node"]))).collect()
    }

    /// The imports and our slices, with what their callers see.
    fn imports(&self) -> Vec<Value> {
        let slices = self.kubernetes.list("EndpointSlice", "").into_iter();
        let slices =
            slices.filter(|one| one["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"] == "catalog-sync");
        let seen = |one: Value| json!([one["metadata"]["uid"], one["spec"], one["ports"], one["endpoints"]]);
        self.kubernetes.list("Service", "imports").into_iter().chain(slices).map(seen).collect()
    }

    /// Starts the daemon, which has to remove and replace nothing, and to add a check to just these names.
    #[track_caller]
    fn adopt(&self, newly_checked: &[&str]) -> Daemon {
        let sessions = || self.consul.api.get("/v1/session/list");
        let stored = || (self.instances(), self.imports(), sessions());
        let checks = || self.consul.api.get("/v1/health/state/any");
        let (before, old_checks) = (stored(), checks());
        assert!(!before.0.is_empty() && !before.1.is_empty());
        let plan = self.product.run(&["plan", "-output=json"]).json();
        assert!(items(&plan["changes"]).iter().all(|change| change["action"] == "update"), "{plan}");

        let daemon = self.product.clone().flag(FAST_PASSES).start_ready();
        eventually("it leads", || daemon.is_leading());
        let new_checks = || {
            let checks = checks();
            let new = items(&checks).iter().filter(|check| !items(&old_checks).contains(check));
            sorted(new.map(|check| format!("{} {}", text(&check["ServiceName"]), text(&check["Status"]))))
        };
        eventually_eq("the checks that were written", new_checks, newly_checked);
        consistently(A_WHILE, "nothing is removed or replaced", || stored() == before);
        assert_eq!(new_checks(), newly_checked);
        assert_eq!(self.product.run(&["plan", "-output=json"]).json()["changes"], json!([]));
        assert_eq!(["taken", "claimed", "held"].map(|reason| daemon.problems(reason)).concat(), [""; 0]);
        daemon
    }

    /// Leaving everything alone could also mean that it takes it for foreign.
    #[track_caller]
    fn assert_all_goes_with_its_source(&self) {
        for namespace in ["shop", "canary"] {
            for service in self.kubernetes.list("Service", namespace) {
                self.kubernetes.delete("Service", namespace, text(&service["metadata"]["name"]));
            }
        }
        // The import of Consul's own service is not made again.
        if self.kubernetes.get("Service", "imports", "consul").is_some() {
            self.kubernetes.delete("Service", "imports", "consul");
        }
        self.consul.deregister_from(Consul::MACHINE, "");
        let left = || [self.instances().len(), self.kubernetes.list("Service", "imports").len()];
        eventually_eq("what is left on both sides", left, [0, 0]);
    }
}

#[test]
fn what_0_1_0_stored_is_adopted_and_goes_with_its_source() {
    let replay = Replay::of(include_str!("stored-by-0.1.0.json"));
    let _daemon = replay.adopt(&["edge-shop passing", "edge-shop passing", "fixed-shop passing"]);
    assert_eq!(replay.kubernetes.list("Lease", "imports").len(), 1);
    replay.assert_all_goes_with_its_source();
}

#[test]
fn what_0_2_0_stored_is_adopted_with_its_slices_its_heartbeat_and_its_shared_name() {
    let replay = Replay::of(include_str!("stored-by-0.2.0.json"));
    let daemon = replay.adopt(&["edge passing"]);
    daemon.wait_for_problem("degraded", "the namespaces canary,shop share the name `web`");
    eventually_eq(
        "the heartbeat",
        || daemon.metric(r#"catalog_sync_heartbeat_alive{node="k8s-sync",tag="k8s"}"#),
        Some(1.0),
    );

    replay.consul.set_health(Consul::MACHINE, "db-1", "critical");
    let endpoints = || {
        [("imports", "db"), ("shop", "writer")]
            .map(|(namespace, name)| replay.kubernetes.endpoints(namespace, name).join(" "))
    };
    eventually_eq("the endpoints", endpoints, ["!192.0.2.1:5433 192.0.2.2:5432", "!192.0.2.1:5433"]);
    replay.assert_all_goes_with_its_source();
}

#[test]
fn what_consul_k8s_2_0_3_stored_is_adopted_with_its_ports_and_its_shared_name() {
    let replay = Replay::of(include_str!("stored-by-consul-k8s-2.0.3.json"));
    let _daemon = replay.adopt(&["door critical", "door passing", "edge passing"]);
    replay.assert_all_goes_with_its_source();
}
