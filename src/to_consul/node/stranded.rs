//! Finds what this cluster has exported under another node name or tag.
//!
//! It is only ever reported, since a second release in one cluster looks just the same.

use std::time::Duration;

use compact_str::CompactString;
use tokio::time::{Instant, sleep};
use tracing::debug;

use super::claim::{claim_key, claimed_tag};
use crate::{
    catalog::{Catalog, SHARD_META},
    servers::Error,
    status::{Condition, Diagnosis, Reason, Status, Subject},
    to_consul::config::Rules,
};

/// Reading a whole node is costly. A purge gives up the claim too, which shows at once.
const COMPARISONS_PER_READ: u32 = 20;

/// One of our owner's claims, other than our own.
#[derive(PartialEq)]
struct Claim {
    node: String,
    key: String,
    shards: Vec<String>,
}

async fn other_claims(catalog: &Catalog, rules: &Rules, owner: &str) -> Result<Vec<Claim>, Error> {
    let own_key = claim_key(&rules.tag);
    let (nodes, mut claims) = (catalog.nodes_from_kubernetes(&own_key).await?, Vec::new());
    for node in &nodes {
        let is_own = |key: &str| key == own_key && node.name.eq_ignore_ascii_case(&rules.node.0);
        let is_other = |(key, id): &(&String, &String)| claimed_tag(key).is_some() && *id == owner && !is_own(key);
        for (key, _) in node.meta.iter().filter(is_other) {
            let shards = nodes
                .iter()
                .filter(|one| one.meta.get(SHARD_META).is_some_and(|of| of.eq_ignore_ascii_case(&node.name)));
            let shards = shards.map(|shard| shard.name.clone()).collect();
            claims.push(Claim { node: node.name.clone(), key: key.clone(), shards });
        }
    }
    Ok(claims)
}

/// The claimed tag, if an instance still has it. The claim itself may hold only its hash.
async fn tag_in_use(claim: &Claim, catalog: &Catalog, rules: &Rules) -> Result<Option<CompactString>, Error> {
    let is_our_node = claim.node.eq_ignore_ascii_case(&rules.node.0);
    for node in [&claim.node].into_iter().chain(&claim.shards) {
        let instances = catalog.instances_on(node).await?;
        let others = instances.iter().filter(|instance| !(is_our_node && instance.has_tag(&rules.tag)));
        if let Some(tag) = others.flat_map(|instance| &*instance.tags).find(|tag| claim_key(tag) == claim.key) {
            return Ok(Some(tag.clone()));
        }
    }
    Ok(None)
}

async fn examine(claims: &[Claim], catalog: &Catalog, rules: &Rules, owner: &str) -> Result<Vec<Condition>, Error> {
    let mut conditions = Vec::new();
    for claim in claims {
        let Some(tag) = tag_in_use(claim, catalog, rules).await? else { continue };
        let [node, tag, owner] = [&claim.node, tag.as_str(), owner].map(shell_words::quote);
        let why = Diagnosis::new(format!(
            "it has instances with the tag {tag} that this cluster has claimed, and that this sync doesn't keep current"
        ))
        .with_advice(format!(
            "Unless another release does, remove them, with this sync's connection flags: \
             catalog-sync purge -to-k8s=false -consul-node-name={node} -consul-k8s-tag={tag} -owner-id={owner}"
        ));
        conditions.push(Condition::new(Subject::ConsulNode(claim.node.clone()), Reason::Stranded, why));
    }
    Ok(conditions)
}

/// Looks once, for a command.
pub async fn find_stranded(catalog: &Catalog, rules: &Rules, owner: Option<&str>) -> Result<Vec<Condition>, Error> {
    let Some(owner) = owner else { return Ok(Vec::new()) };
    examine(&other_claims(catalog, rules, owner).await?, catalog, rules, owner).await
}

/// Never ends.
pub async fn report_stranded(catalog: &Catalog, rules: &Rules, owner: &str, interval: Duration, status: &Status) {
    let (mut reporter, mut known, mut read) = (status.conditions.reporter(), Vec::new(), Instant::now());
    loop {
        let look = async {
            let claims = other_claims(catalog, rules, owner).await?;
            if claims != known || read.elapsed() >= interval * COMPARISONS_PER_READ {
                reporter.set(examine(&claims, catalog, rules, owner).await?);
                (known, read) = (claims, Instant::now());
            }
            Ok::<_, Error>(())
        };
        // The controller reports an outage.
        if let Err(error) = look.await {
            debug!("the other nodes can't be read: {}", error.diagnosis());
        }
        sleep(interval).await;
    }
}
