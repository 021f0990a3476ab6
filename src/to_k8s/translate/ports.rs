//! Where the ports of a Service lead on each instance.

use std::{collections::BTreeSet, sync::Arc};

use compact_str::CompactString;

use super::address::Unusable;
use crate::{
    consul::{ImportedInstance, NamedPort},
    display,
    kubernetes::{TargetPort, is_dns_label},
    status::{Diagnosis, Reason},
    to_k8s::resources::{DeclaredPort, PORT_NAME, Port},
};

/// Of one instance, and of one automatic import.
pub const MAX_NAMED_PORTS: usize = 32;

/// It lives for one plan.
pub enum PortRule<'a> {
    /// The instance's own port, and each of its `Ports`.
    Automatic,
    Declared(DeclaredPorts<'a>),
}

/// A Service's ports, and what all its instances together say about their names.
pub struct DeclaredPorts<'a> {
    ports: &'a [DeclaredPort],
    /// The names in `Ports`: those of a default port, and the others.
    default_names: BTreeSet<CompactString>,
    other_names: BTreeSet<CompactString>,
    /// Every number in `Ports`.
    numbers: BTreeSet<u16>,
    /// No instance has the first port's name, but it leads to their own port already.
    keeps_own: bool,
}

/// As Kubernetes spells it. Consul takes any text.
fn name_of(port: &NamedPort) -> CompactString {
    port.name.chars().map(|c| if c == '_' || c == '.' { '-' } else { c.to_ascii_lowercase() }).collect()
}

fn own_port(member: &ImportedInstance) -> Result<Option<u16>, Unusable> {
    let number = u16::try_from(member.port).map_err(|_| Unusable::Port)?;
    Ok((number > 0).then_some(number))
}

/// The default one has the number in `Port`, which may be the WAN's.
fn named_ports(member: &ImportedInstance) -> impl Iterator<Item = (CompactString, u16)> {
    member.ports.iter().filter_map(|port| {
        let number = u16::try_from(if port.default { member.port } else { port.port }).ok()?;
        (number > 0).then(|| (name_of(port), number))
    })
}

impl DeclaredPort {
    /// The name that it looks for in `Ports`.
    fn wanted(&self) -> &str {
        match &self.target {
            TargetPort::Named(name) => name,
            TargetPort::Number(_) => &self.port.name,
        }
    }

    fn target_number(&self) -> Option<u16> {
        match self.target {
            TargetPort::Number(number) => number.try_into().ok(),
            TargetPort::Named(_) => None,
        }
    }
}

