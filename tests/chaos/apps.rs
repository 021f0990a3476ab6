//! The model of a Service, and what Consul has to hold for it. It shares no code with the product.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use lab::manifest::{self, Manifest};
use serde_json::{Value, json};

/// Each Node's external address.
pub type Nodes = BTreeMap<String, String>;

#[derive(Clone)]
pub enum Kind {
    Headless { ingress_host: Option<String> },
    NodePort { port: u64 },
    Balanced { addresses: Vec<String> },
}

#[derive(Clone)]
pub struct Pod {
    pub address: String,
    pub node: String,
    pub ready: bool,
}

#[derive(Clone)]
pub struct App {
    pub namespace: &'static str,
    pub name: String,
    pub consul_name: String,
    pub exported: bool,
    /// Shows in a tag, a meta value and the weight.
    pub revision: u64,
    pub kind: Kind,
    /// The first is never empty.
    pub slices: [Vec<Pod>; 2],
    /// Then its pods leave Consul and return, so that a late removal is no mistake.
    pub ever_had_ingress: bool,
}

pub struct Instance {
    pub id: String,
    /// No view of the cluster since its creation, however late, lacks it.
    pub is_protected: bool,
    pub fields: Value,
}

impl App {
    pub fn service(&self) -> Value {
        let (namespace, name) = (self.namespace, &self.name);
        let service = match &self.kind {
            Kind::Headless { .. } => manifest::headless_service(namespace, name),
            Kind::NodePort { .. } => manifest::service(namespace, name).spec(&json!({"type": "NodePort"})),
            Kind::Balanced { addresses } => {
                let addresses: Vec<_> = addresses.iter().map(String::as_str).collect();
                manifest::load_balancer(namespace, name).balanced_at(&addresses)
            }
        };
        service
            .annotate("service-name", &self.consul_name)
            .annotate("catalog-sync/share-with", "*")
            .annotate("service-sync", &self.exported.to_string())
            .annotate("service-tags", &format!("v{}", self.revision))
            .annotate("service-meta-revision", &self.revision.to_string())
            .annotate("service-weight", &self.revision.to_string())
    }

    pub fn slice(&self, index: usize) -> Value {
        let endpoint = |pod: &Pod| manifest::endpoint(&pod.address, pod.ready).with(&json!({"nodeName": pod.node}));
        let endpoints: Vec<_> = self.slices[index].iter().map(endpoint).collect();
        manifest::slice(self.namespace, &self.name, &endpoints)
            .with(&json!({"metadata": {"name": format!("{}-{index}", self.name)}}))
    }

    pub fn ingress(&self, host: &str) -> Value {
        manifest::ingress(self.namespace, &self.name, host)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.slices.iter().flatten()
    }

    pub fn instances(&self, nodes: &Nodes) -> Vec<Instance> {
        match &self.kind {
            _ if !self.exported => Vec::new(),
            Kind::Headless { ingress_host: Some(host) } => {
                vec![self.instance(host, host, 80, self.pods().any(|pod| pod.ready))]
            }
            Kind::Headless { ingress_host: None } => {
                let instance = |pod: &Pod| Instance {
                    is_protected: !self.ever_had_ingress,
                    ..self.instance(&pod.address, &pod.address, 8080, pod.ready)
                };
                self.pods().map(instance).collect()
            }
            Kind::NodePort { port } => {
                let instance = |pod: &Pod| self.instance(&pod.address, &nodes[&pod.node], *port, pod.ready);
                self.pods().map(instance).collect()
            }
            Kind::Balanced { addresses } => {
                let instance = |address: &String| self.instance(address, address, 80, self.pods().any(|pod| pod.ready));
                addresses.iter().map(instance).collect()
            }
        }
    }

    fn instance(&self, key: &str, address: &str, port: u64, ready: bool) -> Instance {
        let name = &self.consul_name;
        let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, format!("{name}-{key}").as_bytes());
        let leading = hash.as_ref()[..6].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let status = if ready { "passing" } else { "critical" };
        Instance {
            id: format!("{name}-{leading:012x}"),
            is_protected: true,
            fields: json!({
                "name": name,
                "address": address,
                "port": port,
                "tags": ["k8s", format!("v{}", self.revision)],
                "namespace": self.namespace,
                "revision": self.revision.to_string(),
                "weight": self.revision,
                "checks": [status],
            }),
        }
    }
}
