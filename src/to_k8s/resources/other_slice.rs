//! An `EndpointSlice` that Kubernetes itself, or anybody else, has written for a Service.

use std::net::IpAddr;

use compact_str::CompactString;
use k8s_openapi::api::discovery::v1 as discovery;

use crate::kubernetes::{
    Concerns, Decoded, Stored,
    marks::{MANAGED_SLICE, SERVICE_NAME},
};

/// Selects all but `MANAGED_SLICE`.
pub const SELECTOR: &str = "endpointslice.kubernetes.io/managed-by!=catalog-sync";

/// Kubernetes' own.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
pub enum Manager {
    /// It follows the Service's selector, and leaves the slice as it is when that goes.
    #[strum(serialize = "endpointslice-controller.k8s.io")]
    Selector,
    /// It copies the Endpoints of a Service without a selector, also those that a selector has left behind.
    #[strum(serialize = "endpointslicemirroring-controller.k8s.io")]
    Mirror,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OtherSlice {
    service: Option<CompactString>,
    pub manager: Option<Manager>,
    /// It gives kube-proxy an endpoint to call.
    pub has_ready: bool,
    pub ports: Box<[u16]>,
    /// Each with whether it is that of a ready pod, whatever `publishNotReadyAddresses` makes of that.
    pub addresses: Box<[(IpAddr, bool)]>,
}

impl Stored for OtherSlice {
    fn concerns(&self) -> Concerns<'_> {
        Concerns::Services(self.service.as_deref().into_iter().collect())
    }
}

impl OtherSlice {
    pub fn new(decoded: Decoded<discovery::EndpointSlice>) -> Self {
        let (meta, endpoints, ports) = decoded
            .map_or_else(|failure| (failure.0, Vec::new(), None), |one| (one.metadata, one.endpoints, one.ports));
        let label = |key| meta.labels.as_ref()?.get(key);
        let manager = label(MANAGED_SLICE.0).and_then(|manager| manager.parse().ok());
        let is_ready =
            |endpoint: &discovery::Endpoint| endpoint.conditions.as_ref().and_then(|all| all.ready) != Some(false);
        let pod = |endpoint: &discovery::Endpoint| {
            let is_leaving =
                |all: &discovery::EndpointConditions| all.serving == Some(false) || all.terminating == Some(true);
            let is_ready = is_ready(endpoint) && !endpoint.conditions.as_ref().is_some_and(is_leaving);
            let kind = endpoint.target_ref.as_ref().and_then(|target| target.kind.as_deref());
            let is_pod = manager == Some(Manager::Selector) || kind == Some("Pod");
            Some((endpoint.addresses.first()?.parse().ok()?, is_ready && is_pod))
        };
        Self {
            service: label(SERVICE_NAME).map(Into::into),
            manager,
            has_ready: endpoints.iter().any(is_ready),
            ports: ports.into_iter().flatten().filter_map(|port| port.port?.try_into().ok()).collect(),
            addresses: endpoints.iter().filter_map(pod).collect(),
        }
    }
}
