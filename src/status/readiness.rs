//! What keeps this replica from being ready.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    condition::{Condition, Reason},
    conditions::Reporter,
};

const HELD_IN_PUBLIC: &str = "-removal-limit: removals are held. The log says which, and what to do";

#[derive(Default)]
struct Registry {
    last_id: u64,
    /// With a reason, unless it is routine.
    missing: BTreeMap<u64, (String, Option<Reason>)>,
}

/// The source of `/readyz`. Clones share it; only a `Blocker` changes it.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<Registry>>);

impl Readiness {
    /// A new one blocks nothing.
    pub fn blocker(&self, reporter: Reporter) -> Blocker {
        let mut registry = self.0.lock();
        registry.last_id += 1;
        Blocker { id: registry.last_id, all: self.clone(), is_open: true, reporter }
    }

    pub fn is_ready(&self) -> bool {
        self.0.lock().missing.is_empty()
    }

    pub fn is_blocked_by(&self, reason: Reason) -> bool {
        self.0.lock().missing.values().any(|(_, why)| *why == Some(reason))
    }

    /// One line for each thing that is missing.
    pub fn missing(&self) -> Vec<String> {
        self.lines(|what, _| what)
    }

    /// The same for a reader who may not learn the names of services. Only a hold has some.
    pub fn missing_in_public(&self) -> Vec<String> {
        self.lines(|what, reason| if reason == Some(Reason::Held) { HELD_IN_PUBLIC } else { what })
    }

    fn lines(&self, line: impl Fn(&str, Option<Reason>) -> &str) -> Vec<String> {
        let registry = self.0.lock();
        let lines: BTreeSet<_> = registry.missing.values().map(|(what, reason)| line(what, *reason)).collect();
        lines.into_iter().map(str::to_owned).collect()
    }
}

/// One part's say in readiness, with the condition that explains it. Dropping it withdraws both.
pub struct Blocker {
    id: u64,
    all: Readiness,
    is_open: bool,
    reporter: Reporter,
}

impl Blocker {
    /// Not ready, for a routine reason such as a first list.
    pub fn wait_for(&mut self, what: impl Display) {
        self.close(what.to_string(), None);
    }

    /// Not ready, because of something that another part reports.
    pub fn block(&mut self, condition: &Condition) {
        self.close(condition.to_string(), Some(condition.reason));
    }

    fn close(&mut self, what: String, reason: Option<Reason>) {
        self.is_open = false;
        self.all.0.lock().missing.insert(self.id, (what, reason));
    }

    /// Not ready, because something is wrong.
    pub fn fail(&mut self, condition: Condition) {
        self.block(&condition);
        self.reporter.set([condition]);
    }

    /// Ready, although something is wrong.
    pub fn tolerate(&mut self, condition: Condition) {
        self.stop_waiting();
        self.reporter.set([condition]);
    }

    pub fn pass(&mut self) {
        self.stop_waiting();
        self.reporter.clear();
    }

    fn stop_waiting(&mut self) {
        if !self.is_open {
            self.is_open = true;
            self.all.0.lock().missing.remove(&self.id);
        }
    }
}

impl Drop for Blocker {
    fn drop(&mut self) {
        self.stop_waiting();
    }
}
