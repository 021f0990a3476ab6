//! The plan for a declared import. The Service is its owner's, and only its slices are written.

use std::{collections::BTreeMap, net::IpAddr};

use super::{
    loss::{Following, follow_endpoints},
    model::{Dependency, Inputs, Plan},
    own_pods::own_pods,
    ready::{self, WantedReady},
    serving::Serving,
    slices::{Wanted, plan_slices, report_doubt},
    sources::{Offer, choice, choose},
    step::Step,
};
use crate::{
    catalog::{Coverage, Datacenter, Reading},
    consul::{ImportedInstance, ServiceRef, Site},
    display,
    kubernetes::{
        Liveness,
        annotation_keys::{IMPORT, IMPORT_BELOW, IMPORT_META, IMPORT_TAG},
        marks,
    },
    object_key::ObjectKey,
    reconcile::{Cause, Exported, Fate, Hold},
    status::{Diagnosis, Notice, Reason, Subject},
    to_k8s::{
        resources::{
            Content, Declaration, EndpointState, Family, Manager, Mistake, Owner, Ready, ReadyReason, Request, Slice,
            Source, Undeclared,
        },
        translate::{Choice, OwnPods, PortRule, Translation, has_port},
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
        plan.ready = WantedReady::Is(Ready::new(ReadyReason::InvalidDeclaration, &why));
        plan.report(&subject, Reason::Invalid, Diagnosis::new(why));
        rule
    } else {
        let is_served_by_another = inputs.stored_slices().any(|slice| !slice.is_ours(rules));
        if !is_served_by_another && !rules.export_namespaces.admits(&service.namespace) {
            plan.report(&subject, Reason::Invalid, marks::import_not_allowed(&service.namespace));
        }
        // Otherwise the condition may be that of an installation which serves the namespace, and has no slice to show it.
        if inputs.stored_slices().any(|slice| slice.is_ours(rules))
            || rules.former_namespaces.contains(&service.namespace)
        {
            plan.ready = WantedReady::Gone;
        }
        "-import-into-namespace leaves out its namespace".into()
    };
    if inputs.hold == Hold::On {
        plan.ready = WantedReady::AsItIs;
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
    if !may_write_slices(subject, inputs, plan) {
        return Slices::InUse;
    }
    if !declaration.has_selector && !matches!(declaration.request, Err(Mistake::Unfit(_))) {
        plan.report_all(subject, leftover_slices(inputs).map(|why| (Reason::Invalid, why)));
    }
    match &declaration.request {
        Ok(request) => plan_sources(Declared { declaration, request, subject }, inputs, plan),
        Err(Mistake::Unfit(why)) => {
            plan.report(subject, Reason::Invalid, why.clone());
            plan.fate = Fate::Absent;
            plan.ready = WantedReady::Is(Ready::new(ReadyReason::InvalidDeclaration, &why.to_string()));
            return Slices::Surplus;
        }
        Err(Mistake::Unclear(why)) => {
            plan.report(subject, Reason::Unknown, why.clone().meanwhile("Its endpoints stay, and it gets no new one"));
            follow_recorded_health(declaration, subject, inputs, plan);
            let has_ready_pod = declaration.has_selector
                && inputs.other_slices.of_service(inputs.service).any(|(_, one)| one.has_ready);
            plan.ready = ready::despite_mistake(why, has_ready_pod, plan, inputs);
        }
    }
    Slices::InUse
}

/// Exports report its mistake where they see it.
pub fn plan_undeclared(Undeclared { uid, mistake, .. }: &Undeclared, inputs: Inputs, plan: &mut Plan) {
    let (Inputs { service, rules, .. }, namespace) = (inputs, &inputs.service.namespace);
    if rules.may_have_declarations_in(namespace) {
        plan.ready = WantedReady::Gone;
    }
    if let Some(why) = mistake.as_ref().filter(|_| !rules.export_namespaces.admits(namespace))
        && (rules.into_namespaces.admits(namespace) || *namespace == rules.namespace)
    {
        plan.report(&Subject::Declared(service.clone(), uid.clone()), Reason::Invalid, why.clone());
    }
}

/// A declaration that makes sense.
#[derive(Clone, Copy)]
struct Declared<'a> {
    declaration: &'a Declaration,
    request: &'a Request,
    subject: &'a Subject,
}

