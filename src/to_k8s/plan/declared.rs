//! The plan for a declared import. The Service is its owner's, and only its slices are written.

use super::{
    loss::{Following, follow_endpoints},
    model::{Dependency, Inputs, Plan},
    slices::{Wanted, plan_slices, report_doubt},
};
use crate::{
    catalog::{Coverage, Datacenter, Health},
    consul::ServiceRef,
    display,
    kubernetes::{
        annotation_keys::{IMPORT, IMPORT_TAG},
        marks,
    },
    reconcile::{Cause, Fate, Hold},
    status::{Diagnosis, Reason, Subject},
    to_k8s::{
        resources::{Declaration, Family, Mistake, Owner, Request},
        translate::{Choice, PortUse, Translation},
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
        let is_served_by_another = inputs.stored_slices().any(|slice| !slice.is_written_by(&rules.namespace));
        if !is_served_by_another && !rules.export_namespaces.admits(&service.namespace) {
            plan.report(&subject, Reason::Invalid, marks::import_not_allowed(&service.namespace));
        }
        "-import-into-namespace leaves out its namespace".into()
    };
    if inputs.hold == Hold::On {
        return plan_request(declaration, &subject, inputs, plan);
    }
    let is_served =
        inputs.stored_slices().any(|slice| slice.is_written_by(&rules.namespace) && slice.endpoints().next().is_some());
    plan.fate = match (inputs.knows_slices(), is_served) {
        (false, _) => Fate::Unknown,
        (true, false) => Fate::Absent,
        (true, true) => Fate::Goes(Cause::Excluded(rule)),
    };
    Slices::Surplus
}

fn plan_request(declaration: &Declaration, subject: &Subject, inputs: Inputs, plan: &mut Plan) -> Slices {
    let rules = inputs.rules;
    let request = match &declaration.request {
        Ok(request) => request,
        Err(Mistake::Unfit(why)) => {
            plan.report(subject, Reason::Invalid, why.clone());
            plan.fate = Fate::Absent;
            return Slices::Surplus;
        }
        Err(Mistake::Unclear(why)) => {
            plan.report(subject, Reason::Unknown, why.clone().meanwhile("Its endpoints stay as they are"));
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
