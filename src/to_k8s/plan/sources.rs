//! Chooses which of a declared import's sources its slices hold.
//!
//! The first with a ready instance serves. A source gives way to a working one, and never to nothing:
//!
//! | The source that serves | Gives way |
//! |---|---|
//! | Has no ready instance | At once, also to one that only had one when it was last read |
//! | Has a peering that isn't active | At once, to one that is seen to have a ready instance |
//! | Can't be read, or hides its instances | To such a one, after `UNREADABLE_DELAY` |
//! | Works | To an earlier one that has worked for `STEADY_FOR` |

use std::{borrow::Cow, collections::BTreeSet, time::Duration};

use super::{
    model::Inputs,
    own_pods::without_own_exports,
    timers::{Timer, Timers},
};
use crate::{
    catalog::{Health, Reading},
    consul::{ServiceRef, Site},
    reconcile::STEADY_FOR,
    status::Diagnosis,
    to_k8s::{
        resources::{EndpointState, Family, Request, Slice},
        translate::{Choice, DeclaredPorts, OwnPods, PortRule},
    },
};

const UNREADABLE_DELAY: Duration = Duration::from_secs(10);

/// What one source has for the Service.
pub struct Offer<'a> {
    /// As it was declared. `service` may call it `Site::Own`.
    pub site: &'a Site,
    pub service: &'a ServiceRef,
    pub reading: Reading,
    /// Without the Service's own exports. `None` until it has been read.
    pub health: Option<Cow<'a, Health>>,
    /// The slices hold its endpoints now.
    pub is_stored: bool,
    /// The state of each endpoint that callers could reach, as far as it was last known.
    pub endpoints: Vec<EndpointState>,
}

/// How a declared import makes endpoints of these instances.
pub fn choice<'a>(request: &'a Request, health: &Health, own_pods: &'a OwnPods, inputs: Inputs<'a>) -> Choice<'a> {
    let members = health.members.iter().filter(|member| request.filter.includes(member));
    let in_use: Vec<_> = inputs.stored_contents().flat_map(|content| &*content.ports).collect();
    Choice {
        filter: &request.filter,
        ports: PortRule::Declared(DeclaredPorts::new(&request.ports, members, &in_use)),
        locator: inputs.locator(),
        ranges: &inputs.rules.ranges,
        own_pods,
        spared: BTreeSet::new(),
    }
}

impl<'a> Offer<'a> {
    /// Its `endpoints` are empty until it is weighed.
    pub fn new(site: &'a Site, service: &'a ServiceRef, own_pods: &OwnPods, inputs: Inputs<'a>) -> Self {
        let recorded = inputs.recorded_source().map(|source| &source.service);
        Self {
            site,
            service,
            reading: inputs.health.reading(service),
            health: inputs.health.known.get(service).map(|all| without_own_exports(all, service, own_pods, inputs)),
            is_stored: recorded.is_some_and(|one| inputs.health.service_at(&one.site, &one.name) == *service),
            endpoints: Vec::new(),
        }
    }

    pub fn weigh(&mut self, request: &Request, own_pods: &OwnPods, inputs: Inputs) {
        self.translate(request, own_pods, inputs);
        let is_partial = self.health.as_ref().is_none_or(|health| health.coverage.is_partial());
        if !is_partial || self.best().is_healthy() {
            return;
        }
        if self.reading == Reading::Current {
            self.reading = Reading::Failing(Diagnosis::new("ACLs hide its instances"));
        }
        if self.is_stored {
            let stored = inputs.stored_slices().flat_map(Slice::endpoints);
            self.endpoints = stored.map(|(_, state)| own_pods.state_after(state)).collect();
        } else if let Some(health) = &mut self.health
            && !health.out_of_sight.is_empty()
        {
            let health = health.to_mut();
            health.members = [&*health.members, &*health.out_of_sight].concat().into();
            self.translate(request, own_pods, inputs);
        }
    }

    fn translate(&mut self, request: &Request, own_pods: &OwnPods, inputs: Inputs) {
        let Some(health) = &self.health else { return };
        let translation = choice(request, health, own_pods, inputs).translate(health);
        let refused = inputs.refusals.addresses.get(inputs.service);
        let reachable = translation.endpoints.iter().filter(|(endpoint, _)| {
            (request.families.is_empty() || request.families.contains(&Family::of(endpoint.ip)))
                && refused.is_none_or(|refused| !refused.addresses.contains(&endpoint.ip))
        });
        self.endpoints = reachable.map(|(_, target)| target.state).collect();
        let awaits_lookup =
            translation.hosts.iter().any(|(name, host)| host.is_ready && !inputs.health.hosts.contains_key(name));
        if self.reading == Reading::Current && awaits_lookup && !self.best().is_healthy() {
            self.reading = Reading::Pending;
        }
    }

    pub fn best(&self) -> EndpointState {
        self.endpoints.iter().copied().max().unwrap_or_default()
    }
}

/// The place of the source that the slices are to hold. `offers` are weighed, and in the declared order.
pub fn choose(offers: &[Offer], inputs: Inputs, timers: &mut Timers) -> usize {
    // Waiting endpoints count where no source has better ones.
    let enough = offers.iter().map(Offer::best).max().unwrap_or_default().max(EndpointState::Waiting);
    let had_some = |offer: &Offer| offer.best() >= enough;
    let works = |offer: &Offer| offer.reading == Reading::Current && had_some(offer);
    let mut has_lasted = |timer, length| timers.has_lasted(timer, length, inputs.clock);
    let stored = offers.iter().position(|offer| offer.is_stored);

    if let Some(stored) = stored.filter(|stored| had_some(&offers[*stored])) {
        let mut recovered = Vec::new();
        for (place, offer) in offers[..stored].iter().enumerate() {
            if works(offer) && has_lasted(Timer::Recovered(offer.site.clone()), STEADY_FOR) {
                recovered.push(place);
            }
        }
        let gives_way = match offers[stored].reading {
            Reading::Current | Reading::Pending => false,
            Reading::Failing(_) => has_lasted(Timer::Unreadable(offers[stored].site.clone()), UNREADABLE_DELAY),
            Reading::Unpeered(_) => true,
        };
        if !gives_way {
            return recovered.first().copied().unwrap_or(stored);
        }
    }

    let working = offers.iter().position(works);
    // Replies arrive in any order, and the quickest must not win over a preferred one.
    let mut preferred = offers.iter().enumerate().take(working.unwrap_or(offers.len()));
    let awaited = preferred.find(|(_, offer)| {
        offer.reading == Reading::Pending
            && (working.is_none() || !has_lasted(Timer::Unreadable(offer.site.clone()), UNREADABLE_DELAY))
    });
    if let Some((awaited, _)) = awaited {
        return stored.unwrap_or(awaited);
    }
    // A source that has lost all its instances stays, so that a hold can keep its endpoints.
    let has_lost_all = |stored: &usize| offers[*stored].endpoints.is_empty();
    working
        .or(stored.filter(|stored| had_some(&offers[*stored])))
        .or_else(|| offers.iter().position(had_some))
        .or(stored.filter(has_lost_all))
        .or_else(|| offers.iter().position(|offer| !offer.endpoints.is_empty()))
        .unwrap_or_default()
}
