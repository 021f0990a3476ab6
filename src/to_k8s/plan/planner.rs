//! Runs plans over the caches, for the controller and for the `plan` command alike.

use std::collections::BTreeSet;

use super::{
    model::{Inputs, Plan, Refusals},
    service::plan,
};
use crate::{
    catalog::{HealthStore, Listed},
    consul::ListedName,
    object_key::ObjectKey,
    to_k8s::{
        config::Rules,
        deletion::DeletionChecks,
        resources::{Informers, ServiceOwner},
        translate::name_of,
    },
};

/// What is remembered from one plan to the next.
pub struct Planner<'a> {
    pub rules: &'a Rules,
    pub informers: &'a Informers,
    pub deletion_checks: DeletionChecks,
    pub refusals: Refusals,
}

impl<'a> Planner<'a> {
    pub fn new(rules: &'a Rules, informers: &'a Informers) -> Self {
        Self { rules, informers, deletion_checks: DeletionChecks::default(), refusals: Refusals::default() }
    }

    /// The Service that a Consul name asks for.
    pub fn service_for(&self, name: &str) -> ObjectKey {
        ObjectKey { namespace: self.rules.namespace.as_str().into(), name: self.rules.service_for(name) }
    }

    /// Every Service that a plan can say something about.
    pub fn services(&self, list: &Listed) -> BTreeSet<ObjectKey> {
        let mut services = self.informers.services();
        services.extend(list.names.keys().map(|name| self.service_for(name)));
        services
    }

    /// Without those that only our own exports name, which have nothing to drift from.
    pub fn services_to_compare_again(&self, list: &Listed) -> BTreeSet<ObjectKey> {
        let is_foreign = |spelling: &ListedName| !spelling.tags.contains(&self.rules.own_tag);
        let foreign = list.names.iter().filter(|(_, spellings)| spellings.iter().any(is_foreign));
        let mut services = self.informers.services();
        services.extend(foreign.map(|(name, _)| self.service_for(name)));
        services
    }

    pub fn plan(&mut self, service: &ObjectKey, list: &Listed, health: &HealthStore, may_remove: bool) -> Plan {
        let (rules, stores) = (self.rules, self.informers.stores(&service.namespace));
        let is_at_home = service.namespace == rules.namespace;
        if is_at_home {
            let import = stores.services.objects().get(service).and_then(ServiceOwner::import);
            let name =
                import.map_or(service.name.strip_prefix(&rules.prefix), |import| name_of(&service.name, import, rules));
            let listed = name.and_then(|name| list.names.get(name));
            self.deletion_checks.observe(&service.name, listed, &list.datacenter, import.is_some());
        }
        let (services, slices, deletion_checks, refusals) =
            (&*stores.services, &*stores.slices, &self.deletion_checks, &self.refusals);
        let plan =
            plan(Inputs { service, services, slices, list, health, deletion_checks, refusals, rules, may_remove });
        if is_at_home {
            self.deletion_checks.discard_answer(&service.name);
        }
        plan
    }
}
