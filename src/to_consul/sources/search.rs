//! What every source is given, and what it gives back.

use crate::{
    kubernetes::{Pod, ServicePort, Spec, View},
    object_key::ObjectKey,
    status::{Diagnosis, Reason},
    to_consul::{
        config::Rules,
        node::PodPort,
        translate::{Existing, PortRule, Ports},
    },
};

/// One address to export.
pub struct Target<'a> {
    /// What the instance's ID is made from.
    pub key: &'a str,
    pub address: &'a str,
    pub ports: Ports,
    pub pod: Option<&'a Pod>,
    /// The route that leads there.
    pub route: Option<String>,
    /// `None` gets no check.
    pub ready: Option<bool>,
}

/// What is learnt on the way.
#[derive(Default)]
pub struct Findings {
    /// There may be more addresses than were found.
    pub incomplete: bool,
    /// Each address is a pod's own.
    pub are_pods: bool,
    pub pod_port: Option<PodPort>,
    pub faults: Vec<(Reason, Diagnosis)>,
    /// Why addresses are missing that a user might expect, which is no fault.
    pub hints: Vec<String>,
}

/// The search for the addresses of one Service under one name.
pub struct Search<'a, 'v> {
    pub key: &'a ObjectKey,
    pub spec: &'a Spec,
    /// From its annotation.
    pub route_port: Option<u16>,
    pub view: &'v View<'a>,
    pub rules: &'a Rules,
    pub existing: &'v Existing<'a>,
    pub ports: PortRule<'a>,
    /// For the name of one port. Only an Ingress or a route that leads to it counts.
    pub only_port: Option<&'a ServicePort>,
    pub findings: Findings,
}

impl Findings {
    pub fn invalid(&mut self, diagnosis: Diagnosis) {
        self.faults.push((Reason::Invalid, diagnosis));
    }

    pub(super) fn unknown(&mut self, what: &str, why: &str) {
        self.incomplete = true;
        let cause = format!("{what} is unknown ({why}), so no instance is removed");
        self.faults.push((Reason::Unknown, Diagnosis::new(cause)));
    }

    /// Whether any of the pods is ready. `None` when an unknown slice might hold the only one that is.
    pub(super) fn any_ready(&self, pods: &[Target]) -> Option<bool> {
        let ready = pods.iter().any(|pod| pod.ready == Some(true));
        (ready || !self.incomplete).then_some(ready)
    }
}
