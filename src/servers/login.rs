//! Logs in with an auth method, again before the token expires, and out at the end.

use std::{sync::Arc, time::Duration};

use http::{Method, StatusCode};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};
use tonic::Code;
use tower::ServiceExt;
use tracing::{debug, info};

use super::{
    config::LoginConfig,
    error::{Error, LoginLacks},
    grpc::Grpc,
    message::{Kind, Request, with_query},
    service_account::ServiceAccount,
    token::{Token, read_token},
    transport::Http,
};
use crate::{
    backoff::{Backoff, Retry},
    display,
    status::Diagnosis,
};

/// A token this young is more likely on its way to a follower or a secondary datacenter than revoked.
pub const REPLICATION_TIME: Duration = Duration::from_secs(4);
const LONGEST_REPLICATION: Duration = Duration::from_mins(1);
/// For the requests that carry a token which has just been replaced.
const OVERLAP: Duration = Duration::from_millis(500);
const RENEWAL_CHECK: Duration = Duration::from_secs(5);
pub const BEARER_FLAG: &str = "-consul-login-bearer-token-file";

struct Session {
    token: Token,
    datacenter: Option<String>,
    started: Instant,
    lifetime: Lifetime,
}

#[derive(Clone, Copy)]
enum Lifetime {
    /// gRPC doesn't tell it.
    NotAsked,
    Endless,
    Limited(Duration),
}

struct State {
    session: Option<Session>,
    /// The last failure answers for a while, so that many callers don't make many attempts.
    failure: Option<(Error, Instant)>,
    backoff: Backoff,
    /// It doubles with each token that never came to be known, since a new one would only take as long.
    replication_time: Duration,
}

/// The one login that all requests share.
pub struct Login {
    config: LoginConfig,
    http: Http,
    grpc: Arc<Grpc>,
    state: Mutex<State>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TokenReply {
    #[serde(rename = "SecretID")]
    secret_id: String,
    create_time: Option<Timestamp>,
    expiration_time: Option<Timestamp>,
}

impl Login {
    pub fn new(config: LoginConfig, http: Http, grpc: Arc<Grpc>) -> Result<Self, Diagnosis> {
        read_token(BEARER_FLAG, &config.bearer_token_file)?;
        Ok(Self {
            config,
            http,
            grpc,
            state: Mutex::new(State {
                session: None,
                failure: None,
                backoff: Backoff::fast(),
                replication_time: REPLICATION_TIME,
            }),
        })
    }

    pub async fn token(self: &Arc<Self>) -> Result<Token, Error> {
        if let Some(session) = &self.state.lock().await.session {
            return Ok(session.token.clone());
        }
        // On a task of its own, so that a caller who gives up doesn't leave a token that nobody logs out.
        let first = tokio::spawn(self.clone().first_token());
        first.await.unwrap_or(Err(Error::Interrupted))
    }

    async fn first_token(self: Arc<Self>) -> Result<Token, Error> {
        let mut state = self.state.lock().await;
        match (&state.session, &state.failure) {
            (Some(session), _) => return Ok(session.token.clone()),
            (None, Some((error, until))) if Instant::now() < *until => return Err(error.clone()),
            _ => {}
        }
        let outcome = self.log_in().await;
        match &outcome {
            Ok(_) => state.backoff.reset(),
            Err(Error::NoServer(_)) => {}
            Err(error) => state.failure = Some((error.clone(), Instant::now() + state.backoff.fail())),
        }
        Ok(state.session.insert(outcome?).token.clone())
    }

    /// Returns whether the token is still worth waiting for. Otherwise the next request gets another.
    pub async fn rejected(self: &Arc<Self>, token: &Token) -> bool {
        let state = &mut *self.state.lock().await;
        let is_young = |session: &Session| session.started.elapsed() < state.replication_time;
        let Some(session) = state.session.take_if(|session| session.token == *token && !is_young(session)) else {
            return state.session.as_ref().is_some_and(|session| session.token == *token);
        };
        state.replication_time = match session.lifetime {
            Lifetime::NotAsked => LONGEST_REPLICATION.min(state.replication_time * 2),
            Lifetime::Endless | Lifetime::Limited(_) => REPLICATION_TIME,
        };
        // It may exist all the same, where it was made.
        let login = self.clone();
        tokio::spawn(async move { login.end(Some(session)).await });
        false
    }

    /// Replaces the token after two thirds of its life. A failure is tried again while the old one still serves.
    pub async fn keep_renewed(self: Arc<Self>) {
        loop {
            sleep(RENEWAL_CHECK).await;
            if let Err(error) = self.renew_if_due().await {
                debug!("the login was not renewed: {error}");
            }
        }
    }

    async fn renew_if_due(&self) -> Result<(), Error> {
        let current = self.state.lock().await.session.as_ref().map(|s| (s.token.clone(), s.started, s.lifetime));
        match current {
            Some((token, _, Lifetime::NotAsked)) => {
                let request = Request::get("/v1/acl/token/self").with_token(Some(token.clone()));
                let reply: TokenReply = self.http.clone().oneshot(request).await?.json()?;
                // Both times are the server's, so our clock doesn't matter.
                let lifetime =
                    reply.expiration_time.zip(reply.create_time).map(|(end, start)| end.duration_since(start));
                if let Some(session) = self.state.lock().await.session.as_mut().filter(|session| session.token == token)
                {
                    session.lifetime =
                        lifetime.map_or(Lifetime::Endless, |span| Lifetime::Limited(span.unsigned_abs()));
                }
            }
            Some((_, started, Lifetime::Limited(lifetime))) if started.elapsed() > lifetime / 3 * 2 => {
                let fresh = self.log_in().await?;
                sleep(REPLICATION_TIME).await;
                let old = self.state.lock().await.session.replace(fresh);
                sleep(OVERLAP).await;
                self.end(old).await;
            }
            _ => {}
        }
        Ok(())
    }

