//! A Service of a user's that asks for a Consul service's endpoints.

use std::{collections::BTreeMap, net::SocketAddr, num::NonZeroUsize};

use compact_str::CompactString;
use k8s_openapi::{
    api::core::v1::{ServicePort, ServiceSpec, ServiceStatus},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::api::ObjectMeta;

use super::{
    filter::{Filter, parse_meta, parse_tags},
    ready::StoredReady,
    slice::{Family, Port},
};
use crate::{
    consul::Site,
    display, input,
    kubernetes::{
        TargetPort,
        annotation_keys::{
            IMPORT, IMPORT_BELOW, IMPORT_DATACENTER, IMPORT_META, IMPORT_PASSING, IMPORT_TAG, is_same, unknown_key,
        },
    },
    status::Diagnosis,
};

const MAX_NAME_BYTES: usize = 255;
const MAX_SOURCES: usize = 8;
const MAX_SOURCE_LIST_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct Declaration {
    pub uid: CompactString,
    pub terminating: bool,
    /// It has pods of its own beside the import.
    pub has_selector: bool,
    pub request: Result<Request, Mistake>,
    pub ready: Option<StoredReady>,
}

/// A Service that declares no import, but has done so or seems meant to.
#[derive(Clone, Debug, PartialEq)]
pub struct Undeclared {
    pub uid: CompactString,
    pub ready: Option<StoredReady>,
    pub mistake: Option<Diagnosis>,
}

impl Undeclared {
    pub fn new(meta: &ObjectMeta, status: Option<&ServiceStatus>) -> Option<Self> {
        let mistake = meta.annotations.iter().flat_map(BTreeMap::keys).find_map(|key| unknown_key(key));
        let ready = StoredReady::read(status);
        (ready.is_some() || mistake.is_some()).then(|| Self {
            uid: meta.uid.as_deref().unwrap_or_default().into(),
            ready,
            mistake,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Mistake {
    /// It can have no slices of ours.
    Unfit(Diagnosis),
    /// What it asks for can't be told, so its slices stay as they are.
    Unclear(Diagnosis),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// In lower case.
    pub name: CompactString,
    pub filter: Filter,
    /// From the most preferred to the least. Without any, it is the datacenter of `-datacenter`.
    pub sites: Vec<Site>,
    /// The import serves only while fewer of its own pods are ready.
    pub below: Option<NonZeroUsize>,
    /// With a selector, where the Service itself is called. An instance there would lead calls in a circle.
    pub own_addresses: Vec<SocketAddr>,
    pub is_headless: bool,
    /// Those in which it has a cluster IP.
    pub families: Vec<Family>,
    pub ports: Vec<DeclaredPort>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeclaredPort {
    /// With the Service's own number.
    pub port: Port,
    pub target: TargetPort,
}

impl Declaration {
    /// `None` without the annotation. `spec` is an error if it can't be decoded.
    pub fn new(meta: &ObjectMeta, spec: Result<&ServiceSpec, &str>, status: Option<&ServiceStatus>) -> Option<Self> {
        let annotations = meta.annotations.as_ref().filter(|annotations| get(annotations, IMPORT).is_some())?;
        Some(Self {
            uid: meta.uid.as_deref().unwrap_or_default().into(),
            terminating: meta.deletion_timestamp.is_some(),
            has_selector: spec.is_ok_and(has_selector),
            request: spec
                .map_err(|why| Mistake::Unclear(Diagnosis::new(why)))
                .and_then(|spec| request(annotations, spec, status)),
            ready: StoredReady::read(status),
        })
    }
}

fn get<'a>(annotations: &'a BTreeMap<String, String>, key: &str) -> Option<&'a str> {
    annotations.iter().find(|(typed, _)| is_same(typed, key)).map(|(_, value)| input::trim(value))
}

/// `None` without the annotation.
fn parsed<T>(
    annotations: &BTreeMap<String, String>,
    key: &str,
    fix: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, Mistake> {
    let Some(value) = get(annotations, key) else { return Ok(None) };
    parse(value).map(Some).ok_or_else(|| {
        let cause = Diagnosis::new(format!("the annotation {key} is `{}`", display::excerpt(value, 60)));
        Mistake::Unclear(cause.with_fix(format!("{fix}, or remove it")))
    })
}

/// In lower case.
fn parse_name(value: &str) -> Option<CompactString> {
    let is_valid = (1..=MAX_NAME_BYTES).contains(&value.len()) && !value.contains(char::is_control);
    is_valid.then(|| CompactString::from(value).to_lowercase())
}

/// An entry that is repeated counts where it stands first.
fn parse_sites(list: &str) -> Option<Vec<Site>> {
    if list.len() > MAX_SOURCE_LIST_BYTES {
        return None;
    }
    let mut sites = Vec::new();
    for entry in input::split_list(list).filter_map(input::list_entry) {
        let site = Site::parse(&entry)?;
        if !sites.contains(&site) {
            sites.push(site);
        }
    }
    (1..=MAX_SOURCES).contains(&sites.len()).then_some(sites)
}

fn has_selector(spec: &ServiceSpec) -> bool {
    spec.selector.as_ref().is_some_and(|selector| !selector.is_empty())
}

fn own_addresses(spec: &ServiceSpec, status: Option<&ServiceStatus>, ports: &[DeclaredPort]) -> Vec<SocketAddr> {
    let balancer = status.and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
    let balancer = balancer.into_iter().flatten().filter_map(|ingress| ingress.ip.as_ref());
    let texts = spec.cluster_ips.iter().chain(&spec.external_ips).flatten().chain(balancer);
    let ips = texts.filter_map(|text| text.parse().ok());
    ips.flat_map(|ip| ports.iter().map(move |port| SocketAddr::new(ip, port.port.number))).collect()
}

fn filter(annotations: &BTreeMap<String, String>) -> Result<Filter, Mistake> {
    let tags = parsed(annotations, IMPORT_TAG, "give one tag, or up to 16 with commas, in 1 KiB", parse_tags)?;
    let meta = parsed(annotations, IMPORT_META, "give one KEY=VALUE, or up to 16 with commas, in 1 KiB", parse_meta)?;
    Ok(Filter {
        tags: tags.unwrap_or_default(),
        meta: meta.unwrap_or_default(),
        only_passing: parsed(annotations, IMPORT_PASSING, "write true or false", input::boolean)?.unwrap_or_default(),
    })
}

fn request(
    annotations: &BTreeMap<String, String>,
    spec: &ServiceSpec,
    status: Option<&ServiceStatus>,
) -> Result<Request, Mistake> {
    if spec.type_.as_deref() == Some("ExternalName") {
        let cause = format!("it has the annotation {IMPORT}, but an ExternalName Service has no endpoints");
        return Err(Mistake::Unfit(Diagnosis::new(cause).with_fix("use another type, or remove the annotation")));
    }
    // Without a filter that was meant, calls would reach instances that they must not.
    annotations.keys().find_map(|key| unknown_key(key)).map_or(Ok(()), |why| Err(Mistake::Unclear(why)))?;
    let is_headless = spec.cluster_ip.as_deref() == Some("None");
    let families = spec.ip_families.iter().flatten().filter(|_| !is_headless).filter_map(|family| family.parse().ok());
    let ports: Vec<_> = spec.ports.iter().flatten().map(declared_port).collect();
    let sites_fix = "give a datacenter's name or peer:NAME, or up to 8 of those with commas";
    Ok(Request {
        name: parsed(annotations, IMPORT, "give one name of 1 to 255 characters", parse_name)?.unwrap_or_default(),
        filter: filter(annotations)?,
        sites: parsed(annotations, IMPORT_DATACENTER, sites_fix, parse_sites)?.unwrap_or_default(),
        below: parsed(annotations, IMPORT_BELOW, "give a whole number from 1 on", |value| value.parse().ok())?,
        own_addresses: if has_selector(spec) { own_addresses(spec, status, &ports) } else { Vec::new() },
        is_headless,
        families: families.collect(),
        ports,
    })
}

fn declared_port(port: &ServicePort) -> DeclaredPort {
    DeclaredPort {
        port: Port {
            name: port.name.as_deref().unwrap_or_default().into(),
            // The API server keeps a Service's ports in range.
            number: port.port.try_into().unwrap_or(u16::MAX),
            protocol: port.protocol.as_deref().unwrap_or("TCP").into(),
            app_protocol: port.app_protocol.as_deref().map(Into::into),
        },
        target: match &port.target_port {
            Some(IntOrString::String(name)) => TargetPort::Named(name.into()),
            Some(IntOrString::Int(number)) => TargetPort::Number(*number),
            None => TargetPort::Number(port.port),
        },
    }
}
