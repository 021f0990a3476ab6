//! The plan for a declared import. The Service is its owner's, and only its slices are written.

use std::{collections::BTreeMap, net::IpAddr};

use super::{
    loss::{Following, follow_endpoints},
    model::{Dependency, Inputs, Plan},
    slices::{Wanted, plan_slices, report_doubt},
    step::Step,
};
use crate::{
    catalog::{Coverage, Datacenter, Health},
    consul::ServiceRef,
    display,
    kubernetes::{
        Liveness,
        annotation_keys::{IMPORT, IMPORT_META, IMPORT_TAG},
        marks,
    },
    object_key::ObjectKey,
    reconcile::{Cause, Fate, Hold},
    status::{Diagnosis, Reason, Subject},
    to_k8s::{
        resources::{Content, Declaration, Family, Manager, Mistake, Owner, Request, Slice, Source},
        translate::{Choice, DeclaredPorts, PortRule, Translation, has_port},
    },
};

/// Whether a Service may keep the slices that we wrote for it.
#[derive(PartialEq)]
pub enum Slices {
    InUse,
    Surplus,
}

pub fn plan_declared(declaration: &Declaration, inputs: Inputs, plan: &mut Plan) -> Slices {
    let Inputs { service, rules, .. } = inputs;
    let subject = Subject::Declared(service.clone(), declaration.uid.clone());
    let rule = if rules.into_namespaces.admits(&service.namespace) {
        let name = declaration.request.as_ref().ok().map(|request| &request.name);
        let Some((name, rule)) = name.and_then(|name| Some((name, rules.name_filter(name)?))) else {
            return plan_request(declaration, &subject, inputs, plan);
        };
        let why = format!("{} may not be imported: {rule}", display::excerpt(name, 255));
        plan.report(&subject, Reason::Invalid, Diagnosis::new(why));
        rule
    } else {
        let is_served_by_another = inputs.stored_slices().any(|slice| !slice.is_ours(rules));
        if !is_served_by_another && !rules.export_namespaces.admits(&service.namespace) {
            plan.report(&subject, Reason::Invalid, marks::import_not_allowed(&service.namespace));
        }
        "-import-into-namespace leaves out its namespace".into()
    };
    if inputs.hold == Hold::On {
        return plan_request(declaration, &subject, inputs, plan);
    }
    let is_served = inputs.stored_slices().any(|slice| slice.is_ours(rules) && slice.endpoints().next().is_some());
    plan.fate = match (inputs.knows_slices(), is_served) {
        (false, _) => Fate::Unknown,
        (true, false) => Fate::Absent,
        (true, true) => Fate::Goes(Cause::Excluded(rule)),
    };
    Slices::Surplus
}

fn plan_request(declaration: &Declaration, subject: &Subject, inputs: Inputs, plan: &mut Plan) -> Slices {
    let rules = inputs.rules;
    if !may_write_slices(subject, inputs, plan) {
        return Slices::InUse;
    }
    if !matches!(declaration.request, Err(Mistake::Unfit(_))) {
        plan.report_all(subject, leftover_slices(inputs).map(|why| (Reason::Invalid, why)));
    }
    let request = match &declaration.request {
        Ok(request) => request,
        Err(Mistake::Unfit(why)) => {
            plan.report(subject, Reason::Invalid, why.clone());
            plan.fate = Fate::Absent;
            return Slices::Surplus;
        }
        Err(Mistake::Unclear(why)) => {
            plan.report(subject, Reason::Unknown, why.clone().meanwhile("Its endpoints stay, and it gets no new one"));
            follow_recorded_health(subject, inputs, plan);
            return Slices::InUse;
        }
    };
    // Unlike a plain import, it never falls back to the servers' own datacenter: that would be another service.
    let datacenter = request.datacenter.clone().or_else(|| match &inputs.list.datacenter {
        Datacenter::Own => None,
        Datacenter::Remote { name, .. } | Datacenter::InsteadOf(name) => Some(name.into()),
    });
    let source = ServiceRef { datacenter, name: request.name.clone() };
    plan.dependencies.push(Dependency::ConsulService(source.name.clone()));
    let Following::Instances { health, spared } = follow_endpoints(&source, subject, inputs, plan) else {
        return Slices::InUse;
    };
    let members = || health.members.iter().filter(|member| request.filter.includes(member));
    let in_use: Vec<_> = inputs.stored_contents().flat_map(|content| &*content.ports).collect();
    let ports = DeclaredPorts::new(&request.ports, members(), &in_use);
    let has_none = members().next().is_none();
    report_doubt(&source, health, has_none, subject, plan);
    if !has_none {
        plan.report_all(subject, ports.unknown_names());
    } else if health.coverage == Coverage::Whole {
        plan.report(subject, Reason::Invalid, nothing_matches(request, &source, health));
    }
    let (filter, locator) = (&request.filter, inputs.locator());
    let choice = Choice { filter, ports: PortRule::Declared(ports), locator, ranges: &rules.ranges, spared };
    let translation = choice.translate(health);
    plan.report_all(subject, translation.diagnoses(&choice.locator));
    plan.report_all(subject, wrong_family(request, &translation).map(|why| (Reason::Invalid, why)));
    let owner = Owner {
        uid: declaration.uid.clone(),
        is_headless: request.is_headless,
        importer: rules.namespace.as_str().into(),
        installation: rules.record(false),
        source: Some(Source { service: source.clone(), filter: request.filter.clone() }.into()),
    };
    let is_terminating = declaration.terminating;
    plan_slices(Wanted { translation, owner, is_terminating, health, choice: &choice }, subject, inputs, plan);
    Slices::InUse
}

