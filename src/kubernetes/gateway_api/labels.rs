//! A Namespace, as the labels by which a listener may choose it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Namespace;

use crate::kubernetes::{informer::Stored, resources::Decoded};

#[derive(Debug, PartialEq)]
pub struct Labels(pub BTreeMap<String, String>);

impl Labels {
    pub(super) fn new(decoded: Decoded<Namespace>) -> Self {
        Self(decoded.map_or_else(|failure| failure.0, |namespace| namespace.metadata).labels.unwrap_or_default())
    }
}

impl Stored for Labels {}
