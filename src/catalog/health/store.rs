//! What is known about each followed service, as plain data.

use std::{collections::HashMap, net::IpAddr};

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
    /// Some have a warning, and the servers' DNS leaves those out.
    pub only_passing: bool,
}

/// What a host name resolves to.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolution {
    /// The last answer, sorted. It is empty only if there has been none.
    pub addresses: Box<[IpAddr]>,
    /// Why the last look-up failed.
    pub failure: Option<Diagnosis>,
}

/// The instances of each imported service, as plain data for plans. Only the `HealthCache` changes it.
#[derive(Default)]
pub struct HealthStore {
    pub known: HashMap<ServiceRef, Health>,
    /// The host names among their addresses, each from the end of its first look-up.
    pub hosts: HashMap<CompactString, Resolution>,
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
