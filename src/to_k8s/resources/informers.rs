//! The watches that imports need.

use std::collections::BTreeSet;

use compact_str::CompactString;
use k8s_openapi::api::core::v1 as core;

use super::{
    declaration::Declaration,
    ownership::ServiceOwner,
    slice::{SELECTOR, Slice},
};
use crate::{
    backoff::Retry,
    kubernetes::{Changed, Decoded, IfForbidden, Informer, Reach, Reflector, Sink, Store, SyncState},
    object_key::ObjectKey,
    status::Diagnosis,
    to_k8s::config::Rules,
};

/// Services and our slices: in the write namespace, and elsewhere if imports may be declared.
#[derive(Default)]
pub struct Stores {
    pub services: Store<ServiceOwner>,
    pub slices: Store<Slice>,
    /// Slices cost nothing, and need no right, until a flag or an import from earlier calls for them.
    watches_slices: bool,
}

/// The informer of imports. Each change is announced under the key of its Service.
pub struct ImportInformer {
    pub stores: Informer<Stores, (Kind, ObjectKey)>,
    rules: Rules,
}

/// Each is `None` while its feature is off.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub imports: usize,
    pub declared: Option<usize>,
    pub endpoints: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Service,
    Slice,
}

impl Stores {
    pub fn states(&self) -> Vec<&SyncState> {
        let of_slices = self.watches_slices.then(|| self.slices.states());
        self.services.states().chain(of_slices.into_iter().flatten()).collect()
    }

    pub fn are_synced(&self) -> bool {
        self.states().into_iter().all(SyncState::is_synced)
    }

    /// The slices that are only watched to be removed may stay forbidden.
    pub fn are_settled(&self, rules: &Rules) -> bool {
        self.services.is_settled() && (!rules.imports_endpoints() || self.slices.is_settled())
    }

    fn has_had_endpoints(&self) -> bool {
        self.services.objects().values().filter_map(ServiceOwner::import).any(|import| import.shape.source.is_some())
    }

    /// Whether there is something to lose: an import, or slices of ours for a declaration.
    pub fn is_served(&self, service: &ObjectKey, rules: &Rules) -> bool {
        match self.services.objects().get(service) {
            Some(ServiceOwner::Ours(_)) => true,
            Some(ServiceOwner::Declared(_)) => {
                self.slices.of_service(service).any(|(_, slice)| slice.is_written_by(&rules.namespace))
            }
            Some(ServiceOwner::Foreign) | None => false,
        }
    }

    /// What a percentage of `-removal-limit` refers to.
    pub fn served<'a>(&'a self, rules: &'a Rules) -> impl Iterator<Item = &'a ObjectKey> {
        self.services.objects().keys().filter(|service| self.is_served(service, rules))
    }

    /// Every Service that is ours, declares an import or has slices of ours.
    pub fn concerned(&self) -> BTreeSet<ObjectKey> {
        let services = self.services.objects().iter().filter(|(_, owner)| **owner != ServiceOwner::Foreign);
        services.map(|(key, _)| key).chain(self.slices.services()).cloned().collect()
    }

    /// Those in the namespaces where they are allowed.
    pub fn declarations<'a>(&'a self, rules: &'a Rules) -> impl Iterator<Item = &'a Declaration> {
        self.services.objects().iter().filter_map(|(key, owner)| match owner {
            ServiceOwner::Declared(declaration) if rules.into_namespaces.admits(&key.namespace) => Some(&**declaration),
            _ => None,
        })
    }

    pub fn counts(&self, rules: &Rules) -> Counts {
        let own = self.slices.objects().values().filter(|slice| slice.is_written_by(&rules.namespace));
        Counts {
            imports: self.services.objects().values().filter_map(ServiceOwner::import).count(),
            declared: rules.allows_declarations().then(|| self.declarations(rules).count()),
            endpoints: rules.imports_endpoints().then(|| own.flat_map(Slice::endpoints).count()),
        }
    }
}