/// Not while another installation that serves the declaration is known to run.
fn may_write_slices(subject: &Subject, inputs: Inputs, plan: &mut Plan) -> bool {
    let mut installations = inputs.stored_slices().filter_map(Slice::installation);
    let Some(other) = installations.find(|one| inputs.rules.is_another(Some(one))) else { return true };
    let liveness = inputs.liveness(other);
    if liveness == Some(Liveness::Running) {
        let cause = format!("the installation with the Lease {} writes its endpoints", display::excerpt(other, 320));
        plan.report(
            subject,
            Reason::Taken,
            Diagnosis::new(cause).with_fix("allow its namespace in only one of the two"),
        );
    }
    matches!(liveness, Some(Liveness::Lapsed | Liveness::Hidden))
}

/// For a declaration that makes no sense: each endpoint is ready while it would be under the last one that did.
fn follow_recorded_health(subject: &Subject, inputs: Inputs, plan: &mut Plan) {
    let Some(source) = inputs.stored_slices().find_map(|slice| slice.owner()?.source.as_ref()) else { return };
    plan.dependencies.push(Dependency::ConsulService(source.service.name.clone()));
    let Following::Instances { health, .. } = follow_endpoints(&source.service, subject, inputs, plan) else { return };
    let (locator, mut at) = (inputs.locator(), BTreeMap::<_, Vec<_>>::new());
    for member in &health.members {
        locator.ips(member).for_each(|ip| at.entry(ip).or_default().push(member));
    }
    let only_passing = health.only_passing || source.filter.only_passing;
    for (slice, content) in inputs.stored_slices().filter_map(|slice| Some((slice, slice.content.as_ref()?))) {
        let readiness = |&(ip, was_ready): &(IpAddr, bool)| {
            let here = at.get(&ip).into_iter().flatten().filter(|member| has_port(member, &content.ports));
            let is_ready = here.map(|member| source.filter.includes(member) && member.is_ready(only_passing)).max();
            (ip, is_ready.unwrap_or(was_ready && health.coverage != Coverage::Whole))
        };
        let current = Content { addresses: content.addresses.iter().map(readiness).collect(), ..content.clone() };
        if current != *content {
            plan.steps.push(Step::UpdateSlice(slice.clone().into(), current));
        }
    }
}

fn nothing_matches(request: &Request, source: &ServiceRef, health: &Health) -> Diagnosis {
    if health.members.is_empty() {
        return Diagnosis::new(format!("Consul has no service {source}"))
            .with_fix(format!("check the annotation {IMPORT}"));
    }
    let keys = [(IMPORT_TAG, request.filter.tags.len()), (IMPORT_META, request.filter.meta.len())];
    let keys: Vec<_> = keys.into_iter().filter(|(_, entries)| *entries > 0).map(|(key, _)| key).collect();
    Diagnosis::new(format!("no instance of {source} has {}", request.filter))
        .with_fix(format!("check the annotation {}", keys.join(" and ")))
}

/// Callers of a cluster IP reach only the endpoints of its family.
fn wrong_family(request: &Request, translation: &Translation) -> Option<Diagnosis> {
    let mut families = translation.endpoints.keys().map(|endpoint| Family::of(endpoint.ip));
    let family = families.clone().next()?;
    if request.families.is_empty() || families.any(|family| request.families.contains(&family)) {
        return None;
    }
    let cause = format!("all instances are on {family}, in which the Service has no address");
    Some(Diagnosis::new(cause).with_fix("set its ipFamilies"))
}

/// Kubernetes' own slices, which get a share of the calls although nothing keeps them current.
fn leftover_slices(inputs: Inputs) -> impl Iterator<Item = Diagnosis> {
    let ObjectKey { namespace, name: service } = inputs.service;
    inputs.other_slices.of_service(inputs.service).filter(|(_, slice)| slice.has_ready).filter_map(
        move |(key, slice)| {
            let name = &key.name;
            let (origin, object) = match slice.manager? {
                Manager::Selector => ("its selector has left behind", format!("endpointslice {name}")),
                Manager::Mirror => ("is a copy of its old Endpoints", format!("endpoints {service}")),
            };
            let cause =
                format!("calls also go to the EndpointSlice {name}, which {origin} and which follows no health");
            Some(Diagnosis::new(cause).with_fix(format!("run `kubectl -n {namespace} delete {object}`")))
        },
    )
}
