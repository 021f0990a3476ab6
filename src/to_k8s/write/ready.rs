//! Writes the condition `catalog-sync/Ready`. It has a queue of its own, so that it can never hold up a slice.

use std::{collections::HashMap, time::Duration};

use compact_str::CompactString;
use futures::future::join_all;
use http::StatusCode;
use k8s_openapi::api::core::v1::Service;
use kube::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use tracing::info;

use crate::{
    backoff::Backoff,
    kubernetes::client,
    object_key::ObjectKey,
    reconcile::Deadlines,
    status::{Condition, Diagnosis, KeyedReporter, Notice, NoticeKind, Reason, Status, Subject},
    to_k8s::{
        plan::WantedReady,
        resources::{ImportInformer, READY, Ready, ReadyStatus, ServiceOwner, StoredReady},
    },
};

const CONCURRENT_WRITES: usize = 4;
/// A namespace that denies the write is tried again after this many write intervals.
const INTERVALS_AFTER_DENIAL: u32 = 4;

struct Entry {
    uid: CompactString,
    /// `None` is no condition.
    wanted: Option<Ready>,
    /// When it is in `State::due`.
    due: Option<Instant>,
    /// When `wanted` was sent. Another try comes no sooner than a write interval later, since it may be a fight.
    sent: Option<Instant>,
    is_in_flight: bool,
}

#[derive(Default)]
struct State {
    entries: HashMap<ObjectKey, Entry>,
    due: Deadlines<ObjectKey>,
    /// The namespaces whose last write has failed.
    pauses: HashMap<CompactString, (Instant, Backoff)>,
}

impl State {
    fn schedule(&mut self, service: &ObjectKey, time: Instant) {
        if let Some(entry) = self.entries.get_mut(service) {
            if let Some(earlier) = entry.due.replace(time) {
                self.due.remove(earlier, service.clone());
            }
            self.due.add(time, service.clone());
        }
    }
}

/// It lives for one term as the leader.
pub struct ReadyWriter<'a> {
    informer: &'a ImportInformer,
    status: &'a Status,
    interval: Duration,
    state: Mutex<State>,
    added: Notify,
    /// By namespace.
    failures: Mutex<KeyedReporter<CompactString>>,
}

async fn patch(client: &Client, service: &ObjectKey, uid: &str, condition: Value) -> kube::Result<()> {
    client::patch_condition::<Service>(client, service, json!({"uid": uid}), condition).await
}

fn says(stored: Option<&StoredReady>, wanted: Option<&Ready>) -> bool {
    stored.map(|one| one.said.as_ref()) == wanted.map(Some)
}

/// For `purge`.
pub async fn remove_ready(client: &Client, service: &ObjectKey, uid: &str) -> kube::Result<()> {
    patch(client, service, uid, Ready::fields(None, None)).await
}

impl<'a> ReadyWriter<'a> {
    pub fn new(informer: &'a ImportInformer, status: &'a Status, interval: Duration) -> Self {
        let failures = KeyedReporter::new(&status.conditions).into();
        Self { informer, status, interval, state: Mutex::default(), added: Notify::new(), failures }
    }

    /// To be called once the steps of the plan that says so are written.
    pub fn set(&self, service: &ObjectKey, wanted: WantedReady) {
        let (stores, state) = (self.informer.stores.lock(), &mut *self.state.lock());
        let Some((uid, stored)) = stores.services.objects().get(service).and_then(ServiceOwner::ready) else {
            state.entries.remove(service);
            return;
        };
        let wanted = match wanted {
            WantedReady::AsItIs => return,
            WantedReady::Is(ready) => Some(ready),
            WantedReady::Gone => None,
        };
        let known = state.entries.get(service).filter(|entry| entry.uid == uid);
        let was = known.map_or(stored.and_then(StoredReady::status), |entry| entry.wanted.as_ref().map(Ready::status));
        // Also without the right to write the condition.
        if let Some(ready) =
            wanted.as_ref().filter(|now| now.status() == ReadyStatus::False && was != Some(now.status()))
        {
            let (kind, message) = (NoticeKind::ImportNotReady, ready.message().into());
            self.status.announce(Notice { kind, object: service.clone(), uid: uid.clone(), message });
        }
        let is_stored = says(stored, wanted.as_ref());
        let same = known.filter(|entry| entry.wanted == wanted);
        let (sent, is_due) = (same.and_then(|entry| entry.sent), same.is_some_and(|entry| entry.due.is_some()));
        let (due, is_in_flight) = state.entries.get(service).map_or((None, false), |one| (one.due, one.is_in_flight));
        state.entries.insert(service.clone(), Entry { uid: uid.clone(), wanted, due, sent, is_in_flight });
        if !is_stored && !is_due {
            state.schedule(service, sent.map_or_else(Instant::now, |sent| sent + self.interval));
            self.added.notify_one();
        }
    }

