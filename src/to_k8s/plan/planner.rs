//! Runs plans over the caches, for the controller and for the `plan` command alike.

use std::collections::{BTreeSet, HashMap};

use compact_str::CompactString;
use tokio::time::Instant;

use super::{
    model::{Inputs, Plan, Refusals},
    service::plan,
    timers::{Clock, Timer},
};
use crate::{
    catalog::{HealthStore, Listed, NodeCache},
    consul::ListedName,
    object_key::ObjectKey,
    reconcile::{ExportedNames, Fate, Hold},
    status::Action,
    to_k8s::{
        config::Rules,
        deletion::DeletionChecks,
        resources::{ImportInformer, ServiceOwner, Stores},
        translate::{made_from, name_of},
    },
};

/// What is remembered from one plan to the next.
pub struct Planner<'a> {
    pub rules: &'a Rules,
    pub informer: &'a ImportInformer,
    exports: Option<&'a dyn ExportedNames>,
    nodes: &'a NodeCache,
    /// Those of each Service's last plan. `None` in a dry run, which waits for nothing.
    timers: Option<HashMap<ObjectKey, Vec<(Timer, Instant)>>>,
    pub deletion_checks: DeletionChecks,
    pub refusals: Refusals,
    /// See `Inputs::renamed`.
    renamed: HashMap<CompactString, ObjectKey>,
    /// For each Service that is held, the slices that it has and that its last plan leaves it.
    held_slices: HashMap<ObjectKey, BTreeSet<CompactString>>,
}

impl<'a> Planner<'a> {
    pub fn new(
        rules: &'a Rules,
        informer: &'a ImportInformer,
        exports: Option<&'a dyn ExportedNames>,
        nodes: &'a NodeCache,
    ) -> Self {
        let (deletion_checks, refusals) = (DeletionChecks::default(), Refusals::default());
        let mut planner = Self {
            rules,
            informer,
            exports,
            nodes,
            timers: None,
            deletion_checks,
            refusals,
            renamed: HashMap::new(),
            held_slices: HashMap::new(),
        };
        planner.find_renamed();
        planner
    }

    /// For the controller, whose plans wait before they switch.
    pub fn with_timers(self) -> Self {
        Self { timers: Some(HashMap::new()), ..self }
    }

    /// To be called after each list. Only another replica's flags make such imports, so no watch brings one.
    pub fn find_renamed(&mut self) {
        let (rules, stores) = (self.rules, self.informer.stores.lock());
        let renamed = stores.services.in_namespace(&rules.namespace).filter_map(|(key, owner)| {
            let import = owner.import()?;
            let name = made_from(&key.name, import).or_else(|| name_of(&key.name, import, rules))?;
            (rules.service_for(name) != key.name).then(|| (name.into(), key.clone()))
        });
        self.renamed = renamed.collect();
    }

    /// The Service that a Consul name asks for.
    pub fn service_for(&self, name: &str) -> ObjectKey {
        ObjectKey { namespace: self.rules.namespace.as_str().into(), name: self.rules.service_for(name) }
    }

    /// Every Service that a plan can say something about.
    pub fn services(&self, list: &Listed) -> BTreeSet<ObjectKey> {
        let mut services = self.informer.stores.lock().concerned();
        services.extend(list.names.keys().map(|name| self.service_for(name)));
        services
    }

    /// Without those that only our own exports name, which have nothing to drift from.
    pub fn services_to_compare_again(&self, list: &Listed) -> BTreeSet<ObjectKey> {
        let is_foreign = |spelling: &ListedName| !spelling.tags.contains(&self.rules.own_tag);
        let foreign = list.names.iter().filter(|(_, spellings)| spellings.iter().any(is_foreign));
        let mut services = self.informer.stores.lock().concerned();
        services.extend(foreign.map(|(name, _)| self.service_for(name)));
        services
    }

    pub fn plan(&mut self, service: &ObjectKey, list: &Listed, health: &HealthStore, hold: Hold) -> Plan {
        let (rules, stores) = (self.rules, self.informer.stores.lock());
        if service.namespace == rules.namespace {
            let import = stores.services.objects().get(service).and_then(ServiceOwner::import);
            let name =
                import.map_or(service.name.strip_prefix(&rules.prefix), |import| name_of(&service.name, import, rules));
            self.deletion_checks.observe(&service.name, name.and_then(|name| list.names.get(name)), import.is_some());
        }
        let (
            Stores { services, slices, other_slices, installations, .. },
            Self { exports, deletion_checks, refusals, renamed, .. },
        ) = (&*stores, &*self);
        let mut stored: BTreeSet<_> = match hold {
            Hold::On => slices.of_service(service).map(|(key, _)| key.name.clone()).collect(),
            Hold::Off => BTreeSet::new(),
        };
        let is_withdrawn =
            hold == Hold::On && self.held_slices.get(service).is_some_and(|held| !held.is_subset(&stored));
        let clock = self.timers.as_ref().map_or(Clock::Eventually, |timers| Clock::At {
            now: Instant::now(),
            running: timers.get(service).map_or(&[], Vec::as_slice),
        });
        let plan = plan(Inputs {
            service,
            services,
            slices,
            other_slices,
            installations,
            list,
            health,
            deletion_checks,
            refusals,
            rules,
            exports: *exports,
            nodes: &self.nodes.store(),
            clock,
            renamed,
            hold,
            is_withdrawn,
        });
        match &mut self.timers {
            Some(timers) if plan.timers.running.is_empty() => drop(timers.remove(service)),
            Some(timers) => drop(timers.insert(service.clone(), plan.timers.running.clone())),
            None => {}
        }
        match hold {
            Hold::On if is_withdrawn => {}
            Hold::On => {
                stored.retain(|name| {
                    !plan.steps.iter().any(|step| step.action() == Action::Remove && step.slice() == Some(name))
                });
                self.held_slices.insert(service.clone(), stored);
            }
            Hold::Off if matches!(plan.fate, Fate::Stays | Fate::Absent) => drop(self.held_slices.remove(service)),
            Hold::Off => {}
        }
        plan
    }

    /// An answer is good for one plan only, and only until Consul changes the name: rights and names come back.
    pub fn discard_answer(&mut self, service: &ObjectKey) {
        if service.namespace == self.rules.namespace {
            self.deletion_checks.discard_answer(&service.name);
        }
    }
}
