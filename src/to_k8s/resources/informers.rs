//! The watches that imports need.

use std::{collections::BTreeSet, sync::Arc};

use compact_str::CompactString;
use futures::future::select_all;
use parking_lot::MutexGuard;

use super::{
    ownership::ServiceOwner,
    slice::{SELECTOR, Slice},
};
use crate::{
    kubernetes::{Changed, IfForbidden, Informer, Namespaces, Reflector, Store, SyncState},
    object_key::ObjectKey,
    subscription::Subscription,
    to_k8s::config::Rules,
};

struct Pair {
    services: Informer<ServiceOwner>,
    slices: Informer<Slice>,
}

/// Services and our slices: in the write namespace, and elsewhere if imports may be declared. The replica owns them.
pub struct Informers {
    rules: Rules,
    home: Pair,
    elsewhere: Option<Pair>,
}

/// The stores for one namespace, locked.
pub struct Stores<'a> {
    pub services: MutexGuard<'a, Store<ServiceOwner>>,
    pub slices: MutexGuard<'a, Store<Slice>>,
}

/// The changes of all stores, each under the key of its Service.
pub struct Changes(Vec<(Kind, Arc<Subscription<Changed<ObjectKey>>>)>);

/// Each is `None` while its feature is off.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub imports: usize,
    pub declared: Option<usize>,
    pub endpoints: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Service,
    Slice,
}

impl Pair {
    fn new(reflector: &Reflector, namespaces: Namespaces) -> Self {
        let mut of_slices = reflector.clone();
        of_slices.labels = Some(SELECTOR);
        Self {
            services: Informer::new(reflector.clone(), namespaces.clone()),
            slices: Informer::new(of_slices, namespaces),
        }
    }

    fn lock(&self) -> Stores<'_> {
        Stores { services: self.services.store.lock(), slices: self.slices.store.lock() }
    }
}

fn may_have_slices(services: &Store<ServiceOwner>) -> bool {
    services.objects().values().filter_map(ServiceOwner::import).any(|import| import.shape.source.is_some())
}

impl Informers {
    pub fn new(reflector: &Reflector, rules: &Rules) -> Self {
        let is_other = |namespace: &CompactString| *namespace != rules.namespace;
        let enough = rules.into_namespaces.listed().map(|listed| listed.into_iter().filter(is_other).collect());
        let others = Namespaces::AllBut { except: rules.namespace.as_str().into(), enough };
        Self {
            rules: rules.clone(),
            home: Pair::new(reflector, Namespaces::One(rules.namespace.as_str().into())),
            elsewhere: rules.allows_declarations().then(|| Pair::new(reflector, others)),
        }
    }

    fn pairs(&self) -> impl Iterator<Item = &Pair> {
        [&self.home].into_iter().chain(&self.elsewhere)
    }

    fn needs_home_slices(&self) -> bool {
        self.rules.writes_slices_in(&self.rules.namespace)
    }

    /// Never ends.
    pub async fn run(&self) {
        let home_slices = async {
            if self.needs_home_slices() {
                return self.home.slices.run(Slice::new, IfForbidden::Block).await;
            }
            // They cost nothing, and need no right, unless `-import-endpoints` has left some behind.
            self.home.services.store.until(may_have_slices).await;
            self.home.slices.run(Slice::new, IfForbidden::Report).await;
        };
        let elsewhere = async {
            if let Some(Pair { services, slices }) = &self.elsewhere {
                tokio::join!(
                    services.run(ServiceOwner::elsewhere, IfForbidden::Block),
                    slices.run(Slice::new, IfForbidden::Block)
                );
            }
        };
        tokio::join!(
            self.home.services.run(ServiceOwner::new, IfForbidden::Block),
            Box::pin(home_slices),
            Box::pin(elsewhere)
        );
    }

    /// Reads everything once, for a command.
    pub async fn load(&self) -> kube::Result<()> {
        self.home.services.load(ServiceOwner::new).await?;
        if self.needs_home_slices() || may_have_slices(&self.home.services.store.lock()) {
            self.home.slices.load(Slice::new).await?;
        }
        if let Some(Pair { services, slices }) = &self.elsewhere {
            services.load(ServiceOwner::elsewhere).await?;
            slices.load(Slice::new).await?;
        }
        Ok(())
    }

