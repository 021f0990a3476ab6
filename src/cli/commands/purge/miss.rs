//! What to say when a purge finds no instance, which is mostly because of a wrong node name or tag.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    catalog::{SHARD_META, Shard},
    cli::commands::context::Context,
    display,
    servers::Error,
    to_consul::{Claim, claim_key},
};

const SHOWN: usize = 10;

fn some_of(all: impl Iterator<Item = String>) -> String {
    display::some_of(&all.collect::<Vec<_>>(), SHOWN)
}

/// Says what the node does have.
pub async fn describe_miss(context: &Context) -> Result<String, Error> {
    let (name, records) = (&context.nodes.name.0, context.nodes.records().await?);
    if records.is_empty() {
        let mut others = context.catalog.nodes_from_kubernetes(&claim_key(&context.settings.catalog.tag)).await?;
        others.retain(|node| !node.meta.contains_key(SHARD_META));
        let others = some_of(others.into_iter().map(|node| node.name));
        let hint = if others.is_empty() { others } else { format!(" For -consul-node-name, it has {others}.") };
        return Ok(format!("Consul has no node {name}.{hint}"));
    }
    let mut counts = BTreeMap::<_, usize>::new();
    for shard in records.keys() {
        for instance in context.nodes.services(*shard, None).await?.value.instances.into_values() {
            instance.tags.iter().for_each(|tag| *counts.entry(tag.clone()).or_default() += 1);
        }
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let tags = counts
        .iter()
        .map(|(tag, count)| format!("{} ({})", display::excerpt(tag, 255), display::count(*count, "instance")));
    let claims = records.get(&Shard::BASE).into_iter().flat_map(Claim::all_on);
    let claims: Vec<_> = claims.map(|claim| format!("{} for the tag {}", claim.owner, claim.tag)).collect();
    let [tags, claims] =
        [some_of(tags), some_of(claims.into_iter())].map(|list| if list.is_empty() { "none".into() } else { list });
    Ok(format!(
        "No instance on node {name} matches. Its tags, for -consul-k8s-tag: {tags}. Its claims, for -owner-id: {claims}."
    ))
}
