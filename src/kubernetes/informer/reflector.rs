//! Follows one kind of object for ever: in which scope, and what a failure means.

use std::{future::pending, sync::Arc, time::Duration};

use compact_str::CompactString;
use futures::future::join_all;
use http::StatusCode;
use kube::{Client, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{sync::watch, time::sleep};

use super::{
    follow::{Attempts, Follower},
    list::{Collection, Listing},
    sink::Sink,
    store::{Scope, Update},
};
use crate::{
    backoff::{Backoff, Retry},
    kubernetes::{client, identity::ClusterIdentity},
    status::{Condition, Reason, Status, Subject},
};

/// Everything is listed again after this many full comparisons or `LONGEST_RELIST`, unless a list is slow.
const COMPARISONS_PER_RELIST: u32 = 20;
const LONGEST_RELIST: Duration = Duration::from_mins(10);
/// Throttling is routine, and counts as an outage only when it comes this often in a row.
const THROTTLED_IN_AN_OUTAGE: u32 = 5;

/// Runs watches. Clones share the client and the signal to list again.
#[derive(Clone)]
pub struct Reflector {
    pub client: Client,
    pub status: Status,
    /// Makes every watch start over with a list.
    pub relist: watch::Sender<()>,
    /// With `-owner-id=auto`, it is read again before any list counts.
    pub identity: Option<ClusterIdentity>,
    /// Only the objects that match this selector are followed.
    pub labels: Option<&'static str>,
    relist_every: Duration,
    /// Whether waiting may cure the last failure that a store was told of.
    last_retry: Arc<Mutex<Retry>>,
}

/// What to do when a watch is forbidden.
#[derive(Clone, Copy, PartialEq)]
pub enum IfForbidden {
    /// Keep trying, and count as not ready.
    Block,
    /// Keep trying, and let the rest work.
    Report,
    /// The same for any failure, but give up once the kind is no longer served.
    ReportUntilGone,
    /// The same for any failure, and nothing waits for its first list.
    DoWithout,
    GiveUp,
}

/// Where one kind of object is watched.
#[derive(Clone)]
pub enum Reach {
    Cluster,
    Namespace(CompactString, IfForbidden),
    /// These namespaces, or with `None` the cluster, for what is only of help.
    Optional(Option<Vec<CompactString>>),
    /// The whole cluster, or, if that is forbidden, each of these namespaces on its own. The first ones say
    /// themselves what happens if they are forbidden too.
    ClusterOr {
        special: Vec<(CompactString, IfForbidden)>,
        others: Vec<CompactString>,
    },
}

impl Reflector {
    pub fn new(client: Client, status: &Status, interval: Duration) -> Self {
        let relist_every = (interval * COMPARISONS_PER_RELIST).min(LONGEST_RELIST);
        Self {
            client,
            status: status.clone(),
            relist: watch::Sender::new(()),
            identity: None,
            labels: None,
            relist_every,
            last_retry: Arc::new(Mutex::new(Retry::MayHelp)),
        }
    }

    pub(super) fn last_retry(&self) -> Retry {
        *self.last_retry.lock()
    }

    /// Never ends.
    pub async fn follow_in<K, T>(&self, reach: Reach, sink: &Sink<'_, K, T>)
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let mut namespaces = Vec::new();
        match reach {
            Reach::Cluster => return self.follow(&None, IfForbidden::Block, sink).await,
            Reach::Namespace(namespace, if_forbidden) => namespaces.push((namespace, if_forbidden)),
            Reach::Optional(None) => return self.follow(&None, IfForbidden::DoWithout, sink).await,
            Reach::Optional(Some(some)) => namespaces.extend(some.into_iter().map(|one| (one, IfForbidden::DoWithout))),
            Reach::ClusterOr { special, others } => {
                self.follow(&None, IfForbidden::GiveUp, sink).await;
                // One namespace of several may stay forbidden, without stopping the rest.
                let if_forbidden = if others.len() == 1 { IfForbidden::Block } else { IfForbidden::Report };
                namespaces.extend(special);
                namespaces.extend(others.into_iter().map(|namespace| (namespace, if_forbidden)));
            }
        }
        (sink.deliver)(&None, Update::Narrowed(namespaces.iter().map(|(namespace, _)| namespace.clone()).collect()));
        let scopes: Vec<_> =
            namespaces.into_iter().map(|(namespace, if_forbidden)| (Some(namespace), if_forbidden)).collect();
        join_all(scopes.iter().map(|(scope, if_forbidden)| self.follow(scope, *if_forbidden, sink))).await;
        pending::<()>().await;
    }

    /// Ends only by giving up.
    pub async fn follow<K, T>(&self, scope: &Scope, if_forbidden: IfForbidden, sink: &Sink<'_, K, T>)
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let collection = Collection::new::<K>(&self.client, scope, self.labels);
        self.follow_collection(collection, scope, if_forbidden, sink).await;
    }

    pub async fn follow_collection<K: DeserializeOwned, T>(
        &self,
        collection: Collection,
        scope: &Scope,
        if_forbidden: IfForbidden,
        sink: &Sink<'_, K, T>,
    ) {
        let follower = Follower::new(collection, scope, sink, self.identity.as_ref(), self.relist_every);
        let (what, mut relist) = (&follower.collection.name, self.relist.subscribe());
        let mut attempts = Attempts {
            listing: Listing::default(),
            list_backoff: Backoff::fast(),
            watch_backoff: Backoff::fast(),
            is_lost: false,
            blocker: self.status.blocker(),
        };
        if if_forbidden != IfForbidden::DoWithout {
            attempts.blocker.wait_for(format_args!("Kubernetes: {what} have not been listed yet"));
        }
        loop {
            let outcome = tokio::select! {
                biased;
                _ = relist.changed() => {
                    follower.forget_version();
                    attempts.listing = Listing::default();
                    continue;
                }
                outcome = Box::pin(follower.attempt(&mut attempts)) => outcome,
            };
            let Err(error) = outcome else { continue };
            let status = client::status(&error);
            let is_gone = if_forbidden == IfForbidden::ReportUntilGone && status == Some(StatusCode::NOT_FOUND);
            if is_gone || if_forbidden == IfForbidden::GiveUp && client::is_denial(&self.client, status).await {
                return attempts.blocker.pass();
            }
            let backoff = if follower.is_watching() { &mut attempts.watch_backoff } else { &mut attempts.list_backoff };
            let (pause, forbidden) = (client::pause_after(&error, backoff), status == Some(StatusCode::FORBIDDEN));
            let is_outage = if client::is_throttled(&error) {
                backoff.failures() >= THROTTLED_IN_AN_OUTAGE
            } else {
                backoff.is_persistent()
            };
            // With the right to list but not to watch, lists are the only way on.
            if forbidden || status == Some(StatusCode::GONE) {
                follower.forget_version();
            }
            if forbidden || is_outage {
                let why = client::diagnose(&error);
                let why = if forbidden { why.with_fix(format!("grant list and watch on {what}")) } else { why };
                attempts.is_lost = true;
                *self.last_retry.lock() = status.map_or(Retry::MayHelp, Retry::after);
                (sink.deliver)(scope, Update::Lost(why.clone()));
                let condition = Condition::new(Subject::Kubernetes, Reason::Unavailable, why);
                if forbidden && if_forbidden == IfForbidden::Report
                    || matches!(if_forbidden, IfForbidden::ReportUntilGone | IfForbidden::DoWithout)
                {
                    attempts.blocker.tolerate(condition);
                } else if is_outage {
                    attempts.blocker.fail(condition);
                }
            }
            sleep(pause).await;
        }
    }
}
