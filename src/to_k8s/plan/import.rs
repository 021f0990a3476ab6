//! The plan for a name in the write namespace: which Consul service gets it, and in which form.

use compact_str::CompactString;

use super::{
    endpoints::plan_endpoints,
    model::{Inputs, Plan, Verdict},
    orphan::{follow_recorded, plan_orphan},
    step::Step,
};
use crate::{
    catalog::Datacenter,
    consul::{ServiceRef, Site},
    display,
    kubernetes::{Liveness, SyncState, annotation_keys::INSTALLATION},
    reconcile::{Fate, Hold},
    status::{Diagnosis, Reason, Subject},
    to_k8s::{
        resources::{Import, ServiceOwner, Shape},
        translate::{
            Eligibility, datacenter_of, invalid_name, name_of, names_for, starts_with_digit, target, translate,
        },
    },
};

pub fn plan_import(inputs: Inputs, plan: &mut Plan) {
    let (Inputs { service, list, rules, .. }, import) = (inputs, inputs.service_owner().and_then(ServiceOwner::import));
    if let Some(import) = import.filter(|import| import.terminating) {
        follow_recorded(import, inputs, plan);
        plan.fate = Fate::Absent;
        return;
    }
    if let Some(ServiceOwner::Anothers(import)) = inputs.service_owner() {
        return plan_anothers(import, inputs, plan);
    }
    let holder = import.and_then(|import| name_of(&service.name, import, rules));
    let (mut winner, mut losers, mut is_stuck) = (None, Vec::new(), false);
    for (name, spellings) in names_for(&service.name, &list.names, rules) {
        let is_holder = holder == Some(name);
        match translate(name, spellings, rules, &list.datacenter) {
            Eligibility::Import | Eligibility::KeepOnly(_) if is_holder => winner = Some(name),
            Eligibility::Import if inputs.service_owner().is_none() && winner.is_none() => winner = Some(name),
            Eligibility::Import => losers.push(name),
            Eligibility::Invalid(why) => {
                plan.report(&subject(name), Reason::Invalid, why);
                is_stuck |= is_holder;
            }
            Eligibility::KeepOnly(_) | Eligibility::Filtered(_) => {}
        }
    }
    match (winner, import) {
        (Some(name), None) if inputs.refusals.needs_leading_letter && starts_with_digit(&service.name) => {
            plan.report(&subject(name), Reason::Invalid, invalid_name(&service.name));
        }
        (Some(name), None) => plan_new(name, inputs, plan),
        (Some(name), Some(_)) => plan_winner(name, import, inputs, plan),
        (None, Some(import)) if !is_stuck => plan_orphan(import, inputs, plan),
        (None, _) => {}
    }
    let is_leaving = matches!(plan.verdict, Verdict::Ask(_)) || matches!(plan.steps.first(), Some(Step::Remove(_)));
    for name in losers.into_iter().filter(|_| !is_leaving) {
        report_loser(name, winner.map(CompactString::as_str).or(holder), inputs, plan);
    }
}

/// Another installation's import becomes ours once its Lease has lapsed, if we want the name.
fn plan_anothers(import: &Import, inputs: Inputs, plan: &mut Plan) {
    let Inputs { service, list, rules, .. } = inputs;
    let (other, holder) =
        (import.shape.installation.as_deref().unwrap_or_default(), name_of(&service.name, import, rules));
    let is_wanted =
        |(name, spellings): &(&CompactString, &[_])| match translate(name, spellings, rules, &list.datacenter) {
            Eligibility::Import => true,
            Eligibility::KeepOnly(_) => holder == Some(name),
            Eligibility::Filtered(_) | Eligibility::Invalid(_) => false,
        };
    let wanted = names_for(&service.name, &list.names, rules).into_iter().filter(is_wanted).map(|(name, _)| name);
    let wanted = wanted.min_by_key(|name| holder != Some(name));
    let adopt = format!("kubectl annotate -n {} service {} {INSTALLATION}-", service.namespace, service.name);
    let whose = format!("the installation with the Lease {}", display::excerpt(other, 320));
    plan.fate = Fate::Absent;
    match (wanted, inputs.liveness(other).filter(|_| !import.terminating)) {
        (Some(name), Some(Liveness::Lapsed)) => plan_winner(name, Some(import), inputs, plan),
        (Some(name), Some(liveness)) => {
            let why = Diagnosis::new(format!("it is not imported, since Service {service} is an import of {whose}"));
            let fix = match liveness {
                Liveness::Hidden => format!("that may not be read, so if it is gone, run `{adopt}`"),
                _ => "give one of the two a -k8s-service-prefix (Helm: syncCatalog.k8sPrefix)".into(),
            };
            plan.report(&subject(name), Reason::Taken, why.with_fix(fix));
        }
        (None, Some(Liveness::Lapsed)) => {
            let why = Diagnosis::new(format!("it is an import of {whose}, which nobody holds")).with_advice(format!(
                "Unless a sync without an election keeps it, delete it, or make it ours: {adopt}"
            ));
            plan.report(&Subject::Import(service.clone()), Reason::Stranded, why);
        }
        (None, _) | (_, None) => {}
    }
}

