//! Keeps one store current: a list, then watches that resume where the last one ended.
//!
//! It is our own because kube's watcher starts a list over when one page fails, holds each page whole, and never lists
//! again. A watch from a version that a restored etcd hasn't reached yet stays silent for ever.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    pin::pin,
    time::Duration,
};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    list::{Collection, Listing, Version},
    sink::Sink,
    store::{Scope, Update},
    watch::Watch,
};
use crate::{
    backoff::Backoff,
    kubernetes::{client, identity::ClusterIdentity},
    object_key::ObjectKey,
    status::Blocker,
};

/// A watch that has lasted this long works. One that ends sooner counts as a failure.
const HEALTHY_AFTER: Duration = Duration::from_millis(500);
/// Lists take at most one part in this many of the time.
const RELIST_SHARE: u32 = 100;

/// What the watch and the list beside it both need.
struct Progress {
    /// `None` when only a list can go on.
    version: Option<Version>,
    /// While a list is under way beside the watch: the keys for which the watch knows better.
    newer_than_list: Option<BTreeSet<ObjectKey>>,
    next_list: Instant,
}

/// Lists and watches one collection into one sink. It returns its failures to the `Reflector`, which retries.
pub struct Follower<'a, K, T> {
    pub collection: Collection,
    scope: &'a Scope,
    sink: &'a Sink<'a, K, T>,
    identity: Option<&'a ClusterIdentity>,
    relist_every: Duration,
    progress: Mutex<Progress>,
}

/// What a `Follower` keeps from one attempt to the next.
pub struct Attempts<T> {
    pub listing: Listing<T>,
    pub list_backoff: Backoff,
    pub watch_backoff: Backoff,
    /// The store has been told that its watch is lost.
    pub is_lost: bool,
    pub blocker: Blocker,
}

impl<'a, K: DeserializeOwned, T> Follower<'a, K, T> {
    pub fn new(
        collection: Collection,
        scope: &'a Scope,
        sink: &'a Sink<'a, K, T>,
        identity: Option<&'a ClusterIdentity>,
        relist_every: Duration,
    ) -> Self {
        let progress = Mutex::new(Progress { version: None, newer_than_list: None, next_list: Instant::now() });
        Self { collection, scope, sink, identity, relist_every, progress }
    }

    pub fn is_watching(&self) -> bool {
        self.progress.lock().version.is_some()
    }

    /// The next attempt starts with a list.
    pub fn forget_version(&self) {
        self.progress.lock().version = None;
    }

    /// Ends with a failure, or when the watch has to start over.
    pub async fn attempt(&self, attempts: &mut Attempts<T>) -> kube::Result<()> {
        self.progress.lock().newer_than_list = None;
        if self.is_watching() && !self.may_resume().await? {
            self.forget_version();
        }
        if !self.is_watching() {
            let started = Instant::now();
            let (objects, version) =
                attempts.listing.finish(&self.collection, self.sink, &mut attempts.list_backoff).await?;
            self.check_identity().await?;
            self.deliver_list(objects, Some(version), started);
            attempts.list_backoff.reset();
            attempts.is_lost = false;
            attempts.blocker.pass();
        }
        tokio::select! {
            outcome = self.watch(attempts) => outcome,
            () = self.list_now_and_then() => Ok(()),
        }
    }

    /// A watch that broke may come back to another etcd.
    async fn may_resume(&self) -> kube::Result<bool> {
        let current = self.collection.current_version().await?;
        self.check_identity().await?;
        let progress = self.progress.lock();
        Ok(Instant::now() < progress.next_list
            && progress.version.as_ref().is_some_and(|ours| !current.is_before(ours)))
    }

    async fn check_identity(&self) -> kube::Result<()> {
        match self.identity {
            Some(identity) => identity.refresh(&self.collection.client).await,
            None => Ok(()),
        }
    }

    /// With a version, the watch goes on from there, and the list is all that counts.
    fn deliver_list(&self, objects: BTreeMap<ObjectKey, T>, version: Option<Version>, started: Instant) {
        let mut progress = self.progress.lock();
        let except = progress.newer_than_list.take().filter(|_| version.is_none()).unwrap_or_default();
        let pause = self.relist_every.max(started.elapsed() * RELIST_SHARE).mul_f64(1.0 + fastrand::f64() / 10.0);
        progress.next_list = Instant::now() + pause;
        progress.version = version.or(progress.version.take());
        drop(progress);
        (self.sink.deliver)(self.scope, Update::Listed { objects, except });
    }

    /// Ends when a watch does before its time.
    async fn watch(&self, attempts: &mut Attempts<T>) -> kube::Result<()> {
        let full_length = Duration::from_secs(client::WATCH_SECONDS.into());
        loop {
            let (since, opened) = (self.progress.lock().version.clone().unwrap_or_default(), Instant::now());
            let mut watch = client::within(full_length, Watch::open(&self.collection, &since)).await?;
            let mut events = pin!(client::within(full_length + client::CALL_LIMIT, self.pass_on(&mut watch)));
            if let Ok(early) = timeout(HEALTHY_AFTER, &mut events).await {
                return early.and(Err(client::failure(format!(
                    "the watch of {} ends as soon as it starts",
                    self.collection.name
                ))));
            }
            attempts.watch_backoff.reset();
            attempts.blocker.pass();
            if mem::take(&mut attempts.is_lost) {
                (self.sink.deliver)(self.scope, Update::Resumed);
            }
            events.await?;
            if opened.elapsed() < full_length.mul_f64(0.9) {
                return Ok(());
            }
        }
    }

    async fn pass_on(&self, watch: &mut Watch) -> kube::Result<()> {
        while let Some(event) = watch.next(self.sink).await? {
            let mut progress = self.progress.lock();
            progress.version = Some(event.version);
            let Some((key, object)) = event.change else { continue };
            if let Some(newer) = &mut progress.newer_than_list {
                newer.insert(key.clone());
            }
            drop(progress);
            (self.sink.deliver)(
                self.scope,
                match object {
                    Some(object) => Update::Put(key, object),
                    None => Update::Delete(key),
                },
            );
        }
        Ok(())
    }

    /// Lists beside the watch, so that no change waits for it. Ends when a list shows the watch to be from the future.
    async fn list_now_and_then(&self) {
        loop {
            let due = self.progress.lock().next_list;
            sleep_until(due).await;
            let watched = self.progress.lock().version.clone().unwrap_or_default();
            self.progress.lock().newer_than_list = Some(BTreeSet::new());
            let (mut listing, mut backoff) = (Listing::default(), Backoff::slow());
            let ((objects, version), started) = loop {
                // Only the try that works shows what a list costs.
                let started = Instant::now();
                let list = async {
                    let list = listing.finish(&self.collection, self.sink, &mut backoff).await?;
                    self.check_identity().await.map(|()| list)
                };
                match list.await {
                    Ok(list) => break (list, started),
                    // The watch reports an outage.
                    Err(error) => sleep(client::pause_after(&error, &mut backoff)).await,
                }
            };
            let has_gone_back = version.is_before(&watched);
            self.deliver_list(objects, has_gone_back.then_some(version), started);
            if has_gone_back {
                return;
            }
        }
    }
}
