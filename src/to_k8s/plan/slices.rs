//! Spreads endpoints over slices. Each stays in the slice that it is in, so that one change is one write.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use compact_str::{CompactString, format_compact};

use super::{
    model::{Inputs, Plan, RefusedAddresses},
    step::Step,
};
use crate::{
    catalog::{Coverage, Health},
    consul::{ServiceRef, Site},
    display,
    object_key::ObjectKey,
    status::{Diagnosis, Reason, Subject},
    to_k8s::{
        resources::{Content, EndpointState, Family, Owner, Port, Slice},
        translate::{Choice, Endpoint, Target, Translation},
    },
};

/// As in Kubernetes' own controller. A write costs the API server by the size of the slice.
const ENDPOINTS_PER_SLICE: usize = 100;
/// Keeps a slice's annotations far below their limit, where very many host names have one address.
const HOSTS_PER_SLICE: usize = 400;

pub struct Wanted<'a> {
    pub translation: Translation<'a>,
    pub owner: Owner,
    /// A finalizer keeps the Service. Its slices go on following Consul, but it gets no new one.
    pub is_terminating: bool,
    /// The stored endpoints are from another of its sources, so no doubt about this one keeps them.
    pub is_switch: bool,
    /// What the endpoints were made from, and how.
    pub health: &'a Health,
    pub choice: &'a Choice<'a>,
}

/// A slice as it is going to be.
struct Draft<'a> {
    stored: Option<&'a Slice>,
    family: Option<Family>,
    ports: Arc<[Port]>,
    addresses: Vec<(IpAddr, EndpointState)>,
}

/// Says why endpoints stay that the reply lacks. `has_none` is whether it has no instance that counts.
pub fn report_doubt(source: &ServiceRef, health: &Health, has_none: bool, subject: &Subject, plan: &mut Plan) {
    let (reason, cause, fix) = match health.coverage {
        Coverage::Filtered(_) if matches!(source.site, Site::Peer(_)) => (
            Reason::Hidden,
            "ACLs hide instances of",
            "grant read on service_prefix \"\" and node_prefix \"\" with no deny, or write on any service",
        ),
        Coverage::Filtered(_) if matches!(source.site, Site::Datacenter(_)) => (
            Reason::Hidden,
            "ACLs hide instances of",
            "grant read on that service and on node_prefix \"\", to a global token: a local one is anonymous there",
        ),
        Coverage::Filtered(_) => {
            (Reason::Hidden, "ACLs hide instances of", "grant read on that service and on node_prefix \"\"")
        }
        Coverage::Unverifiable => {
            (Reason::Hidden, "ACLs may hide instances of", "open /v1/internal/acl/authorize, or use a token")
        }
        Coverage::Restored if has_none => (
            Reason::Unknown,
            "Consul seems restored from a snapshot that lacks",
            "its agents have a while to register it again",
        ),
        // The peering's state is reported as it is now, and not as it was at the reply.
        Coverage::Whole | Coverage::Restored | Coverage::Unpeered => return,
    };
    plan.report(subject, reason, Diagnosis::new(format!("{cause} {source}, so no endpoint is removed")).with_fix(fix));
}