fn subject(name: &str) -> Subject {
    Subject::ConsulService(display::excerpt(name, 255))
}

fn report_loser(name: &str, holder: Option<&str>, inputs: Inputs, plan: &mut Plan) {
    let service = inputs.service;
    let why = match (inputs.service_owner(), holder) {
        // No conflict: the user's Service already imports this Consul service.
        (Some(ServiceOwner::Declared(declared)), _)
            if declared.request.as_ref().is_ok_and(|asked| asked.name == name) =>
        {
            return;
        }
        (Some(ServiceOwner::Ours(_)) | None, Some(holder)) => {
            let holder = display::excerpt(holder, 255);
            Diagnosis::new(format!("it is not imported, since Service {service} is the import of {holder}"))
                .with_fix("rename one of them, or declare an import under another name")
        }
        _ => Diagnosis::new(format!("it is not imported, since Service {service} is not ours"))
            .with_fix("remove that, or set -k8s-service-prefix"),
    };
    plan.report(&subject(name), Reason::Taken, why);
}

fn plan_new(name: &str, inputs: Inputs, plan: &mut Plan) {
    let mut tags = inputs.list.names.get(name).into_iter().flatten().flat_map(|spelling| &spelling.tags);
    // An import that is made of our own export would stay for good.
    let may_be_our_export = inputs.exports.is_some_and(|exports| tags.any(|tag| exports.may_be_former_tag(tag)));
    if inputs.hold == Hold::Off && !may_be_our_export {
        plan_winner(name, None, inputs, plan);
    }
    plan.fate = inputs.renamed.get(name).map_or(Fate::Absent, |old| Fate::Replaces(old.clone()));
}

fn plan_winner(name: &str, import: Option<&Import>, inputs: Inputs, plan: &mut Plan) {
    let Inputs { list, rules, .. } = inputs;
    // A list that only stands in for the import's datacenter says nothing about where it should lead.
    let earlier = import.and_then(|import| datacenter_of(import, rules, &list.datacenter));
    let stands_in = matches!(&list.datacenter, Datacenter::InsteadOf(wanted) if earlier == Some(wanted));
    if rules.endpoints {
        let datacenter = if stands_in { earlier } else { list.datacenter.remote() };
        return plan_endpoints(
            &ServiceRef { site: Site::of_datacenter(datacenter), name: name.into() },
            import,
            inputs,
            plan,
        );
    }
    plan.fate = Fate::Stays;
    let alias = Shape::alias(target(name, rules, &list.datacenter));
    match import {
        None => plan.steps.push(Step::Create(Shape { installation: rules.record(false), ..alias })),
        Some(_) if stands_in => {}
        Some(import) => plan_alias(import, alias, inputs, plan),
    }
}

/// An import that had endpoints keeps its marks until its slices are gone, so that a restart still looks for them.
pub fn plan_alias(import: &Import, mut alias: Shape, inputs: Inputs, plan: &mut Plan) {
    if import.shape.source.is_some() && *inputs.slices.state(&inputs.service.namespace) == SyncState::Listing {
        plan.verdict = Verdict::Unsynced;
        return;
    }
    if !inputs.knows_slices() || inputs.stored_slices().next().is_some() {
        alias.source.clone_from(&import.shape.source);
    }
    alias.installation = inputs.rules.record(import.shape.installation.is_none());
    if import.shape != alias {
        plan.steps.push(Step::Reshape(import.clone(), alias));
    }
    plan.remove_slices(inputs.stored_slices());
}
