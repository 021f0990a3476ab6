//! The loop of the gates: judge the shut ones that something has happened to, and write a few at a time.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::OnceLock,
    time::Duration,
};

use compact_str::CompactString;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use http::StatusCode;
use k8s_openapi::jiff::Timestamp;
use tokio::{
    task::yield_now,
    time::{Instant, sleep_until, timeout},
};
use tracing::info;

use super::{
    judge::{Basis, Judge, Verdict, selects},
    pods::{GatedPod, PodInformer, ShutPod},
    progress::Progress,
    write::{GateCondition, GateReason},
};
use crate::{
    backoff::Retry,
    catalog::Catalog,
    kubernetes::{Changed, ClusterInformer, Dependency, client},
    object_key::ObjectKey,
    reconcile::{Deadlines, Dependents, Lane, Trigger, WorkQueue},
    status::{Condition, Diagnosis, KeyedReporter, Notice, NoticeKind, Reason, Status, Subject},
    to_consul::{config::Config, select::NameTracker},
};

const CONCURRENT_WRITES: usize = 16;
/// Judging gives way to the watches and to exports this often.
const JUDGING_SLICE: Duration = Duration::from_millis(2);
/// Most waits are over sooner, and are worth no write.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// A gate opens without Consul after this many write intervals.
const INTERVALS_UNTIL_TIMEOUT: u32 = 20;
const LONGEST_PING: Duration = Duration::from_secs(2);
/// Nothing announces that a server is back, so while a gate waits, that is looked at this often.
const REACHABILITY_POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub config: &'a Config,
    pub pods: &'a PodInformer,
    pub cluster: &'a ClusterInformer,
    /// It is empty until Consul has been reached.
    pub tracker: &'a OnceLock<NameTracker>,
    pub catalog: &'a Catalog,
    pub progress: &'a Progress,
    pub status: &'a Status,
}

/// What is remembered of one pod while its gate is shut.
struct Gate {
    uid: CompactString,
    state: GateState,
    /// Why Consul did not answer when the gate was about to open.
    failed_ping: Option<Diagnosis>,
}

#[derive(Clone, Copy)]
enum GateState {
    Starting {
        since: Instant,
    },
    /// Its containers are ready.
    Waiting {
        since: Instant,
        deadline: Instant,
    },
    /// The watch has yet to show that.
    Opened {
        at: Instant,
    },
}

enum Failure {
    Ping(Diagnosis),
    Write(kube::Error),
}

/// One write, after it was tried.
struct Attempt {
    key: ObjectKey,
    condition: GateCondition,
    outcome: Result<(), Failure>,
}

/// It lives for one term as the leader.
struct Controller<'a> {
    parts: Parts<'a>,
    queue: WorkQueue<ObjectKey, ()>,
    gates: BTreeMap<ObjectKey, Gate>,
    /// Those whose containers have been ready for `QUIET_WAIT`.
    overdue: BTreeSet<ObjectKey>,
    dependents: Dependents<Basis, ObjectKey>,
    timers: Deadlines<ObjectKey>,
    obstacle: Option<Diagnosis>,
    in_flight: FuturesUnordered<BoxFuture<'a, Attempt>>,
    /// By namespace.
    refusals: KeyedReporter<CompactString>,
}

