//! The watched objects of one kind, and how far they can be trusted to be all there is.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use compact_str::CompactString;

use crate::{object_key::ObjectKey, status::Diagnosis};

/// Which key a change to an object is announced under.
pub enum Concerns<'a> {
    Itself,
    /// These Services of its namespace.
    Services(Vec<&'a str>),
    /// These Services, of any namespace.
    Backends(Vec<&'a ObjectKey>),
    /// It can't be decoded, so it may bear on any Service of its namespace.
    AnyService,
}

pub trait Stored: PartialEq {
    fn concerns(&self) -> Concerns<'_> {
        Concerns::Itself
    }
}

/// One namespace, or with `None` the whole cluster.
pub type Scope = Option<CompactString>;

#[derive(Clone, Debug, PartialEq)]
pub enum SyncState {
    /// No list has arrived yet, so the objects mean nothing.
    Listing,
    /// The same, after a failure.
    Failed(Diagnosis),
    /// An object that is not here is really absent.
    Synced,
    /// It was synced until its watch failed, so the objects are the last that were known.
    Stale(Diagnosis),
}

pub enum Update<T> {
    Put(ObjectKey, T),
    Delete(ObjectKey),
    /// A whole list, which replaces the scope's objects in one step, except those that a watch has changed since.
    Listed {
        objects: BTreeMap<ObjectKey, T>,
        except: BTreeSet<ObjectKey>,
    },
    Lost(Diagnosis),
    /// The watch goes on where it was lost.
    Resumed,
    /// From now on, only these namespaces are watched, each on its own.
    Narrowed(Vec<CompactString>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Changed<K> {
    Key(K),
    All,
}

/// Plain data, which a reflector keeps current through `apply`.
pub struct Store<T> {
    objects: BTreeMap<ObjectKey, T>,
    /// A Service, and an object that bears on it.
    by_service: BTreeSet<(ObjectKey, ObjectKey)>,
    unattributed: BTreeSet<ObjectKey>,
    states: BTreeMap<Scope, SyncState>,
}

impl SyncState {
    pub fn failure(&self) -> Option<&Diagnosis> {
        match self {
            Self::Failed(why) | Self::Stale(why) => Some(why),
            Self::Listing | Self::Synced => None,
        }
    }

    pub fn is_synced(&self) -> bool {
        *self == Self::Synced
    }

    pub fn has_listed(&self) -> bool {
        matches!(self, Self::Synced | Self::Stale(_))
    }
}

impl<K> Changed<K> {
    pub fn map<L>(self, convert: impl FnOnce(K) -> L) -> Changed<L> {
        match self {
            Self::Key(key) => Changed::Key(convert(key)),
            Self::All => Changed::All,
        }
    }
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self {
            objects: BTreeMap::new(),
            by_service: BTreeSet::new(),
            unattributed: BTreeSet::new(),
            states: [(None, SyncState::Listing)].into(),
        }
    }
}

impl<T: Stored> Store<T> {
    pub fn objects(&self) -> &BTreeMap<ObjectKey, T> {
        &self.objects
    }

    pub fn in_namespace<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a ObjectKey, &'a T)> {
        self.objects.range(ObjectKey::new(namespace, "")..).take_while(move |(key, _)| key.namespace == namespace)
    }