impl<'a> DeclaredPorts<'a> {
    /// `in_use` are the ports of the stored slices.
    pub fn new<'m>(
        ports: &'a [DeclaredPort],
        members: impl Iterator<Item = &'m ImportedInstance>,
        in_use: &[&Port],
    ) -> Self {
        let mut rule = Self {
            ports,
            default_names: BTreeSet::new(),
            other_names: BTreeSet::new(),
            numbers: BTreeSet::new(),
            keeps_own: false,
        };
        let Some(first) = ports.first() else { return rule };
        for member in members {
            for port in &member.ports {
                if port.default { &mut rule.default_names } else { &mut rule.other_names }.insert(name_of(port));
            }
            rule.numbers.extend(named_ports(member).map(|(_, number)| number));
            let is_its = |port: &&Port| port.name == first.port.name && i64::from(port.number) == member.port;
            rule.keeps_own |= member.ports.is_empty() || in_use.iter().any(is_its);
        }
        rule.keeps_own &= !rule.is_known(first);
        rule
    }

    /// The ports with its number, itself first. One number over TCP and UDP leads to one place.
    fn twins(&self, port: &'a DeclaredPort) -> impl Iterator<Item = &'a DeclaredPort> + use<'a> {
        [port].into_iter().chain(self.ports.iter().filter(|other| other.port.number == port.port.number))
    }

    fn is_among(&self, port: &'a DeclaredPort, names: &BTreeSet<CompactString>) -> bool {
        self.twins(port).any(|twin| names.contains(twin.wanted()))
    }

    fn is_known(&self, port: &'a DeclaredPort) -> bool {
        self.is_among(port, &self.default_names) || self.is_among(port, &self.other_names)
    }

    fn is_first(&self, port: &DeclaredPort) -> bool {
        self.ports.first().is_some_and(|first| first.port.number == port.port.number)
    }

    fn number(&self, port: &'a DeclaredPort, own: Option<u16>, named: &[(CompactString, u16)]) -> Option<u16> {
        let by_name = |twin: &DeclaredPort| named.iter().find(|(name, _)| name == twin.wanted());
        if let Some((_, number)) = self.twins(port).find_map(by_name) {
            return Some(*number);
        }
        let target = port.target_number();
        let has_target = named.iter().any(|(_, number)| Some(*number) == target);
        if !self.is_first(port) {
            return if named.is_empty() || has_target || !self.is_known(port) { target } else { None };
        }
        if named.is_empty() {
            // Where others have that name for a further port, this instance's only one is not what is meant.
            let is_further = self.is_among(port, &self.other_names) && !self.is_among(port, &self.default_names);
            return if is_further { None } else { own.or(target).or(Some(port.port.number)) };
        }
        if self.keeps_own || port.wanted().is_empty() {
            return own;
        }
        if has_target { target } else { None }
    }

    /// For each port whose name no instance has.
    pub fn unknown_names(&self) -> impl Iterator<Item = (Reason, Diagnosis)> {
        let names: Vec<_> = self.default_names.union(&self.other_names).map(CompactString::as_str).collect();
        let (has_names, names) = (!names.is_empty(), display::excerpt(&names.join(", "), 200));
        self.ports.iter().filter(|port| !port.wanted().is_empty() && !self.is_known(port)).filter_map(move |port| {
            let (reason, effect) = match (self.is_first(port), port.target_number()) {
                (true, _) | (_, Some(_)) if !has_names => return None,
                (true, _) if self.keeps_own => (Reason::Degraded, "stays on each instance's default port".into()),
                (_, Some(number)) if self.numbers.contains(&number) => return None,
                (false, Some(number)) => (Reason::Degraded, format!("leads to its targetPort {number}")),
                (true, _) | (false, None) => (Reason::Invalid, "leads nowhere".into()),
            };
            let name =
                if port.port.name.is_empty() { port.port.number.to_string() } else { port.port.name.to_string() };
            let cause = format!("the port {name} {effect}, since no instance has a port named {}", port.wanted());
            let fix = if has_names {
                format!("set its targetPort to one of {names}")
            } else {
                "give its targetPort as a number".into()
            };
            Some((reason, Diagnosis::new(cause).with_fix(fix)))
        })
    }
}

impl PortRule<'_> {
    /// The ports of the instance's slice.
    pub fn ports_of(&self, member: &ImportedInstance) -> Result<Arc<[Port]>, Unusable> {
        match self {
            Self::Automatic => {
                let mut named: Vec<_> =
                    named_ports(member).filter(|(name, _)| name != PORT_NAME && is_dns_label(name)).collect();
                named.sort_unstable();
                named.dedup_by(|later, earlier| later.0 == earlier.0);
                named.truncate(MAX_NAMED_PORTS);
                let all = own_port(member)?.map(|number| (PORT_NAME.into(), number)).into_iter().chain(named);
                Ok(all
                    .map(|(name, number)| Port { name, number, protocol: "TCP".into(), app_protocol: None })
                    .collect())
            }
            Self::Declared(DeclaredPorts { ports: [], .. }) => Ok(Arc::default()),
            Self::Declared(rule) => {
                let (own, named) = (own_port(member)?, named_ports(member).collect::<Vec<_>>());
                let port = |port| Some(Port { number: rule.number(port, own, &named)?, ..port.port.clone() });
                let ports: Arc<[_]> = rule.ports.iter().filter_map(port).collect();
                if ports.is_empty() { Err(Unusable::PortName) } else { Ok(ports) }
            }
        }
    }
}

/// Whether the instance listens there, as far as it says.
pub fn has_port(member: &ImportedInstance, ports: &[Port]) -> bool {
    let is_its =
        |port: &Port| i64::from(port.number) == member.port || named_ports(member).any(|(_, own)| own == port.number);
    member.port == 0 || ports.is_empty() || ports.iter().any(is_its)
}
