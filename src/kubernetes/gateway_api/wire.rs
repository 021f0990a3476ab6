//! What the manifests of all kinds and versions share.

use compact_str::CompactString;
use kube::core::ObjectMeta;
use serde::Deserialize;

use crate::object_key::ObjectKey;

pub const GROUP: &str = "gateway.networking.k8s.io";

#[derive(Deserialize)]
pub struct Manifest<Spec, Status> {
    pub metadata: ObjectMeta,
    pub spec: Option<Spec>,
    pub status: Option<Status>,
}

/// To a parent, a backend or a kind. What is left out has a default that depends on which.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Reference {
    group: Option<CompactString>,
    kind: Option<CompactString>,
    pub namespace: Option<CompactString>,
    pub name: Option<CompactString>,
    pub section_name: Option<CompactString>,
    pub port: Option<i32>,
    pub weight: Option<i32>,
}

/// The conditions of an object, of a listener, or of a route's parent.
#[derive(Default, Deserialize)]
pub struct Conditions(Vec<Condition>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: CompactString,
    status: CompactString,
}

impl Conditions {
    /// `None` if there is no condition of this type. `Unknown` is not true.
    pub fn is_true(&self, kind: &str) -> Option<bool> {
        self.0.iter().find(|condition| condition.r#type == kind).map(|condition| condition.status == "True")
    }
}

impl Reference {
    /// For where this group and kind are the defaults, or nothing may be left out.
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group.as_ref().is_none_or(|own| own == group) && self.kind.as_ref().is_none_or(|own| own == kind)
    }

    /// The key of what it names, if that is of this group and kind.
    pub fn key(&self, group: &str, kind: &str, own_namespace: &str) -> Option<ObjectKey> {
        let name = self.name.as_ref().filter(|_| self.is(group, kind))?;
        Some(ObjectKey::new(self.namespace.as_deref().unwrap_or(own_namespace), name))
    }
}
