//! The addresses in front of all of a Service's pods: its balancer's, its external IPs and its cluster IPs.

use compact_str::CompactString;

use super::{
    pods,
    search::{Search, Target},
};
use crate::{kubernetes::ServiceType, to_consul::translate::Ports};

pub fn targets<'a>(search: &mut Search<'a, '_>) -> Vec<Target<'a>> {
    if search.spec.balancer.is_empty() {
        let hint = "it has no balancer address yet; wait for one, or annotate it with catalog-sync/address=pods";
        search.findings.hints.push(hint.into());
    }
    let (addresses, ports) = (&search.spec.balancer, search.ports.of_service(search.spec, false));
    each(addresses, &ports, follows_pods(search), search)
}

pub fn external_ips<'a>(search: &mut Search<'a, '_>) -> Vec<Target<'a>> {
    let ports = search.ports.of_service(search.spec, search.spec.kind == ServiceType::NodePort);
    each(&search.spec.external_ips, &ports, follows_pods(search), search)
}

pub fn cluster_ips<'a>(search: &mut Search<'a, '_>) -> Vec<Target<'a>> {
    let ports = search.ports.of_service(search.spec, false);
    each(&search.spec.cluster_ips, &ports, true, search)
}

/// A Service with neither a selector nor slices only names an outside address, and says nothing of its health.
fn follows_pods(search: &Search) -> bool {
    search.rules.balancer_health && (search.spec.has_selector || search.view.slices_of(search.key).next().is_some())
}

/// Those that are checked are ready while any pod is.
fn each<'a>(
    addresses: &'a [CompactString],
    ports: &Ports,
    is_checked: bool,
    search: &mut Search<'a, '_>,
) -> Vec<Target<'a>> {
    let ready = if is_checked {
        let pods = pods::targets(search);
        let Some(ready) = search.findings.any_ready(&pods) else { return Vec::new() };
        Some(ready)
    } else {
        None
    };
    addresses
        .iter()
        .map(|address| Target { key: address, address, ports: ports.clone(), pod: None, route: None, ready })
        .collect()
}
