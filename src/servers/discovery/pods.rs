//! Finds Consul servers among the pods of a Kubernetes cluster.

use std::net::IpAddr;

use kube::{Api, api::ListParams};

use super::source::{MAX_SERVERS, PodQuery};
use crate::{
    kubernetes,
    kubernetes::{PodManifest, client},
    status::Diagnosis,
};

pub async fn list(query: &PodQuery) -> Result<Vec<IpAddr>, Diagnosis> {
    // Built anew each time, so that a rotated kubeconfig is picked up.
    let client = kubernetes::connect(query.kubeconfig.as_deref()).await?.client;
    let params = ListParams {
        label_selector: query.label_selector.clone(),
        field_selector: query.field_selector.clone(),
        limit: u32::try_from(4 * MAX_SERVERS).ok(),
        ..ListParams::default()
    };
    let api = Api::<PodManifest>::namespaced(client, &query.namespace);
    let pods = client::within(client::CALL_LIMIT, api.list(&params))
        .await
        .map_err(|error| client::diagnose(&error).about("its pods can't be listed"))?;
    let ips: Vec<_> = pods.iter().filter_map(|pod| address(pod, query.host_network)).collect();
    if ips.is_empty() {
        return Err(Diagnosis::new("no running, ready pod matches")
            .with_fix("check namespace, label_selector and field_selector"));
    }
    Ok(ips)
}

fn address(pod: &PodManifest, host_network: bool) -> Option<IpAddr> {
    let status = &pod.status;
    let unready =
        status.conditions.iter().flatten().any(|condition| condition.type_ == "Ready" && condition.status != "True");
    if unready || status.phase.as_deref() != Some("Running") {
        return None;
    }
    if host_network { &status.host_ip } else { &status.pod_ip }.as_ref()?.parse().ok()
}
