//! Says where the calls of a declared import go: each source for `plan`, and each switch for the log and an Event.

use std::num::NonZeroUsize;

use compact_str::CompactString;

use super::sources::Offer;
use crate::{
    catalog::Reading,
    consul::Site,
    reconcile::STEADY_FOR,
    status::NoticeKind,
    to_k8s::{
        resources::EndpointState,
        translate::{ImportRole, OwnPods},
    },
};

/// One place that calls can go to.
#[derive(Clone, Debug)]
pub struct SourceState {
    /// `None` is the Service's own pods.
    pub site: Option<Site>,
    pub healthy: usize,
    pub total: usize,
    pub is_readable: bool,
    pub part: Part,
}

impl SourceState {
    /// `pods`, `local`, or as in `catalog-sync/import-datacenter`.
    pub fn entry(&self) -> CompactString {
        self.site.as_ref().map_or("pods".into(), |site| site.entry().unwrap_or("local".into()))
    }
}

/// The part that a source plays.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Part {
    Serves,
    /// The slices hold it, for when the Service's own pods fail.
    Waits,
    Unused,
}

/// A planned import, and how it differs from the stored one.
pub struct Serving<'a> {
    pub offers: &'a [Offer<'a>],
    pub chosen: usize,
    pub own_pods: &'a OwnPods,
    pub below: Option<NonZeroUsize>,
    /// The best state among the endpoints: now, and once the plan is written.
    pub before: Option<EndpointState>,
    pub after: Option<EndpointState>,
}

impl Serving<'_> {
    pub fn sources(&self) -> Vec<SourceState> {
        let OwnPods { role, ready, total, .. } = *self.own_pods;
        let part = if ready > 0 { Part::Serves } else { Part::Unused };
        let pods = SourceState { site: None, healthy: ready, total, is_readable: true, part };
        let imported = self.offers.iter().enumerate().map(|(place, offer)| SourceState {
            site: Some(offer.site.clone()),
            healthy: offer.endpoints.iter().filter(|state| state.is_healthy()).count(),
            total: offer.endpoints.len(),
            is_readable: offer.reading == Reading::Current,
            part: match self.after {
                Some(EndpointState::Ready) if place == self.chosen => Part::Serves,
                Some(EndpointState::Waiting) if place == self.chosen => Part::Waits,
                _ => Part::Unused,
            },
        });
        (role != ImportRole::Alone).then_some(pods).into_iter().chain(imported).collect()
    }

    /// One for the whole plan, with what has happened and why.
    pub fn switch(&self) -> Option<(NoticeKind, String)> {
        match (self.of_pods(), self.of_sources()) {
            (Some((kind, first)), Some((_, second))) => Some((kind, format!("{first}; {second}"))),
            (of_pods, of_sources) => of_pods.or(of_sources),
        }
    }

    fn of_pods(&self) -> Option<(NoticeKind, String)> {
        let (site, ready) = (self.offers[self.chosen].site, self.own_pods.ready);
        let needed = self.below.map_or(1, NonZeroUsize::get);
        let count = format!("{ready} of its own pods {} ready", if ready == 1 { "is" } else { "are" });
        match (self.before?, self.after?) {
            _ if self.own_pods.role == ImportRole::Alone => None,
            (EndpointState::Waiting, EndpointState::Ready) if ready < needed => Some((
                NoticeKind::ImportFailedOver,
                format!("calls now go to {site}, since {count}, fewer than {needed}"),
            )),
            (EndpointState::Ready, EndpointState::Waiting) if ready >= needed => {
                Some((NoticeKind::ImportFailedBack, format!("calls no longer go to {site}, since {count}")))
            }
            _ => None,
        }
    }

    fn of_sources(&self) -> Option<(NoticeKind, String)> {
        let stored = self.offers.iter().position(|offer| offer.is_stored).filter(|stored| *stored != self.chosen)?;
        let (from, to) = (&self.offers[stored], &self.offers[self.chosen]);
        let kind = if self.chosen < stored && to.best().is_healthy() {
            NoticeKind::ImportFailedBack
        } else {
            NoticeKind::ImportFailedOver
        };
        let reason = match &from.reading {
            _ if !to.best().is_healthy() => "no source has a ready instance".into(),
            Reading::Failing(why) | Reading::Unpeered(why) => format!("{} can't be read: {}", from.site, why.cause),
            _ if from.best() < to.best() => format!("{} has no ready instance", from.site),
            _ => format!("it is preferred to {}, and has been ready for {STEADY_FOR:?}", from.site),
        };
        Some((kind, format!("its import now comes from {}, since {reason}", to.site)))
    }
}
