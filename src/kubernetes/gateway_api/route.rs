//! A route of any kind, as the parents that have accepted it and the Services that it leads to.

use compact_str::CompactString;
use regex_lite::RegexBuilder;
use serde::{Deserialize, de::IgnoredAny};

use super::wire::{Conditions, GROUP, Manifest, Reference};
use crate::{
    kubernetes::{
        informer::{Concerns, Stored},
        resources::Decoded,
    },
    object_key::ObjectKey,
};

/// A pattern that matches all of these is taken to match every path.
const SAMPLE_PATHS: [&str; 4] = ["/", "/a", "/0/", "/Any/deep-path_9/%20~;=@+!$&'(),:*/file.name"];
/// A longer pattern is never that simple, and is not worth compiling.
const MAX_PATTERN_BYTES: usize = 64;
const MAX_COMPILED_BYTES: usize = 16 << 10;

/// In the order in which they are preferred.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::IntoStaticStr, strum::VariantArray,
)]
pub enum RouteKind {
    #[strum(serialize = "HTTPRoute")]
    Http,
    #[strum(serialize = "GRPCRoute")]
    Grpc,
    #[strum(serialize = "TLSRoute")]
    Tls,
    #[strum(serialize = "TCPRoute")]
    Tcp,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum ParentKind {
    Gateway,
    ListenerSet,
}

/// An object with listeners, and which of those a route asks for.
#[derive(Debug, PartialEq)]
pub struct Parent {
    pub kind: ParentKind,
    pub key: ObjectKey,
    pub listener: Option<CompactString>,
    pub port: Option<i32>,
}

#[derive(Debug, PartialEq)]
pub struct Route {
    pub hosts: Vec<CompactString>,
    /// Those that it names, and that have accepted it.
    pub parents: Vec<Parent>,
    /// Each with the Service's port.
    pub backends: Vec<(ObjectKey, Option<i32>)>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    parent_refs: Vec<Reference>,
    hostnames: Vec<CompactString>,
    rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Rule {
    matches: Vec<Match>,
    backend_refs: Vec<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Match {
    path: Path,
    headers: Vec<IgnoredAny>,
    query_params: Vec<IgnoredAny>,
    method: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Path {
    r#type: Option<CompactString>,
    value: Option<CompactString>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    parents: Vec<ParentStatus>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ParentStatus {
    parent_ref: Reference,
    conditions: Conditions,
}

impl Parent {
    fn new(reference: &Reference, namespace: &str) -> Option<Self> {
        let (kind, key) = match reference.key(GROUP, "Gateway", namespace) {
            Some(key) => (ParentKind::Gateway, key),
            None => (ParentKind::ListenerSet, reference.key(GROUP, "ListenerSet", namespace)?),
        };
        Some(Self { kind, key, listener: reference.section_name.clone(), port: reference.port })
    }
}

impl Path {
    /// Whether it is `/`, or a pattern such as `/.*` that matches every path.
    fn is_root(&self) -> bool {
        let Some(value) = self.value.as_deref().filter(|value| *value != "/") else { return true };
        if self.r#type.as_deref() != Some("RegularExpression") || value.len() > MAX_PATTERN_BYTES {
            return false;
        }
        // Envoy matches the whole path. A pattern that does so also matches where a part is enough.
        let whole = RegexBuilder::new(&format!("^(?:{value})$")).size_limit(MAX_COMPILED_BYTES).build();
        whole.is_ok_and(|pattern| SAMPLE_PATHS.iter().all(|path| pattern.is_match(path)))
    }
}

impl Rule {
    /// Whether a plain request for `/` takes it. One for a header, such as a canary's, is not where callers arrive.
    fn serves_root(&self) -> bool {
        let is_root = |Match { path, headers, query_params, method }: &Match| {
            path.is_root() && headers.is_empty() && query_params.is_empty() && method.is_none()
        };
        self.matches.is_empty() || self.matches.iter().any(is_root)
    }
}

impl Route {
    pub(super) fn new(kind: RouteKind, decoded: Decoded<Manifest<Spec, Status>>) -> Result<Self, String> {
        let Manifest { metadata, spec, status } = decoded.map_err(|failure| failure.1)?;
        let (spec, namespace) = (spec.unwrap_or_default(), &metadata.namespace.unwrap_or_default());
        // A status entry can outlast the reference that it answers.
        let named: Vec<_> = spec.parent_refs.iter().filter_map(|parent| Parent::new(parent, namespace)).collect();
        let accepted = |ParentStatus { parent_ref, conditions }| {
            let parent = Parent::new(&parent_ref, namespace)?;
            (conditions.is_true("Accepted")? && named.contains(&parent)).then_some(parent)
        };
        let rules = spec.rules.iter().filter(|rule| kind != RouteKind::Http || rule.serves_root());
        let backends = rules.flat_map(|rule| &rule.backend_refs).filter(|backend| backend.weight != Some(0));
        Ok(Self {
            backends: backends
                .filter_map(|backend| Some((backend.key("", "Service", namespace)?, backend.port)))
                .collect(),
            parents: status.unwrap_or_default().parents.into_iter().filter_map(accepted).collect(),
            hosts: spec.hostnames,
        })
    }
}

impl Stored for Result<Route, String> {
    fn concerns(&self) -> Concerns<'_> {
        match self {
            Ok(route) => Concerns::Backends(route.backends.iter().map(|(service, _)| service).collect()),
            Err(_) => Concerns::AnyService,
        }
    }
}
