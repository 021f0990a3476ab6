//! The export loop: take in what changed, plan those names, write the difference.

use std::{collections::BTreeSet, mem, time::Duration};

use compact_str::CompactString;
use futures::future::join_all;
use tokio::{task::yield_now, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    apply::{StepResult, Writer},
    batch::{Batch, Batcher, Work},
    comeback::plan_comeback,
    config::Config,
    holds::Holds,
    node::{NodeKeeper, NodeStep, Permission, PortMemory, writes_ports},
    plan::{Inputs, Plan, Refusals, Step, conditions_of, plan},
    pod_changes::PodChanges,
    select::{NameIndex, Reindexed},
};
use crate::{
    catalog::{Catalog, Drift, Shard},
    consul::ServiceName,
    kubernetes::{Changed, ClusterInformer, Dependency, SyncState},
    object_key::ObjectKey,
    reconcile::{Dependents, Lane, Preflight, Resync, Trigger, WorkQueue},
    servers::Error,
    status::{Action, Diagnosis, KeyedReporter, Reason, Recorder, Side, Status},
};

/// Planning gives way to the watches this often.
const PLANNING_SLICE: Duration = Duration::from_millis(2);
/// Consul applies transactions one by one, but can decode and answer others meanwhile.
const SHARDED_TRANSACTIONS: usize = 3;

/// All that exports remember. It lives for one term as the leader.
struct Controller<'a> {
    config: &'a Config,
    informer: &'a ClusterInformer,
    catalog: &'a Catalog,
    writer: Writer<'a>,
    node_keeper: NodeKeeper<'a>,
    index: NameIndex,
    dependents: Dependents<Dependency, ServiceName>,
    /// Conflicts are told by instance ID.
    queue: WorkQueue<ServiceName, CompactString>,
    pod_changes: PodChanges,
    ports: PortMemory,
    /// As the last pass found it. A change calls for a new plan of every name.
    writes_ports: bool,
    resync: Resync,
    batcher: Batcher,
    refusals: Refusals,
    holds: Holds<'a>,
    /// Nodes whose cached copy may be wrong. They are read before anything more is planned.
    outdated: BTreeSet<Shard>,
    recorder: &'a Recorder,
    service_conditions: KeyedReporter<ObjectKey>,
    name_conditions: KeyedReporter<ServiceName>,
}

enum Pass {
    Idle,
    Busy,
    Wrote,
}

/// Exports until `stop`, which lets the write in flight finish.
pub async fn run(
    config: &Config,
    owner: Option<&str>,
    informer: &ClusterInformer,
    catalog: &Catalog,
    first: &Preflight,
    status: &Status,
    stop: &CancellationToken,
) {
    let recorder = Recorder::new(status, Side::Consul);
    if stop.run_until_cancelled(catalog.nodes.load_until_done()).await.is_none() {
        return;
    }
    let (in_kubernetes, in_consul) = (informer.cluster.subscribe(), catalog.nodes.subscribe());
    let mut controller = Controller {
        config,
        informer,
        catalog,
        writer: Writer::new(catalog, &config.rules, &recorder, config.namespace_policy.as_deref()),
        node_keeper: NodeKeeper::new(&config.rules, owner, &catalog.nodes, status),
        index: NameIndex::default(),
        dependents: Dependents::new(),
        queue: WorkQueue::new(config.interval),
        pod_changes: PodChanges::default(),
        ports: PortMemory::default(),
        writes_ports: false,
        resync: Resync::default(),
        batcher: Batcher::default(),
        refusals: Refusals::default(),
        holds: Holds::new(first, &config.selection.namespaces),
        outdated: BTreeSet::new(),
        recorder: &recorder,
        service_conditions: KeyedReporter::new(&status.conditions),
        name_conditions: KeyedReporter::new(&status.conditions),
    };
    controller.on_relist();
    let (mut outage, mut is_alive) = (catalog.outage(), catalog.presence.is_alive.subscribe());
    while !stop.is_cancelled() {
        if is_alive.borrow_and_update().has_changed() {
            controller.add_all(Trigger::Load);
        }
        for (drift, _) in in_consul.take() {
            match drift {
                Drift::Service(name) => controller.add(name, Trigger::Drift),
                Drift::Node => controller.node_keeper.on_node_change(),
            }
        }
        for (changed, seen) in in_kubernetes.take() {
            match changed {
                Changed::Key(dependency) => controller.on_change(&dependency, Trigger::Event(seen)),
                Changed::All => controller.on_relist(),
            }
        }
        if controller.queue.poll_timers() {
            controller.resync();
        }
        match controller.pass(stop).await {
            Ok(Pass::Busy) => yield_now().await,
            Ok(Pass::Wrote) => outage.end(),
            Ok(Pass::Idle) => {
                outage.end();
                tokio::select! {
                    () = in_kubernetes.changed() => {}
                    () = in_consul.changed() => {}
                    _ = is_alive.changed() => is_alive.mark_changed(),
                    () = controller.queue.sleep() => {}
                    () = stop.cancelled() => {}
                }
            }
            Err(error) => drop(stop.run_until_cancelled(outage.wait_out(&error)).await),
        }
    }
}

