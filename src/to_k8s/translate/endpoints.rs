//! Turns a service's instances into endpoints.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::{IpAddr, SocketAddr},
};

use super::address::{Address, Ranges, Unusable, classify, parse_ip};
use crate::{consul::ImportedInstance, display, status::Diagnosis};

const EXAMPLES: usize = 3;

/// A slice has one port for all of its addresses, so the port sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub port: Option<u16>,
    pub ip: IpAddr,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => SocketAddr::new(self.ip, port).fmt(f),
            None => self.ip.fmt(f),
        }
    }
}

/// Which instances count, and where they are reached.
#[derive(Clone, Copy)]
pub struct Choice<'a> {
    pub tag: Option<&'a str>,
    pub ports: PortUse,
    pub ranges: &'a Ranges,
    /// The ranges don't apply to these.
    pub spared: &'a BTreeSet<IpAddr>,
}

#[derive(Clone, Copy)]
pub enum PortUse {
    /// Each instance's own, or else this one.
    Own(Option<u16>),
    /// The Service has no port to lead there.
    Unused,
}

#[derive(Default)]
pub struct Translation<'a> {
    /// With whether each is ready.
    pub endpoints: BTreeMap<Endpoint, bool>,
    pub hosts: BTreeSet<String>,
    /// How many of the usable instances have each port.
    ports: BTreeMap<u16, usize>,
    left_out: BTreeMap<Unusable, Vec<&'a ImportedInstance>>,
}

impl Choice<'_> {
    /// Tags match as in Consul's DNS, without regard to case.
    pub fn includes(&self, member: &ImportedInstance) -> bool {
        self.tag.is_none_or(|wanted| member.tags.iter().any(|tag| tag.eq_ignore_ascii_case(wanted)))
    }

    fn port(&self, member: &ImportedInstance) -> Result<Option<u16>, Unusable> {
        match (self.ports, member.port) {
            (PortUse::Unused, _) => Ok(None),
            (PortUse::Own(otherwise), 0) => Ok(otherwise),
            (PortUse::Own(_), port) => port.try_into().map(Some).map_err(|_| Unusable::Port),
        }
    }

    pub fn ranges_for(&self, ip: Option<IpAddr>) -> &Ranges {
        static ANY: Ranges = Ranges { allow: Vec::new(), deny: Vec::new() };
        if ip.is_some_and(|ip| self.spared.contains(&ip)) { &ANY } else { self.ranges }
    }

    /// Where an instance is, whether or not it counts.
    pub fn locate(&self, member: &ImportedInstance) -> Option<Endpoint> {
        Some(Endpoint { port: self.port(member).ok()?, ip: parse_ip(&member.address)? })
    }

    pub fn translate<'a>(&self, members: &'a [ImportedInstance]) -> Translation<'a> {
        let mut translation = Translation::default();
        for member in members.iter().filter(|member| self.includes(member)) {
            let place = classify(&member.address, self.ranges_for(parse_ip(&member.address)))
                .and_then(|address| Ok((address, self.port(member)?)));
            if let Ok((_, Some(port))) = place {
                *translation.ports.entry(port).or_default() += 1;
            }
            match place {
                // Of two instances in one place, one that passes is enough, as in Consul's DNS.
                Ok((Address::Ip(ip), port)) => {
                    *translation.endpoints.entry(Endpoint { port, ip }).or_default() |= !member.is_critical;
                }
                Ok((Address::Host(host), _)) => {
                    translation.hosts.insert(host);
                    translation.left_out.entry(Unusable::Host).or_default().push(member);
                }
                Err(why) => translation.left_out.entry(why).or_default().push(member),
            }
        }
        translation
    }
}

impl Translation<'_> {
    /// The number for a Service's port. An Ingress may name it, so it stays for as long as any instance has it.
    pub fn port(&self, current: Option<u16>) -> Option<u16> {
        let commonest = self.ports.iter().rev().max_by_key(|(_, count)| **count).map(|(port, _)| *port);
        current.filter(|current| self.ports.contains_key(current)).or(commonest).or(current)
    }

    /// For when the host names are put to use after all.
    pub fn accept_hosts(&mut self) {
        self.left_out.remove(&Unusable::Host);
    }

    /// One for each reason to leave instances out.
    pub fn diagnoses(&self) -> impl Iterator<Item = Diagnosis> {
        self.left_out.iter().map(|(why, members)| {
            let example = |member: &&ImportedInstance| {
                let [address, id, node] =
                    [&member.address, &member.id, &member.node].map(|text| display::excerpt(text, 80));
                format!("`{address}` port {} ({id} on {node})", member.port)
            };
            let examples: Vec<_> = members.iter().take(EXAMPLES).map(example).collect();
            let more = if members.len() > EXAMPLES { ", ..." } else { "" };
            let ((cause, fix), count) = (why.cause_and_fix(), display::count(members.len(), "instance"));
            Diagnosis::new(format!("it leaves out {count}, since {cause}: {}{more}", examples.join(", "))).with_fix(fix)
        })
    }
}
