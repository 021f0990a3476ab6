//! An `EndpointSlice`, as the pods of its Service.

use std::{collections::BTreeMap, sync::Arc};

use compact_str::CompactString;
use k8s_openapi::api::discovery::v1 as discovery;

use super::decoded::{Decoded, all_compact, compact};
use crate::{
    kubernetes::{
        informer::{Concerns, Stored},
        marks::{MANAGED_SLICE, SERVICE_NAME},
    },
    packed_texts::PackedTexts,
};

/// One address of one endpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub address: CompactString,
    pub ready: bool,
    has_target: bool,
    /// In the order of `Text`.
    texts: PackedTexts,
}

/// The places in `Pod::texts`.
#[derive(Clone, Copy)]
enum Text {
    TargetKind,
    TargetName,
    HostName,
    Node,
    Zone,
}

impl Pod {
    fn text(&self, place: Text) -> Option<&str> {
        self.texts.iter().nth(place as usize).filter(|text| !text.is_empty())
    }

    /// The kind and the name of what it refers to.
    pub fn target(&self) -> Option<(&str, &str)> {
        let text = |place| self.text(place).unwrap_or_default();
        self.has_target.then(|| (text(Text::TargetKind), text(Text::TargetName)))
    }

    /// Its host name, or else its target's name.
    pub fn name(&self) -> Option<&str> {
        self.text(Text::HostName).or_else(|| self.text(Text::TargetName))
    }

    pub fn node(&self) -> Option<&str> {
        self.text(Text::Node)
    }

    pub fn zone(&self) -> Option<&str> {
        self.text(Text::Zone)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub service: Option<CompactString>,
    /// Names and numbers. A port without a number stands for all ports, which Consul can't express.
    pub ports: Box<[(CompactString, Option<i32>)]>,
    pub pods: Result<Arc<[Pod]>, String>,
}

impl Slice {
    pub fn new(decoded: Decoded<discovery::EndpointSlice>) -> Self {
        let (meta, ports, pods): (_, _, Result<Arc<[_]>, _>) = match decoded {
            Ok(slice) => (slice.metadata, slice.ports, Ok(slice.endpoints.into_iter().flat_map(pods).collect())),
            Err(failure) => (failure.0, None, Err(failure.1)),
        };
        // An import's slices outlast its annotation by a moment, and must not be exported meanwhile.
        let is_import = |labels: &BTreeMap<_, _>| labels.get(MANAGED_SLICE.0).is_some_and(|by| by == MANAGED_SLICE.1);
        let labels = meta.labels.filter(|labels| !is_import(labels));
        let pods = if labels.is_some() { pods } else { Ok(Arc::default()) };
        Self {
            service: compact(labels.and_then(|mut labels| labels.remove(SERVICE_NAME))),
            ports: ports
                .into_iter()
                .flatten()
                .map(|port| (compact(port.name).unwrap_or_default(), port.port))
                .collect(),
            pods,
        }
    }

    /// The number that its pods have for the Service's port of this name.
    pub fn port(&self, name: &str) -> Option<i32> {
        self.ports.iter().find(|(own, _)| own == name)?.1
    }
}

fn pods(endpoint: discovery::Endpoint) -> impl Iterator<Item = Pod> {
    let (kind, name) = endpoint.target_ref.as_ref().map(|target| (&target.kind, &target.name)).unzip();
    let texts = [kind, name, Some(&endpoint.hostname), Some(&endpoint.node_name), Some(&endpoint.zone)];
    let pod = Pod {
        address: CompactString::default(),
        ready: endpoint.conditions.and_then(|conditions| conditions.ready).unwrap_or(true),
        has_target: kind.is_some(),
        texts: PackedTexts::new(texts.map(|text| text.and_then(Option::as_deref).unwrap_or_default())),
    };
    all_compact(endpoint.addresses).into_iter().map(move |address| Pod { address, ..pod.clone() })
}

impl Stored for Slice {
    fn concerns(&self) -> Concerns<'_> {
        Concerns::Services(self.service.as_deref().into_iter().collect())
    }
}
