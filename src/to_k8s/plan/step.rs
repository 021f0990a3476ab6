//! One write to Kubernetes, and how to describe it.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::{CompactString, format_compact};

use crate::{
    display,
    object_key::ObjectKey,
    status::{Action, Change, Field, Side},
    to_k8s::resources::{Content, EndpointState, Import, PORT_NAME, Shape, Slice},
};

const SHOWN_ADDRESSES: usize = 5;

/// For one Service, or for one of its slices.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Create(Shape),
    Reshape(Import, Shape),
    Remove(Import),
    CreateSlice(CompactString, Content),
    UpdateSlice(Box<Slice>, Content),
    RemoveSlice(Slice),
}

impl Step {
    pub fn action(&self) -> Action {
        match self {
            Self::Create(_) | Self::CreateSlice(..) => Action::Create,
            Self::Reshape(..) | Self::UpdateSlice(..) => Action::Update,
            Self::Remove(_) | Self::RemoveSlice(_) => Action::Remove,
        }
    }

    /// `None` for a step on the Service itself.
    pub fn slice(&self) -> Option<&CompactString> {
        match self {
            Self::Create(_) | Self::Reshape(..) | Self::Remove(_) => None,
            Self::CreateSlice(name, _) => Some(name),
            Self::UpdateSlice(slice, _) => Some(&slice.name),
            Self::RemoveSlice(slice) => Some(&slice.name),
        }
    }

    /// The version of the object that it was planned against.
    pub fn version(&self) -> Option<&CompactString> {
        match self {
            Self::Create(_) | Self::CreateSlice(..) => None,
            Self::Reshape(import, _) | Self::Remove(import) => Some(&import.version),
            Self::UpdateSlice(slice, _) => Some(&slice.version),
            Self::RemoveSlice(slice) => Some(&slice.version),
        }
    }

    pub fn change(&self, service: &ObjectKey) -> Change {
        let (detail, fields) = match self {
            Self::Create(shape) => (describe_service(shape), Vec::new()),
            Self::Reshape(import, shape) => {
                (describe_service(shape), differing(&of_service(&import.shape), &of_service(shape)))
            }
            Self::Remove(import) => (describe_service(&import.shape), Vec::new()),
            Self::CreateSlice(_, content) => {
                (describe_slice(None, Some(content)), differing(&of_slice(None), &of_slice(Some(content))))
            }
            Self::UpdateSlice(slice, content) => {
                let (before, after) = (slice.content.as_ref(), Some(content));
                (describe_slice(before, after), differing(&of_slice(before), &of_slice(after)))
            }
            Self::RemoveSlice(slice) => (describe_slice(slice.content.as_ref(), None), Vec::new()),
        };
        let id = format_compact!("{}/{}", service.namespace, self.slice().unwrap_or(&service.name));
        Change { side: Side::Kubernetes, action: self.action(), name: service.name.clone(), id, detail, fields }
    }
}

fn describe_service(shape: &Shape) -> String {
    match (&shape.external_name, shape.ports.get(PORT_NAME)) {
        (Some(target), _) => format!("-> {target}"),
        (None, Some(port)) => format!("headless, port {port}"),
        (None, None) => "headless".into(),
    }
}

fn describe_slice(before: Option<&Content>, after: Option<&Content>) -> String {
    let addresses = after.or(before).map_or(&[][..], |content| &content.addresses);
    let [ready, waiting] = [EndpointState::Ready, EndpointState::Waiting]
        .map(|wanted| addresses.iter().filter(|(_, state)| *state == wanted).count());
    let waiting = if waiting > 0 { format!(", {waiting} waiting") } else { String::new() };
    let endpoints = display::count(addresses.len(), "endpoint");
    format!("EndpointSlice, {ready} of {endpoints} ready{waiting}{}", what_changed(before, after))
}

/// Such as `; came: 10.0.0.3:80; now unready: 10.0.0.1:80`.
fn what_changed(before: Option<&Content>, after: Option<&Content>) -> String {
    let [before, after] =
        [before, after].map(|content| content.into_iter().flat_map(Content::endpoints).collect::<BTreeMap<_, _>>());
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for (endpoint, state) in &after {
        let kind = match (before.get(endpoint), state) {
            (Some(was), _) if was == state => continue,
            (None, EndpointState::Ready) => "came".into(),
            (None, _) => format_compact!("came {state}"),
            (Some(_), _) => format_compact!("now {state}"),
        };
        by_kind.entry(kind).or_default().push(endpoint);
    }
    for endpoint in before.keys().filter(|endpoint| !after.contains_key(endpoint)) {
        by_kind.entry("went".into()).or_default().push(endpoint);
    }
    by_kind
        .iter()
        .flat_map(|(kind, all)| ["; ".into(), format!("{kind}: {}", display::some_of(all, SHOWN_ADDRESSES))])
        .collect::<Vec<String>>()
        .concat()
}

type Values = BTreeMap<String, String>;

fn of_service(shape: &Shape) -> Values {
    let values = [
        ("externalName", shape.external_name.clone()),
        ("tags", (!shape.tags.is_empty()).then(|| Vec::from_iter(shape.tags.clone()).join(", "))),
        ("installation", shape.installation.as_ref().map(ToString::to_string)),
        ("source", shape.source.as_ref().map(ToString::to_string)),
    ];
    let port = |(name, number): (&CompactString, &u16)| {
        (if name == PORT_NAME { "port".into() } else { format!("port {name}") }, number.to_string())
    };
    let values = values.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
    values.chain(shape.ports.iter().map(port)).collect()
}

fn of_slice(content: Option<&Content>) -> Values {
    let Some(content) = content else { return Values::new() };
    let endpoints = content.endpoints().map(|(at, state)| (at.to_string(), state.to_string()));
    let ports =
        content.ports.iter().map(|port| (format!("port {}", port.name), format!("{}/{}", port.number, port.protocol)));
    let installation = content.owner.installation.as_ref().map(|one| ("installation".into(), one.to_string()));
    let site = content.owner.source.as_ref().and_then(|source| source.service.site.entry());
    endpoints.chain(ports).chain(installation).chain(site.map(|site| ("source".into(), site.into()))).collect()
}

fn differing(from: &Values, to: &Values) -> Vec<Field> {
    let names: BTreeSet<_> = from.keys().chain(to.keys()).filter(|name| from.get(*name) != to.get(*name)).collect();
    let field = |name: &String| Field { name: name.clone(), from: from.get(name).cloned(), to: to.get(name).cloned() };
    names.into_iter().map(field).collect()
}
