//! The watches that imports need.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use compact_str::CompactString;
use k8s_openapi::api::core::v1 as core;
use tokio::{sync::Notify, time::timeout};

use super::{
    declaration::Declaration,
    former_namespaces, other_slice,
    other_slice::OtherSlice,
    ownership::ServiceOwner,
    slice::{SELECTOR, Slice},
};
use crate::{
    backoff::Retry,
    kubernetes::{
        Changed, Decoded, IfForbidden, Informer, Liveness, OtherLeases, Reach, Reflector, Sink, Store, SyncState,
        Update,
    },
    object_key::ObjectKey,
    status::Diagnosis,
    to_k8s::config::Rules,
};

const LEASE_POLL: Duration = Duration::from_secs(5);

/// The other installations that imports or slices record. Each is `None` until its Lease has been asked for.
pub type Installations = BTreeMap<CompactString, Option<Liveness>>;

/// Services and our slices: in the write namespace, and elsewhere if imports may be declared.
#[derive(Default)]
pub struct Stores {
    pub services: Store<ServiceOwner>,
    pub slices: Store<Slice>,
    /// Watched from the first declaration on, in the namespaces that may have one.
    pub other_slices: Store<OtherSlice>,
    pub installations: Installations,
    /// Where imports may no longer be declared, and our slices are to go.
    former_namespaces: BTreeSet<CompactString>,
    /// Slices cost nothing, and need no right, until a flag or an import from earlier calls for them.
    watches_slices: bool,
    has_seen_declaration: bool,
}

