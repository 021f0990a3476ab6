//! What the pods of a Service with a selector mean for the endpoints that it imports.

use std::{collections::BTreeSet, net::IpAddr};

use super::address::Unusable;
use crate::{
    catalog::Backing,
    consul::ImportedInstance,
    to_k8s::resources::{EndpointState, Port},
};

/// When healthy imported endpoints are ready.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ImportRole {
    /// The Service has no selector.
    Alone,
    /// They share the calls with its pods.
    Shares,
    /// `import-below` is set, and too few of its pods are ready.
    StandsIn,
    /// It is set, and enough are.
    Waits,
}

/// It lives for one plan.
pub struct OwnPods {
    pub role: ImportRole,
    pub ready: usize,
    pub total: usize,
    /// Where its pods and the Service itself listen. The port is 0 where they name none.
    pub places: BTreeSet<(IpAddr, u16)>,
}

impl OwnPods {
    pub const fn none() -> Self {
        Self { role: ImportRole::Alone, ready: 0, total: 0, places: BTreeSet::new() }
    }

    pub fn has_address(&self, ip: IpAddr) -> bool {
        self.places.range((ip, 0)..=(ip, u16::MAX)).next().is_some()
    }

    /// kube-proxy counts an address and a port once, so a second copy could hide the pod's own readiness.
    pub fn listen_at(&self, ip: IpAddr, ports: &[Port]) -> bool {
        match ports {
            [] => self.has_address(ip),
            _ => ports.iter().any(|port| self.places.contains(&(ip, port.number))),
        }
    }

    /// Another cluster's front may lead back to ours. So it is called only while a pod is behind it and none is here.
    pub fn state_of(&self, instance: &ImportedInstance, is_healthy: bool) -> Result<EndpointState, Unusable> {
        let is_front = self.role != ImportRole::Alone && Backing::of(instance) == Backing::Front;
        if is_front && !instance.has_readiness_check {
            return Err(Unusable::UncheckedFront);
        }
        Ok(if !is_healthy {
            EndpointState::Unready
        } else if self.role == ImportRole::Waits || is_front && self.ready > 0 {
            EndpointState::Waiting
        } else {
            EndpointState::Ready
        })
    }

    /// For a stored endpoint whose instance is out of sight. It keeps its health, and still follows the pods.
    pub fn state_after(&self, stored: EndpointState) -> EndpointState {
        match (stored, self.role) {
            (EndpointState::Unready, _) => EndpointState::Unready,
            (_, ImportRole::Waits) => EndpointState::Waiting,
            (_, ImportRole::Shares) if self.ready > 0 => stored,
            _ => EndpointState::Ready,
        }
    }
}
