//! The import loop: take in what changed on either side, plan those Services, write a few at a time.

use std::{collections::HashMap, sync::Arc, time::Duration};

use compact_str::CompactString;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use http::StatusCode;
use parking_lot::MutexGuard;
use tokio::{
    task::yield_now,
    time::{Instant, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    config::Config,
    deletion::{DeletionAnswer, DeletionCheck, answer},
    plan::{Dependency, Plan, Planner, Refusals, RefusedAddresses, SourceState, Step, Verdict, WantedReady},
    resources::{ImportInformer, Kind, ServiceOwner, Stores},
    serving::ServedImports,
    write::{Expectations, Outcomes, ReadyWriter, Throttle, Writer, refuses_leading_digit},
};
use crate::{
    backoff::Retry,
    catalog::{Catalog, HealthCache, HealthChange, Interest, Purpose, follow_health},
    consul,
    consul::ServiceRef,
    kubernetes::{Changed, client},
    object_key::ObjectKey,
    reconcile::{Deadlines, Dependents, ExportedNames, Lane, Limiter, Preflight, Trigger, WorkQueue},
    status::{Action, Condition, Diagnosis, KeyedReporter, Notice, Reason, Recorder, Reporter, Side, Status, Subject},
    subscription::Publisher,
};

/// Planning gives way to the watches and the Lease this often.
const PLANNING_SLICE: Duration = Duration::from_millis(2);
/// A change that waits for longer than this, and than the write interval, is reported.
const LONGEST_QUIET_WAIT: Duration = Duration::from_secs(10);

/// What imports work with. All of it outlasts a term as the leader.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub config: &'a Config,
    pub informer: &'a ImportInformer,
    pub catalog: &'a Catalog,
    /// `None` with `-to-consul=false`.
    pub exports: Option<&'a dyn ExportedNames>,
    pub preflight: &'a Preflight,
    pub served: &'a ServedImports,
    pub status: &'a Status,
}

/// What a plan has to say once its steps are written.
struct Conclusion {
    conditions: Vec<Condition>,
    switch: Option<Notice>,
    sources: Vec<SourceState>,
    ready: WantedReady,
}

/// One Service's steps, after they were tried.
struct Attempt {
    service: ObjectKey,
    trigger: Trigger,
    outcomes: Outcomes,
    refused: Option<RefusedAddresses>,
    conclusion: Conclusion,
}

enum Finished {
    Write(Attempt),
    Confirmation(Vec<DeletionCheck>, Vec<Trigger>, Result<Vec<Vec<DeletionAnswer>>, consul::Error>),
}

/// All that imports remember. It lives for one term as the leader.
struct Controller<'a> {
    planner: Planner<'a>,
    interval: Duration,
    catalog: &'a Catalog,
    health: Arc<HealthCache>,
    writer: &'a Writer,
    ready: &'a ReadyWriter<'a>,
    served: &'a ServedImports,
    queue: WorkQueue<ObjectKey, ()>,
    dependents: Dependents<Dependency, ObjectKey>,
    /// What each Service has asked `health` to follow.
    sources: HashMap<ObjectKey, Box<[ServiceRef]>>,
    /// When a timer of a Service's plan runs out.
    timers: Deadlines<ObjectKey>,
    expectations: Expectations,
    /// They wait for the confirmation in flight, and then share the next.
    questions: Vec<(DeletionCheck, Trigger)>,
    is_confirming: bool,
    throttle: Throttle,
    limiter: Limiter<'a, ObjectKey>,
    in_flight: FuturesUnordered<BoxFuture<'a, Finished>>,
    recorder: Recorder,
    conditions: KeyedReporter<ObjectKey>,
    backlog: Reporter,
}

/// Imports until `stop`, which lets the writes in flight finish.
pub async fn run(parts: Parts<'_>, stop: &CancellationToken) {
    let ready = ReadyWriter::new(parts.informer, parts.status, parts.config.interval);
    tokio::select! {
        biased;
        () = control(parts, &ready, stop) => {}
        () = ready.run() => {}
    }
}

