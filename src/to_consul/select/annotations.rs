//! Reads a Service's annotations. A wrong value comes back with its fix.

use compact_str::CompactString;

use crate::{
    consul::Weights,
    display, input,
    kubernetes::{
        ServicePort, TargetPort,
        annotation_keys::{
            ADDRESS, DRAIN, GIVE_WAY, META_PREFIX, POD_TAGS, PORT, ROUTE_PORT, SHARE_WITH, SYNC, TAGS, WEIGHT, is_same,
            near_miss, unknown_key,
        },
        is_dns_label,
    },
    status::Diagnosis,
};

pub const MAX_NAME_BYTES: usize = 255;
/// Consul repeats the tags in each instance and each check, and a node is read as a whole.
const MAX_TAGS_BYTES: usize = 16 << 10;
const MAX_META_KEY_BYTES: usize = 128;
const MAX_META_VALUE_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AddressChoice {
    Pods,
    Balancer,
    Nodes,
    ClusterIp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PortChoice<'a> {
    First,
    /// As the Service spells it.
    Named(&'a str),
    Number(u16),
}

/// What shapes each instance of a Service.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub port: PortChoice<'a>,
    pub route_port: Option<u16>,
    pub weights: Weights,
    pub has_pod_tags: bool,
    pub always_gives_way: bool,
    pub drains: bool,
}

#[derive(Clone, Copy)]
pub struct Annotations<'a>(pub &'a [(String, String)]);

fn wrong(key: &str, value: &str, fix: &str) -> Diagnosis {
    Diagnosis::new(format!("the annotation {key} is `{}`", display::excerpt(value, 60))).with_fix(fix)
}

fn positive(value: &str) -> Option<u16> {
    value.parse().ok().filter(|number| *number > 0)
}