/// Never ends.
pub async fn run(parts: Parts<'_>) {
    let mut controller = Controller {
        parts,
        queue: WorkQueue::new(parts.config.interval),
        gates: BTreeMap::new(),
        overdue: BTreeSet::new(),
        dependents: Dependents::new(),
        timers: Deadlines::default(),
        obstacle: None,
        in_flight: FuturesUnordered::new(),
        refusals: KeyedReporter::new(&parts.status.conditions),
    };
    let (in_pods, in_cluster, in_exports) =
        (parts.pods.pods.subscribe(), parts.cluster.cluster.subscribe(), parts.progress.subscribe());
    let mut is_all_due = true;
    loop {
        for (changed, seen) in in_pods.take() {
            match changed {
                Changed::Key(pod) => controller.queue.add(pod, Trigger::Event(seen)),
                Changed::All => is_all_due = true,
            }
        }
        for changed in in_cluster.take().into_keys() {
            match changed {
                Changed::Key(dependency) => controller.on_cluster_change(&dependency),
                Changed::All => is_all_due = true,
            }
        }
        for changed in in_exports.take().into_keys() {
            if let Changed::Key(name) = changed {
                controller.wake(&Basis::Name(name));
            }
        }
        is_all_due |= controller.update_obstacle() | controller.queue.poll_timers();
        if mem::take(&mut is_all_due) {
            controller.add_all();
        }
        controller.on_timers();
        let has_more = controller.judge_a_while();
        parts.status.metrics.shut_gates.set(controller.overdue.len().try_into().unwrap_or(i64::MAX));
        let poll = (!controller.gates.is_empty()).then(|| Instant::now() + REACHABILITY_POLL);
        let due = controller.timers.next().into_iter().chain(poll).min();
        tokio::select! {
            Some(attempt) = controller.in_flight.next() => controller.on_written(attempt),
            () = yield_now(), if has_more => {}
            () = in_pods.changed() => {}
            () = in_cluster.changed(), if !controller.gates.is_empty() => {}
            () = in_exports.changed(), if !controller.gates.is_empty() => {}
            () = controller.queue.sleep() => {}
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
    }
}

impl Controller<'_> {
    fn wake(&mut self, basis: &Basis) {
        for pod in self.dependents.of(basis) {
            self.queue.add(pod, Trigger::Load);
        }
    }

    fn add_all(&mut self) {
        let pods = self.parts.pods.pods.lock();
        let shut = pods.objects().iter().filter(|(_, pod)| pod.shut().is_some()).map(|(key, _)| key);
        for pod in shut.chain(self.gates.keys()) {
            self.queue.add(pod.clone(), Trigger::Load);
        }
    }

    fn on_cluster_change(&mut self, dependency: &Dependency) {
        let Some(key) = dependency.service() else { return };
        self.wake(&Basis::Service(key.clone()));
        if let Dependency::Service(_) = dependency {
            // It may select pods that it didn't.
            let (pods, cluster) = (self.parts.pods.pods.lock(), self.parts.cluster.cluster.lock());
            let Some(service) = cluster.services.objects().get(key) else { return };
            let here = self.gates.range(ObjectKey::new(&key.namespace, "")..).map(|(pod, _)| pod);
            for pod in here.take_while(|pod| pod.namespace == key.namespace) {
                if pods.objects().get(pod).and_then(GatedPod::shut).is_some_and(|pod| selects(service, pod)) {
                    self.queue.add(pod.clone(), Trigger::Load);
                }
            }
        }
    }

    /// Returns whether it has changed.
    fn update_obstacle(&mut self) -> bool {
        let Parts { catalog, progress, .. } = self.parts;
        let now =
            if catalog.is_reachable() { progress.obstacle() } else { Some(Diagnosis::new("Consul can't be reached")) };
        mem::replace(&mut self.obstacle, now) != self.obstacle
    }

    fn on_timers(&mut self) {
        while let Some((due, pod)) = self.timers.take_due() {
            self.queue.add(pod, Trigger::Event(due));
        }
    }

    /// Returns whether more can be started at once.
    fn judge_a_while(&mut self) -> bool {
        if !self.queue.has_waiting() {
            self.queue.shrink();
            return false;
        }
        let (Parts { config, pods, cluster, tracker, catalog, progress, .. }, started) = (self.parts, Instant::now());
        let (pods, nodes, obstacle) = (pods.pods.lock(), catalog.nodes.store(), self.obstacle.clone());
        let (tracked, untracked) = match tracker.get() {
            Some(tracker) => (Some(tracker.lock()), None),
            None => (None, Some(cluster.cluster.lock())),
        };
        let inputs = tracked.as_ref().map(|tracked| tracked.inputs(&nodes));
        let Some(cluster) = inputs.map(|inputs| inputs.cluster).or(untracked.as_deref()) else { return false };
        let rules = inputs.map_or(&config.rules, |inputs| inputs.rules);
        let mut judge =
            Judge { cluster, rules, inputs, progress, obstacle: obstacle.as_ref(), instances: HashMap::new() };
        while self.in_flight.len() < CONCURRENT_WRITES
            && let Some((key, trigger)) = self.queue.pop(Lane::Bulk, |_| true)
        {
            match pods.objects().get(&key).and_then(GatedPod::shut) {
                Some(pod) => self.reconcile(key, pod, trigger, &mut judge),
                None => self.forget(&key),
            }
            if started.elapsed() > JUDGING_SLICE {
                return true;
            }
        }
        false
    }

    fn forget(&mut self, key: &ObjectKey) {
        if let Some(Gate { state: GateState::Waiting { deadline, .. }, .. }) = self.gates.remove(key) {
            self.timers.remove(deadline, key.clone());
        }
        self.overdue.remove(key);
        self.dependents.set(key, &[]);
        self.queue.succeeded(key);
        if self
            .gates
            .range(ObjectKey::new(&key.namespace, "")..)
            .next()
            .is_none_or(|(next, _)| next.namespace != key.namespace)
        {
            self.refusals.set(&key.namespace, None);
        }
    }

    /// An earlier leader's wait counts, but this one tries for an interval at least.
    fn deadline(&self, pod: &ShutPod) -> Instant {
        let interval = self.parts.config.interval;
        let earlier = pod.said.as_ref().filter(|said| said.reason.parse() == Ok(GateReason::WaitingForConsul));
        let waited = earlier.and_then(|said| Timestamp::now().duration_since(said.since?).try_into().ok());
        Instant::now() + (interval * INTERVALS_UNTIL_TIMEOUT).saturating_sub(waited.unwrap_or_default()).max(interval)
    }

    /// Brings the memory of the pod up to date.
    fn state_of(&mut self, key: &ObjectKey, pod: &ShutPod) -> GateState {
        let now = Instant::now();
        match (self.gates.get(key).filter(|gate| gate.uid == pod.uid).map(|gate| gate.state), pod.are_containers_ready)
        {
            (Some(state @ GateState::Opened { at }), _) if now < at + self.parts.config.interval => return state,
            (Some(state @ GateState::Starting { .. }), false) | (Some(state @ GateState::Waiting { .. }), true) => {
                return state;
            }
            _ => self.forget(key),
        }
        let state = if pod.are_containers_ready {
            GateState::Waiting { since: now, deadline: self.deadline(pod) }
        } else {
            GateState::Starting { since: now }
        };
        if let GateState::Waiting { deadline, .. } = state {
            self.timers.add(deadline, key.clone());
        }
        self.timers.add(now + QUIET_WAIT, key.clone());
        self.gates.insert(key.clone(), Gate { uid: pod.uid.clone(), state, failed_ping: None });
        state
    }

    fn reconcile(&mut self, key: ObjectKey, pod: &ShutPod, trigger: Trigger, judge: &mut Judge) {
        let (since, deadline) = match self.state_of(&key, pod) {
            GateState::Opened { .. } => return,
            GateState::Starting { since } => (since, None),
            GateState::Waiting { since, deadline } => (since, Some(deadline)),
        };
        let (mut verdict, basis) = judge.judge(&key.namespace, pod);
        self.dependents.set(&key, &basis);
        let failed_ping = self.gates.get(&key).and_then(|gate| gate.failed_ping.as_ref());
        let is_late = deadline.is_some_and(|deadline| deadline <= Instant::now());
        if let (Verdict::Registered, Some(why)) = (&verdict, failed_ping)
            && (is_late || self.queue.is_backing_off(&key))
        {
            verdict = Verdict::Waits(format!("Consul does not answer: {}", why.cause));
        }
        let is_quiet = since.elapsed() < QUIET_WAIT;
        if !is_quiet && deadline.is_some() {
            self.overdue.insert(key.clone());
        }
        let condition = match verdict {
            Verdict::Registered => GateCondition::new(GateReason::Registered, "Consul has this pod"),
            Verdict::NothingToWaitFor => {
                GateCondition::new(GateReason::NothingToWaitFor, "No Service exports this pod's own address")
            }
            Verdict::Waits(why) if is_late => {
                let limit = self.parts.config.interval * INTERVALS_UNTIL_TIMEOUT;
                GateCondition::new(
                    GateReason::TimedOut,
                    &format!("The gate was opened after {limit:?}, although {why}"),
                )
            }
            Verdict::Starting | Verdict::Waits(_) if is_quiet => return,
            Verdict::Starting => GateCondition::new(GateReason::WaitingForContainers, "Its containers are not ready"),
            Verdict::Waits(why) => GateCondition::new(GateReason::WaitingForConsul, &format!("It waits, since {why}")),
        };
        if !condition.is_on(pod) && !self.queue.must_wait(&key, trigger) {
            self.start_write(key, pod, condition);
        }
    }

    fn start_write(&mut self, key: ObjectKey, pod: &ShutPod, condition: GateCondition) {
        self.queue.start(&key);
        let (catalog, client) = (self.parts.catalog, self.parts.pods.pods.reflector.client.clone());
        let write = condition.write(client, &key, pod);
        let needs_ping = condition.reason == GateReason::Registered;
        let attempt = async move {
            // The instance may have been written long ago, and a server that has frozen since is not noticed at once.
            if needs_ping {
                let late = |_| Diagnosis::new(format!("no answer within {LONGEST_PING:?}"));
                let answer = timeout(LONGEST_PING, catalog.ping()).await.map_err(late);
                answer.and_then(|answer| answer.map_err(|error| error.diagnosis())).map_err(Failure::Ping)?;
            }
            write.await.map_err(Failure::Write)
        };
        self.in_flight.push(attempt.map(|outcome| Attempt { key, condition, outcome }).boxed());
    }

    fn on_written(&mut self, Attempt { key, condition, outcome }: Attempt) {
        let key = &key;
        self.queue.finish(key);
        let Some(gate) = self.gates.get_mut(key) else { return };
        match outcome {
            Ok(()) if condition.reason.opens() => {
                let uid = gate.uid.clone();
                self.forget(key);
                self.refusals.set(&key.namespace, None);
                let state = GateState::Opened { at: Instant::now() };
                self.gates.insert(key.clone(), Gate { uid: uid.clone(), state, failed_ping: None });
                if condition.reason == GateReason::TimedOut {
                    let (kind, message) = (NoticeKind::GateTimedOut, condition.message);
                    self.parts.status.announce(Notice { kind, object: key.clone(), uid, message });
                } else {
                    info!(reason = <&str>::from(condition.reason), "Pod {key}: its gate is open");
                }
            }
            Ok(()) => self.refusals.set(&key.namespace, None),
            Err(Failure::Ping(why)) => {
                gate.failed_ping = Some(why);
                self.queue.retry_later(key);
                self.queue.add(key.clone(), Trigger::Event(Instant::now()));
            }
            Err(Failure::Write(error)) => self.on_write_error(key, &error),
        }
    }

    fn on_write_error(&mut self, key: &ObjectKey, error: &kube::Error) {
        self.queue.retry_later(key);
        let status = client::status(error);
        // The pod has changed or gone, and the watch is about to say so.
        if matches!(status, Some(StatusCode::CONFLICT | StatusCode::NOT_FOUND)) {
            return;
        }
        if status == Some(StatusCode::FORBIDDEN) || self.queue.keeps_failing(key) {
            let answer = status.map_or("no answer".into(), |status| status.to_string());
            let why = Diagnosis::new(format!("the gates of pods in {} can't be written ({answer})", key.namespace));
            let fix = if status.map(Retry::after) == Some(Retry::Useless) {
                "grant patch on pods/status, and check admission policies"
            } else {
                "check the API server, and its admission webhooks"
            };
            self.refusals.set(
                &key.namespace,
                [Condition::new(Subject::Flag("-readiness-gates"), Reason::Refused, why.with_fix(fix))],
            );
        }
    }
}

impl Drop for Controller<'_> {
    fn drop(&mut self) {
        self.parts.status.metrics.shut_gates.set(0);
    }
}
