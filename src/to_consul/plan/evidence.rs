//! Finds out whether the Service behind an instance that nothing asks for is known to be gone, or to have moved on.

use std::collections::BTreeSet;

use super::{inputs::Inputs, readiness};
use crate::{
    catalog::Shard,
    consul::Instance,
    kubernetes::{Service, View},
    object_key::ObjectKey,
    reconcile::Evidence,
    to_consul::{
        select::default_name,
        translate::{NAMESPACE_META, POD_NAME_META},
    },
};

/// One piece of evidence for each thing that could still want the instance.
///
/// `unsure` are the namespaces of those of its name's Services whose instances can't all be told.
pub fn evidence(
    shard: Shard,
    stored: &Instance,
    unsure: &BTreeSet<&str>,
    inputs: Inputs,
    view: &View,
) -> Vec<Evidence> {
    let Inputs { cluster, index, nodes, .. } = inputs;
    // Its check's ID names its namespace. So does its meta, but an annotation can overwrite that.
    let namespace = nodes.checks(shard, &stored.key()).iter().find_map(|check| readiness::namespace_of(check, stored));
    let name = stored.service_name();
    let is_in_view = if let Some(namespace) = namespace {
        // With its Service still here, it is a pod that has left, and that Service's own watches vouch for that.
        index.services_of(&name).iter().any(|service| service.namespace == namespace)
            || cluster.knows_what_is_gone(Some(namespace))
    } else {
        let credible = stored.meta.pairs().remove(NAMESPACE_META).filter(|claimed| index.has_come_from(&name, claimed));
        cluster.knows_what_is_gone(credible.as_deref())
    };
    let could_be_its = |other: &str| namespace.is_none_or(|namespace| namespace == other);
    let mut nameless = index.nameless().filter(|service| could_be_its(&service.namespace));
    let known = [
        is_in_view,
        !unsure.iter().any(|other| could_be_its(other)),
        !nameless.any(|service| might_have_made(service, stored, inputs, view)),
    ];
    known.map(Evidence::gone_if).into()
}

/// For a Service that can't tell its name: whether the instance has its default name, or one of its addresses.
fn might_have_made(key: &ObjectKey, stored: &Instance, inputs: Inputs, view: &View) -> bool {
    let name = stored.service_name();
    if inputs.index.names_of(key).contains(&name) || inputs.rules.names.refusal(&name.name, &key.namespace).is_some() {
        return false;
    }
    let pod_name = stored.meta.pairs().remove(POD_NAME_META);
    let mut own = view.service(key).into_iter().flat_map(Service::addresses);
    let mut pods = view.slices_of(key).flat_map(|(_, slice)| slice.pods.as_deref().unwrap_or_default());
    stored.name == default_name(key, inputs.rules)
        || own.any(|address| *address == stored.address)
        || pods.any(|pod| {
            pod.address == stored.address || pod.target().is_some_and(|(_, name)| Some(name) == pod_name.as_deref())
        })
}
