//! The Gateway API route in front of a Service.

use compact_str::CompactString;
use strum::VariantArray;

use super::{
    attachment::{Attachment, Doubt, attachments},
    host, pods,
    route_port::callers_port,
    search::{Search, Target},
};
use crate::{
    catalog::ROUTE_META,
    consul::Instance,
    kubernetes::gateway_api::{ListenerState, RouteKind},
    status::{Diagnosis, Reason},
    to_consul::translate::Ports,
};

/// An address and a port, and the route that leads on from there, as `KIND/NAMESPACE/NAME`.
struct Front<'a> {
    address: &'a str,
    port: i64,
    route: String,
}

/// `None` if there is none. Where that can't be told, what Consul holds shows what was last known.
pub fn targets<'a>(search: &mut Search<'a, '_>) -> Option<Vec<Target<'a>>> {
    let mut obstacle = None;
    for kind in RouteKind::VARIANTS.iter().copied() {
        let kept = match attachments(kind, search).and_then(|found| choose(kind, found, &mut obstacle, search)) {
            Ok(fronts) if fronts.is_empty() => continue,
            Ok(fronts) => return Some(with_health(fronts, search)),
            // A new Service waits for the list, so that its pods are not exported for a moment.
            Err(Doubt::Listing) if search.existing.instances.is_empty() => return Some(stored_pods(search)),
            Err(Doubt::Listing) => return as_before(stored_fronts(search), search),
            Err(doubt) => {
                if let Doubt::Object(what, why) = doubt {
                    let cause = format!("{what} is unknown ({why}), so it neither starts nor ends an export");
                    search.findings.faults.push((Reason::Unknown, Diagnosis::new(cause)));
                }
                let mut fronts = stored_fronts(search);
                fronts.retain(|front| front.route.split('/').next() == Some(kind.into()));
                as_before(fronts, search)
            }
        };
        if kept.is_some() {
            return kept;
        }
    }
    search.findings.invalid(obstacle?);
    None
}

fn with_health<'a>(fronts: Vec<Front<'a>>, search: &mut Search<'a, '_>) -> Vec<Target<'a>> {
    // It is for the Service's own name, since each name for a port may have another listener.
    let chosen = search.route_port.filter(|_| search.only_port.is_none()).map(i64::from);
    let pods = pods::targets(search);
    let Some(ready) = search.findings.any_ready(&pods) else { return Vec::new() };
    let target = |Front { address, port, route }| Target {
        key: address,
        address,
        ports: Ports::only(chosen.unwrap_or(port)),
        pod: None,
        route: Some(route),
        ready: Some(ready),
    };
    fronts.into_iter().map(target).collect()
}

/// The addresses of the best attachment that has any. `obstacle` gets the first reason why one has none.
fn choose<'a>(
    kind: RouteKind,
    mut attachments: Vec<Attachment<'a>>,
    obstacle: &mut Option<Diagnosis>,
    search: &mut Search,
) -> Result<Vec<Front<'a>>, Doubt> {
    // The sort is stable, so the order of listeners and hosts in their manifests decides the rest.
    attachments.sort_by_key(|Attachment { route, gateway, listener, host, .. }| {
        (route.namespace != search.key.namespace, *route, !listener.is_encrypted, host.is_none(), gateway.0)
    });
    for attachment in attachments {
        match addresses(kind, &attachment, search) {
            Ok(addresses) => {
                let port = callers_port(attachment.gateway.1, attachment.listener, stored_port(search), search)?;
                let front = |address| Front { address, port, route: format!("{kind}/{}", attachment.route) };
                return Ok(addresses.into_iter().map(front).collect());
            }
            Err(why) => _ = obstacle.get_or_insert(why),
        }
    }
    Ok(Vec::new())
}

fn addresses<'a>(kind: RouteKind, attachment: &Attachment<'a>, search: &mut Search) -> Result<Vec<&'a str>, Diagnosis> {
    let Attachment { route, gateway: (key, gateway), parent, listener, host } = *attachment;
    if listener.state != ListenerState::Serving {
        let cause = format!("the listener {} of {} {} {}", listener.name, parent.kind, parent.key, listener.state);
        if !search.findings.hints.contains(&cause) {
            search.findings.hints.push(cause.clone());
        }
        return Err(Diagnosis::new(cause + ", so the pods are exported").with_fix("see that listener's status"));
    }
    match host {
        Some(host) if !search.rules.ingress_balancer => {
            host::unusable(host, format_args!("{kind} {route}"), search.rules).map_or(Ok(vec![host]), Err)
        }
        _ if gateway.addresses.is_empty() => {
            Err(Diagnosis::new(format!("Gateway {key} has no address yet, so the pods are exported until it has one")))
        }
        _ => Ok(gateway.addresses.iter().map(CompactString::as_str).collect()),
    }
}

fn stored_fronts<'a>(search: &Search<'a, '_>) -> Vec<Front<'a>> {
    let front = |instance: &&'a Instance| {
        let route = instance.meta.pairs().remove(ROUTE_META)?.into_string();
        Some(Front { address: &instance.address, port: instance.port, route })
    };
    search.existing.instances.iter().filter_map(front).collect()
}

fn stored_port(search: &Search) -> Option<i64> {
    stored_fronts(search).first().map(|front| front.port)
}

/// Routes can't be read: keep the registered addresses and update their health. If Services share the name, the route
/// may be another's, so only update pods.
fn as_before<'a>(fronts: Vec<Front<'a>>, search: &mut Search<'a, '_>) -> Option<Vec<Target<'a>>> {
    let is_shared = search.existing.is_shared;
    (!fronts.is_empty()).then(|| if is_shared { stored_pods(search) } else { with_health(fronts, search) })
}

/// Nothing is added, and nothing is removed.
fn stored_pods<'a>(search: &mut Search<'a, '_>) -> Vec<Target<'a>> {
    let mut pods = pods::targets(search);
    pods.retain(|pod| search.existing.instances.iter().any(|instance| instance.address == pod.address));
    search.findings.incomplete = true;
    pods
}
