//! What goes into a plan, and what comes out.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
    slice,
};

use compact_str::CompactString;

use super::{
    ready::WantedReady,
    serving::SourceState,
    step::Step,
    timers::{Clock, Timers},
};
use crate::{
    catalog::{Health, HealthStore, Listed, NodeStore},
    consul::{Peering, ServiceRef},
    kubernetes::{Liveness, Store},
    object_key::ObjectKey,
    reconcile::{Exported, ExportedNames, Fate, Hold, Proposal},
    rights::PEERING_RULE,
    status::{Condition, Diagnosis, Notice, Reason, Subject},
    to_k8s::{
        config::Rules,
        deletion::{DeletionCheck, DeletionChecks},
        resources::{Content, EndpointState, Installations, OtherSlice, ServiceOwner, Shape, Slice, Source},
        translate::{Endpoint, Locator},
    },
};

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub service: &'a ObjectKey,
    pub services: &'a Store<ServiceOwner>,
    pub slices: &'a Store<Slice>,
    pub other_slices: &'a Store<OtherSlice>,
    pub installations: &'a Installations,
    pub list: &'a Listed,
    pub health: &'a HealthStore,
    pub deletion_checks: &'a DeletionChecks,
    pub refusals: &'a Refusals,
    pub rules: &'a Rules,
    /// `None` with `-to-consul=false`.
    pub exports: Option<&'a dyn ExportedNames>,
    /// Our own nodes, which are empty then.
    pub nodes: &'a NodeStore,
    pub clock: Clock<'a>,
    /// The imports that another prefix would give another name, by the name of their Consul service.
    pub renamed: &'a HashMap<CompactString, ObjectKey>,
    pub hold: Hold,
    /// Somebody has deleted one of its slices during the hold, as `purge -held` does. So it gets no new one.
    pub is_withdrawn: bool,
}

/// What the API server's refusals have shown.
#[derive(Default)]
pub struct Refusals {
    /// Only newer ones allow a name that starts with a digit.
    pub needs_leading_letter: bool,
    /// Slices that are not ours hold these names.
    pub taken_slices: HashSet<ObjectKey>,
    /// By Service: the addresses that an admission policy keeps out of its slices.
    pub addresses: HashMap<ObjectKey, RefusedAddresses>,
}

#[derive(Clone, Default)]
pub struct RefusedAddresses {
    pub addresses: BTreeSet<IpAddr>,
    /// The API server's words.
    pub why: String,
}

impl Refusals {
    /// Returns whether any of them is new.
    pub fn add_addresses(&mut self, service: &ObjectKey, mut refused: RefusedAddresses) -> bool {
        let known = self.addresses.remove(service).unwrap_or_default().addresses;
        let has_new = !refused.addresses.is_subset(&known);
        refused.addresses.extend(known);
        self.addresses.insert(service.clone(), refused);
        has_new
    }
}

/// What a plan reads besides its own Service, its slices and the names that it is called after.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Dependency {
    ConsulService(CompactString),
    Health(ServiceRef),
}

/// What it takes to bring one Service and its slices in step. Nothing changes it afterwards.
#[derive(Debug, Default)]
pub struct Plan {
    /// In the order in which they have to be written.
    pub steps: Vec<Step>,
    pub verdict: Verdict,
    pub conditions: Vec<Condition>,
    pub dependencies: Vec<Dependency>,
    /// An import goes when it loses its Service, or all its endpoints at once.
    pub fate: Fate<ObjectKey>,
    pub timers: Timers,
    /// For a declared import with a selector, or with several sources: each of those, in order.
    pub sources: Vec<SourceState>,
    /// To be announced once the steps are written.
    pub switch: Option<Notice>,
    /// What the condition of a declared import should be then.
    pub ready: WantedReady,
}

impl Proposal<ObjectKey> for Plan {
    fn fate(&self) -> &Fate<ObjectKey> {
        &self.fate
    }
}

/// What is left to do when there are no steps.
#[derive(Debug, Default, PartialEq)]
pub enum Verdict {
    #[default]
    Done,
    /// The import is to be planned again once this is answered.
    Ask(Box<DeletionCheck>),
    /// Two of Consul's replies disagree, and one is about to catch up.
    Wait,
    /// A watch of Kubernetes is not current, and nothing can be said until it is.
    Unsynced,
}

impl<'a> Inputs<'a> {
    pub fn service_owner(&self) -> Option<&'a ServiceOwner> {
        self.services.objects().get(self.service)
    }

    /// The Service's slices that have our label, by name.
    pub fn stored_slices(&self) -> impl Iterator<Item = &'a Slice> + use<'a> {
        self.slices.of_service(self.service).map(|(_, slice)| slice)
    }

    pub fn stored_contents(&self) -> impl Iterator<Item = &'a Content> + use<'a> {
        self.stored_slices().filter_map(|slice| slice.content.as_ref())
    }

    /// The best among the stored endpoints, if there are any.
    pub fn stored_state(&self) -> Option<EndpointState> {
        self.stored_slices().flat_map(Slice::endpoints).map(|(_, state)| state).max()
    }

    /// What a declaration's endpoints were made from. After half a switch, the slice with the better ones tells.
    pub fn recorded_source(&self) -> Option<&'a Source> {
        let recorded = self.stored_contents().filter_map(|content| {
            Some((content.addresses.iter().map(|(_, state)| *state).max()?, content.owner.source.as_deref()?))
        });
        recorded.min_by_key(|(best, _)| Reverse(*best)).map(|(_, source)| source)
    }

    pub fn locator(&self) -> Locator<'a> {
        let recorded = self.stored_contents().flat_map(|content| &content.hosts).collect();
        Locator { resolved: &self.health.hosts, recorded }
    }

    /// Only the servers' own datacenter has our exports.
    pub fn exported(&self, name: &str, datacenter: Option<&str>) -> Exported {
        match (self.exports, datacenter) {
            (Some(exports), None) => exports.look_up(name),
            _ => Exported::No,
        }
    }

    /// `None` until it is known.
    pub fn liveness(&self, installation: &str) -> Option<Liveness> {
        *self.installations.get(installation)?
    }

    pub fn knows_slices(&self) -> bool {
        self.slices.state(&self.service.namespace).is_synced()
    }
}