    async fn log_in(&self) -> Result<Session, Error> {
        let bearer = read_token(BEARER_FLAG, &self.config.bearer_token_file).map_err(Error::LoginFailed)?;
        let mut datacenter = self.config.datacenter.clone();
        if datacenter.is_some() {
            // consul-k8s's chart says dc1 unless told otherwise, whatever the servers are called.
            let known: Vec<String> =
                self.http.clone().oneshot(Request::get("/v1/catalog/datacenters")).await?.json()?;
            datacenter = datacenter.filter(|name| known.contains(name));
        }
        let (secret, route) = match self.grpc.login(&self.config, datacenter.as_deref(), &bearer).await {
            Ok(secret) => (secret, "gRPC"),
            Err(status) => match status.code() {
                Code::InvalidArgument => return Err(self.denial(&bearer, LoginLacks::AuthMethod, status.message())),
                Code::PermissionDenied | Code::FailedPrecondition => {
                    return Err(self.denial(&bearer, LoginLacks::BindingRule, status.message()));
                }
                Code::Unauthenticated => return Err(self.failure(&bearer, status.message())),
                _ => (self.log_in_over_http(datacenter.as_deref(), &bearer).await?, "HTTP"),
            },
        };
        let token = Token::new(&secret).map_err(|_| self.failure(&bearer, "the reply holds no token"))?;
        info!("logged in to Consul over {route} with auth method {}", self.config.auth_method);
        Ok(Session { token, datacenter, started: Instant::now(), lifetime: Lifetime::NotAsked })
    }

    async fn log_in_over_http(&self, datacenter: Option<&str>, bearer: &Token) -> Result<String, Error> {
        let config = &self.config;
        let scope =
            [("dc", datacenter), ("partition", config.partition.as_deref()), ("ns", config.namespace.as_deref())];
        let body = json!({"AuthMethod": config.auth_method, "BearerToken": bearer.expose(), "Meta": config.meta});
        let request = Request::new(Method::POST, with_query("/v1/acl/login", &scope), Kind::Write).with_json(&body)?;
        let reply = self.http.clone().oneshot(request).await?;
        if reply.status != StatusCode::OK {
            let why = String::from_utf8_lossy(&reply.body);
            return Err(match Retry::after(reply.status) {
                // Consul answers for a missing method as it does for a missing token.
                Retry::Useless if reply.token_is_unknown() => self.denial(bearer, LoginLacks::AuthMethod, &why),
                Retry::Useless => self.denial(bearer, LoginLacks::BindingRule, &why),
                Retry::MayHelp => self.failure(bearer, &why),
            });
        }
        Ok(reply.json::<TokenReply>()?.secret_id)
    }

    fn refusal(&self, bearer: &Token, why: &str) -> Diagnosis {
        let (method, why) = (&self.config.auth_method, display::excerpt(&bearer.hide_in(why), 300));
        let who = ServiceAccount::of(bearer).map(|account| format!(" for {account}")).unwrap_or_default();
        Diagnosis::new(format!("login with auth method {method} failed{who} ({why})"))
    }

    fn denial(&self, bearer: &Token, lacks: LoginLacks, why: &str) -> Error {
        let account = ServiceAccount::of(bearer);
        let rule = match (lacks, &account) {
            (LoginLacks::AuthMethod, Some(_)) => "that method exists; doctor prints the commands that make it",
            (LoginLacks::AuthMethod, None) => "that method exists",
            (LoginLacks::BindingRule, Some(_)) => {
                "it has a binding rule for this ServiceAccount; doctor prints the commands that make one"
            }
            (LoginLacks::BindingRule, None) => "one of its binding rules matches the bearer token",
        };
        let fix = format!("check -auth-method-name, and that {rule}");
        Error::LoginDenied(self.refusal(bearer, why).with_fix(fix), lacks, account.map(Box::new))
    }

    fn failure(&self, bearer: &Token, why: &str) -> Error {
        let fix = format!(
            "check -auth-method-name, that the method accepts {BEARER_FLAG}, and that Consul reaches its issuer"
        );
        Error::LoginFailed(self.refusal(bearer, why).with_fix(fix))
    }

    /// No later request logs in again.
    pub async fn log_out(&self) {
        let mut state = self.state.lock().await;
        state.failure = Some((Error::Interrupted, Instant::now() + Duration::from_hours(1)));
        self.end(state.session.take()).await;
    }

    async fn end(&self, session: Option<Session>) {
        let Some(Session { token, datacenter, .. }) = session else { return };
        if self.grpc.logout(&token, datacenter.as_deref()).await.is_ok() {
            return info!("logged out of Consul over gRPC");
        }
        let path = with_query("/v1/acl/logout", &[("dc", datacenter.as_deref())]);
        match self.http.clone().oneshot(Request::new(Method::POST, path, Kind::Write).with_token(Some(token))).await {
            Ok(reply) if reply.status.is_success() => info!("logged out of Consul over HTTP"),
            Ok(reply) => debug!("the logout failed: {}", reply.error()),
            Err(error) => debug!("the logout failed: {error}"),
        }
    }
}