    /// Never ends.
    pub async fn run(&self) {
        join_all((0..CONCURRENT_WRITES).map(|_| self.work())).await;
    }

    async fn work(&self) {
        let client = &self.informer.stores.reflector.client;
        loop {
            match self.next() {
                Ok((service, uid, condition)) => self.finish(&service, &patch(client, &service, &uid, condition).await),
                Err(Some(due)) => _ = timeout_at(due, self.added.notified()).await,
                Err(None) => self.added.notified().await,
            }
        }
    }

    /// The write to make now, or else when there may be one.
    fn next(&self) -> Result<(ObjectKey, CompactString, Value), Option<Instant>> {
        let (stores, state, now) = (self.informer.stores.lock(), &mut *self.state.lock(), Instant::now());
        while let Some((due, service)) = state.due.take_due() {
            let Some(entry) = state.entries.get_mut(&service).filter(|entry| entry.due == Some(due)) else { continue };
            entry.due = None;
            let owner = stores.services.objects().get(&service).and_then(ServiceOwner::ready);
            let Some((uid, stored)) = owner.filter(|(uid, _)| **uid == entry.uid) else { continue };
            // The end of the write in flight looks again.
            if entry.is_in_flight || says(stored, entry.wanted.as_ref()) {
                continue;
            }
            if let Some((until, _)) = state.pauses.get(&service.namespace).filter(|(until, _)| *until > now) {
                state.schedule(&service, *until);
                continue;
            }
            (entry.sent, entry.is_in_flight) = (Some(now), true);
            self.added.notify_one();
            return Ok((service, uid.clone(), Ready::fields(entry.wanted.as_ref(), stored)));
        }
        // A write that is no longer needed will never succeed, and its failure must not be reported for ever.
        if !state.pauses.is_empty() && state.due.next().is_none() && state.entries.values().all(|one| !one.is_in_flight)
        {
            state.pauses.keys().for_each(|namespace| self.failures.lock().set(namespace, None));
        }
        Err(state.due.next())
    }

    fn finish(&self, service: &ObjectKey, outcome: &kube::Result<()>) {
        let (state, namespace, now) = (&mut *self.state.lock(), &service.namespace, Instant::now());
        let mut is_outdated = false;
        if let Some(entry) = state.entries.get_mut(service) {
            entry.is_in_flight = false;
            entry.sent = entry.sent.filter(|_| outcome.is_ok());
            is_outdated = entry.sent.is_none();
        }
        let error = outcome.as_ref().err().map(|error| (client::status(error), error));
        match error {
            None => {
                state.pauses.remove(namespace);
                self.failures.lock().set(namespace, None);
            }
            // The Service has gone, and the watch is about to say so.
            Some((Some(StatusCode::NOT_FOUND | StatusCode::CONFLICT), _)) => return,
            Some((status, error)) => {
                let (until, backoff) = state.pauses.entry(namespace.clone()).or_insert((now, Backoff::slow()));
                *until = now + client::pause_after(error, backoff);
                // The right is optional, so its lack is no problem.
                if status == Some(StatusCode::FORBIDDEN) {
                    *until = now + self.interval * INTERVALS_AFTER_DENIAL;
                    if backoff.failures() == 1 {
                        info!("imports in {namespace} get no condition {READY}, for want of patch on services/status");
                    }
                } else if backoff.is_persistent() {
                    let answer = status.map_or("no answer".into(), |status| status.to_string());
                    let why =
                        Diagnosis::new(format!("the condition {READY} can't be written in {namespace} ({answer})"));
                    let why = why.with_fix("check the API server, and its admission webhooks");
                    self.failures.lock().set(namespace, [Condition::new(Subject::Kubernetes, Reason::Degraded, why)]);
                }
            }
        }
        if is_outdated {
            state.schedule(service, now);
        }
    }
}
