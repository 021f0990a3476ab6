//! Reports the failures of one loop that calls Consul, and waits them out.

use crate::{
    backoff::Backoff,
    consul::Consul,
    servers::Error,
    status::{Blocker, Condition, Reason, Status, Subject},
};

/// Held by the loop. From the second failure in a row until `end`, the replica is not ready.
pub struct Outage {
    consul: Consul,
    blocker: Blocker,
    backoff: Backoff,
}

impl Outage {
    pub fn new(consul: &Consul, status: &Status) -> Self {
        Self { consul: consul.clone(), blocker: status.blocker(), backoff: Backoff::fast() }
    }

    /// Not ready from the start.
    pub(super) fn awaiting(mut self, what: &str) -> Self {
        self.blocker.wait_for(format_args!("Consul: {what}"));
        self
    }

    pub async fn wait_out(&mut self, error: &Error) {
        // The lack of a server is reported once for all loops, by the pool.
        let ours_to_tell =
            !matches!(error, Error::NoServer(_) | Error::Interrupted | Error::Connect(_) | Error::Tls(_));
        if ours_to_tell && self.backoff.is_persistent() {
            self.blocker.fail(Condition::new(Subject::Consul, Reason::Unavailable, error.diagnosis()));
        }
        self.consul.servers.recover(&mut self.backoff).await;
    }

    /// Calls until it works.
    pub async fn retry<T, F: Future<Output = Result<T, Error>>>(mut self, call: impl Fn() -> F) -> T {
        loop {
            match call().await {
                Ok(value) => return value,
                Err(error) => self.wait_out(&error).await,
            }
        }
    }

    pub fn has_lasted(&self) -> bool {
        self.backoff.is_persistent()
    }

    pub fn end(&mut self) {
        self.backoff.reset();
        self.blocker.pass();
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        self.end();
    }
}
