//! The test's own requests, which have to sit out the outages that it causes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::{Http, Reply};
use serde_json::Value;

use crate::PATIENCE;

/// Repeats `attempt` until it succeeds, and fails with what it said last.
#[track_caller]
pub fn insist<T>(what: &str, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(result) => return result,
            Err(why) => assert!(start.elapsed() < PATIENCE, "never true: {what}\n{why}"),
        }
        sleep(Duration::from_millis(50) + start.elapsed() / 20);
    }
}

/// One attempt, for which "not found" is an answer too.
pub fn attempt(api: &Http, method: &str, path: &str, body: Option<&Value>) -> Result<Reply, String> {
    match api.send(method, path, body) {
        Ok(reply) if reply.is_success() || reply.status == 404 => Ok(reply),
        Ok(reply) => Err(format!("{method} {path}: {} {}", reply.status, reply.body)),
        Err(error) => Err(format!("{method} {path}: {error}")),
    }
}

/// For requests that do no harm when they are carried out twice.
#[track_caller]
pub fn call(api: &Http, method: &str, path: &str, body: Option<&Value>) -> Value {
    insist("the server takes a request", || attempt(api, method, path, body)).json()
}
