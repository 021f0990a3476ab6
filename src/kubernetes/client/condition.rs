//! Writes one condition of an object's status.

use kube::{
    Client, Resource,
    api::{Patch, PatchParams},
    core::Request,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{CALL_LIMIT, within};
use crate::object_key::ObjectKey;

/// `preconditions` is metadata that has to match. A plain merge patch would replace the conditions of others.
pub async fn patch_condition<K: Resource<DynamicType = ()>>(
    client: &Client,
    key: &ObjectKey,
    preconditions: Value,
    condition: Value,
) -> kube::Result<()> {
    let patch = Patch::Strategic(json!({"metadata": preconditions, "status": {"conditions": [condition]}}));
    let objects = Request::new(K::url_path(&(), Some(&key.namespace)));
    let request = objects.patch_subresource("status", &key.name, &PatchParams::default(), &patch);
    within(CALL_LIMIT, client.request::<IgnoredAny>(request.map_err(kube::Error::BuildRequest)?)).await.map(drop)
}
