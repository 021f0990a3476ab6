//! Looks a Service up as kube-proxy and the cluster's DNS would: by all its slices, whoever manages them.

use std::net::SocketAddr;

use k8s_openapi::api::{
    core::v1::{Service, ServiceSpec},
    discovery::v1::{Endpoint, EndpointSlice},
};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::lookup::{Found, Lookup};
use crate::{
    kubernetes::{
        client::{self, CALL_LIMIT, within},
        is_dns_label,
        marks::{MANAGED_SLICE, SERVICE_NAME},
    },
    object_key::ObjectKey,
    status::Side,
};

const NO_SERVICE: &str = "does not exist";

pub async fn look_up(key: &ObjectKey, client: Client) -> Lookup {
    let mut lookup = Lookup::new(format!("Service {key}"), Side::Kubernetes);
    match endpoints(key, client).await {
        Ok(found) => lookup.instances = found,
        Err(why) => lookup.unknown = Some(why),
    }
    lookup
}

/// It lists, since the sync has no right to `get`.
async fn endpoints(ObjectKey { namespace, name }: &ObjectKey, client: Client) -> Result<Vec<Found>, String> {
    // No Service has any other name, and these are safe in a selector.
    if !is_dns_label(namespace) || !is_dns_label(name) {
        return Err(NO_SERVICE.into());
    }
    let unreadable = |error| format!("can't be read: {}", client::diagnose(&error).cause);
    let (services, named) = (Api::<Service>::namespaced(client.clone(), namespace), format!("metadata.name={name}"));
    let mut services =
        within(CALL_LIMIT, services.list(&ListParams::default().fields(&named))).await.map_err(unreadable)?;
    let spec = services.items.pop().ok_or(NO_SERVICE)?.spec.unwrap_or_default();
    if let Some(target) = &spec.external_name {
        return Err(format!("is an alias of {target}"));
    }
    let (slices, labelled) = (Api::<EndpointSlice>::namespaced(client, namespace), format!("{SERVICE_NAME}={name}"));
    let slices = within(CALL_LIMIT, slices.list(&ListParams::default().labels(&labelled))).await.map_err(unreadable)?;
    Ok(slices.iter().flat_map(|slice| slice.endpoints.iter().map(|one| found(one, slice, &spec))).collect())
}

fn found(endpoint: &Endpoint, slice: &EndpointSlice, spec: &ServiceSpec) -> Found {
    let (conditions, ports) =
        (endpoint.conditions.clone().unwrap_or_default(), slice.ports.as_deref().unwrap_or_default());
    let has_port = |name: Option<&str>| {
        ports.iter().any(|port| port.name.as_deref().unwrap_or_default() == name.unwrap_or_default())
    };
    let lacking: Vec<_> = spec.ports.iter().flatten().filter(|port| !has_port(port.name.as_deref())).collect();
    // A headless Service's callers choose the port themselves.
    let is_routed = spec.cluster_ip.as_deref() != Some("None");
    let is_unusable = is_routed && lacking.len() == spec.ports.as_ref().map_or(0, Vec::len);
    let is_ready = conditions.ready != Some(false);
    let state = match conditions.serving {
        _ if is_ready => None,
        Some(true) => Some("it waits or is terminating, so kube-proxy calls it only while none is ready".into()),
        _ => Some("it is not ready".into()),
    };
    let lacking = lacking.iter().filter(|_| is_routed).map(|port| format!("it lacks the Service's port {}", port.port));
    let ip = endpoint.addresses.first().cloned().unwrap_or_default();
    let port = ports.first().and_then(|port| port.port?.try_into().ok());
    let address = ip.parse().ok().zip(port).map_or(ip, |(ip, port)| SocketAddr::new(ip, port).to_string());
    let manager = slice.labels().get(MANAGED_SLICE.0).map_or("nobody", String::as_str);
    let pod = endpoint.target_ref.as_ref().and_then(|target| target.name.as_ref()).map(|pod| format!(", pod {pod}"));
    Found {
        answers: is_ready && !is_unusable,
        address,
        id: slice.name_any(),
        origin: format!("managed by {manager}{}", pod.unwrap_or_default()),
        remarks: state.into_iter().chain(lacking).collect(),
        checks: Vec::new(),
    }
}
