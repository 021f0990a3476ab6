//! A listener of a Gateway or of a `ListenerSet`: which routes it takes, and whether it serves.

use compact_str::CompactString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

use super::{
    labels::Labels,
    route::RouteKind,
    wire::{Conditions, GROUP, Reference},
};

#[derive(Debug, PartialEq)]
pub struct Listener {
    pub name: CompactString,
    pub port: i32,
    pub is_encrypted: bool,
    pub state: ListenerState,
    host: Option<CompactString>,
    kinds: Vec<RouteKind>,
    pub namespaces: Namespaces,
}

/// What its controller says of a listener. It is shown after the listener's name.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum ListenerState {
    #[strum(serialize = "serves")]
    Serving,
    #[strum(serialize = "is not programmed")]
    NotProgrammed,
    #[strum(serialize = "is conflicted")]
    Conflicted,
}

/// Where routes or `ListenerSets` may come from.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Namespaces {
    pub(super) from: Option<CompactString>,
    selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ListenerSpec {
    name: CompactString,
    hostname: Option<CompactString>,
    port: i32,
    protocol: CompactString,
    allowed_routes: AllowedRoutes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AllowedRoutes {
    namespaces: Namespaces,
    kinds: Vec<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ListenerStatus {
    name: CompactString,
    conditions: Conditions,
}

impl ListenerState {
    fn of(conditions: &Conditions) -> Self {
        if conditions.is_true("Conflicted") == Some(true) {
            Self::Conflicted
        } else if ["Accepted", "Programmed"].iter().any(|kind| conditions.is_true(kind) == Some(false)) {
            Self::NotProgrammed
        } else {
            Self::Serving
        }
    }
}

impl Namespaces {
    /// `None` if that depends on labels that are not known.
    pub fn admit<'a>(&self, is_own_namespace: bool, labels: impl FnOnce() -> Option<&'a Labels>) -> Option<bool> {
        match self.from.as_deref() {
            None | Some("Same") => Some(is_own_namespace),
            Some("Selector") => match self.selector.clone().map(Selector::try_from) {
                Some(Ok(selector)) => Some(selector.matches(&labels()?.0)),
                _ => Some(false),
            },
            Some(other) => Some(other == "All"),
        }
    }
}

/// Unlike in a certificate, a wildcard stands for any number of labels.
fn covers(pattern: &str, host: &str) -> bool {
    pattern == host || pattern.strip_prefix('*').is_some_and(|domain| host.ends_with(domain))
}

impl Listener {
    /// `of_owner` are the conditions of the object that has them. They count where its controller reports on no listener.
    pub(super) fn all(specs: Vec<ListenerSpec>, statuses: &[ListenerStatus], of_owner: &Conditions) -> Vec<Self> {
        let listener = |spec: ListenerSpec| {
            let state = match statuses.iter().find(|status| status.name == spec.name) {
                Some(status) => ListenerState::of(&status.conditions),
                None if statuses.is_empty() => ListenerState::of(of_owner),
                // It has just been added, and the controller has yet to answer.
                None => ListenerState::NotProgrammed,
            };
            Self::new(spec, state)
        };
        specs.into_iter().map(listener).collect()
    }

    fn new(
        ListenerSpec { name, hostname, port, protocol, allowed_routes }: ListenerSpec,
        state: ListenerState,
    ) -> Self {
        let (mut kinds, is_encrypted) = match protocol.as_str() {
            "HTTP" => (vec![RouteKind::Http, RouteKind::Grpc], false),
            "HTTPS" => (vec![RouteKind::Http, RouteKind::Grpc], true),
            "TLS" => (vec![RouteKind::Tls, RouteKind::Tcp], true),
            "TCP" => (vec![RouteKind::Tcp], false),
            _ => (Vec::new(), false),
        };
        let allowed = &allowed_routes.kinds;
        kinds.retain(|kind| allowed.is_empty() || allowed.iter().any(|one| one.is(GROUP, kind.into())));
        let host = hostname.filter(|host| protocol != "TCP" && !host.is_empty());
        Self { name, port, is_encrypted, state, host, kinds, namespaces: allowed_routes.namespaces }
    }

    pub fn takes(&self, kind: RouteKind) -> bool {
        self.kinds.contains(&kind) && self.port > 0
    }

    /// Where it and a route meet: of each pair the more specific host. `None` is any host.
    pub fn hosts<'a>(&'a self, of_route: &'a [CompactString]) -> Vec<Option<&'a str>> {
        let own = self.host.as_deref();
        let meet = |host: &'a CompactString| match own {
            Some(own) if !covers(own, host) => covers(host, own).then_some(Some(own)),
            _ => Some(Some(host.as_str())),
        };
        if of_route.is_empty() { vec![own] } else { of_route.iter().filter_map(meet).collect() }
    }
}