impl Plan {
    /// The services whose instances it follows.
    pub fn followed(&self) -> impl Iterator<Item = &ServiceRef> {
        self.dependencies.iter().filter_map(|dependency| match dependency {
            Dependency::Health(source) => Some(source),
            Dependency::ConsulService(_) => None,
        })
    }

    /// The first of those. Only a declared import has more.
    pub fn source(&self) -> Option<&ServiceRef> {
        self.followed().next()
    }

    /// The import once the steps are written, if there is one then.
    pub fn shape_after<'a>(&'a self, service_owner: Option<&'a ServiceOwner>) -> Option<&'a Shape> {
        self.steps.iter().fold(
            service_owner.and_then(ServiceOwner::import).map(|import| &import.shape),
            |shape, step| match step {
                Step::Create(shape) | Step::Reshape(_, shape) => Some(shape),
                Step::Remove(_) => None,
                Step::CreateSlice(..) | Step::UpdateSlice(..) | Step::RemoveSlice(_) => shape,
            },
        )
    }

    /// The endpoints once the steps are written, each with its slice and its state.
    pub fn endpoints_after(
        &self,
        service: &ObjectKey,
        slices: &Store<Slice>,
    ) -> BTreeMap<Endpoint, (CompactString, EndpointState)> {
        let mut contents: BTreeMap<_, _> =
            slices.of_service(service).map(|(key, slice)| (&key.name, slice.content.as_ref())).collect();
        for step in &self.steps {
            let content = if let Step::CreateSlice(_, content) | Step::UpdateSlice(_, content) = step {
                Some(content)
            } else {
                None
            };
            contents.extend(step.slice().map(|name| (name, content)));
        }
        let written = contents.into_iter().filter_map(|(name, content)| Some((name, content?)));
        written.flat_map(|(name, content)| content.endpoints().map(|(at, state)| (at, (name.clone(), state)))).collect()
    }

    pub(super) fn report(&mut self, subject: &Subject, reason: Reason, diagnosis: Diagnosis) {
        self.conditions.push(Condition::new(subject.clone(), reason, diagnosis));
    }

    pub(super) fn report_all(&mut self, subject: &Subject, all: impl IntoIterator<Item = (Reason, Diagnosis)>) {
        all.into_iter().for_each(|(reason, why)| self.report(subject, reason, why));
    }

    /// Notes that the import may go, unless it is known to.
    pub(super) fn may_go(&mut self) {
        if !matches!(self.fate, Fate::Goes(_)) {
            self.fate = Fate::Unconfirmed;
        }
    }

    /// Has these sources of one import followed, and reports those that can't be.
    pub(super) fn depend_on(&mut self, sources: &[ServiceRef], subject: &Subject, inputs: Inputs) {
        let meanwhile = match sources {
            [_] => "Its endpoints stay as they are",
            _ => "That source gives way to any that has a ready instance",
        };
        for source in sources {
            if self.followed().any(|followed| followed == source) {
                continue;
            }
            self.dependencies.push(Dependency::Health(source.clone()));
            if let Some(why) = inputs.health.failure(source) {
                let why = why.about(format_args!("the instances of {source} can't be read"));
                self.report(subject, Reason::Unknown, why.meanwhile(meanwhile));
            }
            if inputs.health.peering(&source.site) == Some(&Peering::Denied) {
                let cause = format!("the state of {} may not be read, so its death would go unnoticed", source.site);
                self.report(subject, Reason::Degraded, Diagnosis::new(cause).with_fix(format!("grant {PEERING_RULE}")));
            }
        }
        if !inputs.knows_slices() {
            self.verdict = Verdict::Unsynced;
        }
    }

    /// `None` until both sides are known, since no reply is not an empty one.
    pub(super) fn follow<'a>(
        &mut self,
        source: &ServiceRef,
        subject: &Subject,
        inputs: Inputs<'a>,
    ) -> Option<&'a Health> {
        self.depend_on(slice::from_ref(source), subject, inputs);
        if inputs.knows_slices() { inputs.health.known.get(source) } else { None }
    }

    /// A finalizer can keep a deleted slice in use, so such a one is emptied instead.
    pub(super) fn remove_slices<'a>(&mut self, slices: impl Iterator<Item = &'a Slice>) {
        let step = |slice: &Slice| {
            if !slice.terminating {
                return Some(Step::RemoveSlice(slice.clone()));
            }
            let content = slice.content.clone().filter(|content| !content.addresses.is_empty())?;
            Some(Step::UpdateSlice(slice.clone().into(), Content { addresses: Box::default(), ..content }))
        };
        self.steps.extend(slices.filter_map(step));
    }
}
