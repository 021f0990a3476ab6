//! Which source serves each declared import that has several, for the status page.

use std::collections::BTreeMap;

use compact_str::CompactString;
use parking_lot::Mutex;
use serde::Serialize;

use super::plan::{Part, SourceState};
use crate::object_key::ObjectKey;

#[derive(Clone, Serialize)]
pub struct Served {
    pub service: String,
    /// As `SourceState::entry` names them. Its own pods may serve beside one other.
    pub serving: Box<[CompactString]>,
    /// Its first source is among those.
    pub preferred: bool,
}

/// Only the leader knows.
#[derive(Default)]
pub struct ServedImports(Mutex<BTreeMap<ObjectKey, Served>>);

impl ServedImports {
    pub(super) fn set(&self, service: &ObjectKey, sources: &[SourceState]) {
        let Some(first) = sources.first() else { return drop(self.0.lock().remove(service)) };
        let serving = sources.iter().filter(|source| source.part == Part::Serves).map(SourceState::entry).collect();
        let served = Served { service: service.to_string(), serving, preferred: first.part == Part::Serves };
        self.0.lock().insert(service.clone(), served);
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }

    /// Those that have failed over come first.
    pub fn list(&self) -> Vec<Served> {
        let mut all: Vec<_> = self.0.lock().values().cloned().collect();
        all.sort_by_key(|one| one.preferred);
        all
    }
}
