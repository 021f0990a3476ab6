//! Writes our condition of a pod, and nothing else of it.

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::Client;
use serde_json::json;

use super::pods::{GATE, ShutPod};
use crate::{display, kubernetes::client::patch_condition, object_key::ObjectKey};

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
        let mut metadata = json!({"uid": pod.uid});
        if !self.reason.opens() {
            metadata["resourceVersion"] = json!(pod.version);
        }
        let key = key.clone();
        async move { patch_condition::<Pod>(&client, &key, metadata, condition).await }
    }
}
