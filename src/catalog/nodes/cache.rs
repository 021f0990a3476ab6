//! The cache of our nodes: its watches, and the writes that go through it.

use std::{
    collections::BTreeSet,
    future::{pending, ready},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    client::{NodeClient, Op},
    former::Former,
    shard_poller::ShardPoller,
    shards::Shard,
    store::{Drift, Merged, NodeStore},
};
use crate::{
    catalog::{
        budget::{Cost, ReadBudget},
        outage::Outage,
        query::BlockingQuery,
    },
    consul::{Answer, Blocking, Check, CheckType, Index, Instance, InstanceKey, Outcome, Write},
    servers::Error,
    status::Status,
    subscription::{Publisher, Subscription},
};

const CONCURRENT_LOADS: usize = 4;
/// How long an open query gets to answer before it is dropped for a reread. Our own write usually wakes it.
const REREAD_DELAY: Duration = Duration::from_secs(1);

/// Consul serves a node's instances and its checks separately.
#[derive(Clone, Copy)]
pub enum Part {
    Services,
    Checks,
}

/// How a reply went into the store.
#[derive(Clone, Copy, PartialEq)]
pub enum Merge {
    Whole,
    /// It contradicts a write of ours that may be newer, so only another read can tell who is right.
    Ambiguous,
}

/// Our nodes as Consul holds them. The export controller reads the store, subscribes to what others change, and sends
/// its writes through here, so that the store shows them at once.
pub struct NodeCache {
    pub client: NodeClient,
    pub budget: Arc<ReadBudget>,
    status: Status,
    store: Arc<Mutex<NodeStore>>,
    drift: Publisher<Drift>,
    /// Fires when a reply and a write of ours disagree about the base node, and only a plain read can decide.
    reread: watch::Sender<()>,
    /// The last replies for the base node's two parts, from which its watches go on.
    loaded: watch::Sender<Option<[(u64, Cost); 2]>>,
}

impl NodeCache {
    pub fn new(client: NodeClient, budget: Arc<ReadBudget>, status: &Status) -> Self {
        let store = Arc::new(Mutex::new(NodeStore::new(client.name.clone(), client.tag.clone())));
        let (drift, reread, loaded) = Default::default();
        Self { client, budget, status: status.clone(), store, drift, reread, loaded }
    }

