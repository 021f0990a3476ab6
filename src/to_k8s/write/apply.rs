//! Writes one Service's steps to Kubernetes.

use std::net::IpAddr;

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
    to_k8s::{
        plan::{RefusedAddresses, Step},
        resources::{EndpointState, Shape},
        translate::starts_with_digit,
    },
};

/// So many single addresses of a refused slice are tried, to see whether any is taken.
const SAMPLES: usize = 3;
/// For one slice at a time. What is found is left out, and the next write goes on with the rest.
const MOST_DRY_RUNS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum DryRun {
    Yes,
    No,
}

/// Whether the API server has judged the object's content, as an admission policy does.
fn is_verdict(error: &kube::Error) -> bool {
    matches!(
        client::status(error),
        Some(StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN | StatusCode::UNPROCESSABLE_ENTITY)
    )
}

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
            let outcome = self.send(request(service, &step, DryRun::No)).await.map(|written| {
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

    /// Finds out by dry runs whether a slice was refused for some of its addresses, and for which.
    pub async fn refused_addresses(&self, service: &ObjectKey, outcomes: &Outcomes) -> Option<RefusedAddresses> {
        let mut found = RefusedAddresses::default();
        for (step, outcome) in outcomes {
            if let Err(error) = outcome
                && is_verdict(error)
            {
                let known = found.addresses.len();
                found.addresses.extend(self.bisect(service, step).await);
                if known == 0 {
                    found.why = client::diagnose(error).to_string();
                }
            }
        }
        (!found.addresses.is_empty()).then_some(found)
    }

    async fn bisect(&self, service: &ObjectKey, step: &Step) -> Vec<IpAddr> {
        let (Step::CreateSlice(_, content) | Step::UpdateSlice(_, content)) = step else { return Vec::new() };
        let all = &*content.addresses;
        // A quota or a missing right refuses any address, and then a search would only cost requests.
        let mut is_selective = false;
        for one in all.chunks(all.len().div_ceil(SAMPLES).max(1)).map(|some| &some[..1]).chain(all.rchunks(1).take(1)) {
            if all.len() > 1 && self.try_with(service, step, one).await.is_ok() {
                is_selective = true;
                break;
            }
        }
        if !is_selective {
            // A slice that can't be updated would keep dead addresses ready. With no live one, it can go instead.
            let is_dead = matches!(step, Step::UpdateSlice(..)) && all.iter().all(|(_, state)| !state.is_healthy());
            let can_go = is_dead && self.try_with(service, step, &[]).await.is_ok();
            return if can_go { all.iter().map(|(address, _)| *address).collect() } else { Vec::new() };
        }
        let (mut refused, mut suspects, mut tries) = (Vec::new(), vec![all], 0);
        while let Some(group) = suspects.pop().filter(|_| tries < MOST_DRY_RUNS) {
            if let [(address, _)] = group {
                refused.push(*address);
                continue;
            }
            for half in group.chunks(group.len().div_ceil(2)) {
                tries += 1;
                if self.try_with(service, step, half).await.is_err_and(|error| is_verdict(&error)) {
                    suspects.push(half);
                }
            }
        }
        refused
    }

    async fn try_with(
        &self,
        service: &ObjectKey,
        step: &Step,
        addresses: &[(IpAddr, EndpointState)],
    ) -> kube::Result<()> {
        let mut step = step.clone();
        if let Step::CreateSlice(_, content) | Step::UpdateSlice(_, content) = &mut step {
            content.addresses = addresses.into();
            // A policy may look at the annotation that records these, too.
            let is_left = |(_, ip): &&(_, IpAddr)| addresses.iter().any(|(address, _)| address == ip);
            content.hosts = content.hosts.iter().filter(is_left).cloned().collect();
        }
        self.send(request(service, &step, DryRun::Yes)).await.map(drop)
    }

    async fn send(&self, request: Result<http::Request<Vec<u8>>, kube::core::request::Error>) -> kube::Result<Written> {
        within(CALL_LIMIT, self.0.request(request.map_err(kube::Error::BuildRequest)?)).await
    }
}

fn collection<K: Resource<DynamicType = ()>>(namespace: &str) -> Request {
    Request::new(K::url_path(&(), Some(namespace)))
}

fn request(
    service: &ObjectKey,
    step: &Step,
    dry_run: DryRun,
) -> Result<http::Request<Vec<u8>>, kube::core::request::Error> {
    let dry_run = dry_run == DryRun::Yes;
    let (objects, name) = match step.slice() {
        Some(slice) => (collection::<EndpointSlice>(&service.namespace), slice),
        None => (collection::<Service>(&service.namespace), &service.name),
    };
    let create = |fields| objects.create(&PostParams { dry_run, ..PostParams::default() }, manifest(name, fields));
    let patch = |mut fields: Value| {
        fields["metadata"]["resourceVersion"] = json!(step.version());
        objects.patch(name, &PatchParams { dry_run, ..PatchParams::default() }, &Patch::Merge(fields))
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
