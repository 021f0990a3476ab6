//! The port at which callers reach a listener. Traefik's listener says 8443, its container's port, while the Service in
//! front of it takes 443.

use super::{attachment::Doubt, search::Search};
use crate::kubernetes::{
    SyncState, TargetPort,
    gateway_api::{Gateway, Listener},
};

/// The port that a Service at one of the Gateway's addresses sends to the listener, or else the listener's own.
/// `stored` is the port at which Consul has the route now.
pub fn callers_port(
    gateway: &Gateway,
    listener: &Listener,
    stored: Option<i64>,
    search: &Search,
) -> Result<i64, Doubt> {
    if search.view.service_states().any(|state| *state == SyncState::Listing) {
        return Err(Doubt::Listing);
    }
    let (mut leading_there, mut unresolved) = (Vec::new(), Vec::new());
    for address in &gateway.addresses {
        for (service, slices) in search.view.services_at(address) {
            for port in service.spec.iter().flat_map(|spec| &spec.ports).filter(|port| port.is_tcp) {
                let targets: Vec<_> = match port.target {
                    TargetPort::Number(number) => vec![number],
                    TargetPort::Named(_) => slices.iter().filter_map(|slice| slice.port(&port.name)).collect(),
                };
                if targets.contains(&listener.port) {
                    leading_there.push(i64::from(port.port));
                } else if targets.is_empty() {
                    unresolved.push(i64::from(port.port));
                }
            }
        }
    }
    let own = i64::from(listener.port);
    if leading_there.contains(&own) {
        return Ok(own);
    }
    // The stored port stays while nothing tells where it leads: the Gateway has no pods that resolve a named target, or
    // its Service may be in a namespace that can't be listed.
    let is_blind = !search.view.service_states().all(SyncState::has_listed);
    let is_a_listeners = |port: &i64| gateway.listeners.iter().any(|other| i64::from(other.port) == *port);
    let stays = |port: &i64| unresolved.contains(port) || is_blind && !is_a_listeners(port);
    Ok(leading_there.first().copied().or(stored.filter(stays)).unwrap_or(own))
}
