//! The export loop: take in what changed, plan those names, write the difference.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem,
    sync::atomic::Ordering,
    time::Duration,
};

use compact_str::CompactString;
use futures::future::join_all;
use tokio::{task::yield_now, time::Instant};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{
    apply::{StepResult, Writer},
    batch::{Batch, Batcher, Work},
    config::Config,
    drains::Drains,
    gates::{Progress, Reporting},
    node::{NodeKeeper, NodeStep, Permission, Records, drain_mark, writes_ports},
    plan::{Circumstances, Inputs, Plan, Refusals, Repairs, Step, plan},
    select::{NameTracker, Origin, name_service},
};
use crate::{
    catalog::{Catalog, Drift, Shard},
    consul::ServiceName,
    kubernetes::{Changed, Cluster, Dependency, Owner, SyncState},
    object_key::ObjectKey,
    reconcile::{Cause, Dependents, HeartbeatSignals, Lane, Limiter, Preflight, Resync, Trigger, WorkQueue},
    servers::Error,
    status::{Action, Diagnosis, KeyedReporter, Recorder, Side, Status},
};

/// Planning gives way to the watches this often.
const PLANNING_SLICE: Duration = Duration::from_millis(2);
/// Consul applies transactions one by one, but can decode and answer others meanwhile.
const SHARDED_TRANSACTIONS: usize = 3;

/// What exports work with. All of it outlasts a term as the leader.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub tracker: &'a NameTracker,
    pub catalog: &'a Catalog,
    pub preflight: &'a Preflight,
    pub heartbeat: &'a HeartbeatSignals,
    pub progress: &'a Progress,
    pub status: &'a Status,
}

/// All that exports remember. It lives for one term as the leader.
struct Controller<'a> {
    config: &'a Config,
    owner: &'a Owner,
    tracker: &'a NameTracker,
    catalog: &'a Catalog,
    heartbeat: &'a HeartbeatSignals,
    writer: Writer<'a>,
    node_keeper: NodeKeeper<'a>,
    dependents: Dependents<Dependency, ServiceName>,
    /// Conflicts are told by instance ID.
    queue: WorkQueue<ServiceName, CompactString>,
    records: Records,
    /// Both as the last pass found them. A change calls for a new plan of every name.
    writes_ports: bool,
    is_draining: bool,
    drains: Drains<'a>,
    progress: Reporting<'a>,
    resync: Resync,
    batcher: Batcher,
    refusals: HashMap<ServiceName, Refusals>,
    limiter: Limiter<'a, ServiceName>,
    /// The names with an instance that gives way, whose plans depend on our `Standing`.
    giving_way: HashSet<ServiceName>,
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
pub async fn run(parts: Parts<'_>, owner: &Owner, stop: &CancellationToken) {
    let Parts { tracker, catalog, preflight, heartbeat, progress, status } = parts;
    let (config, recorder) = (&tracker.config, Recorder::new(status, Side::Consul));
    if stop.run_until_cancelled(catalog.nodes.load_until_done()).await.is_none() {
        return;
    }
    let (in_kubernetes, in_consul) = (tracker.informer.cluster.subscribe(), catalog.nodes.subscribe());
    let mut controller = Controller {
        config,
        owner,
        tracker,
        catalog,
        heartbeat,
        writer: Writer::new(catalog, &config.rules, &recorder, config.namespace_policy.as_deref()),
        node_keeper: NodeKeeper::new(&config.rules, owner, &catalog.nodes, status),
        dependents: Dependents::new(),
        queue: WorkQueue::new(config.interval),
        records: Records::default(),
        writes_ports: false,
        is_draining: false,
        drains: Drains::new(catalog, heartbeat, config.interval),
        progress: progress.reporting(),
        resync: Resync::default(),
        batcher: Batcher::default(),
        refusals: HashMap::new(),
        limiter: Limiter::new(preflight, config.interval),
        giving_way: HashSet::new(),
        outdated: BTreeSet::new(),
        recorder: &recorder,
        service_conditions: KeyedReporter::new(&status.conditions),
        name_conditions: KeyedReporter::new(&status.conditions),
    };
    controller.on_relist();
    let (mut outage, mut standing) = (catalog.outage(), heartbeat.standing.subscribe());
    while !stop.is_cancelled() {
        if standing.borrow_and_update().has_changed() {
            for name in mem::take(&mut controller.giving_way) {
                controller.add(name, Trigger::Load);
            }
        }
        for (name, trigger) in controller.drains.take_due() {
            controller.add(name, trigger);
        }
        controller.on_drift(in_consul.take().into_keys());
        for (changed, seen) in in_kubernetes.take() {
            match changed {
                Changed::Key(dependency) => controller.on_change(&dependency, Trigger::Event(seen)),
                Changed::All => controller.on_relist(),
            }
        }
        if controller.queue.poll_timers() {
            controller.resync();
        }
        let pass = controller.pass(stop).await;
        match &pass {
            Ok(Pass::Wrote | Pass::Idle) => {
                outage.end();
                controller.progress.set_obstacle(controller.node_keeper.obstacle());
            }
            Ok(Pass::Busy) => {}
            Err(error) => controller.progress.set_obstacle(Some(error.diagnosis())),
        }
        heartbeat.is_stalled.store(outage.has_lasted() || controller.node_keeper.is_stuck(), Ordering::Relaxed);
        match pass {
            Ok(Pass::Busy) => yield_now().await,
            Ok(Pass::Wrote) => {}
            Ok(Pass::Idle) => tokio::select! {
                () = in_kubernetes.changed() => {}
                () = in_consul.changed() => {}
                () = controller.drains.changed() => {}
                _ = standing.changed() => standing.mark_changed(),
                () = controller.queue.sleep() => {}
                () = stop.cancelled() => {}
            },
            Err(error) => drop(stop.run_until_cancelled(outage.wait_out(&error)).await),
        }
    }
}

