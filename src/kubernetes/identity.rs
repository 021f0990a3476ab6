//! Tells this cluster from every other, and this installation from the others in it.

use std::mem;

use http::StatusCode;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Namespace, Service},
};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::client;
use crate::{
    object_key::ObjectKey,
    status::{Condition, Diagnosis, Reason, Subject},
};

/// The value of `-owner-id`.
#[derive(Clone, Debug, PartialEq)]
pub enum OwnerSetting {
    Nobody,
    Named(String),
    /// The cluster's own ID.
    Auto,
}

/// Whom this installation claims its node for.
#[derive(Clone, Default, PartialEq)]
pub struct Owner {
    pub id: Option<String>,
    /// With `auto`, each of the cluster's IDs that may be read: the UID of the namespace `kube-system`, and that of the
    /// Service `default/kubernetes`.
    pub cluster_ids: Vec<String>,
    /// With `auto` and no election, the hash of the API server's CA.
    pub authority: Option<String>,
    /// With an election, what tells this installation from the owner's others.
    pub lease: Option<String>,
    /// Why there is no ID, although one was asked for.
    pub condition: Option<Condition>,
}

/// The object's UID, or the status with which it is denied or missing.
async fn uid<K>(api: Api<K>, name: &str) -> kube::Result<Result<String, StatusCode>>
where
    K: Resource + DeserializeOwned + Clone + std::fmt::Debug,
{
    let error = match client::within(client::CALL_LIMIT, api.get(name)).await {
        Ok(object) => return Ok(Ok(object.meta().uid.clone().unwrap_or_default())),
        Err(error) => error,
    };
    match client::status(&error) {
        Some(status @ StatusCode::NOT_FOUND) => Ok(Err(status)),
        status if client::is_denial(&api.into_client(), status).await => Ok(Err(StatusCode::FORBIDDEN)),
        _ => Err(error),
    }
}

impl OwnerSetting {
    /// The owner as far as the flag itself gives it.
    pub fn as_given(&self) -> Owner {
        Owner { id: if let Self::Named(id) = self { Some(id.clone()) } else { None }, ..Owner::default() }
    }

    /// Only `Auto` asks for the client. Without the right to read an ID, nothing is claimed, and the claims of
    /// others still hold.
    pub async fn resolve<E: From<kube::Error>>(
        &self,
        client: impl Future<Output = Result<Client, E>>,
    ) -> Result<Owner, E> {
        if *self != Self::Auto {
            return Ok(self.as_given());
        }
        Ok(cluster_owner(&client.await?, &[]).await?)
    }
}

/// `known` are the IDs that were read last.
async fn cluster_owner(client: &Client, known: &[String]) -> kube::Result<Owner> {
    let of_service = || uid(Api::<Service>::namespaced(client.clone(), "default"), "kubernetes");
    let cluster_ids = match uid(Api::<Namespace>::all(client.clone()), "kube-system").await? {
        Ok(first) if known.len() > 1 && known[0] == first => known.to_vec(),
        // Every list waits for this, so the second ID must not stop the slices' while only Services fail.
        Ok(first) => [first].into_iter().chain(of_service().await.into_iter().flatten()).collect(),
        Err(first) => match (first, of_service().await?) {
            (_, Ok(second)) => vec![second],
            (StatusCode::FORBIDDEN, Err(StatusCode::FORBIDDEN)) => Vec::new(),
            _ => return Err(client::failure("the API server has yet to make kube-system and default/kubernetes")),
        },
    };
    let condition = cluster_ids.is_empty().then(|| {
        let cause =
            "neither the namespace kube-system nor the Service default/kubernetes may be read, so nothing is claimed";
        let why = Diagnosis::new(cause).with_fix("grant get on either, or name an ID");
        Condition::new(Subject::Flag("-owner-id=auto"), Reason::Degraded, why)
    });
    Ok(Owner { id: cluster_ids.first().cloned(), cluster_ids, condition, ..Owner::default() })
}

impl Owner {
    /// Two clusters may be given one name and have Leases of one name, so for a named owner the Lease's UID counts too.
    pub async fn with_lease(self, lease: &ObjectKey, client: Client) -> kube::Result<Self> {
        let lease = if self.id.is_some() && self.cluster_ids.is_empty() {
            let uid = uid(Api::<Lease>::namespaced(client, &lease.namespace), &lease.name).await?;
            uid.ok().map(|uid| format!("{lease} {uid}"))
        } else {
            Some(lease.to_string())
        };
        Ok(Self { lease, ..self })
    }
}

/// The owner that `-owner-id=auto` stands for, as of the last list. Reflectors refresh it, and the replica follows it.
///
/// An API server on an empty etcd is another cluster, and its empty lists say nothing about the exports of this one.
#[derive(Clone, Default)]
pub struct ClusterIdentity(watch::Sender<Option<Owner>>);

impl ClusterIdentity {
    pub(super) async fn refresh(&self, client: &Client) -> kube::Result<()> {
        let known = self.0.borrow().as_ref().map(|owner| owner.cluster_ids.clone()).unwrap_or_default();
        let owner = Some(cluster_owner(client, &known).await?);
        self.0.send_if_modified(|known| mem::replace(known, owner.clone()) != owner);
        Ok(())
    }

    /// Waits until it is known, and other than `previous`.
    pub async fn next(&self, previous: Option<&Owner>) -> Owner {
        let mut known = self.0.subscribe();
        let owner = known.wait_for(|owner| owner.is_some() && owner.as_ref() != previous).await;
        owner.ok().and_then(|owner| owner.clone()).unwrap_or_default()
    }
}
