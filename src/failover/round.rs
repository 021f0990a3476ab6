//! One pass over the services of the silent clusters: read, plan, write.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use compact_str::CompactString;
use futures::future::try_join_all;
use tokio::time::Instant;

use super::roster::Heartbeat;
use crate::{
    catalog,
    catalog::{NodeClient, NodeName, SILENCE_TYPE, Shard, is_drained_check, is_silence_check, silence_check},
    consul::{
        Answer, Consul, HealthEntry, Index, InstanceKey, KeyOp, Outcome, Rejection, RejectionKind, SEE_POLICY,
        ServiceName, TxnFiller, Write,
    },
    display,
    reconcile::{Better, Decision, STEADY_FOR, Silent},
    servers::Error,
    status::{Action, Change, Condition, Diagnosis, Reason, Side, Status, Subject},
};

const CONCURRENT_READS: usize = 8;

/// The silent instances that have been seen without a better one, and since when each has had one again. They are
/// filed under the index of their cluster's key, which is new with each silence.
pub type Serving = HashMap<(Index, InstanceKey), Option<Instant>>;

pub struct Round<'a> {
    consul: &'a Consul,
    status: &'a Status,
    pub conditions: Vec<Condition>,
    /// Somebody else has written meanwhile, so the next round is due soon.
    pub was_overtaken: bool,
    /// When a better instance will have passed for long enough.
    pub due: Option<Instant>,
    serving: &'a mut Serving,
}

/// A silent installation, and the way to its nodes.
struct Cluster<'a> {
    heartbeat: &'a Heartbeat,
    consul: Consul,
    client: NodeClient,
    shards: Vec<Shard>,
}

impl<'a> Cluster<'a> {
    async fn locate(heartbeat: &'a Heartbeat, consul: &Consul) -> Result<Self, Error> {
        let installation = &heartbeat.installation;
        let consul = if installation.namespaces || consul.has_namespaces() {
            consul.in_all_namespaces()
        } else {
            consul.clone()
        };
        let (node, tag) = (NodeName(installation.node.clone()), installation.tag.clone());
        let client = NodeClient::new(&consul, &catalog::Config { node, shards: 1, tag, datacenter: None });
        Ok(Self { shards: client.records().await?.into_keys().collect(), heartbeat, consul, client })
    }

    fn owns(&self, entry: &HealthEntry) -> bool {
        let is_on_its_nodes = self.client.name.shard_named(&entry.node).is_some_and(|one| self.shards.contains(&one));
        is_on_its_nodes && entry.instance.has_tag(&self.heartbeat.installation.tag)
    }

    /// With whether ACLs hid some.
    async fn names(&self) -> Result<(Vec<ServiceName>, bool), Error> {
        let (mut names, mut is_partial) = (BTreeSet::new(), false);
        for shard in &self.shards {
            let answer = self.client.services(*shard, None).await?;
            let own = answer.value.instances.values().filter(|one| one.has_tag(&self.heartbeat.installation.tag));
            names.extend(own.map(|instance| instance.service_name()));
            is_partial |= answer.filtered;
        }
        Ok((names.into_iter().collect(), is_partial))
    }
}

impl<'a> Round<'a> {
    pub fn new(consul: &'a Consul, status: &'a Status, serving: &'a mut Serving) -> Self {
        Self { consul, status, conditions: Vec::new(), was_overtaken: false, due: None, serving }
    }

    /// `silent` are all that have no session, and `targets` those of them that are to give way.
    pub async fn run(&mut self, silent: &[&Heartbeat], targets: &[&Heartbeat]) -> Result<(), Error> {
        let silent: Vec<_> = silent.iter().map(|heartbeat| heartbeat.installation.as_silent()).collect();
        for heartbeat in targets {
            self.give_way(&Cluster::locate(heartbeat, self.consul).await?, &silent).await?;
        }
        Ok(())
    }

    async fn give_way(&mut self, cluster: &Cluster<'_>, silent: &[Silent]) -> Result<(), Error> {
        let (names, mut is_partial) = cluster.names().await?;
        let (mut writes, mut kept_by_tag) = (Vec::new(), BTreeMap::new());
        for some in names.chunks(CONCURRENT_READS) {
            for answer in try_join_all(some.iter().map(|name| read(cluster, name))).await?.into_iter().flatten() {
                let better = Better::among(&answer.value, silent);
                for entry in answer.value.iter().filter(|entry| cluster.owns(entry)) {
                    let decision = better.decide(&entry.instance, &cluster.heartbeat.installation.tag);
                    if let Decision::IsLastWithTag(tag) = decision {
                        kept_by_tag.entry(entry.instance.name.clone()).or_insert_with(|| tag.to_owned());
                    }
                    // A better instance may be among those that ACLs hide.
                    if matches!(decision, Decision::GivesWay) || !answer.filtered {
                        let needed = self.carry_out(cluster, entry, decision);
                        writes.extend(needed.into_iter().map(|write| (entry.node.clone(), write)));
                    }
                }
                is_partial |= answer.filtered;
            }
            if writes.len() >= cluster.consul.txn_limits().0.ops && !self.write(cluster, &mut writes).await? {
                return Ok(());
            }
        }
        self.write(cluster, &mut writes).await?;
        if is_partial {
            let why =
                Diagnosis::new("ACLs hide some of its services or their other instances, so those stay as they are");
            self.report(cluster, Reason::Hidden, why.with_fix(SEE_POLICY));
        }
        if !kept_by_tag.is_empty() {
            self.report(cluster, Reason::Degraded, explain_tags(&kept_by_tag));
        }
        Ok(())
    }