    /// Those that may bear on any Service of the namespace.
    pub fn unattributed<'a>(&'a self, namespace: &str) -> impl Iterator<Item = (&'a ObjectKey, &'a T)> {
        let keys = self.unattributed.iter().filter(move |key| key.namespace == namespace);
        keys.filter_map(|key| self.objects.get_key_value(key))
    }

    /// Those that bear on the Service, sorted by key.
    pub fn of_service(&self, service: &ObjectKey) -> impl Iterator<Item = (&ObjectKey, &T)> + use<'_, T> {
        let service = service.clone();
        let entries = self.by_service.range((service.clone(), ObjectKey::new("", ""))..);
        entries.take_while(move |(owner, _)| *owner == service).filter_map(|(_, key)| self.objects.get_key_value(key))
    }

    /// The Services that any object bears on, some more than once.
    pub fn services(&self) -> impl Iterator<Item = &ObjectKey> {
        self.by_service.iter().map(|(service, _)| service)
    }

    /// A namespace that we are told to ignore counts as synced, and as empty.
    pub fn state(&self, namespace: &str) -> &SyncState {
        let state = self.states.get(&None).or_else(|| self.states.get(&Some(namespace.into())));
        state.unwrap_or(&SyncState::Synced)
    }

    pub fn states(&self) -> impl Iterator<Item = &SyncState> {
        self.states.values()
    }

    pub fn is_cluster_wide(&self) -> bool {
        self.states.contains_key(&None)
    }

    pub fn synced_scope(&self) -> Option<&Scope> {
        self.states.iter().find(|(_, state)| state.is_synced()).map(|(scope, _)| scope)
    }

    /// Whether all has been listed that can be. One namespace of several may stay forbidden for good.
    pub fn is_settled(&self) -> bool {
        self.states().all(|state| *state != SyncState::Listing)
            && (self.states.is_empty() || self.states().any(SyncState::is_synced))
    }

    /// Until the next list.
    pub fn invalidate(&mut self) {
        self.states.values_mut().for_each(|state| *state = SyncState::Listing);
    }

    /// The objects that this update would drop although no watch has shown them go.
    pub fn lacking<'a>(
        &'a self,
        scope: &'a Scope,
        update: &'a Update<T>,
    ) -> impl Iterator<Item = (&'a ObjectKey, &'a T)> {
        let list = if let Update::Listed { objects, except } = update { Some((objects, except)) } else { None };
        list.into_iter().flat_map(move |(listed, except)| {
            let in_scope = |key: &ObjectKey| scope.as_ref().is_none_or(|namespace| key.namespace == namespace);
            self.objects
                .iter()
                .filter(move |(key, _)| in_scope(key) && !listed.contains_key(key) && !except.contains(key))
        })
    }

    pub fn apply(&mut self, scope: &Scope, update: Update<T>) -> Vec<Changed<ObjectKey>> {
        let gone: Vec<_> = self.lacking(scope, &update).map(|(key, _)| key.clone()).collect();
        let is_first = self.objects.is_empty();
        match update {
            Update::Put(key, object) => return self.set(&key, Some(object)),
            Update::Delete(key) => return self.set(&key, None),
            Update::Listed { objects: listed, except } => {
                for key in gone {
                    self.set(&key, None);
                }
                for (key, object) in listed.into_iter().filter(|(key, _)| !except.contains(key)) {
                    self.set(&key, Some(object));
                }
                if is_first {
                    // Inserting in order leaves the trees half empty, and collecting fills them.
                    self.objects = mem::take(&mut self.objects).into_iter().collect();
                    self.by_service = mem::take(&mut self.by_service).into_iter().collect();
                }
                self.states.insert(scope.clone(), SyncState::Synced);
            }
            Update::Lost(why) => {
                let has_listed = self.states.get(scope).is_some_and(SyncState::has_listed);
                let state = if has_listed { SyncState::Stale(why) } else { SyncState::Failed(why) };
                // Only a plan that has waited for the first list can do anything about it.
                if self.states.insert(scope.clone(), state) != Some(SyncState::Listing) {
                    return Vec::new();
                }
            }
            Update::Resumed => {
                if let Some(state @ SyncState::Stale(_)) = self.states.get_mut(scope) {
                    *state = SyncState::Synced;
                }
            }
            Update::Narrowed(namespaces) => {
                self.states = namespaces.into_iter().map(|namespace| (Some(namespace), SyncState::Listing)).collect();
            }
        }
        vec![Changed::All]
    }

    fn set(&mut self, key: &ObjectKey, object: Option<T>) -> Vec<Changed<ObjectKey>> {
        if self.objects.get(key) == object.as_ref() {
            return Vec::new();
        }
        let old = self.objects.remove(key);
        self.unattributed.remove(key);
        let mut changed = Vec::new();
        for (version, present) in [(&old, false), (&object, true)] {
            let services: Vec<_> = match version.as_ref().map(Stored::concerns) {
                None => continue,
                Some(Concerns::Itself) => {
                    changed.push(Changed::Key(key.clone()));
                    continue;
                }
                Some(Concerns::AnyService) => {
                    changed.push(Changed::All);
                    self.unattributed.extend(present.then(|| key.clone()));
                    continue;
                }
                Some(Concerns::Services(names)) => {
                    names.iter().map(|name| ObjectKey::new(&key.namespace, name)).collect()
                }
                Some(Concerns::Backends(services)) => services.into_iter().cloned().collect(),
            };
            for service in services {
                changed.push(Changed::Key(service.clone()));
                if present {
                    self.by_service.insert((service, key.clone()));
                } else {
                    self.by_service.remove(&(service, key.clone()));
                }
            }
        }
        self.objects.extend(object.map(|object| (key.clone(), object)));
        changed
    }
}
