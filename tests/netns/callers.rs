//! Steady requests, from a pod by a cluster IP or from a machine by Consul's DNS.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lab::{Consul, Repeating, eventually_eq, lookup};

use crate::network::try_call;

const PAUSE: Duration = Duration::from_millis(10);
/// Generous, so that a loaded machine loses no request.
const PATIENCE: Duration = Duration::from_secs(5);
/// In so many calls, a third of the endpoints is missed about once in ten billion times.
const RECENT: usize = 60;

/// Each request has one try. Its outcome is the server's name, or why it failed.
pub struct Caller {
    outcomes: Arc<Mutex<Vec<Result<String, String>>>>,
    _calls: Repeating,
}

impl Caller {
    pub fn of_cluster_ip(address: &str, port: u16) -> Self {
        let address = address.to_owned();
        Self::start(port, move || Some(address.clone()))
    }

    /// Looks the name up for each request, and calls any of its addresses.
    pub fn by_dns(consul: &Consul, name: &str, port: u16) -> Self {
        let (dns_port, name) = (consul.ports.dns, format!("{name}.service.consul."));
        Self::start(port, move || fastrand::choice(lookup(dns_port, &name)?))
    }

    fn start(port: u16, find: impl Fn() -> Option<String> + Send + 'static) -> Self {
        let outcomes = Arc::<Mutex<Vec<_>>>::default();
        let notes = outcomes.clone();
        let calls = Repeating::every(PAUSE, move || {
            let call = |address: String| try_call(&address, port, PATIENCE).map_err(|why| format!("{address}: {why}"));
            let outcome = find().ok_or("no address".to_owned()).and_then(call);
            notes.lock().unwrap().push(outcome);
        });
        Self { outcomes, _calls: calls }
    }

    pub fn failures(&self) -> Vec<String> {
        self.outcomes.lock().unwrap().iter().filter_map(|outcome| outcome.clone().err()).collect()
    }

    pub fn requests(&self) -> usize {
        self.outcomes.lock().unwrap().len()
    }

    /// Waits until new requests are answered by just these kinds of server: their names up to the first dash.
    #[track_caller]
    pub fn expect_answers_from(&self, kinds: &[&str]) {
        let earlier = self.requests();
        let seen = || {
            let outcomes = self.outcomes.lock().unwrap();
            let recent = outcomes[earlier..].rchunks_exact(RECENT).next().unwrap_or_default();
            let names = recent.iter().map(|outcome| outcome.as_deref().unwrap_or("nobody"));
            Vec::from_iter(names.map(|name| name.split('-').next().unwrap().to_owned()).collect::<BTreeSet<_>>())
        };
        eventually_eq("who answers", seen, kinds);
    }

    #[track_caller]
    pub fn assert_none_failed(&self, who: &str) {
        println!("{who}: {} requests", self.requests());
        assert_eq!(self.failures(), [""; 0], "of {} requests by {who}", self.requests());
    }
}
