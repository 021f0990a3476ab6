//! Which Services are ours, and the marks that make them so.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;
use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{
    declaration::{Declaration, Undeclared},
    ready::StoredReady,
};
use crate::{
    consul::{ServiceRef, Site},
    kubernetes::{
        Decoded, Stored,
        annotation_keys::{INSTALLATION, SOURCE_DATACENTER, SOURCE_NAME, SYNC},
    },
};

pub const PORT_NAME: &str = "default";
const TAG_PREFIX: &str = "tag.catalog-sync/";
const LABEL: (&str, &str) = ("consul", "true");
/// With `-import-endpoints`, and afterwards until the last slice is gone.
const MANAGED: (&str, &str) = ("app.kubernetes.io/managed-by", "catalog-sync");

/// All that we write of a Service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    /// `None` makes it headless.
    pub external_name: Option<String>,
    pub ports: BTreeMap<CompactString, u16>,
    /// Those of its instances' tags that it has as labels.
    pub tags: BTreeSet<CompactString>,
    /// Recorded with `-import-endpoints`, where neither the name nor a target tells it.
    pub source: Option<ServiceRef>,
    pub installation: Option<CompactString>,
}

/// A Service that is still shaped as we write it.
#[derive(Clone, Debug, PartialEq)]
pub struct Import {
    pub shape: Shape,
    pub uid: String,
    pub version: CompactString,
    /// Finalizers hold it, and deleting it again would change nothing.
    pub terminating: bool,
}

/// What holds a Service's name.
#[derive(Clone, Debug, PartialEq)]
pub enum ServiceOwner {
    Ours(Box<Import>),
    /// An import that records another installation.
    Anothers(Box<Import>),
    Declared(Box<Declaration>),
    /// As foreign as the next, but there is something to say or to take back.
    Undeclared(Box<Undeclared>),
    Foreign,
}

impl Stored for ServiceOwner {}

fn has(pairs: Option<&BTreeMap<String, String>>, (key, value): (&str, &str)) -> bool {
    pairs.and_then(|pairs| pairs.get(key)).is_some_and(|found| found == value)
}

impl ServiceOwner {
    pub fn import(&self) -> Option<&Import> {
        if let Self::Ours(import) = self { Some(import) } else { None }
    }

    /// Whether it declares an import beside pods of its own.
    pub fn has_own_pods(&self) -> bool {
        matches!(self, Self::Declared(declaration) if declaration.has_selector)
    }

    /// The UID and our condition, of a Service that may have that.
    pub fn ready(&self) -> Option<(&CompactString, Option<&StoredReady>)> {
        match self {
            Self::Declared(one) => Some((&one.uid, one.ready.as_ref())),
            Self::Undeclared(one) => Some((&one.uid, one.ready.as_ref())),
            Self::Ours(_) | Self::Anothers(_) | Self::Foreign => None,
        }
    }

    pub fn other_installation(&self) -> Option<&CompactString> {
        if let Self::Anothers(import) = self { import.shape.installation.as_ref() } else { None }
    }

    pub fn new(decoded: Decoded<Service>) -> Self {
        let (meta, spec, status) = match decoded {
            Ok(service) => (service.metadata, Ok(service.spec.unwrap_or_default()), service.status),
            Err(failure) => (failure.0, Err(failure.1), None),
        };
        if let Some(declaration) = Declaration::new(&meta, spec.as_ref().map_err(String::as_str), status.as_ref()) {
            return Self::Declared(declaration.into());
        }
        let Some(shape) = spec.ok().and_then(|spec| Shape::read(&meta, spec)) else {
            return Undeclared::new(&meta, status.as_ref()).map_or(Self::Foreign, |one| Self::Undeclared(one.into()));
        };
        Self::Ours(Box::new(Import {
            shape,
            uid: meta.uid.unwrap_or_default(),
            version: meta.resource_version.unwrap_or_default().into(),
            terminating: meta.deletion_timestamp.is_some(),
        }))
    }
}

