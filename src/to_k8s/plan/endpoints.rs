//! The plan for an import with `-import-endpoints`.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;

use super::{
    loss::{Following, follow_endpoints},
    model::{Inputs, Plan},
    slices::{Wanted, plan_slices, report_doubt},
    step::Step,
};
use crate::{
    consul::{ImportedInstance, ServiceRef},
    kubernetes::{is_dns_name, is_label_name},
    status::{Diagnosis, Reason, Subject},
    to_k8s::{
        resources::{Filter, Import, Owner, PORT_NAME, Shape},
        translate::{Choice, MAX_NAMED_PORTS, OwnPods, PortRule, Translation, target},
    },
};

const MAX_TAG_LABELS: usize = 32;

pub fn plan_endpoints(source: &ServiceRef, import: Option<&Import>, inputs: Inputs, plan: &mut Plan) {
    let (rules, subject) = (inputs.rules, Subject::Import(inputs.service.clone()));
    let Following::Instances { health, spared } = follow_endpoints(source, &subject, inputs, plan) else { return };
    let (locator, ranges, own_pods) = (inputs.locator(), &rules.ranges, &OwnPods::none());
    let choice = Choice { filter: Filter::NONE, ports: PortRule::Automatic, locator, ranges, own_pods, spared };
    let is_terminating = import.is_some_and(|import| import.terminating);
    let (translation, current) = (choice.translate(health), import.map(|import| &import.shape));
    report_doubt(source, health, health.members.is_empty(), &subject, plan);

    // Only the sight of every instance decides between the two types, unless an alias's host is seen to fail.
    let is_decisive = !health.coverage.is_partial() && !health.members.is_empty();
    let external_name = match current.map(|shape| &shape.external_name) {
        _ if is_decisive => external_name(source, &translation, current, inputs),
        Some(Some(alias)) if translation.hosts.get(alias.as_str()).is_none_or(|host| host.is_ready) => return,
        None if translation.endpoints.is_empty() => return,
        Some(_) | None => None,
    };
    // The callers of an alias resolve its host themselves.
    let is_resolved_by_callers = external_name.is_some() && translation.hosts.len() == 1;
    let diagnoses = translation.diagnoses(&choice.locator);
    plan.report_all(&subject, diagnoses.filter(|(reason, _)| *reason == Reason::Invalid || !is_resolved_by_callers));
    let nothing = Shape::default();
    let stored = current.unwrap_or(&nothing);
    let (tags, has_more_tags) = tag_labels(&health.members, &stored.tags, is_decisive);
    if has_more_tags {
        let cause = format!("only {MAX_TAG_LABELS} of its instances' tags are labels");
        plan.report(&subject, Reason::Degraded, Diagnosis::new(cause).with_fix("register fewer"));
    }
    let installation = rules.record(current.is_some_and(|shape| shape.installation.is_none()));
    let shape = Shape {
        external_name,
        ports: service_ports(&translation, &stored.ports, is_decisive),
        tags,
        source: Some(source.clone()),
        installation: installation.clone(),
    };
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
    let wanted = Wanted { translation, owner, is_terminating, is_switch: false, health, choice: &choice };
    plan_slices(wanted, &subject, inputs, plan);
    // A slice needs its Service's UID. But an alias turns headless only once it has slices, so it always resolves.
    let place = if import.is_none() { 0 } else { plan.steps.len() };
    plan.steps.splice(place..place, on_service);
}

/// The target, if the import is to be an alias. A host name could lead past the ranges at any time, so not with those.
fn external_name(
    source: &ServiceRef,
    translation: &Translation,
    current: Option<&Shape>,
    inputs: Inputs,
) -> Option<String> {
    let (hosts, has_ranges) = (&translation.hosts, inputs.rules.ranges.are_set());
    if let Some((name, host)) = hosts.first_key_value()
        && hosts.len() == 1
        && host.is_ready
        && !(host.is_refused || translation.has_plain_address || has_ranges)
        && is_dns_name(name)
    {
        return Some(name.to_string());
    }
    // An alias that still leads to a ready instance is better than no endpoint, while we have yet to resolve one.
    let alias = current?.external_name.as_ref()?;
    let awaits_answer =
        |name| inputs.health.hosts.get(name).is_none_or(|known| known.addresses.is_empty() && !has_ranges);
    let is_waiting = translation.endpoints.values().all(|target| !target.state.is_healthy())
        && hosts.iter().any(|(name, host)| host.is_ready && awaits_answer(name));
    let is_live = match hosts.get(alias.as_str()) {
        Some(host) => host.is_ready && !host.is_refused,
        None => *alias == target(&source.name, inputs.rules, &inputs.list.datacenter),
    };
    (is_waiting && is_live).then(|| alias.clone())
}

/// Each name has its commonest number. An Ingress may name that, so it stays for as long as any instance has it.
fn service_ports(
    translation: &Translation,
    stored: &BTreeMap<CompactString, u16>,
    is_decisive: bool,
) -> BTreeMap<CompactString, u16> {
    let mut ports = if is_decisive && !translation.ports.is_empty() { BTreeMap::new() } else { stored.clone() };
    let mut named: Vec<_> = translation.ports.iter().collect();
    named.sort_by_key(|(name, _)| (*name != PORT_NAME, !stored.contains_key(*name)));
    for (name, counts) in named {
        let commonest = counts.iter().rev().max_by_key(|(_, count)| **count).map(|(number, _)| number);
        let number = stored.get(name).filter(|number| counts.contains_key(number)).or(commonest);
        // A Service can't have a number twice. The slices still have both names, and DNS and Prometheus go by those.
        if let Some(number) = number
            && ports.len() <= MAX_NAMED_PORTS
            && !ports.values().any(|other| other == number)
        {
            ports.entry(name.clone()).or_insert(*number);
        }
    }
    ports
}

/// Those that are labels already come first, since something may select them. Also returns whether any is left out.
fn tag_labels(
    members: &[ImportedInstance],
    stored: &BTreeSet<CompactString>,
    is_decisive: bool,
) -> (BTreeSet<CompactString>, bool) {
    let mut present = BTreeSet::new();
    present.extend(members.iter().flat_map(|member| &*member.tags));
    present.retain(|tag| is_label_name(tag));
    let kept = stored.iter().filter(|tag| !is_decisive || present.contains(tag));
    let all: Vec<_> = kept.chain(present.iter().copied().filter(|tag| !stored.contains(*tag))).collect();
    (all.iter().copied().take(MAX_TAG_LABELS).cloned().collect(), all.len() > MAX_TAG_LABELS)
}
