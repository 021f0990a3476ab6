//! One Consul server: its connections, its health, and a single exchange with it.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tonic::transport::Channel;
use tower::ServiceExt;

use super::{
    error::Error,
    message::{Reply, Request},
    tls,
    transport::{Endpoint, Http, Transport},
};
use crate::status::Diagnosis;

const PROBE_LIMIT: Duration = Duration::from_secs(4);
/// How long others are preferred to a server that turned a request away.
const COOLDOWN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Unknown,
    Healthy { leader: String },
    Failing(Error),
}

/// One server of the pool. Its probe owns its health; the balancer owns its cooldown.
pub struct Server {
    pub endpoint: Endpoint,
    transport: Arc<dyn Transport>,
    http: Mutex<Http>,
    pub(super) health: Mutex<Health>,
    has_answered: AtomicBool,
    cooldown_until: Mutex<Instant>,
}

impl Server {
    pub fn new(endpoint: Endpoint, transport: Arc<dyn Transport>) -> Self {
        Self {
            http: Mutex::new(transport.http(&endpoint)),
            health: Mutex::new(Health::Unknown),
            has_answered: AtomicBool::new(false),
            cooldown_until: Mutex::new(Instant::now()),
            endpoint,
            transport,
        }
    }

    pub async fn grpc(&self, port: u16) -> Result<Channel, tonic::Status> {
        self.transport.grpc(&self.endpoint, port).await
    }

    fn shared_client(&self) -> Http {
        self.http.lock().clone()
    }

    /// One that shares no connection with other requests.
    pub fn new_client(&self, is_http2: bool) -> Http {
        if is_http2 { self.transport.http2(&self.endpoint) } else { self.transport.http(&self.endpoint) }
    }

    pub fn is_leader(&self) -> bool {
        let leader = match &*self.health.lock() {
            Health::Healthy { leader } => leader.parse::<SocketAddr>().ok(),
            Health::Unknown | Health::Failing(_) => None,
        };
        leader.is_some_and(|leader| leader.ip() == self.endpoint.address.ip())
    }

    pub fn is_healthy(&self) -> bool {
        matches!(*self.health.lock(), Health::Healthy { .. })
    }

    pub fn is_cooling_down(&self) -> bool {
        *self.cooldown_until.lock() > Instant::now()
    }

    pub fn cool_down(&self) {
        *self.cooldown_until.lock() = Instant::now() + COOLDOWN;
    }

    /// Connections that outlived a partition can be dead without showing it.
    pub fn drop_connections(&self) {
        *self.http.lock() = self.transport.http(&self.endpoint);
    }

    /// Asks who leads, which needs no token and which a server answers even during an election.
    pub async fn probe(&self) -> Result<String, Error> {
        let reply = match self.send(&Request::get("/v1/status/leader"), PROBE_LIMIT).await {
            Err(lost @ Error::Lost(_)) => return Err(self.rejection_after_handshake().await.map_or(lost, Error::Tls)),
            other => other?,
        };
        self.has_answered.store(true, Ordering::Relaxed);
        if reply.status == StatusCode::BAD_REQUEST && !self.transport.uses_tls() && reply.text().contains("HTTPS") {
            return Err(Error::Tls(Diagnosis::new("this port speaks TLS only").with_fix("set -use-tls")));
        }
        Some(reply.json::<String>()?).filter(|leader| !leader.is_empty()).ok_or(Error::NoLeader)
    }

    /// Under TLS 1.3 a server rejects a client only after the handshake, and its alert can get lost as it hangs up.
    async fn rejection_after_handshake(&self) -> Option<Diagnosis> {
        let accepts_us =
            self.has_answered.load(Ordering::Relaxed) && !matches!(*self.health.lock(), Health::Failing(Error::Tls(_)));
        if accepts_us || !self.transport.uses_tls() {
            return None;
        }
        let again = self.shared_client().oneshot(Request::get("/v1/status/leader"));
        match timeout(Duration::from_secs(1), again).await.ok()?.err()? {
            Error::Tls(why) => Some(why),
            Error::Lost(_) => {
                Some(Diagnosis::new("the server hung up after the handshake").with_fix(tls::CLIENT_CERTIFICATE_FIX))
            }
            _ => None,
        }
    }

