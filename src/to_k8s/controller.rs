//! The import loop: take in what changed on either side, plan those Services, write a few at a time.

use std::{collections::HashMap, sync::Arc};

use compact_str::CompactString;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use http::StatusCode;
use tokio::time::{Instant, sleep_until};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    config::Config,
    deletion::{DeletionAnswer, DeletionCheck, answer},
    holds::Holds,
    plan::{Dependency, Plan, Planner, Refusals, Step, Verdict},
    resources::{Informers, Kind, ServiceOwner},
    write::{Expectations, Outcomes, Throttle, Writer, refuses_leading_digit},
};
use crate::{
    backoff::Retry,
    catalog::{Catalog, HealthCache, HealthChange, follow_health},
    consul,
    consul::ServiceRef,
    kubernetes::{Changed, client},
    object_key::ObjectKey,
    reconcile::{Dependents, Lane, Preflight, Trigger, WorkQueue},
    status::{Action, Condition, Diagnosis, KeyedReporter, Reason, Recorder, Side, Status, Subject},
};

enum Finished {
    /// With the conditions of its plan.
    Write(ObjectKey, Trigger, Outcomes, Vec<Condition>),
    Confirmation(Vec<DeletionCheck>, Vec<Trigger>, Result<Vec<Vec<DeletionAnswer>>, consul::Error>),
}

/// All that imports remember. It lives for one term as the leader.
struct Controller<'a> {
    planner: Planner<'a>,
    catalog: &'a Catalog,
    health: Arc<HealthCache>,
    writer: &'a Writer,
    queue: WorkQueue<ObjectKey, ()>,
    dependents: Dependents<Dependency, ObjectKey>,
    /// What each Service has asked `health` to follow.
    sources: HashMap<ObjectKey, ServiceRef>,
    expectations: Expectations,
    /// They wait for the inquiry in flight, and then share the next.
    questions: Vec<(DeletionCheck, Trigger)>,
    is_inquiring: bool,
    throttle: Throttle,
    holds: Holds<'a>,
    in_flight: FuturesUnordered<BoxFuture<'a, Finished>>,
    recorder: Recorder,
    conditions: KeyedReporter<ObjectKey>,
}

/// Imports until `stop`, which lets the writes in flight finish.
pub async fn run(
    config: &Config,
    informers: &Informers,
    writer: &Writer,
    catalog: &Catalog,
    first: &Preflight,
    status: &Status,
    stop: &CancellationToken,
) {
    let mut controller = Controller {
        planner: Planner::new(&config.rules, informers),
        catalog,
        health: catalog.new_health_cache(config.interval),
        writer,
        queue: WorkQueue::new(config.interval),
        dependents: Dependents::new(),
        sources: HashMap::new(),
        expectations: Expectations::default(),
        questions: Vec::new(),
        is_inquiring: false,
        throttle: Throttle::new(status),
        holds: Holds::new(first, informers),
        in_flight: FuturesUnordered::new(),
        recorder: Recorder::new(status, Side::Kubernetes),
        conditions: KeyedReporter::new(&status.conditions),
    };
    if stop.run_until_cancelled(catalog.list.load_until_done()).await.is_none() {
        return;
    }
    let (in_kubernetes, in_list, in_health) =
        (informers.subscribe(), catalog.list.subscribe(), controller.health.subscribe());
    let _watches = AbortOnDropHandle::new(tokio::spawn(follow_health(controller.health.clone())));
    controller.add_all(Trigger::Load);
    while !stop.is_cancelled() {
        for (name, seen) in in_list.take() {
            controller.on_list_change(name, seen);
        }
        for (change, seen) in in_health.take() {
            controller.on_health_change(change, seen);
        }
        for (kind, changed) in in_kubernetes.take() {
            controller.on_kubernetes_change(kind, changed);
        }
        while let Some(service) = controller.expectations.take_overdue() {
            controller.queue.finish(&service);
        }
        if controller.queue.poll_timers() {
            controller.add_all(Trigger::Drift);
        }
        // Before the work, so that a pause that ends during it still wakes the loop.
        let resumes = controller.throttle.resumes();
        controller.start_work();
        let due = resumes.into_iter().chain(controller.expectations.next_deadline()).min();
        tokio::select! {
            Some(finished) = controller.in_flight.next() => controller.finish(finished),
            () = in_list.changed() => {}
            () = in_health.changed() => {}
            () = in_kubernetes.changed() => {}
            () = controller.queue.sleep() => {}
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            () = stop.cancelled() => {}
        }
    }
    while controller.writes_in_flight() > 0
        && let Some(finished) = controller.in_flight.next().await
    {
        controller.finish(finished);
    }
}

