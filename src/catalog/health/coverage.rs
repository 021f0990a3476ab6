//! Finds out whether ACLs have hidden anything from a reply.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use compact_str::CompactString;
use tokio::{sync::Mutex, time::Instant};

use super::{
    cache::HealthCache,
    store::{Coverage, Health},
};
use crate::{
    consul::{ANY_NAME, Answer, Consul, FilterHeader, ImportedInstance, Marking, ServiceRef},
    rights,
    servers::Error,
};

type Nodes = BTreeSet<CompactString>;
type Members = Answer<Box<[ImportedInstance]>>;

/// What an earlier reply has shown.
pub struct Earlier {
    nodes: Nodes,
    was_whole: bool,
}

impl Earlier {
    pub fn new(health: &Health) -> Self {
        let mut nodes = nodes_of(&health.members);
        if let Coverage::Filtered(hidden) = &health.coverage {
            nodes.extend(hidden.iter().cloned());
        }
        Self { nodes, was_whole: !health.coverage.is_partial() }
    }
}

fn nodes_of(members: &[ImportedInstance]) -> Nodes {
    members.iter().map(|member| member.node.clone()).collect()
}

/// The `FilterHeader` of each datacenter, and when it was asked for. The followers of one session share it.
#[derive(Default)]
pub struct FilterHeaders(parking_lot::Mutex<HashMap<Option<CompactString>, Arc<Slot>>>);

/// Each datacenter has its own lock, so that one that hangs delays no other.
type Slot = Mutex<Option<Asked>>;

struct Asked {
    header: FilterHeader,
    at: Instant,
}

impl FilterHeaders {
    /// Asks again for a reply to another token, and for an empty one: servers that can't resolve the token for a moment
    /// hide everything and mark nothing. Many replies that arrive together share one question.
    async fn of(&self, consul: &Consul, service: &ServiceRef, reply: &Members) -> Result<FilterHeader, Error> {
        let received = Instant::now();
        let slot = self.0.lock().entry(service.datacenter.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(Asked { header, at }) = &*slot {
            let is_in_doubt = reply.value.is_empty() && header.marking != Marking::AclsOff;
            if *at >= received || header.applies_to(reply) && !is_in_doubt {
                return Ok(header.clone());
            }
        }
        let at = Instant::now();
        let header = consul.filter_header(service.datacenter.as_deref()).await?;
        Ok(slot.insert(Asked { header, at }).header.clone())
    }
}

/// A reply that lacks nothing of a whole one is whole. Any other is if the filter header proves that. Where that header
/// is not reliable, the token has to have the rights on the service and on the missing nodes, and a read after that
/// answer has to lack no other.
pub async fn assess(
    cache: &HealthCache,
    headers: &FilterHeaders,
    service: &ServiceRef,
    earlier: Option<Earlier>,
    mut reply: Members,
) -> Result<Answer<Health>, Error> {
    let consul = &cache.consul;
    let mut earlier = earlier.unwrap_or(Earlier { nodes: Nodes::new(), was_whole: false });
    let coverage = loop {
        if reply.filtered {
            break Coverage::Filtered(Vec::new());
        }
        let nodes = nodes_of(&reply.value);
        let missing: Vec<_> = earlier.nodes.difference(&nodes).cloned().collect();
        if earlier.was_whole && missing.is_empty() {
            break Coverage::Whole;
        }
        let header = Box::pin(headers.of(consul, service, &reply)).await?;
        if !header.proves_whole(&reply) {
            match Box::pin(may_read(consul, service, &missing)).await? {
                None => break Coverage::Unverifiable,
                Some(false) => break Coverage::Filtered(missing),
                Some(true) => {}
            }
        } else if header.marking == Marking::AclsOff || !nodes.is_empty() {
            break Coverage::Whole;
        }
        earlier = Earlier { nodes, was_whole: true };
        reply = Box::pin(consul.members(service, None)).await?;
    };
    let only_passing = Box::pin(cache.only_passing.applies_to(&reply.value, consul, cache.interval)).await?;
    Ok(reply.map(|members| Health { members, coverage, only_passing }))
}

async fn may_read(consul: &Consul, service: &ServiceRef, nodes: &[CompactString]) -> Result<Option<bool>, Error> {
    let nodes = nodes.iter().map(CompactString::as_str).chain([ANY_NAME]);
    let rights = nodes.map(|node| rights::to_import(consul, "node", node));
    let rights: Vec<_> = rights.chain([rights::to_import(consul, "service", &service.name)]).collect();
    Ok(consul.authorize(service.datacenter.as_deref(), &rights).await?.map(|allowed| !allowed.contains(&false)))
}
