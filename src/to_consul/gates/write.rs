//! Writes our condition of a pod, and nothing else of it.

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{
    Client, Resource,
    api::{Patch, PatchParams},
    core::Request,
};
use serde::de::IgnoredAny;
use serde_json::json;

use super::pods::{GATE, ShutPod};
use crate::{
    display,
    kubernetes::client::{CALL_LIMIT, within},
    object_key::ObjectKey,
};

const MESSAGE_BYTES: usize = 1000;

/// The reason of our condition.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
pub enum GateReason {
    Registered,
    NothingToWaitFor,
    TimedOut,
    WaitingForContainers,
    WaitingForConsul,
}

impl GateReason {
    pub fn opens(self) -> bool {
        matches!(self, Self::Registered | Self::NothingToWaitFor | Self::TimedOut)
    }
}

/// Our condition as it should be.
#[derive(Clone, Debug, PartialEq)]
pub struct GateCondition {
    pub reason: GateReason,
    pub message: String,
}

impl GateCondition {
    pub fn new(reason: GateReason, message: &str) -> Self {
        Self { reason, message: display::excerpt(message, MESSAGE_BYTES) }
    }

    pub fn is_on(&self, pod: &ShutPod) -> bool {
        pod.said.as_ref().is_some_and(|said| said.reason.parse() == Ok(self.reason) && said.message == self.message)
    }

    /// A plain merge patch would replace the kubelet's conditions.
    pub fn write(
        &self,
        client: Client,
        key: &ObjectKey,
        pod: &ShutPod,
    ) -> impl Future<Output = kube::Result<()>> + use<> {
        let same_wait = pod.said.as_ref().filter(|said| said.reason.parse() == Ok(self.reason));
        let condition = json!({
            "type": GATE,
            "status": if self.reason.opens() { "True" } else { "False" },
            "reason": <&str>::from(self.reason),
            "message": self.message,
            "lastTransitionTime": Time(same_wait.and_then(|said| said.since).unwrap_or_else(Timestamp::now)),
        });
        // A pod of the same name may have replaced this one. And a gate that somebody has just opened must not be shut.
        let mut patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}});
        if !self.reason.opens() {
            patch["metadata"]["resourceVersion"] = json!(pod.version);
        }
        let pods = Request::new(Pod::url_path(&(), Some(&key.namespace)));
        let request = pods.patch_subresource("status", &key.name, &PatchParams::default(), &Patch::Strategic(patch));
        async move {
            within(CALL_LIMIT, client.request::<IgnoredAny>(request.map_err(kube::Error::BuildRequest)?))
                .await
                .map(drop)
        }
    }
}