    pub async fn send(&self, request: &Request, limit: Duration) -> Result<Reply, Error> {
        send_over(self.shared_client(), request, limit).await
    }
}

pub async fn send_over(client: Http, request: &Request, limit: Duration) -> Result<Reply, Error> {
    let late = |_| Error::Lost(format!("nothing came within {}s", limit.as_secs()));
    let mut reply = timeout(limit, client.oneshot(request.clone())).await.map_err(late)??;
    if reply.status.is_success() {
        return Ok(reply);
    }
    if let Some(token) = &request.token {
        reply.body = token.hide_in(&String::from_utf8_lossy(&reply.body)).into();
    }
    match reply.status {
        StatusCode::TOO_MANY_REQUESTS => Err(Error::RateLimited),
        // Consul gives these no status of their own.
        status if status.is_server_error() && reply.text().contains("No cluster leader") => Err(Error::NoLeader),
        StatusCode::SERVICE_UNAVAILABLE if reply.text().contains("rate limit") => Err(Error::RateLimited),
        _ => Ok(reply),
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::VecDeque, future::ready};

    use futures::future::BoxFuture;

    use super::*;

    /// A server with TLS that gives these outcomes in turn.
    #[derive(Clone)]
    struct Scripted(Arc<Mutex<VecDeque<Result<Reply, Error>>>>);

    impl Transport for Scripted {
        fn http(&self, _: &Endpoint) -> Http {
            let outcomes = self.0.clone();
            Http::new(tower::service_fn(move |_| ready(outcomes.lock().pop_front().unwrap())))
        }

        fn http2(&self, endpoint: &Endpoint) -> Http {
            self.http(endpoint)
        }

        fn grpc(&self, _: &Endpoint, _: u16) -> BoxFuture<'static, Result<Channel, tonic::Status>> {
            unreachable!("a probe is HTTP")
        }

        fn look_up_host<'a>(&'a self, _: &'a str) -> BoxFuture<'a, crate::dns::HostRecords> {
            unreachable!()
        }

        fn uses_tls(&self) -> bool {
            true
        }
    }

    /// Probes, as the pool does, until the outcomes are used up.
    async fn health_after<const N: usize>(outcomes: [Result<Reply, Error>; N]) -> Health {
        let script = Scripted(Arc::new(Mutex::new(outcomes.into())));
        let endpoint = Endpoint { address: ([192, 0, 2, 1], 8501).into(), name: None };
        let server = Server::new(endpoint, Arc::new(script.clone()));
        while !script.0.lock().is_empty() {
            let health = server.probe().await.map_or_else(Health::Failing, |leader| Health::Healthy { leader });
            *server.health.lock() = health;
        }
        server.health.into_inner()
    }

    fn lost() -> Error {
        Error::Lost("connection closed".into())
    }

    #[tokio::test(start_paused = true)]
    async fn a_hang_up_names_the_client_certificate_even_if_the_server_was_down_at_first() {
        let health = health_after([Err(Error::Connect("refused".into())), Err(lost()), Err(lost())]).await;
        let Health::Failing(Error::Tls(why)) = health else { panic!("{health:?}") };
        assert_eq!(why.fix(), Some(tls::CLIENT_CERTIFICATE_FIX));
    }

    #[tokio::test(start_paused = true)]
    async fn an_alert_that_arrives_only_at_the_second_try_is_reported() {
        let alert = Error::Tls(Diagnosis::new("received fatal alert: BadCertificate"));
        assert_eq!(health_after([Err(lost()), Err(alert.clone())]).await, Health::Failing(alert));
    }

    #[tokio::test(start_paused = true)]
    async fn a_hang_up_of_a_server_that_has_answered_is_not_blamed_on_tls() {
        let body = r#""192.0.2.1:8300""#.into();
        let leader = Reply {
            status: StatusCode::OK,
            index: None,
            filtered: false,
            translates_addresses: false,
            token: None,
            is_http2: false,
            connected: Instant::now(),
            body,
        };
        assert_eq!(health_after([Ok(leader), Err(lost()), Err(lost())]).await, Health::Failing(lost()));
    }
}
