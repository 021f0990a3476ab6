//! Decides whether a Service is exported, under which names, and with which kind of address.

use std::mem;

use compact_str::{CompactString, format_compact};

use super::{
    annotations::{AddressChoice, Annotations},
    port_names::port_names,
};
use crate::{
    consul::ServiceName,
    kubernetes::{Service, ServiceType, Spec, annotation_keys as keys, marks},
    object_key::ObjectKey,
    status::{Condition, Diagnosis, Reason, Subject},
    to_consul::config::{NodeAddressType, Rules},
};

/// Where an export's addresses come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    ExternalIps,
    Balancer,
    Nodes(NodeAddressType),
    ClusterIp,
    Pods,
    /// The Ingress or the route in front of the pods, if there is one.
    FrontOrPods,
}

#[derive(Clone, Debug)]
pub struct Export {
    /// As it is written.
    pub spelling: CompactString,
    pub name: ServiceName,
    /// `None` when the annotation is wrong, so that nothing can be said about this name's instances.
    pub source: Option<Source>,
    /// For the name of one port: its place among the Service's.
    pub port: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Naming {
    pub exports: Vec<Export>,
    /// It is meant to have a name that can't be told.
    pub name_unknown: bool,
    /// The rule that keeps it out, and how to change that.
    pub left_out: Option<String>,
    pub conditions: Vec<Condition>,
}

pub fn default_name(key: &ObjectKey, rules: &Rules) -> CompactString {
    let (dash, suffix) = if rules.namespace_suffix { ("-", key.namespace.as_str()) } else { ("", "") };
    format_compact!("{}{}{dash}{suffix}", rules.prefix, key.name)
}

/// Whether the flags that choose among Services and names count.
#[derive(Clone, Copy, PartialEq)]
enum Filters {
    Applied,
    Lifted,
}

/// What a Service's type and its annotation say about its addresses.
enum SourceChoice {
    Use(Source),
    LeftOut(&'static str),
    Invalid(Diagnosis),
}

pub const NAMESPACE_LEFT_OUT: &str = "-allow-k8s-namespace or -deny-k8s-namespace leaves out its namespace";

pub fn name_service(key: &ObjectKey, service: &Service, rules: &Rules) -> Naming {
    if !rules.source_namespaces.admits(&key.namespace) {
        return Naming { left_out: Some(NAMESPACE_LEFT_OUT.into()), ..Naming::default() };
    }
    name_as(default_name(key, rules), Filters::Applied, key, service, rules)
}

/// What the Service would be exported as if no flag left it out, and if this were its name without an annotation.
pub fn unfiltered(default: CompactString, key: &ObjectKey, service: &Service, rules: &Rules) -> Naming {
    name_as(default, Filters::Lifted, key, service, rules)
}

fn name_as(default: CompactString, filters: Filters, key: &ObjectKey, service: &Service, rules: &Rules) -> Naming {
    let is_filtered = filters == Filters::Applied;
    let mut naming = Naming::default();
    let mut conditions = Vec::new();
    let mut report = |reason, diagnosis| conditions.push(Condition::new(service.subject(key), reason, diagnosis));
    let annotations = Annotations(&service.annotations);
    annotations.without_effect().for_each(|why| report(Reason::Invalid, why));
    let declares_import = annotations.get(keys::IMPORT).is_some();
    naming.left_out = match annotations.sync() {
        // With a selector it has pods of its own, and only those are exported.
        _ if declares_import && !service.spec.as_ref().is_ok_and(|spec| spec.has_selector) => {
            Some(format!("its annotation {} makes it an import; remove that", keys::IMPORT))
        }
        _ if is_filtered && !service.selected => {
            Some("its labels don't match -k8s-service-selector; change either".into())
        }
        Ok(Some(false)) => Some(format!("its annotation {} is false; remove it, or set it to true", keys::SYNC)),
        Ok(None) if is_filtered && !rules.sync_by_default => {
            Some(format!("-k8s-default-sync is false; annotate it with {}=true", keys::SYNC))
        }
        _ => None,
    };
    if naming.left_out.is_none() {
        let mut unknown =
            |why: Diagnosis| report(Reason::Unknown, why.meanwhile("What is exported stays, and nothing new is"));
        if let Ok(Err(why)) = service.spec.as_ref().map(|spec| annotations.options(&spec.ports)) {
            unknown(why);
        }
        let has_own_name = add_exports(&mut naming, default, filters, (key, service), rules, &mut unknown);
        if naming.left_out.is_none() {
            add_port_exports(&mut naming, service, has_own_name, &mut unknown);
        }
        let mut is_own = has_own_name;
        naming.exports.retain(|export| {
            let refusal = if is_filtered { rules.names.refusal(&export.name.name, &key.namespace) } else { None };
            if mem::take(&mut is_own) {
                naming.left_out = refusal.as_ref().map(ToString::to_string);
            }
            refusal.map(|why| report(Reason::Refused, why)).is_none()
        });
    } else if !declares_import {
        // It may be the very key that was meant to have the Service exported, or to declare an import.
        service
            .annotations
            .iter()
            .filter_map(|(key, _)| keys::unknown_key(key))
            .for_each(|why| report(Reason::Invalid, why));
    }
    if declares_import && rules.import_namespaces.as_ref().is_some_and(|allowed| !allowed.admits(&key.namespace)) {
        let subject = Subject::Declared(key.clone(), service.uid.clone());
        conditions.push(Condition::new(subject, Reason::Invalid, marks::import_not_allowed(&key.namespace)));
    }
    Naming { conditions, ..naming }
}

/// Returns whether the first export is the one under the Service's own name.
fn add_exports(
    naming: &mut Naming,
    default: CompactString,
    filters: Filters,
    (key, service): (&ObjectKey, &Service),
    rules: &Rules,
    unknown: &mut dyn FnMut(Diagnosis),
) -> bool {
    let (annotations, namespace) = (Annotations(&service.annotations), rules.namespaces.of(&key.namespace));
    let export = |spelling: CompactString, source| Export {
        name: ServiceName::new(&namespace, &spelling),
        spelling,
        source,
        port: None,
    };
    let spec = service.spec.as_ref().map_err(Diagnosis::new);

    let choice = spec.clone().map_or_else(SourceChoice::Invalid, |spec| source(spec, annotations, filters, rules));
    match (choice, annotations.name(keys::NAME).map(|name| name.map_or(default, Into::into))) {
        (SourceChoice::LeftOut(rule), _) => naming.left_out = Some(rule.into()),
        (_, Err(why)) => {
            naming.name_unknown = true;
            unknown(why);
        }
        (SourceChoice::Use(source), Ok(name)) => naming.exports.push(export(name, Some(source))),
        (SourceChoice::Invalid(why), Ok(name)) => {
            naming.exports.push(export(name, None));
            unknown(why);
        }
    }
    let has_own_name = !naming.exports.is_empty();

    let second = annotations.name(keys::PODS_NAME).and_then(|name| {
        let Some(name) = name else { return Ok(None) };
        let second = export(name.into(), spec.is_ok().then_some(Source::Pods));
        if spec.is_ok_and(|spec| spec.kind == ServiceType::ExternalName) {
            let fix = format!("remove the annotation {}", keys::PODS_NAME);
            Err(Diagnosis::new("an ExternalName Service has no pods").with_fix(fix))
        } else if naming.exports.iter().any(|first| first.name == second.name) {
            let cause = format!("the annotation {} repeats the Service's own name", keys::PODS_NAME);
            Err(Diagnosis::new(cause).with_fix("give a second one"))
        } else {
            Ok(Some(second))
        }
    });
    match second {
        Ok(second) => naming.exports.extend(second),
        Err(why) => {
            naming.name_unknown = true;
            unknown(why);
        }
    }
    has_own_name
}

/// Names for ports take their addresses from the export under the Service's own name.
fn add_port_exports(naming: &mut Naming, service: &Service, has_own_name: bool, unknown: &mut dyn FnMut(Diagnosis)) {
    let Some(list) = Annotations(&service.annotations).get(keys::PORT_NAMES).filter(|_| has_own_name) else {
        return;
    };
    let (Ok(spec), Some(own)) = (&service.spec, naming.exports.first().cloned()) else {
        naming.name_unknown = true;
        return;
    };
    for port_name in port_names(list, &spec.ports, &own.spelling) {
        let export = port_name.and_then(|(spelling, place)| {
            let name = ServiceName::new(&own.name.namespace, &spelling);
            if naming.exports.iter().any(|earlier| earlier.name == name) {
                let cause = format!("the annotation {} repeats the name `{}`", keys::PORT_NAMES, name.name);
                return Err(Diagnosis::new(cause).with_fix("give each port a name of its own"));
            }
            Ok(Export { spelling, name, source: own.source, port: Some(place) })
        });
        match export {
            Ok(export) => naming.exports.push(export),
            Err(why) => {
                naming.name_unknown = true;
                unknown(why);
            }
        }
    }
}

fn source(spec: &Spec, annotations: Annotations, filters: Filters, rules: &Rules) -> SourceChoice {
    use SourceChoice::{Invalid, LeftOut, Use};
    let nodes = Source::Nodes(rules.node_port_address);
    let choice = match annotations.address() {
        Ok(Some(choice)) => choice,
        Err(why) => return Invalid(why),
        Ok(None) => {
            return match spec.kind {
                ServiceType::ExternalName => {
                    LeftOut("it is an ExternalName Service, which has no address; use another type")
                }
                ServiceType::ClusterIp if filters == Filters::Applied && !rules.sync_cluster_ip => LeftOut(
                    "-sync-clusterip-services is false; set it, or annotate the Service with catalog-sync/address",
                ),
                _ if !spec.external_ips.is_empty() => Use(Source::ExternalIps),
                ServiceType::NodePort => Use(nodes),
                ServiceType::LoadBalancer if !rules.balancer_pods => Use(Source::Balancer),
                ServiceType::LoadBalancer | ServiceType::ClusterIp => Use(Source::FrontOrPods),
            };
        }
    };
    let (source, fits, need) = match choice {
        AddressChoice::Pods => {
            (Source::Pods, spec.kind != ServiceType::ExternalName, "pods needs a type other than ExternalName")
        }
        AddressChoice::Balancer => {
            (Source::Balancer, spec.kind == ServiceType::LoadBalancer, "balancer needs type LoadBalancer")
        }
        AddressChoice::Nodes => {
            (nodes, spec.ports.iter().any(|port| port.node_port.is_some()), "nodes needs a Service with node ports")
        }
        AddressChoice::ClusterIp => {
            (Source::ClusterIp, !spec.cluster_ips.is_empty(), "cluster-ip needs a Service that has one")
        }
    };
    if fits {
        Use(source)
    } else {
        Invalid(
            Diagnosis::new(format!("the annotation {} doesn't fit: {need}", keys::ADDRESS)).with_fix("change either"),
        )
    }
}
