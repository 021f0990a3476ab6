//! Writes one Service's steps to Kubernetes.

use compact_str::CompactString;
use http::StatusCode;
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::{
    Client, Resource,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    kubernetes::{
        client,
        client::{CALL_LIMIT, within},
    },
    object_key::ObjectKey,
    to_k8s::{plan::Step, resources::Shape, translate::starts_with_digit},
};

/// Updates and deletes fail if the object has changed since it was planned for.
pub struct Writer(pub Client);

/// The steps that were tried, in order.
pub type Outcomes = Vec<(Step, kube::Result<()>)>;

/// All that is read of an answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Written {
    metadata: WrittenMeta,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenMeta {
    uid: CompactString,
}

impl Writer {
    /// Asks in a dry run. An API server that won't say is taken for an older one.
    pub async fn needs_leading_letter(&self, namespace: &str) -> bool {
        let probe = manifest("0-catalog-sync", Shape::alias("consul".into()).fields(None));
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        self.send(collection::<Service>(namespace).create(&dry_run, probe)).await.is_err()
    }

    /// One slice that is refused holds back no other. The Service's own steps need all before them, and all after
    /// them need those.
    pub async fn apply(&self, service: &ObjectKey, steps: Vec<Step>) -> Outcomes {
        let (mut outcomes, mut new_uid) = (Outcomes::new(), None);
        for mut step in steps {
            let is_on_slice = step.slice().is_some();
            if !is_on_slice && outcomes.iter().any(|(_, outcome)| outcome.is_err()) {
                break;
            }
            if let (Step::CreateSlice(_, content) | Step::UpdateSlice(_, content), Some(uid)) = (&mut step, &new_uid) {
                content.owner.uid.clone_from(uid);
            }
            let outcome = self.send(request(service, &step)).await.map(|written| {
                if matches!(step, Step::Create(_)) {
                    new_uid = Some(written.metadata.uid);
                }
            });
            // The garbage collector may have been faster.
            let is_gone = |error: &kube::Error| client::status(error) == Some(StatusCode::NOT_FOUND);
            let outcome = if matches!(step, Step::RemoveSlice(_)) && outcome.as_ref().is_err_and(is_gone) {
                Ok(())
            } else {
                outcome
            };
            let ends_here = outcome.as_ref().is_err_and(|error| !is_on_slice || client::is_overload(error));
            outcomes.push((step, outcome));
            if ends_here {
                break;
            }
        }
        outcomes
    }

    async fn send(&self, request: Result<http::Request<Vec<u8>>, kube::core::request::Error>) -> kube::Result<Written> {
        within(CALL_LIMIT, self.0.request(request.map_err(kube::Error::BuildRequest)?)).await
    }
}

fn collection<K: Resource<DynamicType = ()>>(namespace: &str) -> Request {
    Request::new(K::url_path(&(), Some(namespace)))
}

fn request(service: &ObjectKey, step: &Step) -> Result<http::Request<Vec<u8>>, kube::core::request::Error> {
    let (objects, name) = match step.slice() {
        Some(slice) => (collection::<EndpointSlice>(&service.namespace), slice),
        None => (collection::<Service>(&service.namespace), &service.name),
    };
    let create = |fields| objects.create(&PostParams::default(), manifest(name, fields));
    let patch = |mut fields: Value| {
        fields["metadata"]["resourceVersion"] = json!(step.version());
        objects.patch(name, &PatchParams::default(), &Patch::Merge(fields))
    };
    let delete = |uid: &str| {
        let unchanged =
            Preconditions { uid: Some(uid.into()), resource_version: step.version().map(ToString::to_string) };
        objects.delete(name, &DeleteParams::default().preconditions(unchanged))
    };
    match step {
        Step::Create(shape) => create(shape.fields(None)),
        Step::Reshape(import, shape) => patch(shape.fields(Some(&import.shape))),
        Step::Remove(import) => delete(&import.uid),
        Step::CreateSlice(_, content) => create(content.fields(&service.name)),
        Step::UpdateSlice(_, content) => patch(content.fields(&service.name)),
        Step::RemoveSlice(slice) => delete(&slice.uid),
    }
}

/// In a new object, a label that is null would be an empty one.
fn manifest(name: &str, mut fields: Value) -> Vec<u8> {
    fn drop_nulls(value: &mut Value) {
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
    }
    drop_nulls(&mut fields);
    fields["metadata"]["name"] = name.into();
    fields.to_string().into()
}

pub fn refuses_leading_digit(service: &str, step: &Step, error: &kube::Error) -> bool {
    matches!(step, Step::Create(_))
        && starts_with_digit(service)
        && client::status(error) == Some(StatusCode::UNPROCESSABLE_ENTITY)
}
