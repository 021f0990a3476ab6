//! Tells this cluster from every other.

use std::{future::ready, mem};

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use tokio::sync::watch;

use super::client;
use crate::status::{Condition, Diagnosis, Reason, Subject};

/// The value of `-owner-id`.
#[derive(Clone, Debug, PartialEq)]
pub enum OwnerSetting {
    Nobody,
    Named(String),
    /// The UID of the `kube-system` namespace.
    Auto,
}

/// Whom this installation claims its node for.
#[derive(Clone, Default, PartialEq)]
pub struct Owner {
    pub id: Option<String>,
    /// Why there is no ID, although one was asked for.
    pub condition: Option<Condition>,
}

impl OwnerSetting {
    /// The ID, where the flag itself gives it.
    pub fn named(&self) -> Option<String> {
        if let Self::Named(id) = self { Some(id.clone()) } else { None }
    }

    /// Only `Auto` asks for the client. Without the right to read the UID, nothing is claimed, and the claims of
    /// others still hold.
    pub async fn resolve<E: From<kube::Error>>(
        &self,
        client: impl Future<Output = Result<Client, E>>,
    ) -> Result<Owner, E> {
        if *self != Self::Auto {
            return Ok(Owner { id: self.named(), condition: None });
        }
        let client = client.await?;
        let api = Api::<Namespace>::all(client.clone());
        match client::within(client::CALL_LIMIT, api.get("kube-system")).await {
            Ok(namespace) => Ok(Owner { id: namespace.metadata.uid, condition: None }),
            Err(error) if client::is_denial(&client, client::status(&error)).await => {
                let diagnosis = Diagnosis::new("the kube-system namespace may not be read, so nothing is claimed")
                    .with_fix("grant get on it, or name an ID");
                let condition = Condition::new(Subject::Flag("-owner-id=auto"), Reason::Degraded, diagnosis);
                Ok(Owner { id: None, condition: Some(condition) })
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// The owner that `-owner-id=auto` stands for, as of the last list. Reflectors refresh it, and the replica follows it.
///
/// An API server on an empty etcd is another cluster, and its empty lists say nothing about the exports of this one.
#[derive(Clone, Default)]
pub struct ClusterIdentity(watch::Sender<Option<Owner>>);

impl ClusterIdentity {
    pub(super) async fn refresh(&self, client: &Client) -> kube::Result<()> {
        let owner = Some(OwnerSetting::Auto.resolve::<kube::Error>(ready(Ok(client.clone()))).await?);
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
