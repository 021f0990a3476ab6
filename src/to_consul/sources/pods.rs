//! The pods of a Service, from its slices.

use std::collections::hash_map::Entry;

use ahash::AHashMap;

use super::search::{Search, Target};
use crate::{
    kubernetes::{ServicePort, TargetPort},
    status::Diagnosis,
    to_consul::select::annotations::PortChoice,
};

/// One for each distinct address. A pod that moves between slices is briefly in two, and ready if either says so.
pub fn targets<'a>(search: &mut Search<'a, '_>) -> Vec<Target<'a>> {
    let required = required_port(search);
    let (findings, service_port) = (&mut search.findings, search.ports.of_service(search.spec, false).main);
    let (mut targets, mut positions) = (Vec::<Target>::new(), AHashMap::<&str, usize>::new());
    let earlier_hints = findings.hints.len();
    for (key, slice) in search.view.slices_of(search.key) {
        if slice.ports.iter().any(|(_, number)| number.is_none()) {
            let cause = format!("EndpointSlice {} has a port without a number, which is passed over", key.name);
            findings.invalid(Diagnosis::new(cause).with_fix("give it one"));
        }
        let ports = search.ports.of_slice(slice, search.spec, service_port);
        let pods = slice.pods.as_deref().map_err(|why| findings.unknown(&format!("EndpointSlice {}", key.name), why));
        if let Some(port) = required.filter(|port| slice.port(&port.name).is_none()) {
            if pods.is_ok_and(|pods| !pods.is_empty()) {
                findings.hints.push(format!(
                    "the pods of EndpointSlice {} lack the port {}, and are left out",
                    key.name, port.port
                ));
            }
            continue;
        }
        for pod in pods.unwrap_or_default() {
            let (address, ready) = (&pod.address, Some(pod.ready));
            match positions.entry(address) {
                Entry::Occupied(first) => targets[*first.get()].ready = targets[*first.get()].ready.max(ready),
                Entry::Vacant(place) => {
                    place.insert(targets.len());
                    targets.push(Target {
                        key: address,
                        address,
                        ports: ports.clone(),
                        pod: Some(pod),
                        route: None,
                        ready,
                    });
                }
            }
        }
    }
    if targets.is_empty() && findings.hints.len() == earlier_hints {
        findings.hints.push("it has no endpoints; check that its selector matches running pods".into());
    }
    if let PortChoice::Number(number) = search.ports.choice
        && !targets.is_empty()
        && !search
            .view
            .slices_of(search.key)
            .any(|(_, slice)| slice.ports.iter().any(|(_, port)| *port == Some(number.into())))
    {
        findings.hints.push(format!(
            "its service-port is {number}, which no EndpointSlice has; check that its pods listen there"
        ));
    }
    targets
}

/// The port that a pod must have. During a rollout that adds a container port, the older pods are in a slice without it.
fn required_port<'a>(search: &Search<'a, '_>) -> Option<&'a ServicePort> {
    let PortChoice::Named(name) = search.ports.choice else { return None };
    let is_chosen = |port: &&ServicePort| matches!(port.target, TargetPort::Named(_)) && port.name == name;
    search.only_port.or_else(|| search.spec.ports.iter().find(is_chosen))
}