async fn control(parts: Parts<'_>, ready: &ReadyWriter<'_>, stop: &CancellationToken) {
    let Parts { config, informer, catalog, exports, preflight, served, status } = parts;
    let writer = Writer(informer.stores.reflector.client.clone());
    let mut controller = Controller {
        planner: Planner::new(&config.rules, informer, exports, &catalog.nodes).with_timers(),
        interval: config.interval,
        catalog,
        health: catalog.new_health_cache(Purpose::Imports, config.interval),
        writer: &writer,
        ready,
        served,
        queue: WorkQueue::new(config.interval),
        dependents: Dependents::new(),
        sources: HashMap::new(),
        timers: Deadlines::default(),
        expectations: Expectations::default(),
        questions: Vec::new(),
        is_confirming: false,
        throttle: Throttle::new(status),
        limiter: Limiter::new(preflight, config.interval),
        in_flight: FuturesUnordered::new(),
        recorder: Recorder::new(status, Side::Kubernetes),
        conditions: KeyedReporter::new(&status.conditions),
        backlog: status.conditions.reporter(),
    };
    if stop.run_until_cancelled(catalog.list.load_until_done()).await.is_none() {
        return;
    }
    let (in_kubernetes, in_list, in_health) =
        (informer.stores.subscribe(), catalog.list.subscribe(), controller.health.subscribe());
    let in_exports = exports.map_or_else(|| Publisher::default().subscribe(), ExportedNames::subscribe);
    let _watches = AbortOnDropHandle::new(tokio::spawn(follow_health(controller.health.clone())));
    controller.on_relist();
    while !stop.is_cancelled() {
        for (name, seen) in in_list.take() {
            controller.on_list_change(name, seen);
        }
        for (change, seen) in in_health.take() {
            controller.on_health_change(change, seen);
        }
        for (changed, seen) in in_kubernetes.take() {
            match changed {
                Changed::Key((kind, service)) => controller.on_kubernetes_change(kind, service, seen),
                Changed::All => controller.on_relist(),
            }
        }
        in_exports.take().into_keys().for_each(|changed| controller.on_export_change(changed));
        while let Some(service) = controller.expectations.take_overdue() {
            controller.queue.finish(&service);
        }
        controller.on_timers();
        if controller.queue.poll_timers() {
            controller.resync();
        }
        // Before the work, so that a pause that ends during it still wakes the loop.
        let resumes = controller.throttle.resumes();
        let has_more = !controller.plan_a_while();
        controller.after_planning();
        let timer = controller.timers.next();
        let due = [resumes, timer, controller.expectations.next_deadline()].into_iter().flatten().min();
        tokio::select! {
            Some(finished) = controller.in_flight.next() => controller.finish(finished),
            () = yield_now(), if has_more => {}
            () = in_list.changed() => {}
            () = in_health.changed() => {}
            () = in_kubernetes.changed() => {}
            () = in_exports.changed() => {}
            () = controller.queue.sleep() => {}
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            () = stop.cancelled() => {}
        }
    }
    while controller.throttle.in_flight() > 0
        && let Some(finished) = controller.in_flight.next().await
    {
        controller.finish(finished);
    }
}

impl Drop for Controller<'_> {
    fn drop(&mut self) {
        self.served.clear();
    }
}

