//! A `ReferenceGrant`, as the routes that it lets lead to Services of its namespace.

use compact_str::CompactString;
use serde::{Deserialize, de::IgnoredAny};
use strum::VariantArray;

use super::{
    route::RouteKind,
    wire::{GROUP, Manifest, Reference},
};
use crate::kubernetes::{informer::Stored, resources::Decoded};

#[derive(Debug, PartialEq)]
pub struct Grant {
    /// Each kind with a namespace.
    routes: Vec<(RouteKind, CompactString)>,
    /// `None` is every Service.
    services: Vec<Option<CompactString>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    from: Vec<Reference>,
    to: Vec<Reference>,
}

impl Grant {
    pub(super) fn new(decoded: Decoded<Manifest<Spec, IgnoredAny>>) -> Result<Self, String> {
        let Spec { from, to } = decoded.map_err(|failure| failure.1)?.spec.unwrap_or_default();
        let route = |from: Reference| {
            Some((*RouteKind::VARIANTS.iter().find(|kind| from.is(GROUP, (*kind).into()))?, from.namespace?))
        };
        let services =
            to.into_iter().filter(|to| to.is("", "Service")).map(|to| to.name.filter(|name| !name.is_empty()));
        Ok(Self { routes: from.into_iter().filter_map(route).collect(), services: services.collect() })
    }

    pub fn allows(&self, kind: RouteKind, from_namespace: &str, service: &str) -> bool {
        self.routes.iter().any(|(own, namespace)| *own == kind && namespace == from_namespace)
            && self.services.iter().any(|name| name.as_ref().is_none_or(|name| name == service))
    }
}

impl Stored for Result<Grant, String> {}
