//! The plan for a declared import. The Service is its owner's, and only its slices are written.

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
        annotation_keys::{IMPORT, IMPORT_TAG},
        marks,
    },
    reconcile::{Cause, Fate, Hold},
    status::{Diagnosis, Reason, Subject},
    to_k8s::{
        resources::{Content, Declaration, Family, Mistake, Owner, Request, Slice, Source},
        translate::{Choice, Endpoint, PortUse, Translation},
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
    let ports = request.ports.first().map_or(PortUse::Unused, |first| PortUse::Own(Some(first.number)));
    let choice = Choice { tag: request.tag.as_deref(), ports, ranges: &rules.ranges, spared: &spared };
    let translation = choice.translate(&health.members);
    let has_none = !health.members.iter().any(|one| choice.includes(one));
    report_doubt(&source, health, has_none, subject, plan);
    let nothing = (has_none && health.coverage == Coverage::Whole).then(|| nothing_matches(request, &source, health));
    for why in nothing.into_iter().chain(translation.diagnoses()).chain(misfits(request, &translation)) {
        plan.report(subject, Reason::Invalid, why);
    }
    let owner = Owner {
        uid: declaration.uid.clone(),
        is_headless: request.is_headless,
        importer: rules.namespace.as_str().into(),
        installation: rules.record(false),
        source: Some(Source { service: source.clone(), tag: request.tag.clone() }.into()),
    };
    let (endpoints, is_terminating) = (translation.endpoints, declaration.terminating);
    plan_slices(
        Wanted { endpoints, ports: &request.ports, owner, is_terminating, health, choice },
        subject,
        inputs,
        plan,
    );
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
    let Following::Instances { health, spared } = follow_endpoints(&source.service, subject, inputs, plan) else {
        return;
    };
    for (slice, content) in inputs.stored_slices().filter_map(|slice| Some((slice, slice.content.as_ref()?))) {
        let ports = content.port().map_or(PortUse::Unused, |port| PortUse::Own(Some(port)));
        let choice = Choice { tag: source.tag.as_deref(), ports, ranges: &inputs.rules.ranges, spared: &spared };
        let found = choice.translate(&health.members).endpoints;
        let readiness = |(endpoint, was_ready): (Endpoint, bool)| {
            (endpoint.ip, found.get(&endpoint).copied().unwrap_or(was_ready && health.coverage != Coverage::Whole))
        };
        let current = Content { addresses: content.endpoints().map(readiness).collect(), ..content.clone() };
        if current != *content {
            plan.steps.push(Step::UpdateSlice(slice.clone().into(), current));
        }
    }
}

fn nothing_matches(request: &Request, source: &ServiceRef, health: &Health) -> Diagnosis {
    match request.tag.as_ref().filter(|_| !health.members.is_empty()) {
        Some(tag) => Diagnosis::new(format!("no instance of {source} has the tag `{}`", display::excerpt(tag, 255)))
            .with_fix(format!("check the annotation {IMPORT_TAG}")),
        None => {
            Diagnosis::new(format!("Consul has no service {source}")).with_fix(format!("check the annotation {IMPORT}"))
        }
    }
}

/// What in the Service's spec can't lead to these endpoints.
fn misfits(request: &Request, translation: &Translation) -> impl Iterator<Item = Diagnosis> {
    let ports = request.unresolved.iter().map(|port| {
        Diagnosis::new(format!("the port {port} leads nowhere, since its targetPort is a name"))
            .with_fix("give a number")
    });
    let mut families = translation.endpoints.keys().map(|endpoint| Family::of(endpoint.ip));
    let first = families.clone().next().filter(|_| !request.families.is_empty());
    let unreached = first.filter(|_| !families.any(|family| request.families.contains(&family))).map(|family| {
        Diagnosis::new(format!("all instances are on {family}, and it has no cluster IP of that family"))
            .with_fix("set its ipFamilies, or make it headless")
    });
    ports.chain(unreached)
}