/// The informer of imports. Each change is announced under the key of its Service.
pub struct ImportInformer {
    pub stores: Informer<Stores, (Kind, ObjectKey)>,
    rules: Rules,
    has_met_another: Notify,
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
    OtherSlice,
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
        self.services.is_settled()
            && (!rules.imports_endpoints() || self.slices.is_settled())
            && self.former_namespaces.iter().all(|namespace| *self.slices.state(namespace) != SyncState::Listing)
    }

    fn other_installations(&self, rules: &Rules) -> BTreeSet<CompactString> {
        let of_services = self.services.objects().values().filter_map(ServiceOwner::other_installation);
        let of_slices = self.slices.objects().values().filter_map(Slice::installation);
        of_services.chain(of_slices).filter(|recorded| rules.is_another(Some(recorded))).cloned().collect()
    }

    fn has_had_endpoints(&self) -> bool {
        self.services.objects().values().filter_map(ServiceOwner::import).any(|import| import.shape.source.is_some())
    }

    /// Whether there is something to lose: an import, or slices of ours for a declaration.
    pub fn is_served(&self, service: &ObjectKey, rules: &Rules) -> bool {
        match self.services.objects().get(service) {
            Some(ServiceOwner::Ours(_)) => true,
            Some(ServiceOwner::Declared(_)) => self.slices.of_service(service).any(|(_, slice)| slice.is_ours(rules)),
            Some(ServiceOwner::Anothers(_) | ServiceOwner::Undeclared(_) | ServiceOwner::Foreign) | None => false,
        }
    }

    /// What a percentage of `-removal-limit` refers to.
    pub fn served<'a>(&'a self, rules: &'a Rules) -> impl Iterator<Item = &'a ObjectKey> {
        self.services.objects().keys().filter(|service| self.is_served(service, rules))
    }

    /// Every Service that is ours, declares an import or has, or has slices of ours.
    pub fn concerned(&self) -> BTreeSet<ObjectKey> {
        let services = self.services.objects().iter().filter(|(_, owner)| **owner != ServiceOwner::Foreign);
        services.map(|(key, _)| key).chain(self.slices.services()).cloned().collect()
    }

    /// For `purge`: the Services that have our condition and no slices of anybody's, each with its UID.
    pub fn with_leftover_condition(&self, rules: &Rules) -> Vec<(ObjectKey, CompactString)> {
        let here = self.services.objects().iter().filter(|(key, _)| {
            rules.may_have_declarations_in(&key.namespace)
                && self.slices.of_service(key).all(|(_, one)| one.terminating)
        });
        here.filter_map(|(key, owner)| owner.ready().and_then(|(uid, ready)| ready.map(|_| (key.clone(), uid.clone()))))
            .collect()
    }

    /// `None` also where it is not allowed.
    fn declaration(&self, service: &ObjectKey, rules: &Rules) -> Option<&Declaration> {
        match self.services.objects().get(service)? {
            ServiceOwner::Declared(declaration) if rules.into_namespaces.admits(&service.namespace) => {
                Some(declaration)
            }
            _ => None,
        }
    }

    /// Those in the namespaces where they are allowed.
    pub fn declarations<'a>(&'a self, rules: &'a Rules) -> impl Iterator<Item = &'a Declaration> {
        self.services.objects().iter().filter_map(|(key, owner)| match owner {
            ServiceOwner::Declared(declaration) if rules.into_namespaces.admits(&key.namespace) => Some(&**declaration),
            _ => None,
        })
    }

    pub fn counts(&self, rules: &Rules) -> Counts {
        let own = self.slices.objects().values().filter(|slice| slice.is_ours(rules));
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
        Self { stores: Informer::new(reflector, stores), rules: rules.clone(), has_met_another: Notify::new() }
    }

    /// `at_home` is what to do if the write namespace is forbidden, or `None` if it is not needed.
    fn reach(&self, at_home: Option<IfForbidden>) -> Reach {
        let (home, former) = (CompactString::from(&self.rules.namespace), self.stores.lock().former_namespaces.clone());
        match self.rules.into_namespaces.listed() {
            None => Reach::Cluster,
            Some(_) if !self.rules.allows_declarations() && former.is_empty() => {
                Reach::Namespace(home, at_home.unwrap_or(IfForbidden::Report))
            }
            Some(mut others) => {
                others.retain(|namespace| *namespace != home);
                let former = former.into_iter().filter(|namespace| at_home.is_none() || *namespace != home);
                let mut special: Vec<_> = former.map(|namespace| (namespace, IfForbidden::Report)).collect();
                special.extend(at_home.map(|if_forbidden| (home, if_forbidden)));
                Reach::ClusterOr { special, others }
            }
        }
    }

    /// Never ends.
    pub async fn run(&self) {
        let found = former_namespaces::find_until_done(&self.stores.reflector, &self.rules).await;
        tokio::join!(self.follow_objects(found), Box::pin(self.follow_installations()));
    }

    async fn follow_objects(&self, mut former: BTreeSet<CompactString>) {
        former.extend(self.rules.former_namespaces.iter().cloned());
        former.retain(|namespace| !self.rules.into_namespaces.admits(namespace));
        self.stores.update(|stores| {
            stores.watches_slices |= !former.is_empty();
            stores.former_namespaces = former;
            Vec::new()
        });
        tokio::join!(
            Box::pin(self.follow_services()),
            Box::pin(self.follow_slices()),
            Box::pin(self.follow_other_slices())
        );
    }

    async fn follow_other_slices(&self) {
        if !self.rules.allows_declarations() {
            return;
        }
        self.stores.until(|stores| stores.has_seen_declaration).await;
        let deliver = |scope: &_, update| {
            self.stores.update(|stores| {
                let mut changed = stores.other_slices.apply(scope, update);
                if changed.contains(&Changed::All) {
                    changed = stores.services.objects().keys().cloned().map(Changed::Key).collect();
                }
                let declared = changed.iter().filter_map(|changed| match changed {
                    Changed::Key(service) if stores.declaration(service, &self.rules).is_some() => Some(service),
                    Changed::Key(_) | Changed::All => None,
                });
                declared.map(|service| Changed::Key((Kind::OtherSlice, service.clone()))).collect()
            });
        };
        let mut reflector = self.stores.reflector.clone();
        reflector.labels = Some(other_slice::SELECTOR);
        let sink = Sink { admits: &|_| true, convert: &OtherSlice::new, deliver: &deliver };
        reflector.follow_in(Reach::Optional(self.rules.into_namespaces.listed()), &sink).await;
    }

    /// Returns whether there are any. One whose Lease can't be asked for just now stays as it was.
    async fn look_at_installations(&self, leases: &mut OtherLeases) -> bool {
        let (others, mut found) = (self.stores.lock().other_installations(&self.rules), Installations::new());
        for other in others {
            let liveness = leases.look(&other).await.ok().or_else(|| *self.stores.lock().installations.get(&other)?);
            found.insert(other, liveness);
        }
        let are_any = !found.is_empty();
        self.stores.update(|stores| {
            let has_changed = mem::replace(&mut stores.installations, found) != stores.installations;
            (has_changed && are_any).then_some(Changed::All).into_iter().collect()
        });
        are_any
    }

    async fn follow_installations(&self) {
        let mut leases = OtherLeases::for_daemon(self.stores.reflector.client.clone());
        loop {
            self.has_met_another.notified().await;
            while self.look_at_installations(&mut leases).await {
                timeout(LEASE_POLL, self.has_met_another.notified()).await.ok();
            }
        }
    }

    /// To be called with each update, before it is applied.
    fn meet<T>(&self, update: &Update<T>, stores: &Stores, installation: impl Fn(&T) -> Option<&CompactString>) {
        let is_new = |object| {
            installation(object)
                .is_some_and(|one| self.rules.is_another(Some(one)) && !stores.installations.contains_key(one))
        };
        match update {
            Update::Put(_, object) if is_new(object) => self.has_met_another.notify_one(),
            Update::Listed { objects, .. } if objects.values().any(is_new) => self.has_met_another.notify_one(),
            _ => {}
        }
    }

    async fn follow_services(&self) {
        let convert = |decoded: Decoded<core::Service>| {
            let meta = decoded.as_ref().map_or_else(|failure| &failure.0, |service| &service.metadata);
            let is_at_home = meta.namespace.as_ref() == Some(&self.rules.namespace);
            match ServiceOwner::new(decoded) {
                ServiceOwner::Ours(_) if !is_at_home => ServiceOwner::Foreign,
                ServiceOwner::Ours(import) if self.rules.is_another(import.shape.installation.as_ref()) => {
                    ServiceOwner::Anothers(import)
                }
                owner => owner,
            }
        };
        let deliver = |scope: &_, update| {
            self.stores.update(|stores| {
                self.meet(&update, stores, ServiceOwner::other_installation);
                let changed = stores.services.apply(scope, update);
                let is_declared = |changed: &Changed<ObjectKey>| match changed {
                    Changed::Key(service) => stores.declaration(service, &self.rules).is_some(),
                    Changed::All => stores.declarations(&self.rules).next().is_some(),
                };
                stores.has_seen_declaration = stores.has_seen_declaration || changed.iter().any(is_declared);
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
                    || (rules.allows_declarations() || !stores.former_namespaces.is_empty())
                        && stores.services.state(&rules.namespace).has_listed()
            };
            self.stores.until(is_decided).await;
            let stores = &mut *self.stores.lock();
            stores.watches_slices = true;
            stores.has_had_endpoints().then_some(IfForbidden::Report)
        };
        let deliver = |scope: &_, update| {
            self.stores.update(|stores| {
                self.meet(&update, stores, Slice::installation);
                announce(Kind::Slice, stores.slices.apply(scope, update))
            });
        };
        let mut reflector = self.stores.reflector.clone();
        reflector.labels = Some(SELECTOR);
        reflector
            .follow_in(self.reach(at_home), &Sink { admits: &|_| true, convert: &Slice::new, deliver: &deliver })
            .await;
    }

    /// Reads everything once, for a command.
    pub async fn load(&self) -> Result<(), (Diagnosis, Retry)> {
        let client = &self.stores.reflector.client;
        // If the API server is away, the lists say so.
        let former = former_namespaces::find(client, &self.rules).await.unwrap_or_default();
        let lacks_other_slices = |stores: &Stores| {
            stores.has_seen_declaration && stores.other_slices.states().any(|state| *state == SyncState::Listing)
        };
        let listed = async {
            self.stores.until_listed(Stores::states).await?;
            self.stores.until(|stores| !lacks_other_slices(stores)).await;
            Ok(())
        };
        tokio::select! {
            biased;
            () = self.follow_objects(former) => {}
            outcome = listed => outcome?,
        }
        self.look_at_installations(&mut OtherLeases::for_command(client.clone())).await;
        Ok(())
    }

    /// To go with a relist: until it is done, nothing counts as synced.
    pub fn invalidate(&self) {
        let stores = &mut *self.stores.lock();
        stores.services.invalidate();
        stores.slices.invalidate();
    }
}
