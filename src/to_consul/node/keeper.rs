//! Looks after the Consul nodes themselves, between the controller's writes of instances.

use std::{collections::BTreeSet, mem};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    claim::{claim, describe_claim, respect_claim},
    other_claims::{emptied_nodes, finished_moves, leave},
    records::Records,
    steps::{NodeStep, node_conditions, remark_shards, surplus_shards},
};
use crate::{
    backoff::Backoff,
    catalog::{NodeCache, Shard},
    kubernetes::Owner,
    servers::Error,
    status::{Blocker, Condition, Diagnosis, Reason, Reporter, Status, Subject},
    to_consul::{
        apply::{StepResult, Writer},
        config::Rules,
        plan::Inputs,
    },
};

/// After this many failures, instances are written without the records, until the next comparison.
const RECORD_TRIES: u32 = 3;

pub enum Permission {
    Granted,
    /// Another owner has the claim.
    Denied,
    /// The base node has to be written first.
    Unclaimed(Box<NodeStep>),
}

/// Holds the claim, writes the records, and tidies up shards.
pub struct NodeKeeper<'a> {
    rules: &'a Rules,
    owner: &'a Owner,
    nodes: &'a NodeCache,
    /// Until a node changes, the claim needs no second look.
    claim_holds: bool,
    claim_backoff: Backoff,
    claim_blocker: Blocker,
    /// Once in a term, or two writers with different rights would take turns at it.
    has_described_claim: bool,
    /// Writes of the records that have failed in a row.
    record_failures: u32,
    record_refusal: Reporter,
    needs_tidying: bool,
    conditions: Reporter,
}

impl<'a> NodeKeeper<'a> {
    pub fn new(rules: &'a Rules, owner: &'a Owner, nodes: &'a NodeCache, status: &Status) -> Self {
        Self {
            rules,
            owner,
            nodes,
            claim_holds: false,
            claim_backoff: Backoff::slow(),
            claim_blocker: status.blocker(),
            has_described_claim: false,
            record_failures: 0,
            record_refusal: status.conditions.reporter(),
            needs_tidying: true,
            conditions: status.conditions.reporter(),
        }
    }

    pub fn on_node_change(&mut self) {
        (self.claim_holds, self.needs_tidying) = (false, true);
    }

    pub fn tidy_later(&mut self) {
        self.needs_tidying = true;
    }

    pub fn on_resync(&mut self) {
        self.needs_tidying = true;
        self.record_failures = 0;
    }

    /// Whether the claim keeps being refused, so that no instance is written either.
    pub fn is_stuck(&self) -> bool {
        self.claim_backoff.is_persistent()
    }

    /// Why no instance is written, if the claim keeps them back.
    pub fn obstacle(&self) -> Option<Diagnosis> {
        if self.claim_holds {
            return None;
        }
        let foreign = respect_claim(self.nodes.store().record(Shard::BASE), self.rules, self.owner).err();
        foreign.map(|foreign| Diagnosis::new(format!("{}: {}", foreign.subject, foreign.diagnosis.cause)))
    }

    /// Whether instances may be written.
    pub fn permission(&mut self) -> Permission {
        if self.claim_holds {
            return Permission::Granted;
        }
        match claim(&self.nodes.store(), self.rules, self.owner) {
            Ok(None) => {
                self.claim_holds = true;
                self.claim_backoff.reset();
                self.claim_blocker.pass();
                Permission::Granted
            }
            Ok(Some(step)) => Permission::Unclaimed(step.into()),
            Err(foreign) => {
                self.claim_blocker.fail(*foreign);
                Permission::Denied
            }
        }
    }

    /// Sends the write that `permission` asked for.
    pub async fn claim(
        &mut self,
        step: NodeStep,
        writer: &Writer<'_>,
        outdated: &mut BTreeSet<Shard>,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        let Some(why) = write_base(step, writer, outdated).await? else { return Ok(()) };
        let pause = self.claim_backoff.fail();
        if self.claim_backoff.is_persistent() {
            self.claim_blocker.fail(Condition::new(
                Subject::ConsulNode(self.rules.node.0.clone()),
                Reason::Refused,
                why,
            ));
            stop.run_until_cancelled(sleep(pause)).await;
        }
        Ok(())
    }

    /// The write that `records` asks for, unless such writes keep failing.
    pub fn record_step(&mut self, records: &Records, inputs: Inputs) -> Option<NodeStep> {
        if self.record_failures >= RECORD_TRIES {
            return None;
        }
        let step = records.step(inputs);
        if step.is_none() {
            self.record_failures = 0;
            self.record_refusal.clear();
        }
        step
    }

    pub async fn record(
        &mut self,
        step: NodeStep,
        writer: &Writer<'_>,
        outdated: &mut BTreeSet<Shard>,
    ) -> Result<(), Error> {
        let Some(why) = write_base(step, writer, outdated).await? else { return Ok(()) };
        self.record_failures += 1;
        if self.record_failures >= RECORD_TRIES {
            let why = why.about(
                "the ports in use and the holders of names can't be recorded, so a moment without pods may change them",
            );
            self.record_refusal.set([Condition::new(
                Subject::ConsulNode(self.rules.node.0.clone()),
                Reason::Refused,
                why,
            )]);
        }
        Ok(())
    }

    /// For when nothing else is left to write.
    pub async fn tidy(&mut self, writer: &Writer<'_>) -> Result<(), Error> {
        if !mem::take(&mut self.needs_tidying) {
            return Ok(());
        }
        self.conditions.set(node_conditions(&self.nodes.store(), self.rules));
        if !self.has_described_claim {
            let step = describe_claim(&self.nodes.store(), self.rules, self.owner);
            self.has_described_claim = match step {
                Some(step) => writer.write_node(step).await? != StepResult::Stale,
                None => true,
            };
        }
        // Deleting a node deletes whatever is on it, so it is read once more.
        let mut surplus: Vec<_> =
            surplus_shards(&self.nodes.store(), self.rules).iter().map(|step| step.op.shard).collect();
        surplus.extend(emptied_nodes(&self.nodes.store()));
        let may_remove = !surplus.is_empty() && self.nodes.can_tell_vacancy().await?;
        self.nodes.refresh(surplus).await?;
        let mut steps = remark_shards(&self.nodes.store(), self.rules);
        if may_remove {
            steps.extend(surplus_shards(&self.nodes.store(), self.rules));
        }
        for step in steps {
            writer.write_node(step).await?;
        }
        let finished = finished_moves(&self.nodes.store());
        for (shard, tag) in finished {
            let step = leave(shard, &tag, may_remove, &self.nodes.store());
            if let Some(step) = step {
                writer.write_node(step).await?;
            }
        }
        Ok(())
    }
}

/// Returns why the base node was not written, if it wasn't. `outdated` then gets that node.
async fn write_base(
    step: NodeStep,
    writer: &Writer<'_>,
    outdated: &mut BTreeSet<Shard>,
) -> Result<Option<Diagnosis>, Error> {
    let result = writer.write_node(step).await;
    if result != Ok(StepResult::Written) {
        outdated.insert(Shard::BASE);
    }
    Ok(match result? {
        StepResult::Written => None,
        StepResult::Refused(why) => Some(why),
        StepResult::Stale | StepResult::Unwritten => Some(Diagnosis::new("another writer keeps changing the node")),
    })
}
