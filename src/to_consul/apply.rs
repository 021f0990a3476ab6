//! Writes one batch, and says what became of each of its steps.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::{StreamExt, stream::FuturesOrdered};
use http::StatusCode;
use parking_lot::Mutex;
use tracing::info;

use super::{
    batch::Batch,
    config::Rules,
    node::{NodeStep, create_node},
    plan::{Registration, Step, readiness},
};
use crate::{
    catalog::{Catalog, Op, SOURCE_META, Shard},
    consul::{Namespace, Outcome, RejectionKind, SEE_POLICY, Write},
    display,
    servers::Error,
    status::{Diagnosis, Recorder},
};

/// With `Ports`, each instance takes a call of its own.
const CONCURRENT_REGISTERS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum StepResult {
    Written,
    /// Consul holds something else than we thought.
    Stale,
    Refused(Diagnosis),
    /// It was not written, through no fault of its own.
    Unwritten,
}

/// Sends the controller's writes to the catalog, and makes the nodes and namespaces that they need.
pub struct Writer<'a> {
    catalog: &'a Catalog,
    rules: &'a Rules,
    recorder: &'a Recorder,
    namespace_policy: Option<&'a str>,
    known_namespaces: Mutex<HashSet<Namespace>>,
}

fn refusal(why: &str, kind: RejectionKind) -> StepResult {
    let refusal = Diagnosis::new(display::excerpt(why, 400)).about("Consul refuses a write");
    match kind {
        RejectionKind::Stale => StepResult::Stale,
        RejectionKind::Denied => StepResult::Refused(refusal.with_fix(SEE_POLICY)),
        RejectionKind::Invalid => StepResult::Refused(refusal),
    }
}

fn kind_of(status: StatusCode) -> RejectionKind {
    if status == StatusCode::FORBIDDEN { RejectionKind::Denied } else { RejectionKind::Invalid }
}

/// A status of 4xx is a verdict on the request. Anything else is the servers' trouble.
fn as_refusal(error: Error) -> Result<StepResult, Error> {
    match error {
        Error::Status(status, why) if status.is_client_error() => Ok(refusal(&why, kind_of(status))),
        other => Err(other),
    }
}

impl<'a> Writer<'a> {
    pub fn new(
        catalog: &'a Catalog,
        rules: &'a Rules,
        recorder: &'a Recorder,
        namespace_policy: Option<&'a str>,
    ) -> Self {
        Self { catalog, rules, recorder, namespace_policy, known_namespaces: Mutex::default() }
    }

    pub async fn write_node(&self, step: NodeStep) -> Result<StepResult, Error> {
        Ok(match self.catalog.nodes.transact(std::slice::from_ref(&step.op)).await {
            Ok(Outcome::Applied(indexes)) if indexes.iter().all(Option::is_some) => {
                self.recorder.written(step.change);
                StepResult::Written
            }
            Ok(Outcome::Rejected(rejections)) => refusal(&rejections[0].why, rejections[0].kind()),
            Ok(_) => StepResult::Stale,
            Err(error) => as_refusal(error)?,
        })
    }

    /// Makes the nodes and namespaces that the batch needs. If one can't be made, returns the result of each step.
    pub async fn prepare(&self, batch: &Batch) -> Result<Option<Vec<StepResult>>, Error> {
        let arrivals = || batch.steps().map(|(_, step)| step).filter(|step| step.arrives());
        let mut nodes = HashMap::new();
        for shard in arrivals().map(|step| step.subject.shard).collect::<BTreeSet<Shard>>() {
            let creation = create_node(shard, &self.catalog.nodes.store(), self.rules);
            if let Some(creation) = creation {
                nodes.insert(shard, self.write_node(creation).await?);
            }
        }
        let mut namespaces = HashMap::new();
        for namespace in arrivals().map(|step| &step.subject.instance.namespace).collect::<BTreeSet<_>>() {
            namespaces.insert(namespace, self.ensure_namespace(namespace).await?);
        }
        let result = |(_, step): (_, &Step)| {
            let needed = [nodes.get(&step.subject.shard), namespaces.get(&step.subject.instance.namespace)];
            needed
                .into_iter()
                .flatten()
                .find(|result| **result != StepResult::Written)
                .cloned()
                .unwrap_or(StepResult::Unwritten)
        };
        let failed = nodes.values().chain(namespaces.values()).any(|result| *result != StepResult::Written);
        Ok(failed.then(|| batch.steps().map(result).collect()))
    }

    async fn ensure_namespace(&self, namespace: &Namespace) -> Result<StepResult, Error> {
        if !self.known_namespaces.lock().contains(namespace) {
            match self.catalog.ensure_namespace(namespace, SOURCE_META, self.namespace_policy).await {
                Ok(true) => info!("created Consul namespace {}", namespace.as_str()),
                Ok(false) => {}
                // Consul answers 500 to a name or a policy that it doesn't like.
                Err(Error::Status(status, why)) => {
                    return Ok(refusal(&format!("namespace {}: {why}", namespace.as_str()), kind_of(status)));
                }
                Err(other) => return Err(other),
            }
            self.known_namespaces.lock().insert(namespace.clone());
        }
        Ok(StepResult::Written)
    }

