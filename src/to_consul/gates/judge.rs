//! Says what a shut gate waits for. It is a function from data to data, like a plan.

use std::collections::HashMap;

use super::{pods::ShutPod, progress::Progress};
use crate::{
    consul::ServiceName,
    kubernetes::{Cluster, Service},
    object_key::ObjectKey,
    status::Diagnosis,
    to_consul::{
        config::Rules,
        plan::{Inputs, PodInstances, pod_instances},
        select::{Source, name_service},
    },
};

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Consul holds the pod under each of its names.
    Registered,
    NothingToWaitFor,
    /// The pod has names, but its containers aren't ready.
    Starting,
    /// With what for, in a clause.
    Waits(String),
}

/// What a verdict was made from, besides the pod.
#[derive(Clone, PartialEq, Hash)]
pub enum Basis {
    Service(ObjectKey),
    Name(ServiceName),
}

/// Judges pods against one state of both sides, so it must not outlive an `await`.
pub struct Judge<'a> {
    pub cluster: &'a Cluster,
    pub rules: &'a Rules,
    /// `None` until Consul has been reached for the first time.
    pub inputs: Option<Inputs<'a>>,
    pub progress: &'a Progress,
    /// Why no change of health would reach Consul now.
    pub obstacle: Option<&'a Diagnosis>,
    /// The pods of one rollout share this work.
    pub instances: HashMap<(ServiceName, ObjectKey), PodInstances>,
}

/// One name's part in a verdict.
enum Part {
    None,
    Registered,
    Waits(String),
}

pub fn selects(service: &Service, pod: &ShutPod) -> bool {
    service.spec.as_ref().is_ok_and(|spec| spec.selector.select(&pod.labels))
}

impl Judge<'_> {
    /// Slices lag, so only selectors tell whether there is anything to wait for.
    pub fn judge(&mut self, namespace: &str, pod: &ShutPod) -> (Verdict, Vec<Basis>) {
        let (cluster, mut basis, mut parts) = (self.cluster, Vec::new(), Vec::new());
        if !self.rules.source_namespaces.admits(namespace) {
            return (Verdict::NothingToWaitFor, basis);
        }
        if !cluster.services.state(namespace).is_synced() {
            parts.push(Part::Waits("the Services of its namespace can't be watched".into()));
        }
        for (key, service) in cluster.services.in_namespace(namespace).filter(|(_, service)| selects(service, pod)) {
            basis.push(Basis::Service(key.clone()));
            let naming = name_service(key, service, self.rules);
            if naming.name_unknown {
                parts.push(Part::Waits(mistake(key)));
            }
            for export in naming.exports {
                if !matches!(export.source, Some(Source::ExternalIps | Source::Balancer | Source::ClusterIp)) {
                    parts.push(self.part(&export.name, key, pod));
                    // During a hold, the pod may arrive under the name that this one is to replace.
                    let held = self.inputs.and_then(|inputs| inputs.index.predecessor(&export.name)).cloned();
                    basis.extend(held.into_iter().chain([export.name]).map(Basis::Name));
                }
            }
        }
        parts.retain(|part| !matches!(part, Part::None));
        let wait = parts.iter().find_map(|part| if let Part::Waits(why) = part { Some(why) } else { None });
        let verdict = match (self.obstacle, wait) {
            _ if parts.is_empty() => Verdict::NothingToWaitFor,
            _ if !pod.are_containers_ready => Verdict::Starting,
            (Some(why), _) => Verdict::Waits(format!("exports are not in step: {}", why.cause)),
            (None, Some(why)) => Verdict::Waits(why.clone()),
            (None, None) => Verdict::Registered,
        };
        (verdict, basis)
    }

    fn part(&mut self, name: &ServiceName, service: &ObjectKey, pod: &ShutPod) -> Part {
        let lacks = || Part::Waits(format!("Consul does not hold it under the name {name} yet"));
        let Some(inputs) = self.inputs else { return lacks() };
        let instances = self.instances.entry((name.clone(), service.clone()));
        let PodInstances::Each { stored, is_complete } =
            instances.or_insert_with(|| pod_instances(name, service, inputs))
        else {
            return Part::None;
        };
        if !self.cluster.slices.state(&service.namespace).is_synced() {
            return Part::Waits("the EndpointSlices of its namespace can't be watched".into());
        }
        let are_stored: Vec<_> = pod.addresses.iter().filter_map(|address| stored.get(address)).collect();
        let is_in_slice = || self.cluster.pods_of(service).any(|one| pod.addresses.contains(&one.address));
        match (self.progress.refusal(name), are_stored.is_empty()) {
            (_, true) if !*is_complete => Part::Waits(mistake(service)),
            // It lacks the port, or its Node an address.
            (_, true) if is_in_slice() => Part::None,
            (_, true) => Part::Waits(format!("it is in no EndpointSlice of Service {service} yet")),
            (Some(why), false) => Part::Waits(format!("{name} is not in step: {}", why.cause)),
            (None, false) if are_stored.contains(&&false) => lacks(),
            (None, false) => Part::Registered,
        }
    }
}

fn mistake(service: &ObjectKey) -> String {
    format!("what Service {service} exports can't be told; `catalog-sync plan {service}` says why")
}
