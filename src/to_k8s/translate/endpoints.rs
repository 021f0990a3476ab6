//! Turns a service's instances into endpoints.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use compact_str::CompactString;

use super::{
    address::{Ranges, Unusable},
    locator::{Locator, Place},
    own_pods::OwnPods,
    ports::PortRule,
};
use crate::{
    catalog::Health,
    consul::ImportedInstance,
    display,
    status::{Diagnosis, Reason},
    to_k8s::resources::{EndpointState, Filter, Port},
};

const EXAMPLES: usize = 3;

/// An address, with the first port of its slice. A slice has the same ports for all, so the port sorts first.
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

/// What an endpoint should be like.
#[derive(Clone)]
pub struct Target {
    pub state: EndpointState,
    pub ports: Arc<[Port]>,
}

/// Which instances count, and where they are reached. It lives for one plan.
pub struct Choice<'a> {
    pub filter: &'a Filter,
    pub ports: PortRule<'a>,
    pub locator: Locator<'a>,
    pub ranges: &'a Ranges,
    pub own_pods: &'a OwnPods,
    /// The ranges don't apply to these.
    pub spared: BTreeSet<IpAddr>,
}

/// A host name that instances have as their address.
#[derive(Default)]
pub struct Host {
    /// One of those instances is.
    pub is_ready: bool,
    /// Those of its addresses that are endpoints.
    pub ips: BTreeSet<IpAddr>,
    /// It resolves to an address that may be no endpoint.
    pub is_refused: bool,
}

#[derive(Default)]
pub struct Translation<'a> {
    pub endpoints: BTreeMap<Endpoint, Target>,
    pub hosts: BTreeMap<CompactString, Host>,
    /// Some endpoint is an IP address as it was registered.
    pub has_plain_address: bool,
    /// How many of the usable instances have each port, by its name and number.
    pub ports: BTreeMap<CompactString, BTreeMap<u16, usize>>,
    /// Each with the address that its host name resolves to.
    left_out: BTreeMap<Unusable, Vec<(&'a ImportedInstance, Option<IpAddr>)>>,
}

fn endpoint(ports: &[Port], ip: IpAddr) -> Endpoint {
    Endpoint { port: ports.first().map(|port| port.number), ip }
}

impl Choice<'_> {
    pub fn ranges_for(&self, ip: IpAddr) -> &Ranges {
        static ANY: Ranges = Ranges { allow: Vec::new(), deny: Vec::new() };
        if self.spared.contains(&ip) { &ANY } else { self.ranges }
    }

    /// Where an instance is, whether or not it counts.
    pub fn locate(&self, member: &ImportedInstance) -> Vec<Endpoint> {
        let Ok(ports) = self.ports.ports_of(member) else { return Vec::new() };
        self.locator.ips(member).map(|ip| endpoint(&ports, ip)).collect()
    }

    pub fn translate<'a>(&self, health: &'a Health) -> Translation<'a> {
        let mut translation = Translation::default();
        for member in health.members.iter().filter(|member| self.filter.includes(member)) {
            let is_healthy = member.is_ready(health.only_passing || self.filter.only_passing);
            let target = |ports| Ok(Target { state: self.own_pods.state_of(member, is_healthy)?, ports });
            match self.ports.ports_of(member).and_then(target) {
                Ok(target) => self.add(member, &target, &mut translation),
                Err(why) => translation.left_out.entry(why).or_default().push((member, None)),
            }
        }
        translation
    }

    fn add<'a>(&self, member: &'a ImportedInstance, target: &Target, translation: &mut Translation<'a>) {
        let mut is_usable = false;
        for place in self.locator.places(member) {
            let Place { host, ips } = match place {
                Ok(place) => place,
                Err(why) => {
                    translation.left_out.entry(why).or_default().push((member, None));
                    continue;
                }
            };
            let mut host = host.map(|name| translation.hosts.entry(name).or_default());
            if let Some(host) = &mut host {
                host.is_ready |= target.state.is_healthy();
                is_usable = true;
            }
            for ip in ips.into_iter().filter(|ip| !self.own_pods.listen_at(*ip, &target.ports)) {
                if let Err(why) = self.ranges_for(ip).admit(ip) {
                    translation.left_out.entry(why).or_default().push((member, Some(ip)));
                    if let Some(host) = &mut host {
                        host.is_refused = true;
                    }
                    continue;
                }
                if let Some(host) = &mut host {
                    host.ips.insert(ip);
                } else {
                    translation.has_plain_address = true;
                    is_usable = true;
                }
                // Of two instances in one place, one that passes is enough, as in Consul's DNS.
                let known = translation.endpoints.entry(endpoint(&target.ports, ip)).or_insert_with(|| target.clone());
                if target.state > known.state {
                    *known = target.clone();
                }
            }
        }
        if is_usable {
            for Port { name, number, .. } in &*target.ports {
                *translation.ports.entry(name.clone()).or_default().entry(*number).or_default() += 1;
            }
        }
    }
}

fn some_of(examples: impl Iterator<Item = String>) -> String {
    let mut examples: Vec<_> = examples.take(EXAMPLES + 1).collect();
    examples.iter_mut().skip(EXAMPLES).for_each(|more| *more = "...".into());
    examples.join(", ")
}

impl Translation<'_> {
    /// One for each reason to leave instances out, and one for the look-ups that fail.
    pub fn diagnoses(&self, locator: &Locator) -> impl Iterator<Item = (Reason, Diagnosis)> {
        let left_out = self.left_out.iter().map(|(why, members)| {
            let example = |(member, ip): &(&ImportedInstance, Option<IpAddr>)| {
                let [address, id, node] =
                    [&member.address, &member.id, &member.node].map(|text| display::excerpt(text, 80));
                let at = ip.filter(|ip| ip.to_string() != address).map(|ip| format!(" at {ip}")).unwrap_or_default();
                format!("`{address}`{at} port {} ({id} on {node})", member.port)
            };
            let ((cause, fix), count) = (why.cause_and_fix(), display::count(members.len(), "instance"));
            let cause = format!("it leaves out {count}, since {cause}: {}", some_of(members.iter().map(example)));
            (Reason::Invalid, Diagnosis::new(cause).with_fix(fix))
        });
        let failure = |(name, host): (&CompactString, &Host)| {
            let why = locator.resolved.get(name)?.failure.as_ref()?;
            Some(format!("{name} ({why}; {})", if host.ips.is_empty() { "left out" } else { "its last answer stays" }))
        };
        let failures = some_of(self.hosts.iter().filter_map(failure));
        let unresolved = (!failures.is_empty()).then(|| {
            let why = Diagnosis::new(format!("host names of its instances don't resolve: {failures}"));
            (Reason::Degraded, why.with_fix("register whole names that the cluster's DNS knows, or IP addresses"))
        });
        left_out.chain(unresolved)
    }
}