    /// To go with a relist: until it is done, nothing counts as synced.
    pub fn invalidate(&self) {
        for mut stores in self.pairs().map(Pair::lock) {
            stores.services.invalidate();
            stores.slices.invalidate();
        }
    }

    /// The datacenters that declared imports name.
    pub fn declared_datacenters(&self) -> BTreeSet<CompactString> {
        let datacenter = |(key, service_owner): (&ObjectKey, &ServiceOwner)| match service_owner {
            ServiceOwner::Declared(declared) if self.rules.into_namespaces.admits(&key.namespace) => {
                declared.request.as_ref().ok()?.datacenter.clone()
            }
            _ => None,
        };
        let of_pair =
            |pair: &Pair| pair.services.store.lock().objects().iter().filter_map(datacenter).collect::<Vec<_>>();
        self.pairs().flat_map(of_pair).collect()
    }

    pub fn stores(&self, namespace: &str) -> Stores<'_> {
        self.elsewhere.as_ref().filter(|_| namespace != self.rules.namespace).unwrap_or(&self.home).lock()
    }

    fn all_stores(&self) -> impl Iterator<Item = Stores<'_>> {
        self.pairs().map(Pair::lock)
    }

    pub fn are_synced(&self) -> bool {
        self.all_hold(
            |services| services.states().all(SyncState::is_synced),
            |slices| slices.states().all(SyncState::is_synced),
        )
    }

    pub fn are_settled(&self) -> bool {
        self.all_hold(Store::is_settled, Store::is_settled)
    }

    fn all_hold(&self, of_services: fn(&Store<ServiceOwner>) -> bool, of_slices: fn(&Store<Slice>) -> bool) -> bool {
        self.all_stores().enumerate().all(|(place, Stores { services, slices })| {
            of_services(&services) && (place == 0 && !self.needs_home_slices() || of_slices(&slices))
        })
    }

    /// How many Services are imports, of either form.
    pub fn total(&self) -> usize {
        let count =
            |stores: Stores| stores.services.objects().values().filter(|one| **one != ServiceOwner::Foreign).count();
        self.all_stores().map(count).sum()
    }

    /// Every Service that is ours, declares an import or has slices of ours.
    pub fn services(&self) -> BTreeSet<ObjectKey> {
        let mut keys = BTreeSet::new();
        for Stores { services, slices } in self.all_stores() {
            let concerned =
                services.objects().iter().filter(|(_, service_owner)| **service_owner != ServiceOwner::Foreign);
            keys.extend(concerned.map(|(key, _)| key).chain(slices.services()).cloned());
        }
        keys
    }

    pub fn counts(&self) -> Counts {
        let (mut imports, mut declared, mut endpoints) = (0, 0, 0);
        for Stores { services, slices } in self.all_stores() {
            for (key, service_owner) in services.objects() {
                imports += usize::from(service_owner.import().is_some());
                declared += usize::from(
                    matches!(service_owner, ServiceOwner::Declared(_))
                        && self.rules.into_namespaces.admits(&key.namespace),
                );
            }
            let own = slices.objects().values().filter(|slice| slice.is_written_by(&self.rules.namespace));
            endpoints += own.flat_map(Slice::endpoints).count();
        }
        let declared = self.rules.allows_declarations().then_some(declared);
        Counts { imports, declared, endpoints: self.rules.imports_endpoints().then_some(endpoints) }
    }

    pub fn subscribe(&self) -> Changes {
        let subscribe = |pair: &Pair| {
            [(Kind::Service, pair.services.store.subscribe()), (Kind::Slice, pair.slices.store.subscribe())]
        };
        Changes(self.pairs().flat_map(subscribe).collect())
    }
}

impl Changes {
    pub fn take(&self) -> impl Iterator<Item = (Kind, Changed<ObjectKey>)> {
        self.0.iter().flat_map(|(kind, changes)| changes.take().into_keys().map(|changed| (*kind, changed)))
    }

    pub async fn changed(&self) {
        select_all(self.0.iter().map(|(_, changes)| Box::pin(changes.changed()))).await;
    }
}