    pub fn store(&self) -> MutexGuard<'_, NodeStore> {
        self.store.lock()
    }

    fn outage(&self) -> Outage {
        Outage::new(&self.client.consul, &self.status)
    }

    pub fn subscribe(&self) -> Arc<Subscription<Drift>> {
        self.drift.subscribe()
    }

    /// Reads every node of ours afresh.
    pub async fn load(&self) -> Result<(), Error> {
        let shards = self.other_shards().await?;
        let base = self.read_both(Shard::BASE).await?;
        self.refresh(shards).await?;
        self.loaded.send_replace(Some(base.map(|read| (read.index, Cost::of_reply(read.bytes)))));
        Ok(())
    }

    /// Those that Consul has or had, apart from the base node.
    pub async fn other_shards(&self) -> Result<Vec<Shard>, Error> {
        let mut shards: BTreeSet<_> = self.client.records().await?.into_keys().collect();
        shards.extend(self.store().sizes().map(|(shard, _)| shard));
        shards.remove(&Shard::BASE);
        Ok(shards.into_iter().collect())
    }

    /// Makes the instances under these earlier claims ours, in place of those under others.
    pub async fn take_over(&self, formers: Vec<Former>) -> Result<(), Error> {
        let Some(outdated) = self.store().set_formers(formers) else {
            // No watch covers an earlier node, and a restored snapshot may have changed it.
            let earlier =
                self.store().formers().flat_map(|(_, all)| all).copied().filter(|one| one.is_former()).collect();
            return self.refresh(earlier).await;
        };
        if let Err(error) = self.refresh(outdated).await {
            // So that the next call reads them again.
            self.store().set_formers(Vec::new());
            return Err(error);
        }
        let mut store = self.store();
        store.look_for_ports();
        self.drift.publish(store.names().cloned().map(Drift::Service).chain([Drift::Node]));
        Ok(())
    }

    pub async fn refresh(&self, shards: Vec<Shard>) -> Result<(), Error> {
        let reads = stream::iter(shards).map(|shard| self.read_both(shard)).buffer_unordered(CONCURRENT_LOADS);
        reads.try_for_each(|_| ready(Ok(()))).await
    }

    /// Whether a node that the store shows as vacant can't have instances that ACLs hide without saying so.
    pub async fn can_tell_vacancy(&self) -> Result<bool, Error> {
        self.client.consul.unmarked_node_is_whole().await
    }

    async fn read_both(&self, shard: Shard) -> Result<[Answer<Merge>; 2], Error> {
        let reads = tokio::try_join!(self.read(shard, Part::Services, None), self.read(shard, Part::Checks, None))?;
        if shard == Shard::BASE && [reads.0.value, reads.1.value].contains(&Merge::Ambiguous) {
            self.reread.send_replace(());
        }
        Ok(reads.into())
    }

    pub async fn read(&self, shard: Shard, part: Part, blocking: Option<Blocking>) -> Result<Answer<Merge>, Error> {
        let (store, node) = (self.store.clone(), self.store().node_name(shard));
        let answer = match part {
            Part::Services => {
                let read = self.store().begin_services(shard);
                let cached = move |key: &InstanceKey| store.lock().instance(shard, key).cloned();
                let answer = self.client.consul.node_services(&node, None, blocking, Box::new(cached)).await?;
                let is_partial = answer.filtered;
                answer.map(|reply| self.store().merge_services(shard, read, reply, is_partial))
            }
            Part::Checks => {
                let read = self.store().begin_checks(shard);
                let cached = move |key: &InstanceKey| store.lock().shared_checks(shard, key).cloned();
                let answer = self.client.consul.node_checks(&node, blocking, Box::new(cached)).await?;
                answer.map(|reply| self.store().merge_checks(shard, read, reply))
            }
        };
        self.budget.set_instances(self.store().size());
        Ok(answer.map(|Merged { drift, ambiguous }| {
            self.drift.publish(drift);
            if ambiguous { Merge::Ambiguous } else { Merge::Whole }
        }))
    }

    /// Sends a transaction, and records what it applied at once.
    pub async fn transact(&self, ops: &[Op]) -> Result<Outcome, Error> {
        let sent = Instant::now();
        let writes: Vec<_> = ops.iter().map(|op| (self.store().node_name(op.shard), &op.write)).collect();
        let outcome = self.client.consul.transact(&writes).await?;
        if let Outcome::Applied(indexes) = &outcome {
            self.budget.note_transaction(ops.len(), indexes.iter().flatten().map(|index| index.0).max());
            let mut nodes = self.store();
            for (op, index) in ops.iter().zip(indexes) {
                if index.is_some_and(|index| nodes.write_through(op, index, sent)) && op.shard == Shard::BASE {
                    self.reread.send_replace(());
                }
            }
            self.budget.set_instances(nodes.size());
        }
        Ok(outcome)
    }

    /// The store gets the true indexes with the next read, which this write causes.
    pub async fn register(
        &self,
        shard: Shard,
        instance: &Arc<Instance>,
        check: Option<(&Check, CheckType)>,
    ) -> Result<(), Error> {
        let sent = Instant::now();
        let node = self.store().node_name(shard);
        self.client.consul.register(&node, instance, check).await?;
        let (mut store, index) = (self.store(), Index::UNKNOWN);
        store.set_instance(shard, &instance.key(), Some(Instance { index, ..(**instance).clone() }), sent);
        if let Some((check, kind)) = check {
            store.write_through(
                &Op { shard, write: Write::PutCheck(instance.clone(), check.clone(), kind) },
                index,
                sent,
            );
        }
        if shard == Shard::BASE {
            self.reread.send_replace(());
        }
        Ok(())
    }

    /// Loads, trying until it works. The result is no older than this call.
    pub async fn load_until_done(&self) {
        let mut outage = self.outage();
        if self.loaded.borrow().is_none() {
            outage = outage.awaiting("the exported instances have not been read yet");
        }
        outage.retry(|| self.load()).await;
    }

    pub async fn until_loaded(&self) {
        self.loaded.subscribe().wait_for(Option::is_some).await.ok();
    }

    /// Keeps the cache current, from when somebody has loaded it. Never ends.
    pub async fn watch(&self, interval: Duration) {
        let start =
            self.loaded.subscribe().wait_for(Option::is_some).await.ok().and_then(|loaded| *loaded).unwrap_or_default();
        tokio::join!(
            self.watch_base(Part::Services, start[0], interval, self.outage()),
            self.watch_base(Part::Checks, start[1], interval, self.outage()),
            ShardPoller::new(self).run(interval, self.outage()),
        );
    }

    async fn watch_base(&self, part: Part, (index, mut cost): (u64, Cost), interval: Duration, mut outage: Outage) {
        let mut reread = self.reread.subscribe();
        let mut query = BlockingQuery::on_any_server(&self.client.consul, &self.status).starting_at(index);
        loop {
            self.budget.before_node_read(cost.node_pause()).await;
            if reread.borrow_and_update().has_changed() {
                query.reset();
            }
            let will_block = query.will_block();
            let reread_is_due = async {
                if !will_block || reread.clone().changed().await.is_err() {
                    pending::<()>().await;
                }
                sleep(REREAD_DELAY + cost.node_pause()).await;
            };
            let outcome = tokio::select! {
                outcome = query.next(cost.node_wait(interval), |blocking| self.read(Shard::BASE, part, blocking)) => outcome,
                () = reread_is_due => continue,
            };
            match outcome {
                Ok(read) => {
                    outage.end();
                    cost = Cost::of_reply(read.bytes);
                    if read.value == Merge::Ambiguous {
                        query.reset();
                    }
                }
                Err(error) => outage.wait_out(&error).await,
            }
        }
    }
}