fn plan_sources(declared: Declared, inputs: Inputs, plan: &mut Plan) {
    let Declared { declaration, request, subject } = declared;
    // Unlike a plain import, it never falls back to the servers' own datacenter: that would be another service.
    let default = [match &inputs.list.datacenter {
        Datacenter::Own => Site::Own,
        Datacenter::Remote { name, .. } | Datacenter::InsteadOf(name) => Site::Datacenter(name.into()),
    }];
    let sites = if request.sites.is_empty() { &default[..] } else { &request.sites };
    let services: Vec<_> = sites.iter().map(|site| inputs.health.service_at(site, &request.name)).collect();
    plan.dependencies.push(Dependency::ConsulService(request.name.clone()));
    plan.depend_on(&services, subject, inputs);
    if request.below.is_some() && !declaration.has_selector {
        let why = Diagnosis::new(format!("the annotation {IMPORT_BELOW} has no effect without a selector"));
        plan.report(subject, Reason::Invalid, why.with_fix("add one, or remove the annotation"));
    }
    if !inputs.knows_slices() {
        return;
    }
    let Some(own_pods) = &own_pods(declaration, request.below, subject, inputs, plan) else { return };
    let mut offers: Vec<_> =
        sites.iter().zip(&services).map(|(site, service)| Offer::new(site, service, own_pods, inputs)).collect();
    if offers.len() == 1 && !declaration.has_selector {
        plan_offer(declared, &offers, &offers[0], own_pods, inputs, plan);
        plan.ready = ready::of_sources(request, (&offers, &offers[0]), own_pods, plan, inputs);
        return;
    }

    for offer in &mut offers {
        offer.weigh(request, own_pods, inputs);
    }
    let chosen = choose(&offers, inputs, &mut plan.timers);
    plan_offer(declared, &offers, &offers[chosen], own_pods, inputs, plan);
    plan.ready = ready::of_sources(request, (&offers, &offers[chosen]), own_pods, plan, inputs);
    let after = plan.endpoints_after(inputs.service, inputs.slices).into_values().map(|(_, state)| state).max();
    let serving =
        Serving { offers: &offers, chosen, own_pods, below: request.below, before: inputs.stored_state(), after };
    plan.sources = serving.sources();
    let (service, uid) = (inputs.service, &declaration.uid);
    plan.switch =
        serving.switch().map(|(kind, message)| Notice { object: service.clone(), uid: uid.clone(), kind, message });
}

