//! One backoff for all reads of a site. A server that fails ends thousands of queries at once, and each must not
//! try again by itself.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit, watch},
    time::{Instant, sleep, sleep_until},
};

use super::{
    cache::{CONCURRENT_READS, HealthCache},
    follower::Mode,
};
use crate::{
    backoff::Backoff,
    consul::Site,
    servers::Error,
    status::{Blocker, Condition, Diagnosis, Reason, Subject},
};

/// Failures that are further apart than this have nothing to do with each other.
const CALM: Duration = Duration::from_secs(30);
/// These take longer than the pool needs to notice a server that is gone, so this one is there and turns us away.
const FAILURES_OF_OVERLOAD: u32 = 6;
/// After a 429, the reads that may find nothing new leave Consul's allowance to the others for this long.
const BACKGROUND_PAUSE: Duration = Duration::from_secs(1);
/// The others try again this often, one at a time.
const THROTTLED_PAUSE: Duration = Duration::from_millis(50);
/// A rate limit that lets no read through for this long is an outage.
const LONGEST_THROTTLING: Duration = Duration::from_secs(5);
/// So many reads may be open besides those in the background.
const URGENT_READS: usize = 4;

/// The 429s of a session that polls. There they are routine, since a sweep reads as fast as it may.
#[derive(Default)]
struct Throttling {
    last: Option<Instant>,
    /// The first since a read went through.
    since: Option<Instant>,
}

struct State {
    throttling: Throttling,
    backoff: Backoff,
    is_failing: bool,
    last_failure: Instant,
    readiness: Blocker,
}

/// Shared by the followers and the poller of one site.
pub struct SharedBackoff {
    cache: Arc<HealthCache>,
    pub site: Site,
    mode: Mode,
    reads: Semaphore,
    background: Semaphore,
    /// Held by the one read that finds out whether a failure is over.
    trial: tokio::sync::Mutex<()>,
    state: Mutex<State>,
    /// Is told why watches don't work on this server.
    give_up: watch::Sender<Option<Diagnosis>>,
}

impl SharedBackoff {
    pub fn new(cache: &Arc<HealthCache>, site: Site, mode: Mode, give_up: watch::Sender<Option<Diagnosis>>) -> Self {
        let state = State {
            throttling: Throttling::default(),
            backoff: Backoff::fast(),
            is_failing: false,
            last_failure: Instant::now(),
            readiness: cache.status.blocker(),
        };
        Self {
            cache: cache.clone(),
            site,
            mode,
            reads: Semaphore::new(CONCURRENT_READS + if mode == Mode::Poll { URGENT_READS } else { 0 }),
            background: Semaphore::new(CONCURRENT_READS),
            trial: tokio::sync::Mutex::new(()),
            state: state.into(),
            give_up,
        }
    }

    /// To be held during a read that may find nothing new.
    pub async fn background_turn(&self) -> Option<SemaphorePermit<'_>> {
        let turn = self.background.acquire().await.ok();
        let resumes = || Some(self.state.lock().throttling.last? + BACKGROUND_PAUSE).filter(|at| *at > Instant::now());
        while let Some(time) = resumes() {
            sleep_until(time).await;
        }
        turn
    }

    pub fn give_up_watching(&self, why: Diagnosis) {
        self.give_up.send_replace(Some(why));
    }

    /// Runs a read that doesn't block: a few at a time, and after a failure one at a time.
    pub async fn read<T>(&self, read: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let _permit = self.reads.acquire().await;
        let trial = self.trial.lock().await;
        if !self.state.lock().is_failing {
            if self.state.lock().throttling.since.is_some() {
                sleep(THROTTLED_PAUSE).await;
            }
            drop(trial);
            return self.attempt(read).await;
        }
        let pause = self.state.lock().backoff.fail();
        sleep(pause).await;
        let outcome = self.attempt(read).await;
        let failure = outcome.as_ref().err().filter(|error| !error.blames_request());
        self.state.lock().is_failing = failure.is_some();
        self.report(failure.filter(|_| self.state.lock().backoff.is_persistent()));
        outcome
    }

    async fn attempt<T>(&self, read: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        read.await.inspect(|_| self.state.lock().throttling.since = None).inspect_err(|error| self.note(error))
    }

    /// To be called when a blocking query fails.
    pub fn note(&self, error: &Error) {
        if error.blames_request() {
            return;
        }
        let state = &mut *self.state.lock();
        if self.mode == Mode::Poll && matches!(error, Error::RateLimited) {
            state.throttling.last = Some(Instant::now());
            if state.throttling.since.get_or_insert_with(Instant::now).elapsed() < LONGEST_THROTTLING {
                return;
            }
        }
        if !state.is_failing && state.last_failure.elapsed() > CALM {
            state.backoff.reset();
        }
        (state.is_failing, state.last_failure) = (true, Instant::now());
        let lasts = state.backoff.failures() >= FAILURES_OF_OVERLOAD;
        let is_overload = match error {
            // A proxy that doesn't hold a query so long, unless the site hangs behind it.
            Error::Status(StatusCode::GATEWAY_TIMEOUT, _) => !self.cache.has_failed_probe(&self.site),
            Error::RateLimited => lasts,
            Error::Connect(_) | Error::Tls(_) | Error::Lost(_) => lasts && self.site.is_local(),
            _ => false,
        };
        if is_overload {
            self.give_up_watching(error.diagnosis());
        }
    }

    fn report(&self, failure: Option<&Error>) {
        let why = failure.map(Error::diagnosis);
        self.cache.set_outage(&self.site, why.as_ref());
        let readiness = &mut self.state.lock().readiness;
        // Anybody who may declare an import can name a datacenter, and that must not make us unready.
        match why.filter(|_| self.site.is_local()) {
            Some(why) => {
                let why = why.about(format_args!("the instances of {} can't be read", self.cache.purpose));
                readiness.fail(Condition::new(Subject::Consul, Reason::Unavailable, why));
            }
            None => readiness.pass(),
        }
    }
}

impl Drop for SharedBackoff {
    fn drop(&mut self) {
        self.cache.set_outage(&self.site, None);
    }
}
