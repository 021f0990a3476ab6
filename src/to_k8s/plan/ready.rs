//! Says whether a declared import can be called once its plan is written, and if not, why.

use super::{
    model::{Inputs, Plan},
    sources::Offer,
};
use crate::{
    catalog::Reading,
    consul::ImportedInstance,
    display,
    object_key::ObjectKey,
    status::{Diagnosis, Reason},
    to_k8s::{
        resources::{EndpointState, Ready, ReadyReason, Request, Stores},
        translate::OwnPods,
    },
};

/// What becomes of the condition `catalog-sync/Ready`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum WantedReady {
    /// Nothing new is known, or it is not ours to say.
    #[default]
    AsItIs,
    Is(Ready),
    Gone,
}

impl WantedReady {
    /// For a plan whose slices Kubernetes refuses. Endpoints that were never written serve nobody.
    pub fn despite(self, refusal: &Diagnosis, service: &ObjectKey, stores: &Stores) -> Self {
        let mut stored = stores.slices.of_service(service).flat_map(|(_, slice)| slice.endpoints());
        let has_ready = stored.any(|(_, state)| state == EndpointState::Ready)
            || stores.other_slices.of_service(service).any(|(_, slice)| slice.has_ready);
        match self {
            Self::Is(ready) if ready == Ready::TRUE && !has_ready => {
                Self::Is(Ready::new(ReadyReason::WriteRefused, &refusal.to_string()))
            }
            other => other,
        }
    }
}

fn has_ready_endpoint(plan: &Plan, inputs: Inputs) -> bool {
    if plan.steps.is_empty() {
        return inputs.stored_state() == Some(EndpointState::Ready);
    }
    plan.endpoints_after(inputs.service, inputs.slices).values().any(|(_, state)| *state == EndpointState::Ready)
}

fn sentence(plan: &Plan, reasons: &[Reason]) -> Option<String> {
    let problem = plan.conditions.iter().rev().find(|problem| reasons.contains(&problem.reason));
    problem.map(|problem| problem.diagnosis.to_string())
}

/// For annotations that make no sense. What they have left behind may still serve.
pub fn despite_mistake(why: &Diagnosis, has_ready_pod: bool, plan: &Plan, inputs: Inputs) -> WantedReady {
    match has_ready_pod || has_ready_endpoint(plan, inputs) {
        _ if !inputs.knows_slices() => WantedReady::AsItIs,
        true => WantedReady::Is(Ready::TRUE),
        false => WantedReady::Is(Ready::new(ReadyReason::InvalidDeclaration, &why.to_string())),
    }
}

/// `chosen` is the one of the `offers` that the slices hold.
pub fn of_sources(
    request: &Request,
    (offers, chosen): (&[Offer], &Offer),
    own_pods: &OwnPods,
    plan: &Plan,
    inputs: Inputs,
) -> WantedReady {
    let unreadable = |offer: &Offer| {
        let why = match (&offer.reading, &inputs.health.no_server) {
            (Reading::Failing(why) | Reading::Unpeered(why), _) | (_, Some(why)) => why,
            (Reading::Pending | Reading::Current, None) => return None,
        };
        Some(Ready::new(ReadyReason::SourceUnreadable, &format!("{} can't be read: {why}", offer.service)))
    };
    let hidden = |offer: &Offer| {
        let is_hidden = offer.health.as_ref().is_some_and(|health| health.coverage.is_partial());
        let why = || format!("ACLs hide instances of {}, and none that is in sight passes", offer.service);
        is_hidden.then(|| Ready::new(ReadyReason::SourceUnreadable, &why()))
    };
    let passes = |one: &ImportedInstance| request.filter.includes(one) && one.is_ready(false);
    let is_seen_to_pass = chosen.health.iter().flat_map(|health| &health.members).any(passes);
    let doubt = unreadable(chosen).or_else(|| hidden(chosen).filter(|_| !is_seen_to_pass));
    WantedReady::Is(match doubt {
        _ if own_pods.ready > 0 => Ready::TRUE,
        Some(doubt) => doubt,
        None if chosen.reading == Reading::Pending => return WantedReady::AsItIs,
        None if has_ready_endpoint(plan, inputs) => Ready::TRUE,
        None if offers.iter().any(|offer| offer.reading == Reading::Pending) || awaits_lookup(chosen, inputs) => {
            return WantedReady::AsItIs;
        }
        None => why_not(request, offers, own_pods, plan),
    })
}

fn awaits_lookup(offer: &Offer, inputs: Inputs) -> bool {
    let (locator, members) = (inputs.locator(), offer.health.iter().flat_map(|health| &health.members));
    let hosts = members.flat_map(|one| locator.places(one)).filter_map(|place| place.ok()?.host);
    hosts.into_iter().any(|host| !inputs.health.hosts.contains_key(&host))
}

/// It has no count, so that it stays the same while instances come and go.
fn why_not(request: &Request, offers: &[Offer], own_pods: &OwnPods, plan: &Plan) -> Ready {
    let (mut failing, mut any_passes) = (None, false);
    for (offer, health) in offers.iter().filter_map(|offer| Some((offer, offer.health.as_ref()?))) {
        for one in health.members.iter().filter(|one| request.filter.includes(one)) {
            if one.is_ready(health.only_passing || request.filter.only_passing) {
                any_passes |= offer.reading == Reading::Current;
            } else {
                failing.get_or_insert((offer.service, one));
            }
        }
    }
    let problem = || sentence(plan, &[Reason::Invalid, Reason::Refused, Reason::Degraded, Reason::Unknown]);
    let (reason, why) = match failing {
        _ if any_passes => {
            (ReadyReason::NoUsableInstance, problem().unwrap_or("each instance that passes is left out".into()))
        }
        Some((service, one)) => {
            let [id, node] = [&one.id, &one.node].map(|text| display::excerpt(text, 100));
            let cause = match &one.failing_check {
                Some(check) => format!("the check `{check}` is {}", <&str>::from(one.status)),
                None => "the weight is 0".into(),
            };
            (ReadyReason::ChecksFailing, format!("no instance of {service} passes: for {id} on node {node}, {cause}"))
        }
        None => (ReadyReason::NoInstances, problem().unwrap_or(format!("{} has no other instance", request.name))),
    };
    Ready::new(reason, &if own_pods.total > 0 { format!("none of its own pods is ready, and {why}") } else { why })
}
