//! The fields of a Pod that gates and the search for servers read.

use k8s_openapi::{
    Metadata, NamespaceResourceScope, Resource,
    api::core::v1::{self as core, PodCondition, PodIP, PodReadinessGate},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::Deserialize;

/// Containers and volumes are most of a whole Pod, and of the code that decodes one.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodManifest {
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSpec {
    pub readiness_gates: Option<Vec<PodReadinessGate>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct PodStatus {
    pub phase: Option<String>,
    pub conditions: Option<Vec<PodCondition>>,
    #[serde(rename = "hostIP")]
    pub host_ip: Option<String>,
    #[serde(rename = "podIP")]
    pub pod_ip: Option<String>,
    #[serde(rename = "podIPs")]
    pub pod_ips: Option<Vec<PodIP>>,
}

impl Resource for PodManifest {
    const API_VERSION: &str = core::Pod::API_VERSION;
    const GROUP: &str = core::Pod::GROUP;
    const KIND: &str = core::Pod::KIND;
    const VERSION: &str = core::Pod::VERSION;
    const URL_PATH_SEGMENT: &str = core::Pod::URL_PATH_SEGMENT;
    type Scope = NamespaceResourceScope;
}

impl Metadata for PodManifest {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
