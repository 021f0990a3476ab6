//! An `EndpointSlice` that Kubernetes itself has written for a Service.

use compact_str::CompactString;
use k8s_openapi::api::discovery::v1 as discovery;

use crate::kubernetes::{
    Concerns, Decoded, Stored,
    marks::{MANAGED_SLICE, SERVICE_NAME},
};

/// Selects each `Manager`.
pub const SELECTOR: &str = "endpointslice.kubernetes.io/managed-by in (endpointslice-controller.k8s.io,endpointslicemirroring-controller.k8s.io)";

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
    pub has_ready: bool,
}

impl Stored for OtherSlice {
    fn concerns(&self) -> Concerns<'_> {
        Concerns::Services(self.service.as_deref().into_iter().collect())
    }
}

impl OtherSlice {
    pub fn new(decoded: Decoded<discovery::EndpointSlice>) -> Self {
        let (meta, endpoints) =
            decoded.map_or_else(|failure| (failure.0, Vec::new()), |one| (one.metadata, one.endpoints));
        let label = |key| meta.labels.as_ref()?.get(key);
        let is_ready =
            |endpoint: &discovery::Endpoint| endpoint.conditions.as_ref().and_then(|all| all.ready) != Some(false);
        Self {
            service: label(SERVICE_NAME).map(Into::into),
            manager: label(MANAGED_SLICE.0).and_then(|manager| manager.parse().ok()),
            has_ready: endpoints.iter().any(is_ready),
        }
    }
}