impl Controller<'_> {
    /// Discards the name's plan, if it has one.
    fn add(&mut self, name: ServiceName, trigger: Trigger) {
        self.pod_changes.forget(&name);
        let earlier = self.batcher.discard(&name);
        self.queue.add(name, earlier.map_or(trigger, |earlier| earlier.and(trigger)));
    }

    fn add_all(&mut self, trigger: Trigger) {
        self.add_some(trigger, |_| true);
    }

    fn add_some(&mut self, trigger: Trigger, is_due: impl Fn(&ServiceName) -> bool) {
        let names: Vec<_> =
            self.index.names().chain(self.catalog.nodes.store().names()).filter(|name| is_due(name)).cloned().collect();
        for name in names {
            self.add(name, trigger);
        }
    }

    fn reindex(&mut self, service: &ObjectKey, trigger: Trigger) {
        let Reindexed { names, conditions } =
            self.index.update(service, &self.informer.cluster.lock(), &self.config.rules);
        self.service_conditions.set(service, conditions);
        for name in names {
            self.add(name, trigger);
        }
    }

    fn on_change(&mut self, dependency: &Dependency, trigger: Trigger) {
        if let Dependency::Service(service) = dependency {
            self.reindex(service, trigger);
        }
        let (mut names, pod) = match dependency {
            Dependency::PodOf(service, pod) => (self.dependents.of(&Dependency::SlicesOf(service.clone())), Some(pod)),
            other => (self.dependents.of(other), None),
        };
        // A name that still waits for its first plan has no dependencies yet, and must not wait behind a load.
        let of_service = dependency.service().map_or(&[][..], |service| self.index.names_of(service));
        names.extend(of_service.iter().filter(|name| self.queue.is_waiting(name)).cloned());
        for name in names {
            if !self.batcher.has(&name) && pod.is_some_and(|pod| self.pod_changes.add(&name, pod)) {
                self.queue.add(name, trigger);
            } else {
                self.add(name, trigger);
            }
        }
    }

    fn on_relist(&mut self) {
        let services = self.index.known_services(&self.informer.cluster.lock());
        for service in &services {
            self.reindex(service, Trigger::Load);
        }
        self.add_all(Trigger::Load);
        let (cluster, nodes) = (&self.informer.cluster.lock(), &self.catalog.nodes.store());
        let inputs = Inputs { cluster, index: &self.index, nodes, rules: &self.config.rules };
        self.holds.limiter.begin(inputs.exported_names().count());
    }

    /// Once a comparison has been through every name, its removals can be judged.
    fn judge_removals(&mut self) {
        let cluster = self.informer.cluster.lock();
        if !self.holds.limiter.is_due() || self.queue.has_waiting() || !cluster.is_settled() {
            return;
        }
        let nodes = &self.catalog.nodes.store();
        for name in self.holds.judge(Inputs { cluster: &cluster, index: &self.index, nodes, rules: &self.config.rules })
        {
            self.add(name, Trigger::Load);
        }
    }

    fn resync(&mut self) {
        self.node_keeper.on_resync();
        self.index.forget_former(&self.catalog.nodes.store());
        // A backlog is a comparison in progress.
        if !self.queue.has_bulk() && !self.batcher.has_bulk_ops(1) {
            let is_due = self.resync.next(self.catalog.nodes.store().size());
            self.add_some(Trigger::Drift, is_due);
        }
    }

    /// Nothing may be awaited on the way to `plan_a_while`. The watches would change the cluster meanwhile, and a name
    /// that the index doesn't have yet would look as if its Service were gone. So each earlier call ends the pass.
    async fn pass(&mut self, stop: &CancellationToken) -> Result<Pass, Error> {
        self.recorder.tick(self.queue.pending() + self.batcher.len());
        if !self.outdated.is_empty() {
            let refresh = self.catalog.nodes.refresh(self.outdated.iter().copied().collect());
            stop.run_until_cancelled(refresh).await.transpose()?;
            self.outdated.clear();
            return Ok(Pass::Busy);
        }
        match self.node_keeper.permission() {
            Permission::Granted => {}
            Permission::Denied => return Ok(Pass::Idle),
            Permission::Unclaimed(step) => {
                self.node_keeper.claim(*step, &self.writer, &mut self.outdated, stop).await?;
                return Ok(Pass::Busy);
            }
        }
        let writes_ports = writes_ports(&self.catalog.nodes.store(), &self.config.rules);
        if mem::replace(&mut self.writes_ports, writes_ports) != writes_ports {
            self.add_all(Trigger::Load);
        }
        let (transactions, limits) =
            (if self.config.rules.shards > 1 { SHARDED_TRANSACTIONS } else { 1 }, self.catalog.txn_limits());
        if !self.plan_a_while(transactions * limits.0.ops) {
            return Ok(Pass::Busy);
        }
        self.judge_removals();
        // The record of a name's last port goes before the removal of its last instance.
        if let Some(step) = self.port_record() {
            self.node_keeper.record(step, &self.writer, &mut self.outdated).await?;
            return Ok(Pass::Wrote);
        }
        let batches = self.batcher.take_batches(transactions, limits);
        if !batches.is_empty() {
            return self.write(batches).await.map(|()| Pass::Wrote);
        }
        if self.queue.has_waiting() || self.batcher.len() > 0 {
            return Ok(Pass::Busy);
        }
        let in_view = self.informer.cluster.lock().states().all(SyncState::is_synced) && self.catalog.is_reachable();
        if in_view && self.queue.pending() == 0 {
            self.recorder.in_sync();
        }
        self.queue.shrink();
        self.node_keeper.tidy(&self.writer).await.map(|()| Pass::Idle)
    }

    fn port_record(&mut self) -> Option<NodeStep> {
        let (cluster, nodes) = (&self.informer.cluster.lock(), &self.catalog.nodes.store());
        self.node_keeper
            .record_step(&self.ports, Inputs { cluster, index: &self.index, nodes, rules: &self.config.rules })
    }

    /// Returns whether everything that can be written next has been planned.
    fn plan_a_while(&mut self, bulk_ops_wanted: usize) -> bool {
        let (cluster, nodes, started) = (self.informer.cluster.lock(), self.catalog.nodes.store(), Instant::now());
        let mut siblings = Vec::new();
        loop {
            // Bulk work is planned just before it is written, so that a first load is never in memory as a whole.
            let slowest = if self.batcher.has_bulk_ops(bulk_ops_wanted) { Lane::Retry } else { Lane::Bulk };
            let Some((name, trigger)) = siblings.pop().or_else(|| self.queue.pop(slowest)) else { return true };
            if trigger.lane() == Lane::Event {
                // The names of one Service change together, and so share a transaction.
                let others = self.index.services_of(&name).iter().flat_map(|service| self.index.names_of(service));
                siblings.extend(others.filter_map(|other| self.queue.pop_event(other)));
            }
            let inputs = Inputs { cluster: &cluster, index: &self.index, nodes: &nodes, rules: &self.config.rules };
            if let Some(plan) = self.pod_changes.plan(&name, inputs) {
                self.batcher.add(Work { name, trigger, steps: plan.steps.into(), replan: false });
            } else {
                let mut plan = plan(&name, inputs);
                self.holds.review(&name, trigger, &mut plan, inputs);
                if !self.holds.is_undecided(&name) {
                    plan_comeback(&name, &mut plan, &self.catalog.presence, inputs);
                }
                self.ports.observe(&name, plan.pod_port);
                self.pod_changes.observe(&name, &plan, inputs);
                self.accept(name, trigger, plan);
            }
            if siblings.is_empty() && started.elapsed() > PLANNING_SLICE {
                // A long comparison that finds nothing must not hold up a change that is ready.
                return self.batcher.has_urgent_steps();
            }
        }
    }

    /// Reports a plan's conditions, and hands on those of its steps that need not wait.
    fn accept(&mut self, name: ServiceName, trigger: Trigger, mut plan: Plan) {
        self.dependents.set(&name, &plan.dependencies);
        self.informer.nodes.want(plan.dependencies.iter().filter_map(Dependency::node));
        let refusal = self.refusals.review(&name, &mut plan, self.queue.is_backing_off(&name));
        match &refusal {
            Some(why) => plan.conditions.extend(conditions_of(&name, &plan.services, Reason::Refused, why)),
            None => self.queue.succeeded(&name),
        }
        let is_contested = self.queue.is_contested(&name);
        if is_contested {
            let why = Diagnosis::new("another writer keeps changing its instances, so repairs are slowed down")
                .with_advice(
                    "Look for a second sync with this node name and tag, or a Consul agent with this node name",
                );
            plan.conditions.extend(conditions_of(&name, &plan.services, Reason::Fight, &why));
            if self.queue.must_wait(&name, trigger) {
                plan.steps.clear();
            }
        }
        self.name_conditions.set(&name, plan.conditions);
        let replan = plan.unfinished || refusal.is_some() || is_contested;
        if replan {
            self.pod_changes.forget(&name);
        }
        let trigger = self.batcher.discard(&name).map_or(trigger, |earlier| earlier.and(trigger));
        self.batcher.add(Work { name, trigger, steps: plan.steps.into(), replan });
    }

    async fn write(&mut self, batches: Vec<Batch>) -> Result<(), Error> {
        let (mut ready, mut failure) = (Vec::new(), Ok(()));
        for batch in batches {
            match self.writer.prepare(&batch).await.transpose() {
                None => ready.push(batch),
                Some(outcome) => failure = failure.and(self.on_outcome(&batch, outcome)),
            }
        }
        let outcomes = join_all(ready.iter().map(|batch| self.writer.write(batch))).await;
        for (batch, outcome) in ready.iter().zip(outcomes) {
            failure = failure.and(self.on_outcome(batch, outcome));
        }
        failure
    }

    fn on_outcome(&mut self, batch: &Batch, outcome: Result<Vec<StepResult>, Error>) -> Result<(), Error> {
        let maybe_written = outcome.as_ref().is_err_and(Error::may_have_had_effect);
        let mut results = outcome.iter().flatten();
        for work in &batch.0 {
            let mut all_written = true;
            for step in &work.steps {
                let result = results.next().unwrap_or(&StepResult::Unwritten);
                if maybe_written || *result == StepResult::Stale {
                    self.outdated.extend(step.ops.iter().map(|op| op.shard));
                }
                if outcome.is_err() || matches!(result, StepResult::Refused(_)) {
                    self.recorder.failed(step.action);
                }
                all_written &= *result == StepResult::Written;
                self.on_result(work, step, result);
            }
            if !all_written {
                self.add(work.name.clone(), work.trigger);
            } else if work.replan || self.queue.is_contested(&work.name) {
                self.add(work.name.clone(), Trigger::Load);
            }
        }
        outcome.map(drop)
    }

    fn on_result(&mut self, Work { name, trigger, .. }: &Work, step: &Step, result: &StepResult) {
        let why = match result {
            StepResult::Written => {
                self.recorder.written(step.change(&self.config.rules.node));
                if let Trigger::Event(seen) = trigger {
                    self.recorder.observe_lag(*seen);
                }
                if step.action != Action::Update {
                    self.node_keeper.tidy_later();
                }
                return self.queue.wrote(name, step.id().clone(), *trigger);
            }
            StepResult::Refused(why) => why.clone(),
            StepResult::Stale if step.lacks_an_index() => return,
            // An outdated copy is nobody's fault, unless reading again never helps.
            StepResult::Stale if self.queue.was_overwritten(name, step.id().clone()) => Diagnosis::new(format!(
                "the compare-and-set of instance {} keeps failing, or its check's ID is taken",
                step.id()
            )),
            StepResult::Stale | StepResult::Unwritten => return,
        };
        self.refusals.insert(name, step, why);
        self.queue.retry_later(name);
    }
}
