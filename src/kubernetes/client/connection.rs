//! The client, for the synced cluster and for one that runs Consul's servers. It renews its own credentials.

use std::{path::Path, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, Response, StatusCode, header::RETRY_AFTER};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Client,
    client::Body,
    core::{Status, response::StatusDetails},
};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::debug;

use super::{credentials, kubeconfig::ConfigSource};
use crate::{
    certificate, certificate::Fault, display::printable, fingerprint::fingerprint, kubernetes::client,
    status::Diagnosis,
};

/// Watches are renewed more often than this, so a connection that is silent for longer is dead.
const SILENCE_LIMIT: Duration = Duration::from_secs(90);
/// The least time between two renewals: after a 401, ahead of an expiry, and after any other failure, which a new
/// certificate or CA may cure.
const AFTER_REJECTION: Duration = Duration::from_secs(1);
const BEFORE_EXPIRY: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_secs(30);

struct Current {
    client: Client,
    renew_at: Option<Instant>,
}

/// What stands behind a `Client`: an inner one, which is replaced as a whole when its credentials are.
struct Connection {
    source: ConfigSource,
    current: Mutex<Current>,
    /// When the last renewal ended, and how. It is held during a renewal, so that there is one at a time.
    last_renewal: tokio::sync::Mutex<(Instant, Result<(), Diagnosis>)>,
}

#[derive(Clone)]
pub struct Connected {
    pub client: Client,
    /// The hash of the API server's CA. It is all that tells one cluster from another without any right.
    pub authority: String,
}

pub async fn connect(kubeconfig: Option<&Path>) -> Result<Connected, Diagnosis> {
    let source = ConfigSource::find(kubeconfig)?;
    let first_root = source.config().await?.root_cert.into_iter().flatten().next().unwrap_or_default();
    let authority = format!("{:012x}", fingerprint(&[&BASE64_STANDARD.encode(first_root)]));
    let current = Mutex::new(build(&source).await?);
    let connection = Arc::new(Connection { source, current, last_renewal: (Instant::now(), Ok(())).into() });
    let client = Client::new(tower::service_fn(move |request| connection.clone().send(request)), "default");
    Ok(Connected { client, authority })
}

async fn build(source: &ConfigSource) -> Result<Current, Diagnosis> {
    let mut config = source.config().await?;
    // kube reads a pod's own token again by itself.
    let expiry = if source.is_in_cluster() { None } else { credentials::resolve(&mut config.auth_info).await? };
    let left = expiry.map(|expiry| Duration::try_from(expiry.duration_since(Timestamp::now())).unwrap_or_default());
    config.connect_timeout = Some(Duration::from_secs(5));
    config.read_timeout = Some(SILENCE_LIMIT);
    config.reset_reader_on_write = true;
    // Its retries would hide an outage from ours, and could outlast the Lease.
    config.default_retry = false;
    // An old kind of kubeconfig has a command that kube runs right here.
    let built = tokio::task::spawn_blocking(|| Client::try_from(config)).await;
    let client = built.unwrap_or_else(|error| Err(client::failure(error.to_string()))).map_err(|error| {
        let why = certificate::fault(&error).map_or_else(|| Diagnosis::new(error.to_string()), Fault::diagnosis);
        why.about("the Kubernetes credentials are unusable")
    })?;
    Ok(Current {
        client,
        renew_at: left.and_then(|left| Instant::now().checked_add((left / 3 * 2).max(BEFORE_EXPIRY))),
    })
}

impl Connection {
    async fn send(self: Arc<Self>, request: Request<Body>) -> kube::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let attempt = async || {
            let client = self.current.lock().client.clone();
            client.send(Request::from_parts(head.clone(), body.clone().into())).await
        };
        if self.current.lock().renew_at.take_if(|at| *at <= Instant::now()).is_some() {
            tokio::spawn(self.clone().renew(Duration::ZERO));
        }
        let mut response = attempt().await.inspect_err(|_| drop(tokio::spawn(self.clone().renew(AFTER_FAILURE))))?;
        if response.status() == StatusCode::UNAUTHORIZED {
            // On a task of its own, so that it outlasts a caller who gives up.
            if let Ok(Err(why)) = tokio::spawn(self.clone().renew(AFTER_REJECTION)).await {
                return Err(client::failure(why.to_string()));
            }
            response = attempt().await?;
        }
        with_retry_after(response)
    }

    async fn renew(self: Arc<Self>, unless_within: Duration) -> Result<(), Diagnosis> {
        let mut last = self.last_renewal.lock().await;
        if last.0.elapsed() >= unless_within {
            let outcome = build(&self.source).await.map(|fresh| *self.current.lock() = fresh);
            if let Err(why) = &outcome {
                debug!("the Kubernetes credentials were not renewed: {}", printable(&why.to_string()));
                self.current.lock().renew_at = Some(Instant::now() + BEFORE_EXPIRY);
            }
            *last = (Instant::now(), outcome);
        }
        last.1.clone()
    }
}

/// kube drops the headers of a failure, so `Retry-After` goes where a `Status` has it.
fn with_retry_after(response: Response<Body>) -> kube::Result<Response<Body>> {
    let asked = response.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.trim().parse().ok());
    let Some(retry_after_seconds) = asked.filter(|_| !response.status().is_success()) else { return Ok(response) };
    let (name, group, kind, uid, causes) = Default::default();
    let status = Status::failure(&format!("the API server answered {}, and asks to wait", response.status()), "")
        .with_code(response.status().as_u16())
        .with_details(StatusDetails { name, group, kind, uid, causes, retry_after_seconds });
    Err(kube::Error::Api(status.boxed()))
}