impl<'a> Controller<'a> {
    fn stores(&self) -> MutexGuard<'a, Stores> {
        self.planner.informer.stores.lock()
    }

    fn on_list_change(&mut self, name: CompactString, seen: Instant) {
        let own = self.planner.service_for(&name);
        for service in self.dependents.of(&Dependency::ConsulService(name)).into_iter().chain([own]) {
            self.planner.discard_answer(&service);
            self.add_event(service, seen);
        }
    }

    fn on_health_change(&mut self, change: HealthChange, seen: Instant) {
        let is_event = matches!(change, HealthChange::Changed(_));
        let (HealthChange::Loaded(source) | HealthChange::Changed(source)) = change;
        for service in self.dependents.of(&Dependency::Health(source)) {
            if is_event {
                self.add_event(service, seen);
            } else {
                self.queue.add(service, Trigger::Load);
            }
        }
    }

    fn on_export_change(&mut self, changed: Changed<CompactString>) {
        match changed {
            Changed::Key(name) => {
                for service in self.dependents.of(&Dependency::ConsulService(name)) {
                    self.queue.add(service, Trigger::Load);
                }
            }
            Changed::All => {
                let listed = self.catalog.list.get().map(|list| self.planner.services_to_compare_again(&list));
                listed.into_iter().flatten().for_each(|service| self.queue.add(service, Trigger::Load));
                self.compare_served();
            }
        }
    }

    fn on_kubernetes_change(&mut self, kind: Kind, service: ObjectKey, seen: Instant) {
        self.finish_if_seen(&service);
        let is_event = match (kind, self.stores().services.objects().get(&service)) {
            (Kind::Service, Some(ServiceOwner::Declared(_))) => true,
            (Kind::OtherSlice, Some(owner)) => owner.has_own_pods(),
            _ => false,
        };
        if is_event {
            self.add_event(service, seen);
        } else {
            self.queue.add(service, Trigger::Drift);
        }
    }

    fn on_timers(&mut self) {
        while let Some((due, service)) = self.timers.take_due() {
            self.add_event(service, due);
        }
    }

    /// For a change to what the Service should be.
    fn add_event(&mut self, service: ObjectKey, seen: Instant) {
        // What flaps is written again and again, with no other writer to blame.
        self.queue.forget_repairs(&service, ());
        self.queue.add(service, Trigger::Event(seen));
    }

    fn on_relist(&mut self) {
        // The API server may have been upgraded, and a slice that was in the way may be gone.
        self.planner.refusals = Refusals::default();
        self.planner.find_renamed();
        let listed = self.catalog.list.get().map(|list| self.planner.services(&list)).unwrap_or_default();
        for service in listed.into_iter().chain(self.dependents.keys()).chain(self.limiter.policy.held().cloned()) {
            self.queue.add(service, Trigger::Load);
        }
        self.compare_served();
        self.expectations.services().iter().for_each(|service| self.finish_if_seen(service));
    }

    /// Begins a comparison of everything that could be lost.
    fn compare_served(&mut self) {
        let served: Vec<_> = self.stores().served(self.planner.rules).cloned().collect();
        for service in &served {
            self.queue.add(service.clone(), Trigger::Load);
        }
        self.limiter.policy.begin(served.len(), served);
    }

    fn resync(&mut self) {
        // A policy may have changed, and only another try shows that.
        self.planner.refusals.addresses.clear();
        let services = self.catalog.list.get().map(|list| self.planner.services_to_compare_again(&list));
        for service in services.into_iter().flatten().chain(self.limiter.policy.allowed().cloned()) {
            self.queue.add(service, Trigger::Drift);
        }
        let patience = self.interval.max(LONGEST_QUIET_WAIT);
        self.backlog.set((self.queue.longest_wait() > patience).then(|| {
            let why =
                Diagnosis::new(format!("changes to imports wait for more than {patience:?}, since writes are slow"));
            Condition::new(
                Subject::Kubernetes,
                Reason::Degraded,
                why.with_fix("check its load, and its admission webhooks"),
            )
        }));
    }

    fn finish_if_seen(&mut self, service: &ObjectKey) {
        let stores = self.stores();
        if self.expectations.take_if_met(service, &stores) {
            self.queue.finish(service);
        }
    }

    /// Returns whether nothing more can be started now.
    fn plan_a_while(&mut self) -> bool {
        let started = Instant::now();
        loop {
            self.judge_removals();
            if let Some((service, trigger)) = self.queue.pop(Lane::Bulk, |namespace| self.throttle.admits(namespace)) {
                self.reconcile(service, trigger);
            } else if let Some(service) = self.limiter.policy.next_unplanned() {
                self.plan(&service);
            } else {
                return true;
            }
            if started.elapsed() > PLANNING_SLICE {
                return false;
            }
        }
    }

    fn judge_removals(&mut self) {
        let (stores, rules, policy) = (self.stores(), self.planner.rules, &mut self.limiter.policy);
        if policy.needs_comparison() {
            let waiting = self.queue.waiting().filter(|service| stores.is_served(service, rules));
            policy.begin(stores.served(rules).count(), waiting.cloned());
        }
        if policy.is_due() && stores.are_settled(rules) {
            self.limiter.judge().into_iter().for_each(|service| self.queue.add(service, Trigger::Load));
        }
    }

    fn after_planning(&mut self) {
        if !self.is_confirming && !self.questions.is_empty() {
            self.start_confirmation();
        }
        self.recorder.tick(self.queue.pending());
        if self.queue.pending() == 0 && self.stores().are_synced() && self.catalog.list.is_current() {
            self.throttle.idle();
            self.backlog.clear();
            self.queue.shrink();
            if self.health.is_current() {
                self.recorder.in_sync();
            }
        }
    }

    fn plan(&mut self, service: &ObjectKey) -> Plan {
        let (list, health) = (self.catalog.list.get(), self.health.store());
        let plan = |hold| list.as_ref().map(|list| self.planner.plan(service, list, &health, hold)).unwrap_or_default();
        let plan = self.limiter.policy.filter(service, plan);
        if let Some(due) = plan.timers.due {
            self.timers.add(due, service.clone());
        }
        plan
    }

    fn reconcile(&mut self, service: ObjectKey, trigger: Trigger) {
        let plan = self.plan(&service);
        self.planner.discard_answer(&service);
        // The watch announces its return, and until then the Service goes on following what it did.
        if plan.verdict == Verdict::Unsynced && plan.dependencies.is_empty() {
            return;
        }
        self.follow(&service, &plan);
        let Plan { steps, verdict, conditions, dependencies, switch, sources, ready, .. } = plan;
        let conclusion = Conclusion { conditions, switch, sources, ready };
        self.dependents.set(&service, &dependencies);
        match verdict {
            _ if (!steps.is_empty() || matches!(verdict, Verdict::Ask(_)))
                && self.queue.must_wait(&service, trigger) => {}
            _ if !steps.is_empty() => self.start_write(service, trigger, steps, conclusion),
            Verdict::Ask(question) => {
                self.queue.start(&service);
                self.questions.push((*question, trigger));
            }
            Verdict::Wait => {
                // An instance that is registered again under another name doesn't wake the query for its old one.
                self.sources.get(&service).into_iter().flatten().for_each(|source| self.health.read_again(source));
                self.queue.retry_later(&service);
            }
            Verdict::Unsynced => {}
            Verdict::Done => self.conclude(&service, conclusion),
        }
    }

    fn follow(&mut self, service: &ObjectKey, plan: &Plan) {
        if self.sources.get(service).into_iter().flatten().eq(plan.followed()) {
            return;
        }
        let interest = |all: &[ServiceRef]| if all.len() > 1 { Interest::Ranked } else { Interest::Sole };
        let sources: Box<[_]> = plan.followed().cloned().collect();
        sources.iter().for_each(|source| self.health.retain(source, interest(&sources)));
        if let Some(earlier) = self.sources.remove(service) {
            earlier.iter().for_each(|source| self.health.release(source, interest(&earlier)));
        }
        if !sources.is_empty() {
            self.sources.insert(service.clone(), sources);
        }
    }

    fn subject(&self, service: &ObjectKey) -> Subject {
        match self.stores().services.objects().get(service) {
            Some(ServiceOwner::Declared(declaration)) => Subject::Declared(service.clone(), declaration.uid.clone()),
            _ => Subject::Import(service.clone()),
        }
    }

    /// Nothing more is to be written for the Service.
    fn conclude(&mut self, service: &ObjectKey, Conclusion { conditions, sources, ready, .. }: Conclusion) {
        let conflict = self.queue.is_contested(service).then(|| {
            let cause = Diagnosis::new("another writer keeps changing it, so repairs are slowed down");
            Condition::new(
                self.subject(service),
                Reason::Fight,
                cause.with_advice("Two importers need a Lease or a write namespace each"),
            )
        });
        self.queue.succeeded(service);
        self.conditions.set(service, conditions.into_iter().chain(conflict));
        self.served.set(service, &sources);
        self.ready.set(service, ready);
    }

    fn start_write(&mut self, service: ObjectKey, trigger: Trigger, steps: Vec<Step>, conclusion: Conclusion) {
        self.queue.start(&service);
        self.throttle.start(&service.namespace);
        let writer = self.writer;
        let write = async move {
            let outcomes = writer.apply(&service, steps).await;
            // A retry follows a refusal that no address was found to be behind.
            let refused =
                if trigger == Trigger::Retry { None } else { writer.refused_addresses(&service, &outcomes).await };
            Finished::Write(Attempt { service, trigger, outcomes, refused, conclusion })
        };
        self.in_flight.push(write.boxed());
    }

    fn start_confirmation(&mut self) {
        let (catalog, rules) = (self.catalog, self.planner.rules);
        let (questions, triggers): (Vec<_>, _) = self.questions.drain(..).unzip();
        let confirmation = async move {
            let answers = answer(catalog, rules, &questions).await;
            Finished::Confirmation(questions, triggers, answers)
        };
        self.is_confirming = true;
        self.in_flight.push(confirmation.boxed());
    }

    fn finish(&mut self, finished: Finished) {
        match finished {
            Finished::Write(attempt) => self.on_written(attempt),
            Finished::Confirmation(questions, triggers, answers) => {
                self.is_confirming = false;
                for (place, (question, trigger)) in questions.into_iter().zip(triggers).enumerate() {
                    self.on_answer(question, trigger, answers.as_ref().map(|answers| &answers[place][..]));
                }
            }
        }
    }

    fn on_written(&mut self, Attempt { service, trigger, outcomes, refused, mut conclusion }: Attempt) {
        let (service, mut refusal) = (&service, None);
        let written = || outcomes.iter().filter(|(_, outcome)| outcome.is_ok());
        self.throttle.finish(&service.namespace, outcomes.last().map(|(_, outcome)| outcome));
        let can_do_without = refused.is_some_and(|refused| self.planner.refusals.add_addresses(service, refused));
        for (step, outcome) in &outcomes {
            match outcome {
                Ok(()) => self.recorder.written(step.change(service)),
                Err(_) if can_do_without => {
                    self.recorder.failed(step.action());
                    self.add_event(service.clone(), Instant::now());
                }
                Err(error) => refusal = refusal.or(self.on_write_error(service, step, trigger, error)),
            }
        }
        if let (Some(switch), Some((_, Ok(())))) = (conclusion.switch.take(), outcomes.first()) {
            self.recorder.announce(switch);
        }
        self.expectations.add(service, written().map(|(step, _)| step));
        self.finish_if_seen(service);
        if written().count() == outcomes.len() {
            if let Trigger::Event(seen) = trigger {
                self.recorder.observe_lag(seen);
            }
            self.queue.wrote(service, (), trigger);
            self.conclude(service, conclusion);
        } else if let Some(refusal) = refusal {
            let ready = conclusion.ready.despite(&refusal.diagnosis, service, &self.stores());
            self.ready.set(service, ready);
            self.conditions.set(service, conclusion.conditions.into_iter().chain([refusal]));
        }
    }

    /// Sees to another try, and returns what is worth reporting.
    fn on_write_error(
        &mut self,
        service: &ObjectKey,
        step: &Step,
        trigger: Trigger,
        error: &kube::Error,
    ) -> Option<Condition> {
        let (status, is_create) = (client::status(error), step.action() == Action::Create);
        let is_for_its_digit = refuses_leading_digit(&service.name, step, error);
        self.planner.refusals.needs_leading_letter |= is_for_its_digit;
        if is_for_its_digit || client::is_throttled(error) {
            self.queue.add(service.clone(), trigger);
            return None;
        }
        self.queue.retry_later(service);
        // Our copy was out of date, and the watch is about to say so. It never will of a slice without our label.
        if status == Some(StatusCode::CONFLICT) || status == Some(StatusCode::NOT_FOUND) && !is_create {
            let taken = step.slice().filter(|_| is_create && self.queue.keeps_failing(service));
            self.planner.refusals.taken_slices.extend(taken.map(|name| ObjectKey::new(&service.namespace, name)));
            return None;
        }
        self.recorder.failed(step.action());
        (status.map(Retry::after) == Some(Retry::Useless) || self.queue.keeps_failing(service)).then(|| {
            let what = step.slice().map_or("it".into(), |name| format!("its EndpointSlice {name}"));
            let cause = format!("Kubernetes refuses to {} {what}: {}", step.action(), client::diagnose(error));
            Condition::new(self.subject(service), Reason::Refused, Diagnosis::new(cause))
        })
    }

    fn on_answer(
        &mut self,
        question: DeletionCheck,
        trigger: Trigger,
        answer: Result<&[DeletionAnswer], &consul::Error>,
    ) {
        let service = ObjectKey::new(&self.planner.rules.namespace, &question.service);
        match (self.queue.finish(&service), answer) {
            // Consul has changed the name since, so the answer is out of date.
            (Some(Trigger::Event(_)), _) => {}
            (_, Ok(answer)) => {
                self.planner.deletion_checks.record(question, answer.to_vec());
                self.queue.add(service, trigger);
            }
            (_, Err(error)) => {
                self.queue.retry_later(&service);
                // The list's watch reports an outage, but knows nothing of a question that fails alone.
                if self.queue.keeps_failing(&service) && self.catalog.list.is_current() {
                    let why = error.diagnosis().about("it stays until Consul confirms that its service is gone");
                    self.conditions.set(&service, [Condition::new(self.subject(&service), Reason::Unknown, why)]);
                }
            }
        }
    }
}
