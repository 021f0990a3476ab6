//! The port at which callers reach a listener. Traefik's listener says 8443, its container's port, while the Service in
//! front of it takes 443.

use super::{attachment::Doubt, search::Search};
use crate::kubernetes::{
    TargetPort,
    gateway_api::{Gateway, Listener},
};

/// The port that a Service at one of the Gateway's addresses sends to the listener, or else the listener's own.
pub fn callers_port(gateway: &Gateway, listener: &Listener, search: &Search) -> Result<i64, Doubt> {
    let (mut leading_there, mut unresolved) = (Vec::new(), Vec::new());
    for address in &gateway.addresses {
        for (service, slices) in search.view.services_at(address).ok_or(Doubt::Listing)? {
            for port in service.spec.iter().flat_map(|spec| &spec.ports).filter(|port| port.is_tcp) {
                let targets: Vec<_> = match port.target {
                    TargetPort::Number(number) => vec![number],
                    TargetPort::Named => slices.iter().filter_map(|slice| slice.port(&port.name)).collect(),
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
    // While the Gateway has no pods, nothing tells where a named target leads, so the stored port stays.
    let stored =
        || search.incumbents.instances.iter().map(|instance| instance.port).find(|port| unresolved.contains(port));
    Ok(leading_there.first().copied().or_else(stored).unwrap_or(own))
}
