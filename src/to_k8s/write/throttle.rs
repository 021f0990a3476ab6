//! Slows writes down while the API server is in trouble, which no backoff of a single Service would.

use std::{collections::HashMap, time::Duration};

use compact_str::CompactString;
use tokio::time::Instant;

use crate::{
    backoff::Backoff,
    kubernetes::client,
    status::{Condition, Diagnosis, Reason, Reporter, Status, Subject},
};

const CONCURRENT_WRITES: usize = 16;
/// Short, since one Service that a webhook keeps failing pauses the others of its namespace too.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const PAUSES_BEFORE_REPORT: u32 = 3;
/// Throttling is over when there has been none for this long.
const CALM: Duration = Duration::from_secs(30);

/// How many writes may be in flight: none during a pause, then one, and one more with each that is answered.
struct Window {
    size: usize,
    in_flight: usize,
    paused_until: Instant,
    backoff: Backoff,
}

impl Default for Window {
    fn default() -> Self {
        let backoff = Backoff::between(Duration::from_millis(50), LONGEST_PAUSE);
        Self { size: CONCURRENT_WRITES, in_flight: 0, paused_until: Instant::now(), backoff }
    }
}

impl Window {
    fn is_paused(&self) -> bool {
        Instant::now() < self.paused_until
    }

    fn admits(&self) -> bool {
        self.in_flight < self.size && !self.is_paused()
    }

    /// Returns whether a pause begins.
    fn finish(&mut self, failure: Option<&kube::Error>) -> bool {
        self.in_flight -= 1;
        // This write was sent before the pause began.
        if self.is_paused() {
            return false;
        }
        if let Some(error) = failure {
            (self.size, self.paused_until) = (1, Instant::now() + client::pause_after(error, &mut self.backoff));
        } else {
            self.size = CONCURRENT_WRITES.min(self.size + 1);
            self.backoff.reset();
        }
        failure.is_some()
    }
}

/// A 429 is about this account, and slows all writes. Any other failure may come from a webhook for one namespace, and
/// slows only that one.
pub struct Throttle {
    account: Window,
    /// Those with a write in flight, or with a recent failure.
    namespaces: HashMap<CompactString, Window>,
    /// How often we have been throttled with no calm in between, and when last.
    throttled: (u32, Instant),
    reporter: Reporter,
}

impl Throttle {
    pub fn new(status: &Status) -> Self {
        let reporter = status.conditions.reporter();
        Self { account: Window::default(), namespaces: HashMap::new(), throttled: (0, Instant::now()), reporter }
    }

    pub fn in_flight(&self) -> usize {
        self.account.in_flight
    }

    pub fn admits(&self, namespace: &str) -> bool {
        let own = self.namespaces.get(namespace);
        // Writes that hang in one namespace must not take every place, so there is some spare room for the others.
        let has_spare_room = self.account.size == CONCURRENT_WRITES && self.in_flight() < 2 * CONCURRENT_WRITES;
        own.is_none_or(Window::admits) && (self.account.admits() || has_spare_room && own.is_none())
    }

    pub fn start(&mut self, namespace: &str) {
        self.account.in_flight += 1;
        self.namespaces.entry(namespace.into()).or_default().in_flight += 1;
    }

    /// `last` is the outcome of the last step that was tried. Any trouble of the API server's ends a Service's steps.
    pub fn finish(&mut self, namespace: &str, last: Option<&kube::Result<()>>) {
        let overload = last.and_then(|outcome| outcome.as_ref().err()).filter(|error| client::is_overload(error));
        if self.account.finish(overload.filter(|error| client::is_throttled(error))) {
            self.throttled = (self.throttled.0 + 1, Instant::now());
        } else if self.throttled.1.elapsed() >= CALM {
            self.idle();
        }
        if self.throttled.0 >= PAUSES_BEFORE_REPORT {
            let why = Diagnosis::new("it throttles the writes of imports")
                .with_fix("give this account a larger share under API Priority and Fairness");
            self.reporter.set([Condition::new(Subject::Kubernetes, Reason::Unavailable, why)]);
        }
        if let Some(own) = self.namespaces.get_mut(namespace) {
            own.finish(overload.filter(|error| !client::is_throttled(error)));
            if own.in_flight == 0 && own.size == CONCURRENT_WRITES {
                self.namespaces.remove(namespace);
            }
        }
    }

    /// For when no write is left to be throttled.
    pub fn idle(&mut self) {
        self.throttled.0 = 0;
        self.reporter.clear();
        self.namespaces.retain(|_, own| own.in_flight > 0 || own.paused_until.elapsed() < CALM);
    }

    /// When the next pause ends, if there is one.
    pub fn resumes(&self) -> Option<Instant> {
        let paused = self.namespaces.values().chain([&self.account]).filter(|window| window.is_paused());
        paused.map(|window| window.paused_until).min()
    }
}
