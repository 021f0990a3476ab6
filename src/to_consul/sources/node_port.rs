//! Each pod of a Service, at its Node's address and the node port.

use ahash::AHashMap;

use super::{
    pods,
    search::{Search, Target},
};
use crate::{kubernetes::NodeLookup, status::Diagnosis, to_consul::config::NodeAddressType};

pub fn targets<'a>(kind: NodeAddressType, search: &mut Search<'a, '_>) -> Vec<Target<'a>> {
    let (ports, mut addresses) = (search.ports.of_service(search.spec, true), AHashMap::new());
    let (pods, mut unfit) = (pods::targets(search), Unfit::default());
    let on_its_node = |target: Target<'a>| {
        let node = target.pod?.node()?;
        let address = (*addresses.entry(node).or_insert_with(|| address_of(node, kind, search, &mut unfit)))?;
        Some(Target { address, ports: ports.clone(), ..target })
    };
    let targets = pods.into_iter().filter_map(on_its_node).collect();
    let kind = match kind {
        NodeAddressType::ExternalOnly => "ExternalIP",
        NodeAddressType::InternalOnly => "InternalIP",
        NodeAddressType::ExternalFirst => "ExternalIP or InternalIP",
    };
    // One cause is one condition, whose words don't change as pods move between Nodes.
    let cause = match unfit.without_address[..] {
        [] => None,
        [node] => Some(format!("Node {node} has no {kind} address, so its pods are left out")),
        _ => Some(format!("several Nodes have no {kind} address, so their pods are left out")),
    };
    if let Some(cause) = cause {
        search.findings.invalid(Diagnosis::new(cause).with_fix("change -node-port-sync-type"));
    }
    if let Some(why) = unfit.first_failure {
        search.findings.unknown("a Node's address", &why);
    }
    targets
}

/// The Nodes that gave no address.
#[derive(Default)]
struct Unfit<'a> {
    without_address: Vec<&'a str>,
    first_failure: Option<String>,
}

fn address_of<'a>(
    node: &'a str,
    kind: NodeAddressType,
    search: &mut Search<'a, '_>,
    unfit: &mut Unfit<'a>,
) -> Option<&'a str> {
    match search.view.node(node) {
        NodeLookup::Found(addresses) => {
            let (external, internal) = (addresses.external.as_deref(), addresses.internal.as_deref());
            let address = match kind {
                NodeAddressType::ExternalOnly => external,
                NodeAddressType::InternalOnly => internal,
                NodeAddressType::ExternalFirst => external.or(internal),
            };
            unfit.without_address.extend(address.is_none().then_some(node));
            return address;
        }
        NodeLookup::Gone => search.findings.hints.push(format!("Node {node} does not exist, so its pods are left out")),
        NodeLookup::Pending => search.findings.incomplete = true,
        NodeLookup::Failed(why) => _ = unfit.first_failure.get_or_insert(why),
    }
    None
}
