//! The servers as the rest of the program sees them.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::future::try_join_all;
use serde::Serialize;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tower::ServiceExt;

use super::{
    balance,
    config::{Config, CredentialsConfig},
    credentials,
    credentials::Credentials,
    discovery,
    error::Error,
    grpc::Grpc,
    login::Login,
    message::{Reply, Request},
    network::Network,
    pinned::Pinned,
    pool::{Origin, Pool},
    server::{Health, Server},
    server_watch::{GrpcState, ServerWatch},
    tls::Tls,
    transport::{Http, Transport},
};
use crate::{
    backoff::Backoff,
    dns::HostRecords,
    status::{Diagnosis, Status},
};

const LOGOUT_LIMIT: Duration = Duration::from_secs(5);
/// Callers come back this often during an outage, which shows that they are not stuck.
const OUTAGE_WAIT: Duration = Duration::from_secs(30);

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ServerState {
    Healthy,
    NoLeader,
    Down,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ServerSource {
    Configured,
    Learned,
}

#[derive(Serialize)]
pub struct ServerStatus {
    pub address: SocketAddr,
    pub name: Option<String>,
    pub source: ServerSource,
    pub state: ServerState,
    pub detail: String,
    #[serde(skip)]
    pub failure: Option<Error>,
}

/// A handle on the pool and on the service over it. The tasks that keep both current live as long as the runtime.
#[derive(Clone)]
pub struct Servers {
    pool: Arc<Pool>,
    service: Http,
    credentials: Arc<Credentials>,
    grpc_state: watch::Receiver<GrpcState>,
    api_timeout: Duration,
}

impl Servers {
    /// Fails only on files that can't be used. Servers that are away are waited for.
    pub fn start(config: &Config, status: &Status) -> Result<Self, Diagnosis> {
        let tls = config.tls.clone().map(Tls::new).transpose()?.map(Arc::new);
        let network = Network { tls, basic_auth: config.basic_auth.clone(), resolv_conf: config.resolv_conf.clone() };
        Self::start_over(Arc::new(network), config, status)
    }

    pub fn start_over(transport: Arc<dyn Transport>, config: &Config, status: &Status) -> Result<Self, Diagnosis> {
        let pool = Arc::new(Pool::new(config.sources.len(), transport, status.blocker()));
        let balanced = balance::balanced(&pool, config.api_timeout);
        let grpc = Arc::new(Grpc { pool: pool.clone(), port: config.grpc_port });
        let credentials = Arc::new(match &config.credentials {
            CredentialsConfig::Anonymous => Credentials::Fixed(None),
            CredentialsConfig::Token(token) => Credentials::Fixed(Some(token.clone())),
            CredentialsConfig::File(path) => Credentials::from_file(path)?,
            CredentialsConfig::Login(login) => {
                let login = Arc::new(Login::new(login.clone(), balanced.clone(), grpc.clone())?);
                tokio::spawn(login.clone().keep_renewed());
                Credentials::Login(login)
            }
        });
        let shared = Arc::new(config.clone());
        for number in 0..config.sources.len() {
            tokio::spawn(discovery::follow(number, shared.clone(), pool.clone(), status.conditions.reporter()));
        }
        let (state, grpc_state) = watch::channel(GrpcState::Untried);
        let (skip, reporter) = (config.skip_server_watch, status.conditions.reporter());
        tokio::spawn(ServerWatch { grpc, credentials: credentials.clone(), skip, state, reporter }.run());
        let service = credentials::authenticated(balanced, credentials.clone());
        Ok(Self { service, pool, credentials, grpc_state, api_timeout: config.api_timeout })
    }

    pub async fn call(&self, request: Request) -> Result<Reply, Error> {
        self.service.clone().oneshot(request).await
    }

    /// At least one reply: one from each healthy server, for a question that each answers from its own copy.
    pub async fn call_each(&self, request: Request) -> Result<Vec<Reply>, Error> {
        self.pool.pick().await?;
        let pinned = |server: &Arc<Server>| Request { server: Some(server.endpoint.address), ..request.clone() };
        let replies = try_join_all(self.pool.healthy().iter().map(|server| self.call(pinned(server)))).await?;
        if replies.is_empty() { Err(Error::Interrupted) } else { Ok(replies) }
    }

    /// With the resolver that finds the servers.
    pub async fn look_up_host(&self, host: &str) -> HostRecords {
        self.pool.transport.look_up_host(host).await
    }

    pub async fn pin(&self) -> Result<Pinned, Error> {
        Pinned::choose(&self.pool, self.api_timeout).await
    }

    /// A handle whose calls all go to that server, on connections of its own.
    pub fn only(&self, pinned: &Pinned) -> Self {
        Self { service: credentials::authenticated(pinned.new_client(), self.credentials.clone()), ..self.clone() }
    }

    /// The pause after a failed call: until a server is back, or else the next delay.
    pub async fn recover(&self, backoff: &mut Backoff) {
        let delay = backoff.fail();
        if self.pool.has_healthy() {
            sleep(delay).await;
        } else if timeout(OUTAGE_WAIT, self.pool.until(Pool::has_healthy)).await.is_ok() {
            backoff.reset();
        }
    }

    /// Changes when a server or the leader is lost. Indexes from before may mean nothing afterwards.
    pub fn failovers(&self) -> watch::Receiver<()> {
        self.pool.failover.subscribe()
    }

    pub fn has_token(&self) -> bool {
        !matches!(*self.credentials, Credentials::Fixed(None))
    }

    pub fn has_healthy(&self) -> bool {
        self.pool.has_healthy()
    }

    pub fn ever_connected(&self) -> bool {
        self.pool.ever_connected()
    }

    /// Waits until every source has been tried and every server probed.
    pub async fn probed(&self) {
        self.pool.until(Pool::is_probed).await;
    }

    pub fn grpc_state(&self) -> watch::Receiver<GrpcState> {
        self.grpc_state.clone()
    }

    pub fn statuses(&self) -> Vec<ServerStatus> {
        let status = |(origin, server): (Origin, Arc<Server>)| {
            let (state, detail, failure) = match server.health.lock().clone() {
                Health::Unknown => (ServerState::Unknown, String::new(), None),
                Health::Healthy { leader } => (ServerState::Healthy, format!("the leader is {leader}"), None),
                Health::Failing(why @ Error::NoLeader) => (ServerState::NoLeader, why.to_string(), Some(why)),
                Health::Failing(why) => (ServerState::Down, why.to_string(), Some(why)),
            };
            let source = if origin == Origin::Learned { ServerSource::Learned } else { ServerSource::Configured };
            let (address, name) = (server.endpoint.address, server.endpoint.name.clone());
            ServerStatus { address, name, source, state, detail, failure }
        };
        self.pool.servers().into_iter().map(status).collect()
    }

    /// Gives a login's token back.
    pub async fn close(&self) {
        if let Credentials::Login(login) = &*self.credentials {
            timeout(LOGOUT_LIMIT, login.log_out()).await.ok();
        }
    }
}
