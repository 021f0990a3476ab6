//! A `ListenerSet`, as the listeners that it adds to a Gateway.

use serde::Deserialize;

use super::{
    listener::{Listener, ListenerSpec, ListenerStatus},
    wire::{Conditions, GROUP, Manifest, Reference},
};
use crate::{
    kubernetes::{informer::Stored, resources::Decoded},
    object_key::ObjectKey,
};

#[derive(Debug, PartialEq)]
pub struct ListenerSet {
    /// `None` until that has accepted it.
    pub gateway: Option<ObjectKey>,
    pub listeners: Vec<Listener>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    parent_ref: Reference,
    listeners: Vec<ListenerSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    conditions: Conditions,
    listeners: Vec<ListenerStatus>,
}

impl ListenerSet {
    pub(super) fn new(decoded: Decoded<Manifest<Spec, Status>>) -> Result<Self, String> {
        let Manifest { metadata, spec, status } = decoded.map_err(|failure| failure.1)?;
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let gateway = match status.conditions.is_true("Accepted") {
            Some(true) => spec.parent_ref.key(GROUP, "Gateway", &metadata.namespace.unwrap_or_default()),
            Some(false) | None => None,
        };
        Ok(Self { gateway, listeners: Listener::all(spec.listeners, &status.listeners, &status.conditions) })
    }
}

impl Stored for Result<ListenerSet, String> {}
