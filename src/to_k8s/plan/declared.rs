//! The plan for a declared import. The Service is its owner's, and only its slices are written.

use super::{
    loss::{keeps_endpoints, keeps_slices},
    model::{Dependency, Inputs, Plan},
    slices::{Wanted, plan_slices, report_doubt},
};
use crate::{
    catalog::{Coverage, Datacenter, Health},
    consul::ServiceRef,
    display,
    kubernetes::marks,
    status::{Diagnosis, Reason, Subject},
    to_k8s::{
        resources::{Declaration, Family, Mistake, Owner, Request, TAG},
        translate::{Choice, PortUse, Translation},
    },
};

/// Returns whether it may have slices of ours.
pub fn plan_declared(declaration: &Declaration, inputs: Inputs, plan: &mut Plan) -> bool {
    let (Inputs { service, rules, .. }, uid) = (inputs, declaration.uid.clone());
    let subject = Subject::Declared(service.clone(), uid.clone());
    if !rules.into_namespaces.admits(&service.namespace) {
        let is_served_by_another = inputs.stored_slices().any(|slice| !slice.is_written_by(&rules.namespace));
        if !is_served_by_another && !rules.export_namespaces.admits(&service.namespace) {
            plan.report(&subject, Reason::Invalid, marks::import_not_allowed(&service.namespace));
        }
        return keeps_slices("-import-into-namespace leaves out its namespace", inputs, plan);
    }
    let request = match &declaration.request {
        _ if declaration.terminating => return true,
        Ok(request) => request,
        Err(Mistake::Unfit(why)) => {
            plan.report(&subject, Reason::Invalid, why.clone());
            return false;
        }
        Err(Mistake::Unclear(why)) => {
            plan.report(&subject, Reason::Unknown, why.clone().meanwhile("Its endpoints stay as they are"));
            return true;
        }
    };
    // Unlike a plain import, it never falls back to the servers' own datacenter: that would be another service.
    let datacenter = request.datacenter.clone().or_else(|| match &inputs.list.datacenter {
        Datacenter::Own => None,
        Datacenter::Remote { name, .. } | Datacenter::InsteadOf(name) => Some(name.into()),
    });
    let source = ServiceRef { datacenter, name: request.name.clone() };
    if let Some(rule) = rules.name_filter(&source.name) {
        plan.report(&subject, Reason::Invalid, Diagnosis::new(format!("{source} may not be imported: {rule}")));
        return keeps_slices(&rule, inputs, plan);
    }
    plan.dependencies.push(Dependency::ConsulService(source.name.clone()));
    let health = plan.follow(&source, &subject, inputs);
    let (false, Some(health)) = (keeps_endpoints(&source, health, inputs, plan), health) else { return true };
    let ports = request.ports.first().map_or(PortUse::Unused, |first| PortUse::Own(Some(first.number)));
    let choice = Choice { tag: request.tag.as_deref(), ports, ranges: &rules.ranges };
    let (translation, has_none) =
        (choice.translate(&health.members), !health.members.iter().any(|one| choice.includes(one)));
    report_doubt(&source, health, has_none, &subject, plan);
    let nothing = (has_none && health.coverage == Coverage::Whole).then(|| nothing_matches(request, &source, health));
    for why in nothing.into_iter().chain(translation.diagnoses()).chain(misfits(request, &translation)) {
        plan.report(&subject, Reason::Invalid, why);
    }
    let owner = Owner { uid, is_headless: request.is_headless, importer: rules.namespace.as_str().into() };
    plan_slices(
        Wanted { endpoints: translation.endpoints, ports: &request.ports, owner, health, choice },
        inputs,
        plan,
    );
    true
}

fn nothing_matches(request: &Request, source: &ServiceRef, health: &Health) -> Diagnosis {
    match request.tag.as_ref().filter(|_| !health.members.is_empty()) {
        Some(tag) => Diagnosis::new(format!("no instance of {source} has the tag `{}`", display::excerpt(tag, 255)))
            .with_fix(format!("check the annotation {TAG}")),
        None => Diagnosis::new(format!("Consul has no service {source}"))
            .with_fix(format!("check the annotation {}", marks::IMPORT)),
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
