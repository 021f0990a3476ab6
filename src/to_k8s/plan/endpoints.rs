//! The plan for an import with `-import-endpoints`.

use super::{
    loss::{Following, follow_endpoints},
    model::{Inputs, Plan},
    slices::{Wanted, plan_slices, report_doubt},
    step::Step,
};
use crate::{
    consul::ServiceRef,
    kubernetes::is_dns_name,
    status::{Diagnosis, Reason, Subject},
    to_k8s::{
        resources::{Import, Owner, PORT_NAME, Port, Shape},
        translate::{Choice, PortUse, Translation, target},
    },
};

pub fn plan_endpoints(source: &ServiceRef, import: Option<&Import>, inputs: Inputs, plan: &mut Plan) {
    let (rules, subject) = (inputs.rules, Subject::Import(inputs.service.clone()));
    let Following::Instances { health, spared } = follow_endpoints(source, &subject, inputs, plan) else { return };
    let choice = Choice { tag: None, ports: PortUse::Own(None), ranges: &rules.ranges, spared: &spared };
    let is_terminating = import.is_some_and(|import| import.terminating);
    let (mut translation, current) = (choice.translate(&health.members), import.map(|import| &import.shape));
    report_doubt(source, health, health.members.is_empty(), &subject, plan);

    // Only the sight of every instance decides between the two types.
    let is_decisive = !health.coverage.is_partial() && !health.members.is_empty();
    let external_name = match current {
        _ if is_decisive => external_name(source, &mut translation, &subject, inputs, plan),
        Some(Shape { external_name: Some(_), .. }) => return,
        None if translation.endpoints.is_empty() => return,
        Some(_) | None => None,
    };
    for why in translation.diagnoses() {
        plan.report(&subject, Reason::Invalid, why);
    }
    let port = current.and_then(|shape| shape.port);
    let port = port.filter(|_| !is_decisive).or_else(|| translation.port(port));
    let installation = rules.record(current.is_some_and(|shape| shape.installation.is_none()));
    let shape = Shape { external_name, port, source: Some(source.clone()), installation: installation.clone() };
    let is_alias = shape.external_name.is_some();
    let on_service = match import {
        None => Some(Step::Create(shape)),
        Some(import) => (import.shape != shape && !is_terminating).then(|| Step::Reshape(import.clone(), shape)),
    };
    if is_alias {
        plan.steps.extend(on_service);
        return plan.remove_slices(inputs.stored_slices());
    }

    let uid = import.map(|import| import.uid.as_str().into()).unwrap_or_default();
    let owner = Owner { uid, is_headless: true, importer: rules.namespace.as_str().into(), installation, source: None };
    let ports = [Port { name: PORT_NAME.into(), number: 0, protocol: "TCP".into(), app_protocol: None }];
    plan_slices(
        Wanted { endpoints: translation.endpoints, ports: &ports, owner, is_terminating, health, choice },
        &subject,
        inputs,
        plan,
    );
    // A slice needs its Service's UID. But an alias turns headless only once it has slices, so it always resolves.
    let place = if import.is_none() { 0 } else { plan.steps.len() };
    plan.steps.splice(place..place, on_service);
}

/// For a service that has host names and no other address.
fn external_name(
    source: &ServiceRef,
    translation: &mut Translation,
    subject: &Subject,
    inputs: Inputs,
    plan: &mut Plan,
) -> Option<String> {
    if !translation.endpoints.is_empty() || translation.hosts.is_empty() {
        return None;
    }
    if translation.hosts.len() == 1 {
        translation.accept_hosts();
        return translation.hosts.pop_first();
    }
    // Only Consul's DNS can choose among several.
    let from = &inputs.list.datacenter;
    let target = target(&source.name, inputs.rules, from);
    if source.name.contains('.') || !is_dns_name(&target) || source.datacenter.as_deref() != from.remote() {
        return None;
    }
    translation.accept_hosts();
    let cause =
        format!("its instances have several host names and no IP address, so it is an ExternalName to {target}");
    plan.report(subject, Reason::Degraded, Diagnosis::new(cause).with_fix("register IP addresses"));
    Some(target)
}