    fn carry_out(&mut self, cluster: &Cluster, entry: &HealthEntry, decision: Decision) -> Vec<Write> {
        let (instance, key) = (entry.instance.clone(), (cluster.heartbeat.index, entry.instance.key()));
        if decision != Decision::GivesWay {
            self.serving.insert(key, None);
            // A silent cluster can't bring its drained instances back itself.
            let checks = entry.checks.iter().filter(|check| is_silence_check(check) || is_drained_check(check));
            return checks.map(|check| Write::DeleteCheck(instance.clone(), check.clone())).collect();
        }
        if let Some(since) = self.serving.get_mut(&key) {
            let due = *since.get_or_insert_with(Instant::now) + STEADY_FOR;
            if Instant::now() < due {
                self.due = Some(self.due.map_or(due, |other| other.min(due)));
                return Vec::new();
            }
        }
        if entry.checks.iter().any(is_silence_check) {
            return Vec::new();
        }
        vec![Write::PutCheck(instance, silence_check(&entry.instance), SILENCE_TYPE)]
    }

    /// Empties `writes`. Returns whether the cluster is still silent.
    async fn write(&mut self, cluster: &Cluster<'_>, writes: &mut Vec<(String, Write)>) -> Result<bool, Error> {
        let Heartbeat { installation, index, .. } = cluster.heartbeat;
        while !writes.is_empty() {
            let mut filler = TxnFiller::with_key(cluster.consul.txn_limits());
            let fits = |(_, write): &&(String, Write)| filler.add([write]);
            let ops: Vec<_> = writes.iter().take_while(fits).map(|(node, write)| (node.clone(), write)).collect();
            let (count, guard) = (ops.len(), [KeyOp::CheckIndex { index: *index }]);
            match cluster.consul.transact_with_key(&ops, &installation.key(), &guard).await? {
                Outcome::Applied(_) => writes.drain(..count).for_each(|(node, write)| self.record(&node, &write)),
                Outcome::Rejected(rejections) if rejections.iter().any(|rejection| rejection.op >= count) => {
                    self.was_overtaken = true;
                    return Ok(false);
                }
                Outcome::Rejected(rejections) => self.drop_rejected(cluster, writes, &rejections),
                Outcome::TooLarge if count == 1 => drop(writes.remove(0)),
                Outcome::TooLarge => {}
            }
        }
        Ok(true)
    }

    fn drop_rejected(&mut self, cluster: &Cluster, writes: &mut Vec<(String, Write)>, rejections: &[Rejection]) {
        for rejection in rejections {
            if rejection.kind() == RejectionKind::Stale {
                self.was_overtaken = true;
            } else {
                let why = Diagnosis::new(display::excerpt(&rejection.why, 400));
                self.report(
                    cluster,
                    Reason::Refused,
                    why.about("Consul refuses to make an instance give way").with_fix(SEE_POLICY),
                );
            }
        }
        let mut places = 0..;
        writes.retain(|_| places.next().is_none_or(|place| rejections.iter().all(|rejection| rejection.op != place)));
    }

    /// Once for each cluster and reason.
    fn report(&mut self, cluster: &Cluster, reason: Reason, why: Diagnosis) {
        let subject = Subject::ConsulNode(cluster.heartbeat.installation.node.clone());
        if !self.conditions.iter().any(|known| known.subject == subject && known.reason == reason) {
            self.conditions.push(Condition::new(subject, reason, why));
        }
    }

    fn record(&self, node: &str, write: &Write) {
        let (instance, what) = match write {
            Write::PutCheck(instance, ..) => (instance, "gives way"),
            Write::DeleteCheck(instance, _) => (instance, "no longer gives way, since nothing better is left"),
            _ => return,
        };
        let (name, id, detail) =
            (instance.name.clone(), instance.id.clone(), format!("{} on {node} {what}", instance.socket()));
        self.status.changes.record(Change {
            side: Side::Consul,
            action: Action::Update,
            name,
            id,
            detail,
            fields: Vec::new(),
        });
    }
}

/// For the services whose instances stay, each with a tag that the passing ones lack.
fn explain_tags(tags: &BTreeMap<CompactString, String>) -> Diagnosis {
    let examples: Vec<_> = tags.iter().map(|(name, tag)| format!("`{tag}` of {name}")).collect();
    let cause = format!(
        "its cluster is silent, but some instances don't give way, since no passing one has their tag: {}",
        display::excerpt(&examples.join(", "), 300)
    );
    Diagnosis::new(cause)
        .with_fix("if tags don't matter to their callers, annotate the Services with catalog-sync/give-way=always")
}

/// A name that Consul won't look up can't be found by anybody else either, and must not stop the round.
async fn read(cluster: &Cluster<'_>, name: &ServiceName) -> Result<Option<Answer<Vec<HealthEntry>>>, Error> {
    match cluster.consul.service_health(name).await {
        Err(error) if error.blames_request() => Ok(None),
        outcome => outcome.map(Some),
    }
}
