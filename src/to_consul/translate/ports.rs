//! Chooses an instance's port, and lists the others where Consul's `Ports` are in use.

use compact_str::{CompactString, format_compact};

use crate::{
    consul::NamedPort,
    kubernetes::{ServicePort, Slice, Spec},
    to_consul::select::annotations::PortChoice,
};

#[derive(Clone, Debug, Default)]
pub struct Ports {
    pub main: i64,
    /// Empty without `multiport`.
    pub all: Box<[NamedPort]>,
    /// The slice's first port, where consul-k8s would have chosen that instead of `main`.
    pub slice_first: Option<(CompactString, i64)>,
}

#[derive(Clone, Copy)]
pub struct PortRule<'a> {
    pub choice: PortChoice<'a>,
    /// A port's name that counts as the Service's first.
    pub kept: Option<&'a str>,
    pub multiport: bool,
}

impl PortRule<'_> {
    /// The Service's own ports, or with `on_nodes` its node ports.
    pub fn of_service(self, spec: &Spec, on_nodes: bool) -> Ports {
        let number = |port: &ServicePort| port.node_port.filter(|_| on_nodes).unwrap_or(port.port);
        let offered: Vec<_> = spec.ports.iter().map(|port| (&port.name, Some(number(port)))).collect();
        let first = spec.ports.iter().find(|port| !on_nodes || port.node_port.is_some());
        self.choose(&offered, first.map_or(0, number).into())
    }

    /// `service_port` stands in when the slice lacks the named port, or has none.
    pub fn of_slice(self, slice: &Slice, spec: &Spec, service_port: i64) -> Ports {
        let offered: Vec<_> = slice.ports.iter().map(|(name, number)| (name, *number)).collect();
        let first = offered.iter().find_map(|(name, number)| Some((*name, i64::from((*number)?))));
        let Some((first_name, first_number)) = first.filter(|_| self.choice == PortChoice::First) else {
            return self.choose(&offered, service_port);
        };
        // Kubernetes orders a slice's ports by their hash, so the order has to come from the Service.
        let mut names = self.kept.into_iter().chain(spec.ports.iter().map(|port| port.name.as_str()));
        let name = names.find(|name| offered.iter().any(|(other, number)| other == name && number.is_some()));
        let ports = PortRule { choice: name.map_or(PortChoice::First, PortChoice::Named), ..self }
            .choose(&offered, first_number);
        Ports { slice_first: (ports.main != first_number).then(|| (first_name.clone(), first_number)), ..ports }
    }

    fn choose(self, offered: &[(&CompactString, Option<i32>)], otherwise: i64) -> Ports {
        let chosen = |name: &str| matches!(self.choice, PortChoice::Named(wanted) if wanted == name);
        let mut all = Vec::new();
        if let PortChoice::Number(number) = self.choice {
            all.push(NamedPort { name: "default".into(), port: number.into(), default: true });
        }
        for (position, (name, number)) in (1..).zip(offered) {
            let Some(number) = number else { continue };
            let label = if name.is_empty() { format_compact!("port{position}") } else { (*name).clone() };
            // Consul refuses a repeated name.
            if all.iter().all(|other| other.name != label) {
                all.push(NamedPort { name: label, port: (*number).into(), default: chosen(name) });
            }
        }
        all.sort_by_key(|port| !port.default);
        let is_valid = all.iter().all(|port| port.port > 0);
        match all.first_mut() {
            Some(first) if self.multiport && is_valid => {
                first.default = true;
                Ports { main: first.port, all: all.into(), slice_first: None }
            }
            Some(first) if first.default => Ports::only(first.port),
            _ => Ports::only(otherwise),
        }
    }
}

impl Ports {
    pub fn only(main: i64) -> Self {
        Self { main, ..Self::default() }
    }
}
