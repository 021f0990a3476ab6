//! The Services that wait for a look. Each has at most one thing under way.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use compact_str::CompactString;
use tokio::time::Instant;

/// A name in the write namespace.
pub type Service = CompactString;

/// When Consul changed, if that is why a Service is looked at.
pub type Since = Option<Instant>;

#[derive(Default)]
pub struct Agenda {
    /// Changes in Consul go before the backlog of a first load.
    urgent: BTreeMap<Service, Instant>,
    backlog: BTreeSet<Service>,
    /// Those with something under way, and whether they were marked meanwhile.
    busy: HashMap<Service, Option<Since>>,
}

impl Agenda {
    pub fn mark(&mut self, service: Service, since: Since) {
        if let Some(marked) = self.busy.get_mut(&service) {
            *marked = Some(marked.flatten().or(since));
        } else if let Some(at) = since {
            self.backlog.remove(&service);
            self.urgent.entry(service).or_insert(at);
        } else if !self.urgent.contains_key(&service) {
            self.backlog.insert(service);
        }
    }

    pub fn next(&mut self) -> Option<(Service, Since)> {
        let urgent = self.urgent.pop_first().map(|(service, at)| (service, Some(at)));
        urgent.or_else(|| Some((self.backlog.pop_first()?, None)))
    }

    pub fn occupy(&mut self, service: &Service) {
        self.busy.insert(service.clone(), None);
    }

    /// Frees the Service for new work, and returns whether Consul changed it meanwhile.
    pub fn release(&mut self, service: &Service) -> bool {
        let Some(since) = self.busy.remove(service).flatten() else { return false };
        self.mark(service.clone(), since);
        since.is_some()
    }

    pub fn len(&self) -> usize {
        self.urgent.len() + self.backlog.len() + self.busy.len()
    }
}