impl Controller<'_> {
    fn on_list_change(&mut self, name: CompactString, seen: Instant) {
        let own = self.planner.service_for(&name);
        for service in self.dependents.of(&Dependency::ConsulService(name)).into_iter().chain([own]) {
            self.planner.deletion_checks.discard_answer(&service.name);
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

    fn on_kubernetes_change(&mut self, kind: Kind, changed: Changed<ObjectKey>) {
        let Changed::Key(service) = changed else {
            // The API server may have been upgraded, and a slice that was in the way may be gone.
            self.planner.refusals = Refusals::default();
            self.add_all(Trigger::Load);
            return self.expectations.services().iter().for_each(|service| self.finish_if_seen(service));
        };
        self.finish_if_seen(&service);
        if kind == Kind::Service && matches!(self.subject(&service), Subject::Declared(..)) {
            self.add_event(service, Instant::now());
        } else {
            self.queue.add(service, Trigger::Drift);
        }
    }

    /// For a change to what the Service should be.
    fn add_event(&mut self, service: ObjectKey, seen: Instant) {
        // What flaps is written again and again, with no other writer to blame.
        self.queue.forget_repairs(&service, ());
        self.queue.add(service, Trigger::Event(seen));
    }

    fn add_all(&mut self, trigger: Trigger) {
        let Some(list) = self.catalog.list.get() else { return };
        let services = if trigger == Trigger::Load {
            self.holds.begin();
            self.planner.services(&list)
        } else {
            self.planner.services_to_compare_again(&list)
        };
        for service in services {
            self.queue.add(service, trigger);
        }
    }

    fn finish_if_seen(&mut self, service: &ObjectKey) {
        if self.expectations.take_if_met(service, &self.planner.informers.stores(&service.namespace)) {
            self.queue.finish(service);
        }
    }

    fn writes_in_flight(&self) -> usize {
        self.in_flight.len() - usize::from(self.is_inquiring)
    }

    fn start_work(&mut self) {
        loop {
            if !self.queue.has_waiting() {
                self.holds.judge().into_iter().for_each(|service| self.queue.add(service, Trigger::Load));
            }
            let is_admitted = self.throttle.admits(self.writes_in_flight());
            let Some((service, trigger)) = is_admitted.then(|| self.queue.pop(Lane::Bulk)).flatten() else { break };
            self.reconcile(service, trigger);
        }
        if !self.is_inquiring && !self.questions.is_empty() {
            self.start_inquiry();
        }
        self.recorder.tick(self.queue.pending());
        if self.queue.pending() == 0 && self.planner.informers.are_synced() && self.catalog.list.is_current() {
            self.throttle.idle();
            self.queue.shrink();
            if self.health.is_current() {
                self.recorder.in_sync();
            }
        }
    }

    fn reconcile(&mut self, service: ObjectKey, trigger: Trigger) {
        let Some(list) = self.catalog.list.get() else { return };
        let plan = self.planner.plan(&service, &list, &self.health.store(), self.holds.may_remove(&service));
        drop(list);
        // The watch announces its return, and until then the Service goes on following what it did.
        if plan.verdict == Verdict::Unsynced && plan.dependencies.is_empty() {
            return;
        }
        self.follow(&service, plan.source());
        let Plan { steps, verdict, conditions, dependencies, loss } = plan;
        if verdict != Verdict::Unsynced {
            self.holds.observe(&service, loss);
        }
        self.dependents.set(&service, &dependencies);
        match verdict {
            _ if (!steps.is_empty() || matches!(verdict, Verdict::Ask(_)))
                && self.queue.must_wait(&service, trigger) => {}
            _ if !steps.is_empty() => self.start_write(service, trigger, steps, conditions),
            Verdict::Ask(question) => {
                self.queue.start(&service);
                self.questions.push((*question, trigger));
            }
            Verdict::Wait => {
                // An instance that is registered again under another name doesn't wake the query for its old one.
                self.sources.get(&service).inspect(|source| self.health.read_again(source));
                self.queue.retry_later(&service);
            }
            Verdict::Unsynced => {}
            Verdict::Done => self.conclude(&service, conditions),
        }
    }

    fn follow(&mut self, service: &ObjectKey, source: Option<&ServiceRef>) {
        if self.sources.get(service) == source {
            return;
        }
        self.sources.remove(service).inspect(|earlier| self.health.release(earlier));
        if let Some(source) = source {
            self.health.retain(source);
            self.sources.insert(service.clone(), source.clone());
        }
    }

    fn subject(&self, service: &ObjectKey) -> Subject {
        match self.planner.informers.stores(&service.namespace).services.objects().get(service) {
            Some(ServiceOwner::Declared(declaration)) => Subject::Declared(service.clone(), declaration.uid.clone()),
            _ => Subject::Import(service.clone()),
        }
    }

    /// Nothing more is to be written for the Service.
    fn conclude(&mut self, service: &ObjectKey, conditions: Vec<Condition>) {
        let conflict = self.queue.is_contested(service).then(|| {
            let cause = Diagnosis::new("another writer keeps changing it, so repairs are slowed down");
            Condition::new(
                self.subject(service),
                Reason::Fight,
                cause.with_advice("Two importers need two write namespaces"),
            )
        });
        self.queue.succeeded(service);
        self.conditions.set(service, conditions.into_iter().chain(conflict));
    }

    fn start_write(&mut self, service: ObjectKey, trigger: Trigger, steps: Vec<Step>, conditions: Vec<Condition>) {
        self.queue.start(&service);
        let writer = self.writer;
        let write = async move {
            let outcomes = writer.apply(&service, steps).await;
            Finished::Write(service, trigger, outcomes, conditions)
        };
        self.in_flight.push(write.boxed());
    }

    fn start_inquiry(&mut self) {
        let (catalog, rules) = (self.catalog, self.planner.rules);
        let (questions, triggers): (Vec<_>, _) = self.questions.drain(..).unzip();
        let inquiry = async move {
            let answers = answer(catalog, rules, &questions).await;
            Finished::Confirmation(questions, triggers, answers)
        };
        self.is_inquiring = true;
        self.in_flight.push(inquiry.boxed());
    }

    fn finish(&mut self, finished: Finished) {
        match finished {
            Finished::Write(service, trigger, outcomes, conditions) => {
                self.on_written(&service, trigger, &outcomes, conditions);
            }
            Finished::Confirmation(questions, triggers, answers) => {
                self.is_inquiring = false;
                for (place, (question, trigger)) in questions.into_iter().zip(triggers).enumerate() {
                    self.on_answer(question, trigger, answers.as_ref().map(|answers| &answers[place][..]));
                }
            }
        }
    }

    fn on_written(
        &mut self,
        service: &ObjectKey,
        trigger: Trigger,
        outcomes: &Outcomes,
        mut conditions: Vec<Condition>,
    ) {
        let (planned, written) = (conditions.len(), || outcomes.iter().filter(|(_, outcome)| outcome.is_ok()));
        for (step, outcome) in outcomes {
            self.throttle.observe(outcome);
            match outcome {
                Ok(()) => self.recorder.written(step.change(service)),
                Err(error) => conditions.extend(self.on_write_error(service, step, trigger, error)),
            }
        }
        self.expectations.add(service, written().map(|(step, _)| step));
        self.finish_if_seen(service);
        if written().count() == outcomes.len() {
            if let Trigger::Event(seen) = trigger {
                self.recorder.observe_lag(seen);
            }
            self.queue.wrote(service, (), trigger);
            self.conclude(service, conditions);
        } else if conditions.len() > planned {
            conditions.truncate(planned + 1);
            self.conditions.set(service, conditions);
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
