//! The labels that both directions have to know, so that no import is exported again.

use super::annotation_keys::IMPORT;
use crate::status::Diagnosis;

/// The label that ties a slice to its Service.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// The label of the slices that we write.
pub const MANAGED_SLICE: (&str, &str) = ("endpointslice.kubernetes.io/managed-by", "catalog-sync");

/// For a declared import in this namespace. Whichever direction sees the Service reports it.
pub fn import_not_allowed(namespace: &str) -> Diagnosis {
    Diagnosis::new(format!("it has the annotation {IMPORT}, but imports into {namespace} are not allowed"))
        .with_fix(format!("add -import-into-namespace={namespace} (Helm: syncCatalog.imports.intoNamespaces)"))
}
