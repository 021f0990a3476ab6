//! Finds the namespaces that have slices of ours although no imports may be declared any more.

use std::collections::BTreeSet;

use compact_str::CompactString;
use http::StatusCode;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client, api::ListParams};
use tokio::time::sleep;

use super::slice::IMPORTER;
use crate::{
    backoff::Backoff,
    kubernetes::{Reflector, annotation_keys::INSTALLATION, client},
    status::{Condition, Reason, Subject},
    to_k8s::config::Rules,
};

/// One list. Where declarations are allowed, the watches span the cluster anyway if they may.
pub async fn find(client: &Client, rules: &Rules) -> kube::Result<BTreeSet<CompactString>> {
    if rules.allows_declarations() {
        return Ok(BTreeSet::new());
    }
    let home = &rules.namespace;
    let elsewhere = ListParams::default()
        .match_any()
        .labels(&format!("{IMPORTER}={home}"))
        .fields(&format!("metadata.namespace!={home}"));
    let api = Api::<EndpointSlice>::all(client.clone());
    match client::within(client::CALL_LIMIT, api.list_metadata(&elsewhere)).await {
        Ok(slices) => {
            let ours = slices.into_iter().map(|slice| slice.metadata).filter(|meta| {
                let installation = meta.annotations.as_ref().and_then(|annotations| annotations.get(INSTALLATION));
                !rules.is_another(installation.map(CompactString::from).as_ref())
            });
            Ok(ours.filter_map(|meta| meta.namespace.map(Into::into)).collect())
        }
        Err(error) if client::status(&error) == Some(StatusCode::NOT_FOUND) => Ok(BTreeSet::new()),
        Err(error) if client::is_denial(client, client::status(&error)).await => Ok(BTreeSet::new()),
        Err(error) => Err(error),
    }
}

/// Tries until it works.
pub async fn find_until_done(reflector: &Reflector, rules: &Rules) -> BTreeSet<CompactString> {
    let (mut backoff, mut reporter) = (Backoff::fast(), reflector.status.conditions.reporter());
    loop {
        match find(&reflector.client, rules).await {
            Ok(found) => return found,
            Err(error) => {
                let pause = client::pause_after(&error, &mut backoff);
                if backoff.is_persistent() && !client::is_throttled(&error) {
                    reporter.set([Condition::new(Subject::Kubernetes, Reason::Unavailable, client::diagnose(&error))]);
                }
                sleep(pause).await;
            }
        }
    }
}
