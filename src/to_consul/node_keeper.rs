//! Looks after the Consul nodes themselves, between the controller's writes of instances.

use std::{collections::BTreeSet, mem};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    apply::{StepResult, Writer},
    claim::claim,
    config::Rules,
    node_plan::{NodeStep, node_conditions, remark_shards, surplus_shards},
};
use crate::{
    backoff::Backoff,
    catalog::{NodeCache, Shard},
    consul::Error,
    status::{Condition, Diagnosis, ReadinessGate, Reason, Reporter, Status, Subject},
};

pub enum Permission {
    Granted,
    /// Another owner has the claim.
    Denied,
    /// The base node has to be written first.
    Unclaimed(Box<NodeStep>),
}

/// Holds the claim, and tidies up shards. The controller owns it.
pub struct NodeKeeper<'a> {
    rules: &'a Rules,
    owner: Option<&'a str>,
    nodes: &'a NodeCache,
    /// Until a node changes, the claim needs no second look.
    claim_holds: bool,
    claim_backoff: Backoff,
    claim_gate: ReadinessGate,
    needs_tidying: bool,
    conditions: Reporter,
}

impl<'a> NodeKeeper<'a> {
    pub fn new(rules: &'a Rules, owner: Option<&'a str>, nodes: &'a NodeCache, status: &Status) -> Self {
        Self {
            rules,
            owner,
            nodes,
            claim_holds: false,
            claim_backoff: Backoff::slow(),
            claim_gate: status.gate(),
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

    /// Whether instances may be written.
    pub fn permission(&mut self) -> Permission {
        if self.claim_holds {
            return Permission::Granted;
        }
        match claim(&self.nodes.store(), self.rules, self.owner) {
            Ok(None) => {
                self.claim_holds = true;
                self.claim_backoff.reset();
                self.claim_gate.pass();
                Permission::Granted
            }
            Ok(Some(step)) => Permission::Unclaimed(step.into()),
            Err(foreign) => {
                self.claim_gate.fail(*foreign);
                Permission::Denied
            }
        }
    }

    /// Sends the write that `permission` asked for. If that fails, `outdated` gets the base node.
    pub async fn claim(
        &mut self,
        step: NodeStep,
        writer: &Writer<'_>,
        outdated: &mut BTreeSet<Shard>,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        let result = writer.write_node(step).await;
        if result != Ok(StepResult::Written) {
            outdated.insert(Shard::BASE);
        }
        let why = match result? {
            StepResult::Written => return Ok(()),
            StepResult::Refused(why) => why,
            StepResult::Stale | StepResult::Unwritten => {
                Diagnosis::new("it can't be claimed, since another writer keeps changing it")
            }
        };
        let pause = self.claim_backoff.fail();
        if self.claim_backoff.is_persistent() {
            self.claim_gate.fail(Condition::new(Subject::ConsulNode(self.rules.node.0.clone()), Reason::Refused, why));
            stop.run_until_cancelled(sleep(pause)).await;
        }
        Ok(())
    }

    /// For when nothing else is left to write.
    pub async fn tidy(&mut self, writer: &Writer<'_>) -> Result<(), Error> {
        if !mem::take(&mut self.needs_tidying) {
            return Ok(());
        }
        self.conditions.set(node_conditions(&self.nodes.store(), self.rules));
        // Deleting a node deletes whatever is on it, so it is read once more.
        let surplus: Vec<_> =
            surplus_shards(&self.nodes.store(), self.rules).iter().map(|step| step.op.shard).collect();
        self.nodes.refresh(surplus).await?;
        let steps = {
            let store = self.nodes.store();
            [remark_shards(&store, self.rules), surplus_shards(&store, self.rules)]
        };
        for step in steps.into_iter().flatten() {
            writer.write_node(step).await?;
        }
        Ok(())
    }
}
