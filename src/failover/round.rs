//! One pass over the services of the silent clusters: read, plan, write.

use std::collections::BTreeSet;

use futures::future::try_join_all;

use super::{
    plan::{Silent, plan},
    roster::Heartbeat,
};
use crate::{
    catalog,
    catalog::{NodeClient, NodeName, Shard},
    consul::{
        Answer, Consul, HealthEntry, KeyOp, Outcome, Rejection, RejectionKind, SEE_POLICY, ServiceName, TxnSize, Write,
    },
    display,
    servers::Error,
    status::{Action, Change, Condition, Diagnosis, Reason, Side, Status, Subject},
};

const CONCURRENT_READS: usize = 8;

pub struct Round<'a> {
    consul: &'a Consul,
    status: &'a Status,
    pub conditions: Vec<Condition>,
    /// Somebody else has written meanwhile, so the next round is due soon.
    pub was_overtaken: bool,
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

    fn place(&self) -> Silent {
        let nodes = self.shards.iter().map(|shard| self.client.name.of(*shard).to_lowercase()).collect();
        Silent { nodes, tag: self.heartbeat.installation.tag.clone() }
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
    pub fn new(consul: &'a Consul, status: &'a Status) -> Self {
        Self { consul, status, conditions: Vec::new(), was_overtaken: false }
    }

    /// `silent` are all that have no session, and `targets` those of them that are to give way.
    pub async fn run(&mut self, silent: &[&Heartbeat], targets: &[&Heartbeat]) -> Result<(), Error> {
        let mut clusters = Vec::new();
        for heartbeat in silent {
            clusters.push(Cluster::locate(heartbeat, self.consul).await?);
        }
        let places: Vec<_> = clusters.iter().map(Cluster::place).collect();
        for (cluster, place) in clusters.iter().zip(&places) {
            if targets.contains(&cluster.heartbeat) {
                self.give_way(cluster, place, &places).await?;
            }
        }
        Ok(())
    }

    async fn give_way(&mut self, cluster: &Cluster<'_>, place: &Silent, places: &[Silent]) -> Result<(), Error> {
        let ((names, mut is_partial), mut writes) = (cluster.names().await?, Vec::new());
        for some in names.chunks(CONCURRENT_READS) {
            for answer in try_join_all(some.iter().map(|name| read(cluster, name))).await?.into_iter().flatten() {
                writes.extend(plan(&answer.value, answer.filtered, place, places));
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
            self.report(cluster, Reason::Hidden, why);
        }
        Ok(())
    }

    /// Empties `writes`. Returns whether the cluster is still silent.
    async fn write(&mut self, cluster: &Cluster<'_>, writes: &mut Vec<(String, Write)>) -> Result<bool, Error> {
        let Heartbeat { installation, index, .. } = cluster.heartbeat;
        while !writes.is_empty() {
            let (limits, mut size) = (cluster.consul.txn_limits(), TxnSize { ops: 1, bytes: 0 });
            let fits = |(_, write): &&(String, Write)| {
                size = size.plus([write]);
                size.ops == 2 || limits.admit(size)
            };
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
                self.report(cluster, Reason::Refused, why.about("Consul refuses to make an instance give way"));
            }
        }
        let mut places = 0..;
        writes.retain(|_| places.next().is_none_or(|place| rejections.iter().all(|rejection| rejection.op != place)));
    }

    /// Once for each cluster and reason.
    fn report(&mut self, cluster: &Cluster, reason: Reason, why: Diagnosis) {
        let subject = Subject::ConsulNode(cluster.heartbeat.installation.node.clone());
        if !self.conditions.iter().any(|known| known.subject == subject && known.reason == reason) {
            let why = why.with_fix(SEE_POLICY);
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

/// A name that Consul won't look up can't be found by anybody else either, and must not stop the round.
async fn read(cluster: &Cluster<'_>, name: &ServiceName) -> Result<Option<Answer<Vec<HealthEntry>>>, Error> {
    match cluster.consul.service_health(name).await {
        Err(error) if error.blames_request() => Ok(None),
        outcome => outcome.map(Some),
    }
}
