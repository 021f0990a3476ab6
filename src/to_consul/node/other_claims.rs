//! Finds what this cluster has exported under another node name or tag.
//!
//! What has our Lease is this installation's own, and is moved. The rest may be a second release's, and is only reported.

use compact_str::CompactString;

use super::{
    claim::{Claim, claim_key, release},
    steps::NodeStep,
};
use crate::{
    catalog::{Catalog, Former, NodeStore, SHARD_META, SOURCE_META, Shard, tag_in_key},
    kubernetes::{Liveness, OtherLeases, Owner},
    rights,
    servers::Error,
    status::{Condition, Diagnosis, Reason, Subject, command_hint},
    to_consul::config::Rules,
};

/// One of our owner's claims, other than that on our node and tag.
#[derive(Clone, PartialEq)]
pub struct OtherClaim {
    pub place: Former,
    owner: String,
    /// Another installation's, if it has one.
    other_lease: Option<String>,
    /// It has our Lease, and both its node and ours are ours to write.
    pub can_be_moved: bool,
}

pub async fn other_claims(catalog: &Catalog, rules: &Rules, owner: &Owner) -> Result<Vec<OtherClaim>, Error> {
    if owner.id.is_none() {
        return Ok(Vec::new());
    }
    let (nodes, own_tag) = (catalog.nodes_from_kubernetes(&claim_key(&rules.tag)).await?, tag_in_key(&rules.tag));
    let is_here = |claim: &Claim| claim.tag == own_tag && claim.node.name.eq_ignore_ascii_case(&rules.node.0);
    let (here, elsewhere): (Vec<_>, Vec<_>) = nodes.iter().flat_map(Claim::all_on).partition(is_here);
    let mut found = Vec::new();
    for claim in elsewhere.into_iter().filter(|claim| claim.is_of(owner)) {
        let node = &claim.node.name;
        let shards =
            nodes.iter().filter(|one| one.meta.get(SHARD_META).is_some_and(|of| of.eq_ignore_ascii_case(node)));
        let shards = shards.map(|shard| shard.name.clone()).collect();
        let place = Former { node: node.clone(), shards, tag: claim.tag.into(), marks: claim.marks() };
        let other_lease = claim.lease().filter(|lease| Some(*lease) != owner.lease.as_deref());
        let mut can_be_moved =
            claim.lease().is_some() && other_lease.is_none() && here.iter().all(|claim| claim.is_of(owner));
        if can_be_moved {
            let needed: Vec<_> = place.nodes().chain([&rules.node.0]).map(|node| rights::to_write_node(node)).collect();
            can_be_moved = match catalog.authorize(&needed).await {
                // Servers that won't say deny nothing.
                Err(Error::Status(..)) => true,
                answer => answer?.is_none_or(|allowed| !allowed.contains(&false)),
            };
        }
        found.push(OtherClaim {
            place,
            owner: claim.owner.into(),
            other_lease: other_lease.map(Into::into),
            can_be_moved,
        });
    }
    Ok(found)
}

/// Has the cache count as ours what can be moved. Returns the other claims.
pub async fn take_over(claims: Vec<OtherClaim>, catalog: &Catalog) -> Result<Vec<OtherClaim>, Error> {
    let (moving, staying): (Vec<_>, _) = claims.into_iter().partition(|claim| claim.can_be_moved);
    catalog.nodes.take_over(moving.into_iter().map(|claim| claim.place).collect()).await?;
    Ok(staying)
}

/// The earlier claims under which no instance is left, each with its nodes.
fn emptied(nodes: &NodeStore) -> impl Iterator<Item = (&Former, &[Shard])> {
    nodes.formers().filter(|(former, shards)| {
        let is_left = |shard: &Shard| nodes.instances_on(*shard).any(|one| former.is_first_of(&one.tags));
        !shards.iter().any(is_left)
    })
}

/// To be read again before a claim is given up, since a restored snapshot may have filled any of them.
pub fn emptied_nodes(nodes: &NodeStore) -> Vec<Shard> {
    emptied(nodes).flat_map(|(_, shards)| shards).copied().collect()
}

/// The nodes that have such a claim, each with its tag.
pub fn finished_moves(nodes: &NodeStore) -> Vec<(Shard, String)> {
    emptied(nodes).filter_map(|(former, shards)| Some((*shards.first()?, former.tag.clone()))).collect()
}

/// Gives up an earlier claim. With `may_remove`, its node goes too if nothing else is on it.
pub fn leave(shard: Shard, tag: &str, may_remove: bool, nodes: &NodeStore) -> Option<NodeStep> {
    let node = nodes.record(shard)?;
    let is_ours_alone = node.meta.contains_key(SOURCE_META.0) && Claim::all_on(node).all(|claim| claim.tag == tag);
    if may_remove && shard.is_former() && is_ours_alone && nodes.is_vacant(shard) {
        return Some(NodeStep::remove(shard, node));
    }
    release(shard, node, &[tag])
}

/// Without those of an installation that still runs, or may do so.
pub async fn abandoned(claims: Vec<OtherClaim>, leases: &mut OtherLeases) -> Vec<OtherClaim> {
    let mut found = Vec::new();
    for claim in claims {
        match &claim.other_lease {
            Some(lease) if leases.look(lease).await.ok() != Some(Liveness::Lapsed) => {}
            _ => found.push(claim),
        }
    }
    found
}

/// The claimed tag, if an instance still has it. The claim itself may hold only its hash.
async fn tag_in_use(place: &Former, catalog: &Catalog, rules: &Rules) -> Result<Option<CompactString>, Error> {
    let is_our_node = place.node.eq_ignore_ascii_case(&rules.node.0);
    for node in place.nodes() {
        let instances = catalog.instances_on(node).await?;
        let others = instances.iter().filter(|instance| !(is_our_node && instance.has_tag(&rules.tag)));
        if let Some(tag) = others.flat_map(|instance| &*instance.tags).find(|tag| tag_in_key(tag) == place.tag) {
            return Ok(Some(tag.clone()));
        }
    }
    Ok(None)
}

/// One condition for each of the claims that has instances.
pub async fn stranded(claims: &[OtherClaim], catalog: &Catalog, rules: &Rules) -> Result<Vec<Condition>, Error> {
    let mut conditions = Vec::new();
    for OtherClaim { place, owner, .. } in claims {
        let Some(tag) = tag_in_use(place, catalog, rules).await? else { continue };
        let [node, tag, owner] = [&place.node, tag.as_str(), owner].map(shell_words::quote);
        let purge = format!("purge -to-k8s=false -consul-node-name={node} -consul-k8s-tag={tag} -owner-id={owner}");
        let why = Diagnosis::new(format!(
            "it has instances with the tag {tag} that this cluster has claimed, and that this sync doesn't keep current"
        ))
        .with_advice(format!("Unless another release does, remove them: {}", command_hint(&purge)));
        conditions.push(Condition::new(Subject::ConsulNode(place.node.clone()), Reason::Stranded, why));
    }
    Ok(conditions)
}