    /// Consul commits concurrent calls together. After an error none is begun, and those under way are waited for, so that
    /// none can land after a later write.
    async fn register_side_by_side(&self, steps: &[&Step]) -> Result<Vec<StepResult>, Error> {
        let register =
            async |step: &Step| if step.needs_ports() { self.register(step).await } else { Ok(StepResult::Written) };
        let (mut waiting, mut results) = (steps.iter().copied(), Vec::new());
        let mut calls: FuturesOrdered<_> = waiting.by_ref().take(CONCURRENT_REGISTERS).map(register).collect();
        while let Some(result) = calls.next().await {
            results.push(result);
            if results.iter().all(Result::is_ok) {
                calls.extend(waiting.next().map(register));
            }
        }
        results.into_iter().collect()
    }

    /// One result for each step. After an error, any of them may have been written.
    pub async fn write(&self, batch: &Batch) -> Result<Vec<StepResult>, Error> {
        let (steps, mut results, mut ops) =
            (batch.steps().map(|(_, step)| step).collect::<Vec<_>>(), Vec::new(), Vec::new());
        // A step that takes a passing instance away waits for those before it.
        for run in steps.chunk_by(|_, next| !next.takes_passing_away()) {
            results.extend(self.register_side_by_side(run).await?);
        }
        for (place, (step, result)) in steps.iter().zip(&results).enumerate() {
            let is_left = |op: &&Op| {
                !step.needs_ports()
                    || !matches!(op.write, Write::PutInstance(_) | Write::PutCheck(_, _, readiness::TYPE))
            };
            ops.extend(
                step.ops
                    .iter()
                    .filter(|_| *result == StepResult::Written)
                    .filter(is_left)
                    .map(|op| (place, op.clone())),
            );
        }
        if !ops.is_empty() {
            self.transact(ops, &mut results).await?;
        }
        Ok(results)
    }

    /// Writes an instance with its `Ports` and its check in one call, so that it is never seen without either.
    async fn register(&self, step: &Step) -> Result<StepResult, Error> {
        let mut result = [StepResult::Written];
        if step.moves_default_port() {
            // Dropping the ports first makes them a change.
            self.transact(step.ops.iter().take(1).map(|op| (0, op.clone())).collect(), &mut result).await?;
        }
        let [StepResult::Written] = result else { return Ok(result[0].clone()) };
        let Registration { shard, instance, check, .. } = &step.subject;
        let check = check.as_ref().map(|check| (check, readiness::TYPE));
        let mut outcome = self.catalog.nodes.register(*shard, instance, check).await;
        if matches!(&outcome, Err(Error::Status(status, _)) if status.is_server_error()) {
            // A change of leader gives a 500 too, but only once. Registering twice does no harm.
            outcome = self.catalog.nodes.register(*shard, instance, check).await;
        }
        match outcome {
            Ok(()) => Ok(StepResult::Written),
            // This route answers 500 to an instance that it doesn't like.
            Err(Error::Status(status, why)) => Ok(refusal(&why, kind_of(status))),
            Err(other) => Err(other),
        }
    }

    /// Each operation comes with the place of its step in `results`.
    async fn transact(&self, ops: Vec<(usize, Op)>, results: &mut [StepResult]) -> Result<(), Error> {
        let (places, ops): (Vec<_>, Vec<_>) = ops.into_iter().unzip();
        let mut set_all = |result: &StepResult| places.iter().for_each(|place| results[*place] = result.clone());
        match self.catalog.nodes.transact(&ops).await {
            Ok(Outcome::Applied(indexes)) => {
                for (_, place) in indexes.iter().zip(&places).filter(|(index, _)| index.is_none()) {
                    results[*place] = StepResult::Stale;
                }
            }
            Ok(Outcome::Rejected(rejections)) => {
                set_all(&StepResult::Unwritten);
                // A namespace may have been deleted since it was seen.
                self.known_namespaces.lock().clear();
                // A check fails when its instance has, so a step's first rejection is the true one.
                for rejection in rejections.iter().rev() {
                    results[places[rejection.op]] = refusal(&rejection.why, rejection.kind());
                }
            }
            Ok(Outcome::TooLarge) if places.first() == places.last() => set_all(&StepResult::Refused(
                Diagnosis::new("Consul refuses a write: the instance is larger than a transaction may be")
                    .with_fix("shorten its tags"),
            )),
            Ok(Outcome::TooLarge) => set_all(&StepResult::Unwritten),
            Err(error) => set_all(&as_refusal(error)?),
        }
        Ok(())
    }
}
