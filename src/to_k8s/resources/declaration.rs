//! A Service of a user's that asks for a Consul service's endpoints.

use std::collections::BTreeMap;

use compact_str::CompactString;
use k8s_openapi::{
    api::core::v1::{ServicePort, ServiceSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::api::ObjectMeta;

use super::slice::{Family, Port};
use crate::{
    display, input,
    kubernetes::annotation_keys::{IMPORT, IMPORT_DATACENTER, IMPORT_TAG, is_same, unknown_key},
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
    pub tag: Option<CompactString>,
    pub datacenter: Option<CompactString>,
    pub is_headless: bool,
    /// Those in which it has a cluster IP.
    pub families: Vec<Family>,
    /// With their target ports. That of the first is only for an instance that has no port.
    pub ports: Vec<Port>,
    /// Further ports whose target is a name, which only a pod could resolve.
    pub unresolved: Vec<CompactString>,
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
    let value = |key: &str, noun: &str, is_allowed: fn(char) -> bool| {
        let Some(value) = get(annotations, key) else { return Ok(None) };
        if (1..=MAX_VALUE_BYTES).contains(&value.len()) && value.chars().all(is_allowed) {
            return Ok(Some(CompactString::from(value)));
        }
        let cause = Diagnosis::new(format!("the annotation {key} is `{}`", display::excerpt(value, 60)));
        Err(Mistake::Unclear(cause.with_fix(format!("give one {noun} of 1 to 255 characters, or remove it"))))
    };
    let is_headless = spec.cluster_ip.as_deref() == Some("None");
    let families = spec.ip_families.iter().flatten().filter(|_| !is_headless).filter_map(|family| family.parse().ok());
    let (mut ports, mut unresolved) = (Vec::new(), Vec::new());
    for port in spec.ports.iter().flatten() {
        match (&port.target_port, ports.is_empty()) {
            (Some(IntOrString::Int(target)), _) => ports.push(target_port(port, *target)),
            (None, _) | (Some(IntOrString::String(_)), true) => ports.push(target_port(port, port.port)),
            (Some(IntOrString::String(_)), false) => unresolved.extend(port.name.as_deref().map(Into::into)),
        }
    }
    let is_in_datacenter_name = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    Ok(Request {
        name: value(IMPORT, "name", |c| !c.is_control())?.unwrap_or_default().to_lowercase(),
        tag: value(IMPORT_TAG, "tag", |c| !c.is_control())?,
        datacenter: value(IMPORT_DATACENTER, "datacenter's name", is_in_datacenter_name)?
            .map(|name| name.to_lowercase()),
        is_headless,
        families: families.collect(),
        ports,
        unresolved,
    })
}

fn target_port(port: &ServicePort, number: i32) -> Port {
    Port {
        name: port.name.as_deref().unwrap_or_default().into(),
        // The API server keeps a Service's ports in range.
        number: number.try_into().unwrap_or(u16::MAX),
        protocol: port.protocol.as_deref().unwrap_or("TCP").into(),
        app_protocol: port.app_protocol.as_deref().map(Into::into),
    }
}