/// Adds updates, then creations, then removals.
pub fn plan_slices(wanted: Wanted, subject: &Subject, inputs: Inputs, plan: &mut Plan) {
    let Wanted { translation, owner, is_terminating, is_switch, health, choice } = wanted;
    let mut unplaced = translation.endpoints;
    let refused = leave_out_refused(&mut unplaced, subject, inputs, plan);
    let is_in_doubt = health.coverage.is_partial()
        || health.coverage == Coverage::Restored && !health.members.iter().any(|member| choice.filter.includes(member));
    let is_in_doubt = is_in_doubt && !is_switch;
    // In doubt, an endpoint goes only if the reply shows its instance, and shows that it no longer counts.
    let mut settled = BTreeSet::new();
    if is_in_doubt {
        settled.extend(health.members.iter().flat_map(|one| choice.locate(one)));
    }
    let mut stays = |endpoint: Endpoint| {
        let is_allowed = choice.ranges_for(endpoint.ip).check(endpoint.ip).is_ok() && !refused.contains(&endpoint.ip);
        is_allowed && is_in_doubt && settled.insert(endpoint)
    };

    let mut drafts = Vec::new();
    for slice in inputs.stored_slices() {
        let ports = next_ports(slice, &unplaced);
        let kept = |(endpoint, stored): (Endpoint, EndpointState)| match unplaced.get(&endpoint) {
            Some(target) if target.ports == ports => Some((endpoint.ip, unplaced.remove(&endpoint)?.state)),
            Some(_) => None,
            None if choice.own_pods.listen_at(endpoint.ip, &ports) => None,
            None => stays(endpoint).then(|| (endpoint.ip, choice.own_pods.state_after(stored))),
        };
        let addresses = slice.endpoints().filter_map(kept).collect();
        let family = slice.content.as_ref().map(|content| content.family);
        drafts.push(Draft { stored: Some(slice), family, ports, addresses });
    }
    for (endpoint, Target { state, ports }) in unplaced {
        let place = room_for(endpoint.ip, &ports, &mut drafts);
        drafts[place].ports = ports;
        drafts[place].addresses.push((endpoint.ip, state));
    }

    let mut hosts = BTreeSet::<(CompactString, IpAddr)>::new();
    for (name, host) in &translation.hosts {
        hosts.extend(host.ips.iter().map(|ip| (name.clone(), *ip)));
    }
    if is_in_doubt {
        let recorded = choice.locator.recorded.iter().copied();
        hosts.extend(recorded.filter(|(name, _)| !translation.hosts.contains_key(name)).cloned());
    }

    // ingress-nginx reads only slices whose name starts with the Service's.
    let names = (1..).map(|number| format_compact!("{}-consul-{number}", inputs.service.name));
    let mut free_names = names.filter(|name| {
        let key = ObjectKey::new(&inputs.service.namespace, name);
        !inputs.slices.objects().contains_key(&key) && !inputs.refusals.taken_slices.contains(&key)
    });
    let mut emptied = Vec::new();
    for Draft { stored, family, ports, mut addresses } in drafts {
        let Some(family) = family.filter(|_| !addresses.is_empty()) else {
            emptied.extend(stored);
            continue;
        };
        addresses.sort_unstable();
        let is_here = |(_, ip): &&(_, IpAddr)| addresses.binary_search_by_key(ip, |(ip, _)| *ip).is_ok();
        let hosts = hosts.iter().filter(is_here).take(HOSTS_PER_SLICE).cloned().collect();
        let content = Content { owner: owner.clone(), family, ports, addresses: addresses.into(), hosts };
        match stored {
            Some(slice) if slice.content.as_ref() == Some(&content) => {}
            Some(slice) => plan.steps.push(Step::UpdateSlice(slice.clone().into(), content)),
            None if is_terminating || inputs.is_withdrawn => {}
            None => plan.steps.extend(free_names.next().map(|name| Step::CreateSlice(name, content))),
        }
    }
    plan.remove_slices(emptied.into_iter());
}

/// One address that Kubernetes refuses would freeze its whole slice. Returns those that are left out.
fn leave_out_refused(
    endpoints: &mut BTreeMap<Endpoint, Target>,
    subject: &Subject,
    inputs: Inputs,
    plan: &mut Plan,
) -> BTreeSet<IpAddr> {
    let Some(RefusedAddresses { addresses, why }) = inputs.refusals.addresses.get(inputs.service) else {
        return BTreeSet::new();
    };
    let mut left_out = addresses.clone();
    // What a slice has from before the policy stays, if the Service would have no ready endpoint without it.
    if !endpoints.iter().any(|(endpoint, target)| target.state.is_healthy() && !addresses.contains(&endpoint.ip)) {
        for (endpoint, _) in inputs.stored_slices().flat_map(Slice::endpoints) {
            if endpoints.get(&endpoint).is_some_and(|target| target.state.is_healthy()) {
                left_out.remove(&endpoint.ip);
            }
        }
    }
    let dropped = endpoints.extract_if(.., |endpoint, _| left_out.contains(&endpoint.ip));
    let dropped: Vec<_> = dropped.map(|(endpoint, _)| endpoint.to_string()).collect();
    if !dropped.is_empty() {
        let cause =
            format!("it leaves out {}, which Kubernetes refuses: {why}", display::excerpt(&dropped.join(", "), 200));
        plan.report(subject, Reason::Refused, Diagnosis::new(cause));
    }
    left_out
}

/// A slice that has just been emptied may change its port. So a change of primary is one write, and never shows both.
fn room_for(ip: IpAddr, ports: &[Port], drafts: &mut Vec<Draft>) -> usize {
    let family = Some(Family::of(ip));
    let fits =
        |draft: &Draft| draft.family == family && *draft.ports == *ports && draft.addresses.len() < ENDPOINTS_PER_SLICE;
    let is_free = |draft: &Draft| draft.family == family && draft.addresses.is_empty();
    // A deleted slice lasts only as long as its finalizer.
    let lasts = |draft: &Draft| draft.stored.is_none_or(|slice| !slice.terminating);
    let find = |has_room: &dyn Fn(&Draft) -> bool| drafts.iter().position(|draft| lasts(draft) && has_room(draft));
    find(&fits).or_else(|| find(&is_free)).unwrap_or_else(|| {
        drafts.push(Draft { stored: None, family, ports: ports.into(), addresses: Vec::new() });
        drafts.len() - 1
    })
}

/// A slice keeps its ports while any of its endpoints has them. Otherwise it follows them, so that none has to move.
fn next_ports(slice: &Slice, wanted: &BTreeMap<Endpoint, Target>) -> Arc<[Port]> {
    let stored = slice.content.as_ref().map(|content| content.ports.clone()).unwrap_or_default();
    let mut wanted = slice.endpoints().filter_map(|(endpoint, _)| wanted.get(&endpoint)).map(|target| &target.ports);
    match wanted.next() {
        Some(first) if *first != stored && wanted.all(|ports| *ports != stored) => first.clone(),
        _ => stored,
    }
}