fn announce(kind: Kind, changed: Vec<Changed<ObjectKey>>) -> Vec<Changed<(Kind, ObjectKey)>> {
    changed.into_iter().map(|changed| changed.map(|service| (kind, service))).collect()
}

impl ImportInformer {
    pub fn new(reflector: Reflector, rules: &Rules) -> Self {
        let stores = Stores { watches_slices: rules.imports_endpoints(), ..Stores::default() };
        Self { stores: Informer::new(reflector, stores), rules: rules.clone() }
    }

    /// `at_home` is what to do if the write namespace is forbidden, or `None` if it is not needed.
    fn reach(&self, at_home: Option<IfForbidden>) -> Reach {
        let home = CompactString::from(&self.rules.namespace);
        match self.rules.into_namespaces.listed() {
            None => Reach::Cluster,
            Some(_) if !self.rules.allows_declarations() => {
                Reach::Namespace(home, at_home.unwrap_or(IfForbidden::Report))
            }
            Some(mut others) => {
                others.retain(|namespace| *namespace != home);
                Reach::ClusterOr { essential: at_home.map(|if_forbidden| (home, if_forbidden)), others }
            }
        }
    }

    /// Never ends.
    pub async fn run(&self) {
        tokio::join!(Box::pin(self.follow_services()), Box::pin(self.follow_slices()));
    }

    async fn follow_services(&self) {
        let convert = |decoded: Decoded<core::Service>| {
            let meta = decoded.as_ref().map_or_else(|failure| &failure.0, |service| &service.metadata);
            let is_at_home = meta.namespace.as_ref() == Some(&self.rules.namespace);
            match ServiceOwner::new(decoded) {
                ServiceOwner::Ours(_) if !is_at_home => ServiceOwner::Foreign,
                owner => owner,
            }
        };
        let deliver = |scope: &_, update| {
            self.stores.update(|stores| {
                let changed = stores.services.apply(scope, update);
                if !stores.watches_slices && changed.contains(&Changed::All) {
                    stores.watches_slices = stores.has_had_endpoints();
                }
                announce(Kind::Service, changed)
            });
        };
        let sink = Sink { admits: &|_| true, convert: &convert, deliver: &deliver };
        self.stores.reflector.follow_in(self.reach(Some(IfForbidden::Block)), &sink).await;
    }

    async fn follow_slices(&self) {
        let rules = &self.rules;
        let at_home = if rules.writes_slices_in(&rules.namespace) {
            Some(IfForbidden::Block)
        } else {
            // Without `-import-endpoints`, only the slices that it has left behind matter there.
            let is_decided = |stores: &Stores| {
                stores.has_had_endpoints()
                    || rules.allows_declarations() && stores.services.state(&rules.namespace).has_listed()
            };
            self.stores.until(is_decided).await;
            let stores = &mut *self.stores.lock();
            stores.watches_slices = true;
            stores.has_had_endpoints().then_some(IfForbidden::Report)
        };
        let deliver =
            |scope: &_, update| self.stores.update(|stores| announce(Kind::Slice, stores.slices.apply(scope, update)));
        let mut reflector = self.stores.reflector.clone();
        reflector.labels = Some(SELECTOR);
        reflector
            .follow_in(self.reach(at_home), &Sink { admits: &|_| true, convert: &Slice::new, deliver: &deliver })
            .await;
    }

    /// Reads everything once, for a command.
    pub async fn load(&self) -> Result<(), (Diagnosis, Retry)> {
        tokio::select! {
            biased;
            outcome = self.stores.until_listed(Stores::states) => outcome,
            () = self.run() => Ok(()),
        }
    }

    /// To go with a relist: until it is done, nothing counts as synced.
    pub fn invalidate(&self) {
        let stores = &mut *self.stores.lock();
        stores.services.invalidate();
        stores.slices.invalidate();
    }
}
