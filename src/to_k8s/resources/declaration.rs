//! A Service of a user's that asks for a Consul service's endpoints.

use std::collections::BTreeMap;

use compact_str::CompactString;
use k8s_openapi::{
    api::core::v1::{ServicePort, ServiceSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::api::ObjectMeta;

use super::{
    filter::{Filter, parse_meta, parse_tags},
    slice::{Family, Port},
};
use crate::{
    display, input,
    kubernetes::{
        TargetPort,
        annotation_keys::{IMPORT, IMPORT_DATACENTER, IMPORT_META, IMPORT_PASSING, IMPORT_TAG, is_same, unknown_key},
    },
    status::Diagnosis,
};

const MAX_VALUE_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq)]
pub struct Declaration {
    pub uid: CompactString,
    pub terminating: bool,
    pub request: Result<Request, Mistake>,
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
    /// In lower case, like the datacenter.
    pub name: CompactString,
    pub filter: Filter,
    pub datacenter: Option<CompactString>,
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
    pub fn new(meta: &ObjectMeta, spec: Result<&ServiceSpec, &str>) -> Option<Self> {
        let annotations = meta.annotations.as_ref().filter(|annotations| get(annotations, IMPORT).is_some())?;
        Some(Self {
            uid: meta.uid.as_deref().unwrap_or_default().into(),
            terminating: meta.deletion_timestamp.is_some(),
            request: spec
                .map_err(|why| Mistake::Unclear(Diagnosis::new(why)))
                .and_then(|spec| request(annotations, spec)),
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
fn word(value: &str, is_allowed: fn(char) -> bool) -> Option<CompactString> {
    let is_valid = (1..=MAX_VALUE_BYTES).contains(&value.len()) && value.chars().all(is_allowed);
    is_valid.then(|| CompactString::from(value).to_lowercase())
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

fn request(annotations: &BTreeMap<String, String>, spec: &ServiceSpec) -> Result<Request, Mistake> {
    let unfit = |cause: &str, fix: &str| {
        let cause = Diagnosis::new(format!("it has the annotation {IMPORT}, but {cause}"));
        Err(Mistake::Unfit(cause.with_fix(format!("{fix}, or remove the annotation"))))
    };
    if spec.type_.as_deref() == Some("ExternalName") {
        return unfit("an ExternalName Service has no endpoints", "use another type");
    }
    if spec.selector.as_ref().is_some_and(|selector| !selector.is_empty()) {
        return unfit("its selector makes Kubernetes write its endpoints", "remove the selector");
    }
    // Without a filter that was meant, calls would reach instances that they must not.
    annotations.keys().find_map(|key| unknown_key(key)).map_or(Ok(()), |why| Err(Mistake::Unclear(why)))?;
    let is_headless = spec.cluster_ip.as_deref() == Some("None");
    let families = spec.ip_families.iter().flatten().filter(|_| !is_headless).filter_map(|family| family.parse().ok());
    let name = |value: &str| word(value, |c| !c.is_control());
    let datacenter = |value: &str| word(value, |c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    Ok(Request {
        name: parsed(annotations, IMPORT, "give one name of 1 to 255 characters", name)?.unwrap_or_default(),
        filter: filter(annotations)?,
        datacenter: parsed(annotations, IMPORT_DATACENTER, "give one datacenter's name", datacenter)?,
        is_headless,
        families: families.collect(),
        ports: spec.ports.iter().flatten().map(declared_port).collect(),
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
