//! The client and its credentials. This file has the limits for calls, and what their errors mean.

mod access;
mod condition;
mod connection;
mod credentials;
mod kubeconfig;

use std::time::Duration;

use http::StatusCode;
use kube::Client;

use crate::{backoff::Backoff, certificate, display, status::Diagnosis};

/// The limit for one ordinary call.
pub const CALL_LIMIT: Duration = Duration::from_secs(15);
/// Watches are renewed this often, so a connection that is silent for much longer is dead.
pub const WATCH_SECONDS: u32 = 60;
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(1);

/// The API server's own words, or the innermost cause when it didn't answer.
pub fn diagnose(error: &kube::Error) -> Diagnosis {
    match error {
        kube::Error::Api(status) if status.message.trim().is_empty() => {
            Diagnosis::new(format!("the API server, or a proxy before it, answered {} and gave no reason", status.code))
        }
        kube::Error::Api(status) => Diagnosis::new(display::excerpt(&status.message, 500)),
        other => match certificate::fault(other) {
            Some(fault) => fault.diagnosis(),
            None => Diagnosis::new(display::root_cause(other)),
        },
    }
}

pub(super) fn failure(cause: impl Into<String>) -> kube::Error {
    kube::Error::Service(cause.into().into())
}

#[expect(clippy::needless_pass_by_value, reason = "it is made for map_err")]
pub(super) fn unreadable(error: serde_json::Error) -> kube::Error {
    failure(format!(
        "the reply is not what Kubernetes sends ({:?} error at column {})",
        error.classify(),
        error.column()
    ))
}

pub fn is_throttled(error: &kube::Error) -> bool {
    status(error) == Some(StatusCode::TOO_MANY_REQUESTS)
}

/// Whether the API server is in trouble, whatever the request.
pub fn is_overload(error: &kube::Error) -> bool {
    is_throttled(error) || status(error).is_none_or(|status| status.is_server_error())
}

/// The next delay of `backoff`, or longer if the API server has asked for that with `Retry-After`.
pub fn pause_after(error: &kube::Error, backoff: &mut Backoff) -> Duration {
    let asked = match error {
        kube::Error::Api(status) => status.details.as_ref().map_or(0, |details| details.retry_after_seconds),
        _ => 0,
    };
    backoff.fail().max(Duration::from_secs(asked.into()).min(LONGEST_RETRY_AFTER))
}

/// The HTTP status, when the API server answered.
pub fn status(error: &kube::Error) -> Option<StatusCode> {
    match error {
        kube::Error::Api(status) => StatusCode::from_u16(status.code).ok(),
        _ => None,
    }
}

/// Bounds a call, which the client itself never does.
pub async fn within<T>(limit: Duration, call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let late = |_| failure(format!("no answer within {limit:?}"));
    tokio::time::timeout(limit, call).await.map_err(late)?
}

/// Whether the error shows that we lack a right. A starting API server forbids everything until it has read its roles.
pub async fn is_denial(client: &Client, status: Option<StatusCode>) -> bool {
    let Ok(request) = http::Request::get("/readyz").body(Vec::new()) else { return false };
    status == Some(StatusCode::FORBIDDEN) && within(CALL_LIMIT, client.request_text(request)).await.is_ok()
}

pub use access::Access;
pub use condition::patch_condition;
pub use connection::{Connected, connect};
