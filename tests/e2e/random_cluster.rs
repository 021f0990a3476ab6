//! Seeded random changes to both sides of a scene.

use fastrand::Rng;
use lab::manifest::{self, Manifest};
use lab::text;
use serde_json::{Value, json};

use crate::scene::Scene;

const NAMES: usize = 8;

pub struct RandomCluster<'a> {
    scene: &'a Scene,
    rng: Rng,
    node: String,
}

impl<'a> RandomCluster<'a> {
    pub fn new(scene: &'a Scene, seed: u64) -> Self {
        Self { scene, rng: Rng::with_seed(seed), node: scene.add_node("a", &[("ExternalIP", "203.0.113.1")]) }
    }

    /// Flags that change what is exported, and where it is stored.
    pub fn flags(&mut self) -> Vec<&'static str> {
        let optional =
            ["-sync-lb-services-endpoints", "-consul-node-shards=3", "-import-deny=db-1", "-consul-domain=corp"];
        optional.into_iter().filter(|_| self.one_in(3)).collect()
    }

    pub fn stir(&mut self) {
        for number in 0..NAMES {
            self.stir_service(&format!("app-{number}"));
            match self.rng.u8(..4) {
                0 => self.scene.consul.deregister(&format!("db-{number}")),
                1 | 2 => self.scene.consul.register(&format!("db-{number}")),
                _ => {}
            }
        }
        for node in self.scene.nodes() {
            for instance in self.scene.consul.instances(&node) {
                if self.one_in(8) {
                    self.scene.consul.deregister_from(&node, text(&instance["ID"]));
                }
            }
        }
    }

    fn stir_service(&mut self, name: &str) {
        if self.scene.get("Service", name).is_none() {
            self.scene.add_service(&self.service(name), &[]);
        } else if self.one_in(4) {
            return self.scene.remove(name);
        }
        let annotations = [
            ("service-name", "shared"),
            ("service-port", "4141"),
            ("service-tags", "a,b"),
            ("service-weight", "5"),
            ("service-meta-team", "blue"),
            ("service-sync", "false"),
            ("catalog-sync/pods-name", "direct"),
        ];
        for (key, value) in annotations {
            if self.one_in(8) {
                self.scene.annotate(name, key, value);
            }
        }
        let pod = |rng: &mut Rng, host| {
            manifest::endpoint(&format!("198.18.0.{host}"), rng.u8(..4) > 0).with(&json!({"nodeName": self.node}))
        };
        let pods: Vec<_> = (1..=self.rng.u8(..5)).map(|host| pod(&mut self.rng, host)).collect();
        self.scene.set_endpoints(name, &pods);
    }

    fn service(&mut self, name: &str) -> Value {
        let namespace = &self.scene.namespace;
        match self.rng.u8(..5) {
            0 => manifest::load_balancer(namespace, name).balanced_at(&["203.0.113.9"]),
            1 => manifest::service(namespace, name).spec(&json!({"type": "NodePort"})),
            2 => manifest::service(namespace, name).spec(&json!({"externalIPs": ["203.0.113.5"]})),
            3 => manifest::headless_service(namespace, name),
            _ => manifest::service(namespace, name),
        }
    }

    fn one_in(&mut self, chances: u8) -> bool {
        self.rng.u8(..chances) == 0
    }
}