impl Shape {
    /// An import without `-import-endpoints`.
    pub fn alias(target: String) -> Self {
        Self { external_name: Some(target), ..Self::default() }
    }

    fn read(meta: &ObjectMeta, spec: ServiceSpec) -> Option<Self> {
        let (labels, annotations) = (meta.labels.as_ref(), meta.annotations.as_ref());
        if !has(labels, LABEL) || !has(annotations, (SYNC, "false")) {
            return None;
        }
        let is_alias = spec.type_.as_deref() == Some("ExternalName");
        let external_name = is_alias.then(|| spec.external_name.unwrap_or_default());
        let annotation = |key| annotations?.get(key).map(CompactString::from);
        let installation = annotation(INSTALLATION);
        if !has(labels, MANAGED) {
            return Some(Self { installation, ..Self::alias(external_name?) });
        }
        let is_headless = spec.cluster_ip.as_deref() == Some("None") && spec.selector.is_none_or(|all| all.is_empty());
        // Without its annotation it is repaired as the import of its own name, which `plan` knows by the empty one.
        let site = Site::of_datacenter(annotation(SOURCE_DATACENTER).as_deref());
        let source = ServiceRef { site, name: annotation(SOURCE_NAME).unwrap_or_default() };
        let ports = spec.ports.into_iter().flatten();
        let ports = ports.filter_map(|port| Some((port.name.unwrap_or_default().into(), port.port.try_into().ok()?)));
        let tags = labels.into_iter().flatten().filter(|(_, value)| *value == "true");
        let tags = tags.filter_map(|(key, _)| key.strip_prefix(TAG_PREFIX)).map(Into::into).collect();
        let shape = Self { external_name, ports: ports.collect(), tags, source: Some(source), installation };
        (is_alias || is_headless).then_some(shape)
    }

    /// A merge patch from `earlier` to this, so that what others added stays. Without its nulls, it is a manifest.
    pub fn fields(&self, earlier: Option<&Self>) -> Value {
        let mut fields = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"labels": {LABEL.0: LABEL.1}, "annotations": {SYNC: "false", INSTALLATION: self.installation}},
            "spec": {"externalName": self.external_name},
        });
        if earlier.and_then(|earlier| earlier.source.as_ref()) != self.source.as_ref() {
            let (meta, source) = (&mut fields["metadata"], self.source.as_ref());
            meta["labels"][MANAGED.0] = json!(source.and(Some(MANAGED.1)));
            meta["annotations"][SOURCE_NAME] = json!(source.map(|source| &source.name));
            meta["annotations"][SOURCE_DATACENTER] = json!(source.and_then(|source| source.site.datacenter()));
        }
        for tag in earlier.iter().flat_map(|earlier| &earlier.tags).chain(&self.tags) {
            fields["metadata"]["labels"][format!("{TAG_PREFIX}{tag}")] =
                json!(self.tags.contains(tag).then_some("true"));
        }
        let (spec, is_alias) = (&mut fields["spec"], self.external_name.is_some());
        if earlier.map_or(!self.ports.is_empty(), |earlier| earlier.ports != self.ports) {
            let mut ports: Vec<_> = self.ports.iter().collect();
            ports.sort_by_key(|(name, _)| *name != PORT_NAME);
            let port = |(name, number)| json!({"name": name, "port": number, "targetPort": number});
            spec["ports"] = json!((!ports.is_empty()).then(|| ports.into_iter().map(port).collect::<Value>()));
        }
        if earlier.map(|earlier| earlier.external_name.is_some()) != Some(is_alias) {
            spec["type"] = json!(if is_alias { "ExternalName" } else { "ClusterIP" });
            spec["clusterIP"] = json!((!is_alias).then_some("None"));
            for derived in ["clusterIPs", "ipFamilies", "ipFamilyPolicy"] {
                spec[derived] = Value::Null;
            }
        }
        fields
    }
}
