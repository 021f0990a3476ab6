//! Finds the IP addresses of an instance, also behind a host name.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
};

use compact_str::CompactString;

use super::address::{Address, Unusable, classify};
use crate::{catalog::Resolution, consul::ImportedInstance};

/// It lives for one plan.
pub struct Locator<'a> {
    pub resolved: &'a HashMap<CompactString, Resolution>,
    /// What the stored slices record. It stands in for a name that has had no answer since we started.
    pub recorded: BTreeSet<&'a (CompactString, IpAddr)>,
}

/// One of an instance's addresses.
pub struct Place {
    pub host: Option<CompactString>,
    /// None yet, or several, for a host name.
    pub ips: Vec<IpAddr>,
}

impl Locator<'_> {
    fn answer(&self, host: &CompactString) -> Vec<IpAddr> {
        match self.resolved.get(host) {
            Some(resolution) if !resolution.addresses.is_empty() => resolution.addresses.to_vec(),
            _ => {
                let from_here =
                    self.recorded.range::<(CompactString, IpAddr), _>((host.clone(), IpAddr::from([0; 4]))..);
                from_here.take_while(|(other, _)| other == host).map(|(_, ip)| *ip).collect()
            }
        }
    }

    /// At least one, so that an instance without an address is reported.
    pub fn places(&self, member: &ImportedInstance) -> impl Iterator<Item = Result<Place, Unusable>> {
        let place = |text: &str, is_of_family: fn(&IpAddr) -> bool| {
            let (host, mut ips) = match classify(text)? {
                Address::Ip(ip) => (None, vec![ip]),
                Address::Host(host) => (Some(host.clone()), self.answer(&host)),
            };
            ips.retain(is_of_family);
            Ok(Place { host, ips })
        };
        let places = match member.addresses() {
            [v4, v6] if v4 == v6 => [Some(place(v4, |_| true)), None],
            [v4, v6] => [(v4, IpAddr::is_ipv4 as fn(&_) -> _), (v6, IpAddr::is_ipv6)]
                .map(|(text, is_of_family)| (!text.is_empty()).then(|| place(text, is_of_family))),
        };
        places.into_iter().flatten()
    }

    /// Whatever the ranges say of them.
    pub fn ips(&self, member: &ImportedInstance) -> impl Iterator<Item = IpAddr> {
        self.places(member).flatten().flat_map(|place| place.ips)
    }
}
