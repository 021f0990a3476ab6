//! Tells a Service's own pods from what it imports, and whether they are enough.

use std::{borrow::Cow, collections::BTreeMap, net::IpAddr, num::NonZeroUsize, time::Duration};

use super::{
    model::{Inputs, Plan, Verdict},
    timers::Timer,
};
use crate::{
    catalog::{Backing, Health, NAMESPACE_META},
    consul::{ImportedInstance, ServiceRef, Site},
    kubernetes::SyncState,
    reconcile::STEADY_FOR,
    status::{Reason, Subject},
    to_k8s::{
        resources::{Declaration, EndpointState, Manager, Slice},
        translate::{ImportRole, OwnPods},
    },
};

/// Kubernetes writes a new Service's first slice well within this. Until then, its pods only seem to be missing.
const FIRST_SLICE_DELAY: Duration = Duration::from_secs(1);

/// `None` while the plan has to wait to learn of them.
pub fn own_pods(
    declaration: &Declaration,
    below: Option<NonZeroUsize>,
    subject: &Subject,
    inputs: Inputs,
    plan: &mut Plan,
) -> Option<OwnPods> {
    if !declaration.has_selector {
        return Some(OwnPods::none());
    }
    let (namespace, stored) = (&inputs.service.namespace, inputs.stored_state());
    match inputs.other_slices.state(namespace) {
        _ if !inputs.rules.into_namespaces.admits(namespace) => return Some(as_stored(inputs)),
        SyncState::Failed(why) => {
            let why = why.clone().about("its own pods can't be counted");
            plan.report(subject, Reason::Unknown, why.meanwhile("Its import serves or waits as it did"));
            return Some(as_stored(inputs));
        }
        SyncState::Listing => {
            plan.verdict = Verdict::Unsynced;
            return None;
        }
        SyncState::Synced | SyncState::Stale(_) => {}
    }
    let slices = inputs.other_slices.of_service(inputs.service).map(|(_, slice)| slice);
    let slices: Vec<_> = slices.filter(|slice| slice.manager != Some(Manager::Mirror)).collect();
    let is_new = below.is_some() && slices.is_empty() && stored.is_none();
    if is_new && !plan.timers.has_lasted(Timer::NoSlice, FIRST_SLICE_DELAY, inputs.clock) {
        return None;
    }

    let (mut own, mut pods) = (OwnPods::none(), BTreeMap::<IpAddr, bool>::new());
    for slice in slices {
        for (ip, is_ready) in &slice.addresses {
            *pods.entry(*ip).or_default() |= is_ready;
            let ports = if slice.ports.is_empty() { &[0][..] } else { &slice.ports };
            own.places.extend(ports.iter().map(|port| (*ip, *port)));
        }
    }
    let own_addresses = declaration.request.iter().flat_map(|request| &request.own_addresses);
    own.places.extend(own_addresses.map(|address| (address.ip(), address.port())));
    // A pod with both families is in two slices.
    for is_of_family in [IpAddr::is_ipv4, IpAddr::is_ipv6] {
        let of_family = pods.iter().filter(|(ip, _)| is_of_family(ip));
        own.total = own.total.max(of_family.clone().count());
        own.ready = own.ready.max(of_family.filter(|(_, is_ready)| **is_ready).count());
    }
    own.role = match below {
        None => ImportRole::Shares,
        Some(below) if own.ready < below.get() => ImportRole::StandsIn,
        Some(_) if stored != Some(EndpointState::Ready) => ImportRole::Waits,
        Some(_) if plan.timers.has_lasted(Timer::EnoughPods, STEADY_FOR, inputs.clock) => ImportRole::Waits,
        Some(_) => ImportRole::StandsIn,
    };
    Some(own)
}

/// For pods that are out of sight: whatever leaves the stored endpoints as they are.
fn as_stored(inputs: Inputs) -> OwnPods {
    let has_waiting =
        inputs.stored_slices().flat_map(Slice::endpoints).any(|(_, state)| state == EndpointState::Waiting);
    let waits = inputs.stored_state() == Some(EndpointState::Waiting);
    let role = if waits { ImportRole::Waits } else { ImportRole::Shares };
    OwnPods { role, ready: has_waiting.into(), ..OwnPods::none() }
}

/// A source's instances without the Service's own exports, so that calls to its pods never depend on Consul.
pub fn without_own_exports<'a>(
    health: &'a Health,
    source: &ServiceRef,
    own: &OwnPods,
    inputs: Inputs,
) -> Cow<'a, Health> {
    if own.role == ImportRole::Alone || source.site != Site::Own {
        return Cow::Borrowed(health);
    }
    let locator = inputs.locator();
    let is_stored = |ip| inputs.stored_slices().flat_map(Slice::endpoints).any(|(endpoint, _)| endpoint.ip == ip);
    let is_surely_anothers = |one: &&ImportedInstance| {
        one.meta.get(NAMESPACE_META) != Some(&inputs.service.namespace) || locator.ips(one).any(is_stored)
    };
    // With `-to-consul=false`, another installation may export the pods.
    let is_own_pod =
        |one: &&ImportedInstance| locator.ips(one).any(|ip| own.has_address(ip)) && Backing::of(one) == Backing::Pod;
    let others = |instances: &'a [ImportedInstance]| {
        let others = match inputs.exports {
            None => instances.iter().collect(),
            Some(exports) => exports
                .not_exported_by(inputs.service, &source.name, instances, inputs.nodes)
                .unwrap_or_else(|| instances.iter().filter(is_surely_anothers).collect()),
        };
        others.into_iter().filter(|one| !is_own_pod(one)).cloned().collect()
    };
    Cow::Owned(Health {
        members: others(&health.members),
        coverage: health.coverage.clone(),
        out_of_sight: others(&health.out_of_sight),
        only_passing: health.only_passing,
    })
}
