//! Follows a kind whose CRD may be absent, arrive later, go again, or serve only an older version.

use std::{collections::BTreeMap, time::Duration};

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::Client;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::{
    list::Collection,
    reflector::{IfForbidden, Reflector},
    sink::Sink,
    store::Update,
};
use crate::{
    backoff::Backoff,
    kubernetes::client,
    status::{Condition, Reason, Subject},
};

/// While a kind is absent. Discovery needs no right, unlike a watch of the CRDs.
const POLL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct CustomKind {
    pub group: &'static str,
    /// Those that can be read, the preferred first.
    pub versions: &'static [&'static str],
    pub plural: &'static str,
}

fn unless_absent<T>(outcome: kube::Result<T>) -> kube::Result<Option<T>> {
    match outcome {
        Err(error) if client::status(&error) == Some(StatusCode::NOT_FOUND) => Ok(None),
        other => other.map(Some),
    }
}

impl CustomKind {
    /// The best version that is served, as in `group/v1`. An API server that is still starting answers 503, not 404.
    async fn discover(self, client: &Client) -> kube::Result<Option<String>> {
        let request = http::Request::get(format!("/apis/{}", self.group)).body(Vec::new());
        let group = unless_absent(client.request::<APIGroup>(request.map_err(kube::Error::HttpError)?).await)?;
        let served = group.map(|group| group.versions).unwrap_or_default();
        for version in self.versions.iter().filter(|version| served.iter().any(|one| one.version == **version)) {
            let api_version = format!("{}/{version}", self.group);
            let list = unless_absent(client.list_api_group_resources(&api_version).await)?;
            if list.is_some_and(|list| list.resources.iter().any(|resource| resource.name == self.plural)) {
                return Ok(Some(api_version));
            }
        }
        Ok(None)
    }
}

/// A kind that is absent has no objects. Never ends.
pub async fn follow_custom<K: DeserializeOwned, T>(reflector: &Reflector, kind: CustomKind, sink: &Sink<'_, K, T>) {
    let (mut relist, mut blocker) = (reflector.relist.subscribe(), reflector.status.blocker());
    let (mut backoff, mut is_known_absent) = (Backoff::fast(), false);
    blocker.wait_for(format_args!("Kubernetes: {} have not been looked for yet", kind.plural));
    loop {
        // A relist has made the store wait for a list, also of a kind that has none.
        is_known_absent &= !relist.borrow_and_update().has_changed();
        match client::within(client::CALL_LIMIT, kind.discover(&reflector.client)).await {
            Ok(Some(api_version)) => {
                blocker.pass();
                is_known_absent = false;
                let collection = Collection::custom(&reflector.client, &api_version, kind.plural);
                reflector.follow_collection(collection, &None, IfForbidden::ReportUntilGone, sink).await;
                // Discovery can lag behind.
                sleep(backoff.fail()).await;
            }
            Ok(None) => {
                blocker.pass();
                backoff.reset();
                if !is_known_absent {
                    (sink.deliver)(&None, Update::Listed { objects: BTreeMap::new(), except: [].into() });
                }
                is_known_absent = timeout(POLL, relist.changed()).await.is_err();
            }
            Err(error) => {
                let pause = client::pause_after(&error, &mut backoff);
                if backoff.is_persistent() {
                    let why = client::diagnose(&error).about(format_args!("{} can't be discovered", kind.group));
                    (sink.deliver)(&None, Update::Lost(why.clone()));
                    blocker.tolerate(Condition::new(Subject::Kubernetes, Reason::Unavailable, why));
                    is_known_absent = false;
                }
                sleep(pause).await;
            }
        }
    }
}
