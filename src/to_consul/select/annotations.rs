//! Reads a Service's annotations. A wrong value comes back with its fix.

use std::mem;

use compact_str::CompactString;

pub use crate::kubernetes::marks::SYNC;
use crate::{consul::Weights, display, input, status::Diagnosis};

pub const NAME: &str = "consul.hashicorp.com/service-name";
pub const PORT: &str = "consul.hashicorp.com/service-port";
pub const TAGS: &str = "consul.hashicorp.com/service-tags";
pub const META_PREFIX: &str = "consul.hashicorp.com/service-meta-";
pub const WEIGHT: &str = "consul.hashicorp.com/service-weight";
pub const ADDRESS: &str = "catalog-sync/address";
pub const PODS_NAME: &str = "catalog-sync/pods-name";
pub const PORT_NAMES: &str = "catalog-sync/port-names";
pub const ROUTE_PORT: &str = "catalog-sync/route-port";
pub const GIVE_WAY: &str = "catalog-sync/give-way";
pub const POD_TAGS: &str = "catalog-sync/pod-tags";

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
    Named(&'a str),
    Number(u16),
}

#[derive(Clone, Copy)]
pub struct Annotations<'a>(pub &'a [(String, String)]);

fn wrong(key: &str, value: &str, fix: &str) -> Diagnosis {
    Diagnosis::new(format!("the annotation {key} is `{}`", display::excerpt(value, 60))).with_fix(fix)
}

impl<'a> Annotations<'a> {
    pub fn get(self, key: &str) -> Option<&'a str> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| input::trim(value))
    }

    fn parsed<T>(self, key: &str, fix: &str, parse: impl FnOnce(&'a str) -> Option<T>) -> Result<Option<T>, Diagnosis> {
        self.get(key).map(|value| parse(value).ok_or_else(|| wrong(key, value, fix))).transpose()
    }

    pub fn sync(self) -> Result<Option<bool>, Diagnosis> {
        self.parsed(SYNC, "write true or false. Until then, -k8s-default-sync decides", input::boolean)
    }

    pub fn pod_tags(self) -> Result<bool, Diagnosis> {
        Ok(self.parsed(POD_TAGS, "write true or false. Until then, it is false", input::boolean)?.unwrap_or_default())
    }

    pub fn always_gives_way(self) -> Result<bool, Diagnosis> {
        let always = self
            .parsed(GIVE_WAY, "write always, or remove it", |value| value.eq_ignore_ascii_case("always").then_some(()));
        Ok(always?.is_some())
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

    pub fn port(self) -> Result<PortChoice<'a>, Diagnosis> {
        let choice =
            self.parsed(PORT, "give a port's name, or a number from 1 to 65535. The first port is used", |value| {
                match value.parse::<i128>() {
                    Ok(number) => u16::try_from(number).ok().filter(|number| *number > 0).map(PortChoice::Number),
                    Err(_) if value.is_empty() => Some(PortChoice::First),
                    Err(_) => Some(PortChoice::Named(value)),
                }
            });
        Ok(choice?.unwrap_or(PortChoice::First))
    }

    pub fn route_port(self) -> Result<Option<u16>, Diagnosis> {
        self.parsed(ROUTE_PORT, "give a number from 1 to 65535, or remove it", |value| {
            value.parse().ok().filter(|number| *number > 0)
        })
    }

    pub fn weights(self) -> Result<Weights, Diagnosis> {
        let weights = self.parsed(WEIGHT, "give a number from 1 to 65535. The weight is 1 until then", |value| {
            let passing = value.parse::<u16>().ok().filter(|weight| *weight > 0);
            passing
                .map(|passing| Weights { passing: passing.into(), warning: 0 })
                .or(value.is_empty().then(Weights::default))
        });
        Ok(weights?.unwrap_or_default())
    }

    /// Split at commas, except `\,`. Those past the limit are left out, which the second part then says.
    pub fn tags(self) -> (Vec<CompactString>, Option<Diagnosis>) {
        let list = self.get(TAGS).unwrap_or_default();
        let (mut previous, mut end) = (' ', 0);
        let parts = list.split(|c| mem::replace(&mut previous, c) != '\\' && c == ',');
        let fitting = parts.take_while(|tag| {
            end += tag.len() + 1;
            end <= MAX_TAGS_BYTES + 1
        });
        let tags = fitting
            .map(|tag| input::trim(tag).replace("\\,", ",").into())
            .filter(|tag: &CompactString| !tag.is_empty());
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