impl<'a> Annotations<'a> {
    pub fn get(self, key: &str) -> Option<&'a str> {
        self.0.iter().find(|(name, _)| is_same(name, key)).map(|(_, value)| input::trim(value))
    }

    fn parsed<T>(self, key: &str, fix: &str, parse: impl FnOnce(&'a str) -> Option<T>) -> Result<Option<T>, Diagnosis> {
        self.get(key).map(|value| parse(value).ok_or_else(|| wrong(key, value, fix))).transpose()
    }

    pub fn sync(self) -> Result<Option<bool>, Diagnosis> {
        self.parsed(SYNC, "write true or false", input::boolean)
    }

    /// No default stands in for a wrong value or an unknown key, since it might send traffic where nobody meant it to go.
    pub fn options(self, ports: &'a [ServicePort]) -> Result<Options<'a>, Diagnosis> {
        self.sync()?;
        self.0.iter().find_map(|(key, _)| unknown_key(key)).map_or(Ok(()), Err)?;
        let always = |value: &str| value.eq_ignore_ascii_case("always").then_some(());
        Ok(Options {
            port: self.port(ports)?,
            route_port: self.parsed(ROUTE_PORT, "give a number from 1 to 65535, or remove it", positive)?,
            weights: self.weights()?,
            has_pod_tags: self.parsed(POD_TAGS, "write true or false", input::boolean)?.unwrap_or_default(),
            always_gives_way: self.parsed(GIVE_WAY, "write always, or remove it", always)?.is_some(),
            drains: self.parsed(DRAIN, "write true or false", input::boolean)?.unwrap_or_default(),
        })
    }

    /// What is typed in vain, and does no harm.
    pub fn without_effect(self) -> impl Iterator<Item = Diagnosis> {
        let guest = self.guests().find(|guest| *guest != "*" && !is_dns_label(&guest.to_ascii_lowercase()));
        let guest = guest.map(|guest| {
            let cause =
                format!("the annotation {SHARE_WITH} has `{}`, which is no namespace", display::excerpt(guest, 60));
            Diagnosis::new(cause).with_fix("give names with commas between them, or *")
        });
        self.0.iter().filter_map(|(key, _)| near_miss(key)).chain(guest)
    }

    fn guests(self) -> impl Iterator<Item = &'a str> {
        self.get(SHARE_WITH)
            .unwrap_or_default()
            .split(|c| c == ',' || input::is_blank(c))
            .filter(|guest| !guest.is_empty())
    }

    pub fn shares_with(self, namespace: &str) -> bool {
        self.guests().any(|guest| guest == "*" || guest.eq_ignore_ascii_case(namespace))
    }

    /// For `NAME` and `PODS_NAME`.
    pub fn name(self, key: &str) -> Result<Option<&'a str>, Diagnosis> {
        self.parsed(key, "give a name of 1 to 255 characters, or remove it", |name| {
            Some(name).filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()))
        })
    }

    pub fn address(self) -> Result<Option<AddressChoice>, Diagnosis> {
        self.parsed(ADDRESS, "write pods, balancer, nodes or cluster-ip", |value| match &*value.to_ascii_lowercase() {
            "pods" => Some(AddressChoice::Pods),
            "balancer" => Some(AddressChoice::Balancer),
            "nodes" => Some(AddressChoice::Nodes),
            "cluster-ip" => Some(AddressChoice::ClusterIp),
            _ => None,
        })
    }

    fn port(self, ports: &'a [ServicePort]) -> Result<PortChoice<'a>, Diagnosis> {
        // As in consul-k8s, it counts only on a Service with ports.
        let Some(value) = self.get(PORT).filter(|value| !value.is_empty() && !ports.is_empty()) else {
            return Ok(PortChoice::First);
        };
        if let Some(number) = positive(value) {
            return Ok(PortChoice::Number(number));
        }
        let targets_it =
            |port: &&ServicePort| matches!(&port.target, TargetPort::Named(name) if name.eq_ignore_ascii_case(value));
        // What starts like a number was meant as one, and need not be for the only port.
        let only = ports.first().filter(|_| ports.len() == 1 && value.starts_with(char::is_alphabetic));
        let named = ports.iter().find(|port| port.name.eq_ignore_ascii_case(value));
        let port = named.or_else(|| ports.iter().find(targets_it)).or(only);
        port.map(|port| PortChoice::Named(&port.name)).ok_or_else(|| {
            let names: Vec<_> = ports.iter().map(|port| port.name.as_str()).filter(|name| !name.is_empty()).collect();
            let names = if names.is_empty() {
                String::new()
            } else {
                format!(" ({})", display::excerpt(&names.join(", "), 200))
            };
            wrong(PORT, value, &format!("give the name of one of its ports{names}, or a number from 1 to 65535"))
        })
    }

    fn weights(self) -> Result<Weights, Diagnosis> {
        let weights = self.parsed(WEIGHT, "give a number from 1 to 65535", |value| {
            positive(value)
                .map(|passing| Weights { passing: passing.into(), warning: 0 })
                .or(value.is_empty().then(Weights::default))
        });
        Ok(weights?.unwrap_or_default())
    }

    /// Split at line ends, and at commas except `\,`. Those past the limit are left out, which the second part then says.
    pub fn tags(self) -> (Vec<CompactString>, Option<Diagnosis>) {
        let list = self.get(TAGS).unwrap_or_default();
        let mut end = 0;
        let fitting = input::split_list(list).take_while(|tag| {
            end += tag.len() + 1;
            end <= MAX_TAGS_BYTES + 1
        });
        let tags = fitting.filter_map(input::list_entry);
        let left_out = (list.len() > MAX_TAGS_BYTES).then(|| {
            Diagnosis::new(format!("the annotation {TAGS} is longer than 16 KiB, so the tags past that are left out"))
                .with_fix("remove some")
        });
        (tags.collect(), left_out)
    }

    /// Each pair, or why Consul would refuse it.
    pub fn meta(self) -> impl Iterator<Item = Result<(&'a str, &'a str), Diagnosis>> {
        self.0.iter().filter_map(|(annotation, value)| {
            let key = annotation.strip_prefix(META_PREFIX)?;
            let plain = |c: u8| c.is_ascii_alphanumeric() || c == b'-' || c == b'_';
            let fix = if key.is_empty() || key.len() > MAX_META_KEY_BYTES || !key.bytes().all(plain) {
                "a meta key has 1 to 128 letters, digits, dashes and underscores"
            } else if key.starts_with("consul-") {
                "Consul reserves meta keys that start with consul-"
            } else if value.len() > MAX_META_VALUE_BYTES {
                "a meta value has at most 512 bytes"
            } else {
                return Some(Ok((key, value.as_str())));
            };
            Some(Err(Diagnosis::new(format!("the annotation {annotation} is left out: {fix}"))))
        })
    }
}
