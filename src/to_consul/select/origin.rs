//! Traces a name that is no longer asked for back to the Services that it was exported from.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use compact_str::CompactString;

use super::naming::{default_name, name_service};
use crate::{
    consul::{Instance, ServiceName},
    kubernetes::{Cluster, Dependency, NamespaceFilter, Service},
    object_key::ObjectKey,
    to_consul::{
        plan::Inputs,
        translate::{NAMESPACE_META, POD_NAME_META, instance_id},
    },
};

/// Where a name's instances came from, as far as the cluster still showed that when it was traced.
pub struct Origin {
    services: BTreeSet<ObjectKey>,
    /// The IDs of the instances that stand for one pod or address that one of those had.
    traced: HashSet<CompactString>,
}

/// The pods' names and the addresses of a Service, each with its address.
fn marks_of<'a>(key: &ObjectKey, cluster: &'a Cluster) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
    let own = cluster.services.objects().get(key).into_iter().flat_map(Service::addresses);
    let pods = cluster.slices.of_service(key).flat_map(|(_, slice)| slice.pods.as_deref().unwrap_or_default());
    let pods = pods.map(|pod| (pod.target().map_or(pod.address.as_str(), |(_, name)| name), pod.address.as_str()));
    own.map(|address| (address.as_str(), address.as_str())).chain(pods)
}

/// Its namespace in Kubernetes, and its pod's name or else its address.
fn mark_of(instance: &Instance) -> (CompactString, CompactString) {
    let mut meta = instance.meta.pairs();
    (meta.remove(NAMESPACE_META).unwrap_or_default(), meta.remove(POD_NAME_META).unwrap_or(instance.address.clone()))
}

fn instances<'a>(name: &'a ServiceName, inputs: Inputs<'a>) -> impl Iterator<Item = &'a Instance> {
    inputs.nodes.named(name).map(|(_, instance)| &**instance).filter(|instance| instance.has_tag(&inputs.rules.tag))
}

/// All at once, since it walks the whole cluster.
pub fn trace(names: &[&ServiceName], inputs: Inputs) -> BTreeMap<ServiceName, Origin> {
    let mut by_mark = HashMap::<_, Vec<_>>::new();
    let mut by_name = HashMap::new();
    for key in inputs.cluster.services.objects().keys().filter(|_| !names.is_empty()) {
        by_name.insert((key.namespace.clone(), default_name(key, inputs.rules)), key);
        for (mark, address) in marks_of(key, inputs.cluster) {
            by_mark.entry((key.namespace.as_str(), mark)).or_default().push((key, address));
        }
    }
    let origin = |name: &ServiceName| {
        let mut origin =
            Origin { services: inputs.index.services_of(name).iter().cloned().collect(), traced: [].into() };
        for instance in instances(name, inputs) {
            let (namespace, mark) = mark_of(instance);
            let backers = by_mark.get(&(&*namespace, &*mark)).map_or(&[][..], |keys| keys);
            // The instance of an Ingress or a route names a pod too, but outlives it.
            let stands_for =
                |address| instance.address == address || instance.id == instance_id(&instance.name, address);
            if backers.iter().any(|(_, address)| stands_for(*address)) {
                origin.traced.insert(instance.id.clone());
            }
            // Several Services may select one pod, and then the one with this very name is meant, if it is among them.
            let namesake = by_name.get(&(namespace.clone(), instance.name.clone()));
            match namesake.filter(|namesake| backers.is_empty() || backers.iter().any(|(key, _)| key == *namesake)) {
                Some(key) => origin.services.extend([(*key).clone()]),
                None => origin.services.extend(backers.iter().map(|(key, _)| (*key).clone())),
            }
        }
        origin
    };
    names.iter().map(|name| ((*name).clone(), origin(name))).collect()
}

impl Origin {
    pub fn dependencies(&self) -> impl Iterator<Item = Dependency> {
        self.services.iter().flat_map(|key| [Dependency::Service(key.clone()), Dependency::SlicesOf(key.clone())])
    }

    pub fn has_gone(&self, cluster: &Cluster) -> bool {
        !self.services.is_empty() && self.services.iter().all(|key| !cluster.services.objects().contains_key(key))
    }

    /// Tells the instances whose pod or address has gone since they were traced.
    pub fn departures<'a>(&'a self, cluster: &'a Cluster) -> impl Fn(&Instance) -> bool + use<'a> {
        let marks = self.services.iter().flat_map(|key| marks_of(key, cluster));
        let present: HashSet<_> = marks.map(|(mark, _)| mark).collect();
        move |instance| self.traced.contains(&instance.id) && !present.contains(mark_of(instance).1.as_str())
    }

    /// Why the name is no longer asked for.
    pub fn cause(&self, name: &ServiceName, namespaces: &NamespaceFilter, inputs: Inputs) -> String {
        let from = instances(name, inputs).next().map(|instance| mark_of(instance).0).unwrap_or_default();
        let service = self.services.iter().find_map(|key| inputs.cluster.services.objects().get_key_value(key));
        match service.map(|(key, service)| name_service(key, service, inputs.rules).left_out) {
            _ if !inputs.index.services_of(name).is_empty() => "its Service has no address to export",
            Some(Some(rule)) => return rule,
            Some(None) => "its Service now gets another name, as from another -consul-service-prefix",
            None if from.is_empty() || namespaces.admits(&from) => "its Service is gone, or this is another cluster",
            None => "-allow-k8s-namespace or -deny-k8s-namespace leaves out its namespace",
        }
        .into()
    }
}
