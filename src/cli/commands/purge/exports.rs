//! Finds and removes our instances in Consul, and then the nodes that this empties.

use std::sync::Arc;

use crate::{
    backoff::Retry,
    catalog::{Op, SOURCE_META, Shard, tag_in_key},
    cli::{
        commands::{context::Context, terminal::progress},
        failure::Failure,
    },
    consul::{Instance, KeyEntry, Node, Outcome, RejectionKind, TxnFiller},
    failover::{KeyRemoval, key_of, key_removal, prefix_of, remove_key, visible_keys},
    kubernetes::OwnerSetting,
    rights,
    servers::Error,
    status::{Change, Diagnosis, Remedies},
    to_consul::{Claim, NodeStep, Registration, Step, release},
};

/// Which instances a purge takes for ours.
pub struct Ownership<'a> {
    pub tag: Option<&'a str>,
    /// Whether an instance also needs consul-k8s's `external-source` meta.
    pub by_source: bool,
    pub filter: Option<&'a str>,
    pub owner: &'a OwnerSetting,
}

/// The writes for one node: its instances, then the node or the claim on it.
struct Removals {
    instances: Vec<(Op, Change)>,
    node: Option<NodeStep>,
}

impl Ownership<'_> {
    fn covers(&self, instance: &Instance) -> bool {
        self.tag.is_none_or(|tag| instance.has_tag(tag))
            && (!self.by_source
                || instance.meta.pairs().get(SOURCE_META.0).is_some_and(|source| source == SOURCE_META.1))
    }

    fn claims<'n>(&self, node: &'n Node) -> impl Iterator<Item = Claim<'n>> {
        Claim::all_on(node).filter(|claim| self.tag.is_none_or(|tag| tag_in_key(tag) == claim.tag))
    }

    /// consul-k8s's cleanup Job may read no ID, and a purge by hand may have no Kubernetes. The sync that they clean up
    /// after has no election, and so has recorded its cluster's CA.
    async fn owns(&self, claim: Claim<'_>, context: &Context) -> Result<bool, Failure> {
        if *self.owner != OwnerSetting::Auto {
            return Ok(claim.is_of(&self.owner.as_given()));
        }
        let Ok(connected) = context.connected().await else { return Ok(claim.authority().is_some()) };
        let has_our_ca = claim.authority() == Some(&connected.authority);
        match self.owner.resolve(context.kubernetes()).await {
            Ok(owner) => Ok(claim.is_of(&owner) || owner.id.is_none() && has_our_ca),
            Err(_) if has_our_ca => Ok(true),
            Err(failure) => Err(failure),
        }
    }

    /// The base node comes last, so that its claim holds until the end.
    async fn shards(&self, context: &Context) -> Result<Vec<Shard>, Failure> {
        context.check_flags().await?;
        let consul = &context.consul;
        // Otherwise a token that sees nothing would report a clean node.
        let right = rights::to_read_node(&context.nodes.name.0).in_namespace(consul.namespace());
        if consul.authorize(None, &[right]).await?.is_some_and(|allowed| allowed == [false]) {
            let cause = format!("the ACL token may not read node {}", context.nodes.name.0);
            return Err(Failure::Runtime(Diagnosis::new(cause).with_fix("use the sync's token"), Retry::Useless));
        }
        let records = context.nodes.records().await?;
        for claim in records.get(&Shard::BASE).into_iter().flat_map(|base| self.claims(base)) {
            if !self.owns(claim, context).await? {
                return Err(Failure::Runtime(claim.refusal(Remedies::FlagsToo).into_diagnosis(), Retry::Useless));
            }
        }
        Ok(records.into_keys().rev().collect())
    }

    async fn find(&self, context: &Context, shard: Shard) -> Result<Removals, Failure> {
        let all = context.nodes.services(shard, None).await?;
        let total = all.value.instances.len();
        let matching = match self.filter {
            None => all.value.instances,
            Some(filter) => match context.nodes.services(shard, Some(filter)).await {
                Ok(answer) => answer.value.instances,
                Err(error @ Error::BadFilter(_)) => return Err(Failure::Usage(error.diagnosis())),
                Err(error) => return Err(error.into()),
            },
        };
        let mut ours: Vec<_> = matching.into_values().filter(|instance| self.covers(instance)).collect();
        ours.sort_by(|a, b| a.id.cmp(&b.id));
        let emptied = ours.len() == total && !all.filtered && context.consul.unmarked_node_is_whole().await?;
        let node = all.value.node.and_then(|node| {
            if emptied
                && node.meta.get(SOURCE_META.0).is_some_and(|source| source == SOURCE_META.1)
                && !self.claimed_by_others(&node)
            {
                return Some(NodeStep::remove(shard, &node));
            }
            let tags: Vec<_> = self.claims(&node).map(|claim| claim.tag).chain(self.tag).collect();
            release(shard, &node, &tags).filter(|_| self.filter.is_none())
        });
        let removal = |instance: Arc<Instance>| {
            let mut step = Step::remove(Registration {
                shard,
                instance: instance.clone(),
                check: None,
                silence: None,
                drained: None,
            });
            let change = Change { detail: instance.socket(), ..step.change(&context.catalog.nodes.store()) };
            step.ops.pop().map(|op| (op, change))
        };
        Ok(Removals { instances: ours.into_iter().filter_map(removal).collect(), node })
    }

    /// A claim for another tag is another installation's, even while it exports nothing.
    fn claimed_by_others(&self, node: &Node) -> bool {
        self.claims(node).count() < Claim::all_on(node).count()
    }

    /// A purge of only some instances leaves the installation, and so its heartbeat.
    async fn heartbeats(&self, context: &Context) -> Result<Vec<KeyEntry>, Failure> {
        if self.filter.is_some() {
            return Ok(Vec::new());
        }
        let node = &context.nodes.name.0;
        let mut entries = visible_keys(&context.consul, &prefix_of(node)).await?;
        entries.retain(|entry| self.tag.is_none_or(|tag| entry.key == key_of(node, tag)));
        Ok(entries)
    }

    pub async fn preview(&self, context: &Context) -> Result<Vec<Change>, Failure> {
        let mut changes = Vec::new();
        for shard in self.shards(context).await? {
            let removals = self.find(context, shard).await?;
            changes.extend(
                removals.instances.into_iter().map(|(_, change)| change).chain(removals.node.map(|step| step.change)),
            );
        }
        changes.extend(self.heartbeats(context).await?.iter().map(key_removal));
        Ok(changes)
    }

    pub async fn remove(&self, context: &Context, removed: &mut Vec<Change>) -> Result<(), Failure> {
        for shard in self.shards(context).await? {
            // Deleting a node deletes whatever is on it, so it goes only straight after a read that shows it empty.
            loop {
                let Removals { instances, node } = self.find(context, shard).await?;
                if instances.is_empty() {
                    write(context, node.map(|step| (step.op, step.change)).as_slice(), removed).await?;
                    break;
                }
                write(context, &instances, removed).await?;
            }
        }
        for entry in self.heartbeats(context).await? {
            match remove_key(&context.consul, &entry).await? {
                KeyRemoval::Done => removed.push(key_removal(&entry)),
                KeyRemoval::Denied(why) => return Err(Failure::Runtime(why, Retry::Useless)),
                KeyRemoval::Overtaken => {
                    let why = Diagnosis::new(format!("the heartbeat {} has just changed", entry.key));
                    return Err(Failure::Runtime(why, Retry::MayHelp));
                }
            }
        }
        Ok(())
    }
}

/// Sends the writes in as few transactions as the servers allow.
pub async fn write(context: &Context, mut writes: &[(Op, Change)], removed: &mut Vec<Change>) -> Result<(), Failure> {
    while !writes.is_empty() {
        let mut filler = TxnFiller::new(context.consul.txn_limits());
        let fits = |(op, _): &&(Op, Change)| filler.add([&op.write]);
        let (ops, changes): (Vec<_>, Vec<_>) = writes.iter().take_while(fits).cloned().unzip();
        match context.catalog.nodes.transact(&ops).await? {
            Outcome::Applied(_) => {
                removed.extend(changes);
                writes = &writes[ops.len()..];
            }
            Outcome::Rejected(rejections) => {
                let retry = if rejections[0].kind() == RejectionKind::Stale { Retry::MayHelp } else { Retry::Useless };
                return Err(Failure::Runtime(Diagnosis::new(&rejections[0].why).about("Consul refuses"), retry));
            }
            Outcome::TooLarge if ops.len() == 1 => {
                return Err(Failure::permanent("Consul refuses even one removal as too large"));
            }
            Outcome::TooLarge => {}
        }
        progress(&format!("Removed {}", removed.len()));
    }
    Ok(())
}