impl Controller<'_> {
    /// Discards the name's plan, if it has one.
    fn add(&mut self, name: ServiceName, trigger: Trigger) {
        let earlier = self.batcher.discard(&name);
        self.queue.add(name, earlier.map_or(trigger, |earlier| earlier.and(trigger)));
    }

    /// Of the names that either side has, or that the policy remembers.
    fn add_some(&mut self, trigger: Trigger, is_due: impl Fn(&ServiceName) -> bool) {
        let (tracked, nodes, policy) = (self.tracker.lock(), self.catalog.nodes.store(), &self.limiter.policy);
        let names = tracked.index.names().chain(nodes.names()).chain(policy.held()).chain(policy.allowed());
        for name in names.filter(|name| is_due(name)).cloned().collect::<Vec<_>>() {
            self.add(name, trigger);
        }
    }

    fn on_drift(&mut self, drift: impl Iterator<Item = Drift>) {
        let (mut names, mut withdrawn) = (Vec::new(), Vec::new());
        for drift in drift {
            match drift {
                Drift::Service(name) => names.push(name),
                Drift::Removed(name, id) if self.limiter.policy.is_keeping(&name) => withdrawn.push((name, id)),
                Drift::Removed(..) => {}
                Drift::Node => self.node_keeper.on_node_change(),
            }
        }
        if !withdrawn.is_empty() {
            let held: Vec<_> = self.limiter.policy.held().cloned().collect();
            self.tracker.lock().withdraw(withdrawn, &held, &self.catalog.nodes.store());
            names.extend(held);
        }
        self.tracker.lock().trace(names.iter(), self.owner, &self.catalog.nodes.store());
        for name in names {
            self.add(name, Trigger::Drift);
        }
    }

    fn report_naming(&mut self, key: &ObjectKey, cluster: &Cluster) {
        let naming = cluster.services.objects().get(key).map(|service| name_service(key, service, &self.config.rules));
        self.service_conditions.set(key, naming.unwrap_or_default().conditions);
    }

    fn on_change(&mut self, dependency: &Dependency, trigger: Trigger) {
        let mut tracked = self.tracker.lock();
        let mut names = self.dependents.of(dependency);
        if let Dependency::Service(service) = dependency {
            // It may be the Service that a held name has been missing.
            let is_missing_one =
                |origin: &Origin| origin.feeds.is_empty() && origin.namespaces.contains(&service.namespace);
            let held = self.limiter.policy.held().filter(|name| tracked.index.origin(name).is_some_and(is_missing_one));
            let held: Vec<_> = held.cloned().collect();
            tracked.trace(held.iter(), self.owner, &self.catalog.nodes.store());
            names.extend(held);
        }
        let of_service = dependency.service().map_or(&[][..], |service| tracked.index.names_of(service));
        if let Dependency::Service(service) = dependency {
            self.report_naming(service, &tracked.cluster);
            names.extend(of_service.iter().cloned());
        } else {
            // A name that still waits for its first plan has no dependencies yet, and must not wait behind a load.
            names.extend(of_service.iter().filter(|name| self.queue.is_waiting(name)).cloned());
        }
        for name in names {
            self.add(name, trigger);
        }
    }

    fn on_relist(&mut self) {
        // A name that a list has dropped may be in neither side now, but still have a plan or conditions.
        self.dependents.keys().into_iter().for_each(|name| self.add(name, Trigger::Load));
        self.add_some(Trigger::Load, |_| true);
        let (mut tracked, nodes) = (self.tracker.lock(), self.catalog.nodes.store());
        for service in self.service_conditions.keys().iter().chain(tracked.cluster.services.objects().keys()) {
            self.report_naming(service, &tracked.cluster);
        }
        tracked.index.forget(&nodes, |name| self.limiter.policy.is_keeping(name));
        tracked.trace(nodes.names(), self.owner, &nodes);
        let ours: Vec<_> = tracked.inputs(&nodes).exported_names().cloned().collect();
        self.limiter.policy.begin(ours.len(), ours);
    }

    fn resync(&mut self) {
        self.node_keeper.on_resync();
        self.tracker.lock().index.forget(&self.catalog.nodes.store(), |name| self.limiter.policy.is_keeping(name));
        // A backlog is a comparison in progress.
        if !self.queue.has_bulk() && !self.batcher.has_bulk_ops(1) {
            let is_due = self.resync.next(self.catalog.nodes.store().size());
            self.add_some(Trigger::Drift, is_due);
        }
    }

    /// Nothing may be awaited on the way to `plan_a_while`, since a list that arrived meanwhile would not have been
    /// traced. So each earlier call ends the pass.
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
            Permission::Unclaimed(step) => match self.is_in_doubt_of_cluster() {
                None => return Ok(Pass::Idle),
                Some(true) => {}
                Some(false) => {
                    self.node_keeper.claim(*step, &self.writer, &mut self.outdated, stop).await?;
                    return Ok(Pass::Busy);
                }
            },
        }
        let writes_ports = writes_ports(&self.catalog.nodes.store(), &self.config.rules);
        if mem::replace(&mut self.writes_ports, writes_ports) != writes_ports {
            self.add_some(Trigger::Load, |_| true);
        }
        let is_draining = drain_mark(&self.catalog.nodes.store(), &self.config.rules).is_some();
        if mem::replace(&mut self.is_draining, is_draining) != is_draining {
            info!("this installation {}", if is_draining { "drains" } else { "no longer drains" });
            self.add_some(Trigger::Load, |_| true);
        }
        let transactions = if self.config.rules.shards > 1 { SHARDED_TRANSACTIONS } else { 1 };
        let limits = self.catalog.txn_limits();
        let is_planned = self.plan_a_while(transactions * limits.0.ops);
        self.judge_removals();
        if !is_planned {
            return Ok(Pass::Busy);
        }
        // What is recorded about a name goes before the removal of its last instance.
        if let Some(step) = self.record_step() {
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
        let in_view = self.tracker.lock().cluster.states().all(SyncState::is_synced) && self.catalog.is_reachable();
        if in_view && self.queue.pending() == 0 {
            self.recorder.in_sync();
        }
        self.queue.shrink();
        self.node_keeper.tidy(&self.writer).await.map(|()| Pass::Idle)
    }

    /// Whether so many names are missing that this may be another cluster. It then claims nothing, since after a restart
    /// its own claim would pass for proof that they are gone. `None` until the lists can tell.
    fn is_in_doubt_of_cluster(&self) -> Option<bool> {
        let (tracked, nodes, policy) = (self.tracker.lock(), self.catalog.nodes.store(), &self.limiter.policy);
        let names = || tracked.inputs(&nodes).exported_names();
        let total = names().count();
        if !policy.would_hold(total, total) {
            return Some(false);
        }
        let is_missing = |name: &&ServiceName| {
            tracked.index.is_unexplained(name)
                && tracked.index.origin(name).is_none_or(|one| one.cause == Cause::Missing)
        };
        let has_listed = tracked.cluster.states().all(|state| *state != SyncState::Listing)
            && (tracked.cluster.services.is_settled() || tracked.cluster.services.states().any(SyncState::has_listed));
        let is_held = policy.held().any(|name| is_missing(&name));
        has_listed.then(|| is_held || policy.would_hold(names().filter(is_missing).count(), total))
    }

    fn record_step(&mut self) -> Option<NodeStep> {
        self.node_keeper.record_step(&self.records, self.tracker.lock().inputs(&self.catalog.nodes.store()))
    }

    /// Returns whether everything that can be written next has been planned.
    fn plan_a_while(&mut self, bulk_ops_wanted: usize) -> bool {
        let (tracked, nodes, started) = (self.tracker.lock(), self.catalog.nodes.store(), Instant::now());
        let (inputs, mut siblings) = (tracked.inputs(&nodes), Vec::new());
        loop {
            // Bulk work is planned just before it is written, so that a first load is never in memory as a whole.
            let slowest = if self.batcher.has_bulk_ops(bulk_ops_wanted) { Lane::Retry } else { Lane::Bulk };
            if let Some((name, trigger)) = siblings.pop().or_else(|| self.queue.pop(slowest, |_| true)) {
                if trigger.lane() == Lane::Event {
                    // The names of one Service change together, and so share a transaction.
                    let others =
                        inputs.index.services_of(&name).iter().flat_map(|service| inputs.index.names_of(service));
                    siblings.extend(others.filter_map(|other| self.queue.pop_event(other)));
                }
                let plan = self.plan(&name, trigger, inputs);
                self.accept(name, trigger, plan);
            } else if let Some(name) = self.limiter.policy.next_unplanned() {
                self.plan(&name, Trigger::Load, inputs);
            } else {
                return true;
            }
            if siblings.is_empty() && started.elapsed() > PLANNING_SLICE {
                // A long comparison that finds nothing must not hold up a change that is ready.
                return self.batcher.has_urgent_steps();
            }
        }
    }

    fn plan(&mut self, name: &ServiceName, trigger: Trigger, inputs: Inputs) -> Plan {
        let circumstances = Circumstances {
            standing: *self.heartbeat.standing.borrow(),
            refusals: self.refusals.get(name),
            is_backing_off: self.queue.is_backing_off(name),
            repairs: match (self.queue.is_contested(name), self.queue.must_wait(name, trigger)) {
                (false, _) => Repairs::Uncontested,
                (true, false) => Repairs::Contested,
                (true, true) => Repairs::Paused,
            },
            ..Circumstances::default()
        };
        self.drains.with_inputs(name, |rivals, clock| {
            let circumstances = Circumstances { rivals, clock: Some(clock), ..circumstances };
            self.limiter.policy.filter(name, |hold| plan(name, inputs, Circumstances { hold, ..circumstances }))
        })
    }

    /// Reports a plan's conditions, and hands on its steps.
    fn accept(&mut self, name: ServiceName, trigger: Trigger, plan: Plan) {
        let Plan { steps, unfinished, refusals, has_given_way, draining, found, .. } = plan;
        self.drains.observe(&name, draining);
        self.progress.planned(&name, refusals.first());
        self.dependents.set(&name, &found.dependencies);
        self.tracker.informer.nodes.want(found.dependencies.iter().filter_map(Dependency::node));
        self.records.observe(&name, &found);
        self.name_conditions.set(&name, found.conditions);
        if has_given_way {
            self.giving_way.insert(name.clone());
            self.heartbeat.was_silenced.notify_one();
        } else {
            self.giving_way.remove(&name);
        }
        let is_refused = refusals.first().is_some();
        if is_refused {
            self.refusals.insert(name.clone(), refusals);
        } else {
            self.refusals.remove(&name);
            self.queue.succeeded(&name);
        }
        let replan = unfinished || is_refused || self.queue.is_contested(&name);
        let trigger = self.batcher.discard(&name).map_or(trigger, |earlier| earlier.and(trigger));
        self.batcher.add(Work { name, trigger, steps: steps.into(), replan });
    }

    fn judge_removals(&mut self) {
        let (tracked, policy) = (self.tracker.lock(), &mut self.limiter.policy);
        if policy.needs_comparison() {
            let nodes = self.catalog.nodes.store();
            let inputs = tracked.inputs(&nodes);
            let waiting = self.queue.waiting().filter(|name| inputs.ours(name).next().is_some());
            policy.begin(inputs.exported_names().count(), waiting.cloned());
        }
        if !policy.is_due() || !tracked.cluster.is_settled() {
            return;
        }
        self.limiter.judge().into_iter().for_each(|name| self.add(name, Trigger::Load));
        // A held name goes on following its Service, also in a namespace that a mistake has left out.
        let origins = self.limiter.policy.held().filter_map(|name| tracked.index.origin(name));
        let namespaces = origins.flat_map(|origin| &origin.namespaces).cloned().collect();
        drop(tracked);
        self.tracker.informer.also_watch(namespaces);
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
            self.progress.wrote(&work.name);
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
                self.recorder.written(step.change(&self.catalog.nodes.store()));
                if let Trigger::Event(seen) = trigger {
                    self.recorder.observe_lag(*seen);
                }
                if step.action != Action::Update || self.catalog.nodes.store().formers().next().is_some() {
                    self.node_keeper.tidy_later();
                }
                if !step.lifts_silence() {
                    self.queue.wrote(name, step.id().clone(), *trigger);
                }
                return;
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
        self.refusals.entry(name.clone()).or_default().insert(step, why);
        self.queue.retry_later(name);
    }
}
