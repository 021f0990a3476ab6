//! What is known about each followed service, as plain data.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use compact_str::CompactString;

use crate::{
    consul::{ImportedInstance, Peering, ServiceRef, Site},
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
    /// It is a peer's, whose peering isn't active. Consul drops the instances of a peering that has ended.
    Unpeered,
    /// It is whole, but a snapshot was restored a moment ago, and agents may be about to register again.
    Restored,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub members: Box<[ImportedInstance]>,
    pub coverage: Coverage,
    /// What earlier replies had and this partial one lacks. It is kept only for `Interest::Ranked`.
    pub out_of_sight: Box<[ImportedInstance]>,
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
    /// The name of `Site::Own`, from the first read of a `Site::Datacenter` on. It is empty if the servers won't say.
    pub(super) own_datacenter: Option<CompactString>,
    pub(super) refusals: HashMap<ServiceRef, Diagnosis>,
    /// The sites whose reads keep failing, and those whose probe does.
    pub(super) outages: HashMap<Site, Diagnosis>,
    pub(super) failed_probes: HashMap<Site, Diagnosis>,
    pub(super) peerings: HashMap<Site, Peering>,
    /// Why there has been no server for a while. Unlike an outage of one site, that switches no traffic.
    pub no_server: Option<Diagnosis>,
    /// The ranked services that have not been read since our server was lost.
    pub(super) outdated: HashSet<ServiceRef>,
}

/// How far a service's last reply can be trusted.
#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    /// A reply is on its way, and nothing has failed.
    Pending,
    Current,
    Failing(Diagnosis),
    /// Its peering isn't active.
    Unpeered(Diagnosis),
}

impl Coverage {
    pub fn is_partial(&self) -> bool {
        matches!(self, Self::Filtered(_) | Self::Unverifiable | Self::Unpeered)
    }
}

/// `None` while a peer's instances count.
pub fn peering_fault(peering: &Peering) -> Option<Diagnosis> {
    match peering {
        Peering::Active | Peering::Denied => None,
        Peering::Inactive(state) => {
            Some(Diagnosis::new(format!("the peering is {state}")).with_fix("check it with `consul peering read`"))
        }
        Peering::Missing => Some(
            Diagnosis::new("the servers have no such peering").with_fix("check its name with `consul peering list`"),
        ),
    }
}

impl HealthStore {
    pub fn reading(&self, service: &ServiceRef) -> Reading {
        let site = &service.site;
        if let Some(why) = self.peerings.get(site).and_then(peering_fault) {
            return Reading::Unpeered(why);
        }
        let failure = self.refusals.get(service).or(self.outages.get(site)).or(self.failed_probes.get(site));
        match (failure, self.known.get(service)) {
            (Some(why), _) => Reading::Failing(why.clone()),
            (None, Some(health)) if health.coverage != Coverage::Unpeered && !self.outdated.contains(service) => {
                Reading::Current
            }
            (None, _) => Reading::Pending,
        }
    }

    /// It has had neither a reply nor a failure.
    pub fn is_unread(&self, service: &ServiceRef) -> bool {
        !self.known.contains_key(service) && self.failure(service).is_none()
    }

    /// Why it can't be read now. An outage of the servers' own datacenter is reported once for all instead.
    pub fn failure(&self, service: &ServiceRef) -> Option<Diagnosis> {
        match self.reading(service) {
            _ if service.site == Site::Own => self.refusals.get(service).cloned(),
            Reading::Failing(why) | Reading::Unpeered(why) => Some(why),
            Reading::Pending | Reading::Current => None,
        }
    }

    pub fn peering(&self, site: &Site) -> Option<&Peering> {
        self.peerings.get(site)
    }

    /// The service as it is followed. The servers' own datacenter is the same by its name and without.
    pub fn service_at(&self, site: &Site, name: &CompactString) -> ServiceRef {
        let is_own = site.datacenter().is_some() && site.datacenter() == self.own_datacenter.as_deref();
        ServiceRef { site: if is_own { Site::Own } else { site.clone() }, name: name.clone() }
    }
}
