//! A Gateway, as its addresses and its listeners.

use compact_str::CompactString;
use serde::Deserialize;

use super::{
    listener::{Listener, ListenerSpec, ListenerStatus, Namespaces},
    wire::{Conditions, Manifest},
};
use crate::kubernetes::{informer::Stored, resources::Decoded};

#[derive(Debug, PartialEq)]
pub struct Gateway {
    pub listeners: Vec<Listener>,
    pub addresses: Vec<CompactString>,
    /// Where its `ListenerSets` may be.
    pub listener_sets: Namespaces,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    listeners: Vec<ListenerSpec>,
    allowed_listeners: AllowedListeners,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AllowedListeners {
    namespaces: Namespaces,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    addresses: Vec<Address>,
    conditions: Conditions,
    listeners: Vec<ListenerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: Option<CompactString>,
    value: CompactString,
}

impl Gateway {
    pub(super) fn new(decoded: Decoded<Manifest<Spec, Status>>) -> Result<Self, String> {
        let Manifest { spec, status, .. } = decoded.map_err(|failure| failure.1)?;
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        // Other types are names that only the implementation understands.
        let is_usable = |address: &Address| {
            matches!(address.r#type.as_deref(), None | Some("IPAddress" | "Hostname")) && !address.value.is_empty()
        };
        let mut listener_sets = spec.allowed_listeners.namespaces;
        // Unlike routes, they are allowed nowhere by default.
        listener_sets.from.get_or_insert_with(|| "None".into());
        Ok(Self {
            listeners: Listener::all(spec.listeners, &status.listeners, &status.conditions),
            addresses: status.addresses.into_iter().filter(is_usable).map(|address| address.value).collect(),
            listener_sets,
        })
    }
}

impl Stored for Result<Gateway, String> {}