/// Makes the slices hold the `chosen` one of the `offers`.
fn plan_offer(
    declared: Declared,
    offers: &[Offer],
    chosen: &Offer,
    own_pods: &OwnPods,
    inputs: Inputs,
    plan: &mut Plan,
) {
    let Declared { declaration, request, subject } = declared;
    let has_any =
        |offer: &Offer| offer.health.iter().flat_map(|all| &all.members).any(|one| request.filter.includes(one));
    for offer in offers {
        offer.health.iter().for_each(|health| report_doubt(offer.service, health, !has_any(offer), subject, plan));
    }
    let is_unreadable = matches!(chosen.reading, Reading::Failing(_) | Reading::Unpeered(_));
    if is_unreadable && !has_any(chosen) && !chosen.is_stored && inputs.recorded_source().is_some() {
        // Its name may be mistyped, and that must change nothing.
        return follow_recorded_health(declaration, subject, inputs, plan);
    }
    let following = follow_endpoints(chosen.service, subject, inputs, plan);
    let (Following::Instances { spared, .. }, Some(health)) = (following, &chosen.health) else {
        if chosen.reading != Reading::Pending {
            update_states(inputs, plan, |_, _, stored| own_pods.state_after(stored));
        }
        return;
    };
    let choice = Choice { spared, ..choice(request, health, own_pods, inputs) };
    if !offers.iter().any(has_any) {
        plan.report_all(subject, nothing_matches(declared, offers, inputs).map(|why| (Reason::Invalid, why)));
    } else if let PortRule::Declared(ports) = &choice.ports
        && has_any(chosen)
    {
        plan.report_all(subject, ports.unknown_names());
    }
    let translation = choice.translate(health);
    plan.report_all(subject, translation.diagnoses(&choice.locator));
    plan.report_all(subject, wrong_family(request, &translation).map(|why| (Reason::Invalid, why)));
    let service = ServiceRef { site: chosen.site.clone(), name: request.name.clone() };
    let owner = Owner {
        uid: declaration.uid.clone(),
        is_headless: request.is_headless,
        importer: inputs.rules.namespace.as_str().into(),
        installation: inputs.rules.record(false),
        source: Some(Source { service, filter: request.filter.clone(), below: request.below }.into()),
    };
    let is_switch = !chosen.is_stored && offers.iter().any(|offer| offer.is_stored);
    let is_terminating = declaration.terminating;
    plan_slices(
        Wanted { translation, owner, is_terminating, is_switch, health, choice: &choice },
        subject,
        inputs,
        plan,
    );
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

/// For a declaration that can't be followed: each endpoint is ready while it would be under the last one that could.
fn follow_recorded_health(declaration: &Declaration, subject: &Subject, inputs: Inputs, plan: &mut Plan) {
    let Some(source) = inputs.recorded_source() else { return };
    let service = inputs.health.service_at(&source.service.site, &source.service.name);
    plan.dependencies.push(Dependency::ConsulService(service.name.clone()));
    let following = follow_endpoints(&service, subject, inputs, plan);
    let Some(own_pods) = own_pods(declaration, source.below, subject, inputs, plan) else { return };
    let Following::Instances { health, .. } = following else {
        if inputs.knows_slices() && inputs.health.reading(&service) != Reading::Pending {
            update_states(inputs, plan, |_, _, stored| own_pods.state_after(stored));
        }
        return;
    };
    let (locator, mut at) = (inputs.locator(), BTreeMap::<_, Vec<_>>::new());
    for member in &health.members {
        locator.ips(member).for_each(|ip| at.entry(ip).or_default().push(member));
    }
    let state_of = |member: &&ImportedInstance| {
        let is_healthy =
            source.filter.includes(member) && member.is_ready(health.only_passing || source.filter.only_passing);
        own_pods.state_of(member, is_healthy).unwrap_or_default()
    };
    update_states(inputs, plan, |content, ip, stored| {
        let here = at.get(&ip).into_iter().flatten().filter(|member| has_port(member, &content.ports));
        match here.map(state_of).max() {
            Some(state) => state,
            None if health.coverage == Coverage::Whole => EndpointState::Unready,
            None => own_pods.state_after(stored),
        }
    });
}

/// Gives the stored endpoints other states, and neither adds nor removes one.
fn update_states(inputs: Inputs, plan: &mut Plan, state: impl Fn(&Content, IpAddr, EndpointState) -> EndpointState) {
    for (slice, content) in inputs.stored_slices().filter_map(|slice| Some((slice, slice.content.as_ref()?))) {
        let addresses = content.addresses.iter().map(|&(ip, stored)| (ip, state(content, ip, stored))).collect();
        if addresses != content.addresses {
            plan.steps.push(Step::UpdateSlice(slice.clone().into(), Content { addresses, ..content.clone() }));
        }
    }
}

/// For sources of which none has an instance that counts. `None` if that is in doubt, or no mistake.
fn nothing_matches(declared: Declared, offers: &[Offer], inputs: Inputs) -> Option<Diagnosis> {
    let (request, has_selector) = (declared.request, declared.declaration.has_selector);
    let healths: Vec<_> = offers.iter().map(|offer| offer.health.as_deref()).collect::<Option<_>>()?;
    if healths.iter().any(|health| health.coverage != Coverage::Whole) {
        return None;
    }
    let sources = offers.iter().map(|offer| offer.service.to_string()).collect::<Vec<_>>().join(" or ");
    if healths.iter().any(|health| !health.members.is_empty()) {
        let keys = [(IMPORT_TAG, request.filter.tags.len()), (IMPORT_META, request.filter.meta.len())];
        let keys: Vec<_> = keys.into_iter().filter(|(_, entries)| *entries > 0).map(|(key, _)| key).collect();
        let why = Diagnosis::new(format!("no instance of {sources} has {}", request.filter));
        return Some(why.with_fix(format!("check the annotation {}", keys.join(" and "))));
    }
    // After a move to pods, a Service has only its own exports left.
    let is_its_own = |offer: &Offer| {
        let has_instances = inputs.health.known.get(offer.service).is_some_and(|all| !all.members.is_empty());
        has_instances || offer.service.site == Site::Own && inputs.exported(&request.name, None) != Exported::No
    };
    if has_selector && offers.iter().any(is_its_own) {
        return None;
    }
    let at_peers =
        if request.sites.iter().any(|site| site.peer().is_some()) { ", and what the peer exports" } else { "" };
    let why = Diagnosis::new(format!("Consul has no service {sources}"));
    Some(why.with_fix(format!("check the annotation {IMPORT}{at_peers}")))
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
