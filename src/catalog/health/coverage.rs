//! Finds out whether a reply lacks anything: because ACLs hide it, or because a peering has ended.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use compact_str::CompactString;
use tokio::{sync::Mutex, time::Instant};

use super::{
    cache::HealthCache,
    store::{Coverage, Health, peering_fault},
};
use crate::{
    consul::{ANY_NAME, Answer, Consul, FilterHeader, ImportedInstance, Marking, Peering, ServiceRef, Site},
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

/// What Consul has said about each site, and when it was asked. The followers of one session share it.
#[derive(Default)]
pub struct Inquiries(parking_lot::Mutex<HashMap<Site, Arc<Slot>>>);

/// Each site has its own lock, so that one that hangs delays no other.
type Slot = Mutex<Asked>;

#[derive(Default)]
struct Asked {
    header: Option<(FilterHeader, Instant)>,
    peering: Option<Instant>,
}

impl Inquiries {
    fn slot(&self, site: &Site) -> Arc<Slot> {
        self.0.lock().entry(site.clone()).or_default().clone()
    }

    /// Asks again for a reply to another token, and for an empty one: servers that can't resolve the token for a moment
    /// hide everything and mark nothing. Many replies that arrive together share one question.
    async fn header(&self, consul: &Consul, site: &Site, reply: &Members) -> Result<FilterHeader, Error> {
        let (received, slot) = (Instant::now(), self.slot(site));
        let mut asked = slot.lock().await;
        if let Some((header, at)) = &asked.header {
            let is_in_doubt = reply.value.is_empty() && header.marking != Marking::AclsOff;
            if *at >= received || header.applies_to(reply) && !is_in_doubt {
                return Ok(header.clone());
            }
        }
        let at = Instant::now();
        let header = consul.filter_header(site.datacenter()).await?;
        asked.header = Some((header.clone(), at));
        Ok(header)
    }

    /// Brings the peering's state in the cache up to now. Callers that arrive together share one question.
    pub async fn read_peering(&self, cache: &HealthCache, site: &Site, peer: &str) -> Result<(), Error> {
        let (called, slot) = (Instant::now(), self.slot(site));
        let mut asked = slot.lock().await;
        if asked.peering.is_none_or(|at| at < called) {
            let at = Instant::now();
            cache.set_peering(site, &cache.consul.peering(peer).await?);
            asked.peering = Some(at);
        }
        Ok(())
    }
}

/// A reply that lacks nothing of a whole one is whole. Any other is if the filter header proves that. Where that header
/// is not reliable, the token has to have the rights on the service and on the missing nodes, and a read after that
/// answer has to lack no other.
pub async fn assess(
    cache: &HealthCache,
    inquiries: &Inquiries,
    service: &ServiceRef,
    earlier: Option<Earlier>,
    mut reply: Members,
) -> Result<Answer<Health>, Error> {
    let consul = &cache.consul;
    let mut earlier = earlier.unwrap_or(Earlier { nodes: Nodes::new(), was_whole: false });
    if service.site.datacenter().is_some() {
        Box::pin(cache.learn_own_datacenter()).await?;
    }
    let coverage = loop {
        let nodes = nodes_of(&reply.value);
        let missing: Vec<_> = earlier.nodes.difference(&nodes).cloned().collect();
        if !Box::pin(is_peered(cache, inquiries, &service.site, missing.is_empty(), &mut reply)).await? {
            break Coverage::Unpeered;
        }
        if reply.filtered {
            break Coverage::Filtered(Vec::new());
        }
        if earlier.was_whole && missing.is_empty() {
            break Coverage::Whole;
        }
        let header = Box::pin(inquiries.header(consul, &service.site, &reply)).await?;
        if service.site.peer().is_some() && !nodes.is_empty() {
            // ACLs hide all of a peer's instances, or none.
            break Coverage::Whole;
        } else if !header.proves_whole(&reply) {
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
    Ok(reply.map(|members| Health { members, coverage, out_of_sight: Box::default(), only_passing }))
}

/// Whether the reply counts. That of a datacenter always does.
async fn is_peered(
    cache: &HealthCache,
    inquiries: &Inquiries,
    site: &Site,
    lacks_nothing: bool,
    reply: &mut Members,
) -> Result<bool, Error> {
    let Some(peer) = site.peer() else { return Ok(true) };
    let counts = || cache.store().peering(site).is_some_and(|peering| peering_fault(peering).is_none());
    // The probe may not have seen yet that the peering has ended.
    if !lacks_nothing || !counts() {
        inquiries.read_peering(cache, site, peer).await?;
    }
    // Servers without peering ignore `peer`, and answer with their own instances.
    if cache.store().peering(site) == Some(&Peering::Missing) {
        reply.value = Box::default();
    }
    Ok(counts())
}

async fn may_read(consul: &Consul, service: &ServiceRef, nodes: &[CompactString]) -> Result<Option<bool>, Error> {
    if service.site.peer().is_some() {
        return rights::may_import_from_peers(consul).await;
    }
    let nodes = nodes.iter().map(CompactString::as_str).chain([ANY_NAME]);
    let rights = nodes.map(|node| rights::to_import(consul, "node", node));
    let rights: Vec<_> = rights
        .chain([rights::to_import(consul, "service", &service.name)])
        .map(|right| right.in_namespace(consul.namespace_at(&service.site)))
        .collect();
    Ok(consul.authorize(service.site.datacenter(), &rights).await?.map(|allowed| !allowed.contains(&false)))
}
