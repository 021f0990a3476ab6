//! Tells by its Lease whether another installation still runs.

use std::{collections::HashMap, time::Duration};

use http::StatusCode;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{Api, Client};
use tokio::time::Instant;

use crate::{
    kubernetes::{client, is_dns_label, is_dns_name},
    object_key::ObjectKey,
};

/// For a Lease that names no duration, or is deleted under its holder.
const USUAL_DURATION: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Liveness {
    Running,
    Lapsed,
    /// Its Lease may not be read.
    Hidden,
}

/// Remembers when each Lease was last seen to change, since a time in a Lease is by another machine's clock.
pub struct OtherLeases {
    client: Client,
    seen: HashMap<ObjectKey, (Option<LeaseSpec>, Instant)>,
    /// A Lease is also released for a moment in a rollout.
    waits_after_release: bool,
}

impl OtherLeases {
    pub fn for_daemon(client: Client) -> Self {
        Self { client, seen: HashMap::new(), waits_after_release: true }
    }

    /// It looks only once, so a Lease that has a holder counts as renewed.
    pub fn for_command(client: Client) -> Self {
        Self { waits_after_release: false, ..Self::for_daemon(client) }
    }

    /// `installation` starts with the Lease's `NAMESPACE/NAME`. It is text that anybody may have stored.
    pub async fn look(&mut self, installation: &str) -> kube::Result<Liveness> {
        let parts = installation.split(' ').next().and_then(|lease| lease.split_once('/'));
        let Some((namespace, name)) = parts.filter(|(namespace, name)| is_dns_label(namespace) && is_dns_name(name))
        else {
            return Ok(Liveness::Lapsed);
        };
        let api = Api::<Lease>::namespaced(self.client.clone(), namespace);
        let spec = match client::within(client::CALL_LIMIT, api.get(name)).await {
            Ok(lease) => lease.spec,
            Err(error) if client::status(&error) == Some(StatusCode::NOT_FOUND) => None,
            Err(error) if client::is_denial(&self.client, client::status(&error)).await => return Ok(Liveness::Hidden),
            Err(error) => return Err(error),
        };
        let key = ObjectKey::new(namespace, name);
        let is_released = spec.as_ref().is_none_or(|spec| spec.holder_identity.as_deref().is_none_or(str::is_empty));
        if spec.is_none() && !self.seen.contains_key(&key) || is_released && !self.waits_after_release {
            return Ok(Liveness::Lapsed);
        }
        let seconds = spec.as_ref().and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
        let (known, since) = self.seen.entry(key).or_insert_with(|| (spec.clone(), Instant::now()));
        if *known != spec {
            (*known, *since) = (spec, Instant::now());
        }
        let has_lapsed = since.elapsed() > seconds.map_or(USUAL_DURATION, Duration::from_secs);
        Ok(if has_lapsed { Liveness::Lapsed } else { Liveness::Running })
    }
}
