//! What is known about each followed service, as plain data.

use std::collections::HashMap;

use compact_str::CompactString;

use crate::{
    consul::{ImportedInstance, ServiceRef},
    status::Diagnosis,
};

/// Whether an instance that a reply lacks is really gone.
#[derive(Clone, Debug, PartialEq)]
pub enum Coverage {
    Whole,
    /// ACLs hide some. Where Consul doesn't mark that, these are the nodes that went out of sight.
    Filtered(Vec<CompactString>),
    /// They may, and Consul can't be asked.
    Unverifiable,
    /// It is whole, but a snapshot was restored a moment ago, and agents may be about to register again.
    Restored,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub members: Box<[ImportedInstance]>,
    pub coverage: Coverage,
}

/// The instances of each imported service, as plain data for plans. Only the `HealthCache` changes it.
#[derive(Default)]
pub struct HealthStore {
    pub known: HashMap<ServiceRef, Health>,
    pub(super) refusals: HashMap<ServiceRef, Diagnosis>,
    /// By datacenter.
    pub(super) outages: HashMap<Option<CompactString>, Diagnosis>,
}

impl Coverage {
    pub fn is_partial(&self) -> bool {
        matches!(self, Self::Filtered(_) | Self::Unverifiable)
    }
}

impl HealthStore {
    /// Why it can't be read now. An outage of the servers' own datacenter is reported once for all instead.
    pub fn failure(&self, service: &ServiceRef) -> Option<&Diagnosis> {
        let outage = || self.outages.get(&service.datacenter).filter(|_| service.datacenter.is_some());
        self.refusals.get(service).or_else(outage)
    }
}
