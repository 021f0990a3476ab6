//! What is known about an instance that nothing asks for: whether its source is gone, and otherwise whether it is ready.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
};

use compact_str::{CompactString, format_compact};

use super::{inputs::Inputs, readiness};
use crate::{
    catalog::{NAMESPACE_META, POD_NAME_META, ROUTE_META, Shard, instance_id},
    consul::Instance,
    kubernetes::{Service, View},
    object_key::ObjectKey,
    reconcile::Evidence,
    to_consul::select::default_name,
};

/// `unsure` are those of its name's Services whose instances can't all be told.
pub fn evidence(shard: Shard, stored: &Instance, unsure: &[&ObjectKey], inputs: Inputs, view: &View) -> Evidence {
    let Inputs { cluster, index, nodes, .. } = inputs;
    let namespace = readiness::namespace(nodes, shard, stored);
    let name = stored.service_name();
    let is_in_view = if let Some(namespace) = namespace {
        // With its Service still here, it is a pod that has left, and that Service's own watches vouch for that.
        index.services_of(&name).iter().any(|service| service.namespace == namespace)
            || cluster.knows_what_is_gone(Some(namespace))
    } else {
        let credible = stored.meta.get(NAMESPACE_META).filter(|claimed| index.has_come_from(&name, claimed));
        cluster.knows_what_is_gone(credible)
    };
    let could_be_its = |other: &str| namespace.is_none_or(|namespace| namespace == other);
    let mut nameless = index.nameless().filter(|service| could_be_its(&service.namespace));
    let known = [
        is_in_view,
        !unsure.iter().any(|other| could_be_its(&other.namespace)),
        !nameless.any(|service| might_have_made(service, stored, inputs, view)),
    ];
    Evidence::of_all(known.map(Evidence::gone_if))
}

/// Tells the readiness of instances that stay because their Service can't be translated, from its slices alone.
/// So a mistake in an annotation keeps no dead pod passing.
pub struct Slices<'a> {
    services: Vec<&'a ObjectKey>,
    /// By the ID that each pod's instance has.
    pods: HashMap<CompactString, bool>,
    is_complete: bool,
}

impl<'a> Slices<'a> {
    /// For the instances of one name that came from this namespace. `None` unless its slices are in view.
    pub fn of(
        namespace: &str,
        instances: &[&Instance],
        unsure: &[&'a ObjectKey],
        inputs: Inputs<'a>,
        view: &View<'a>,
    ) -> Option<Self> {
        let cluster = inputs.cluster;
        if !cluster.slices.state(namespace).is_synced() || !cluster.services.state(namespace).has_listed() {
            return None;
        }
        let is_suspect = |key: &&ObjectKey| instances.iter().any(|stored| might_have_made(key, stored, inputs, view));
        let nameless = inputs.index.nameless().filter(|key| key.namespace == namespace).filter(is_suspect);
        let services: Vec<_> =
            unsure.iter().copied().filter(|key| key.namespace == namespace).chain(nameless).collect();
        let (spelling, mut pods, mut is_complete) = (&instances.first()?.name, HashMap::new(), !services.is_empty());
        let ports: BTreeSet<_> = instances.iter().map(|instance| instance.port).collect();
        for (_, slice) in services.iter().flat_map(|service| view.slices_of(service)) {
            is_complete &= slice.pods.is_ok();
            for pod in slice.pods.as_deref().unwrap_or_default() {
                // An instance that shares its address with another has its port in its ID.
                let with_ports = ports.iter().map(|port| format_compact!("{}:{port}", pod.address));
                for key in with_ports.chain([pod.address.clone()]) {
                    *pods.entry(instance_id(spelling, &key)).or_default() |= pod.ready;
                }
            }
        }
        Some(Self { services, pods, is_complete })
    }

    /// `None` if they don't tell.
    pub fn readiness(&self, stored: &Instance, Inputs { cluster, rules, .. }: Inputs) -> Option<bool> {
        if let Some(ready) = self.pods.get(&stored.id) {
            return Some(*ready);
        }
        let services = self.services.iter().filter_map(|key| cluster.services.objects().get(key));
        let names_a_pod = stored.meta.get(POD_NAME_META).is_some();
        let is_ingress_host = names_a_pod && stored.address.parse::<IpAddr>().is_err();
        let is_in_front = is_ingress_host
            || stored.meta.get(ROUTE_META).is_some()
            || services.flat_map(Service::addresses).any(|address| *address == stored.address);
        // The instance for the balancer of an Ingress looks just like that of a pod.
        let is_ambiguous = names_a_pod && rules.ingress_balancer;
        match (self.is_complete, is_in_front) {
            (true, true) => Some(self.pods.values().any(|ready| *ready)),
            (true, false) if !is_ambiguous => Some(false),
            _ => None,
        }
    }
}

/// For a Service that can't tell its name: whether the instance has its default name, or one of its addresses.
fn might_have_made(key: &ObjectKey, stored: &Instance, inputs: Inputs, view: &View) -> bool {
    let name = stored.service_name();
    if inputs.index.names_of(key).contains(&name) || inputs.rules.names.refusal(&name.name, &key.namespace).is_some() {
        return false;
    }
    let pod_name = stored.meta.get(POD_NAME_META);
    let mut own = view.service(key).into_iter().flat_map(Service::addresses);
    let mut pods = view.slices_of(key).flat_map(|(_, slice)| slice.pods.as_deref().unwrap_or_default());
    stored.name == default_name(key, inputs.rules)
        || own.any(|address| *address == stored.address)
        || pods.any(|pod| pod.address == stored.address || pod.target().is_some_and(|(_, name)| Some(name) == pod_name))
}
