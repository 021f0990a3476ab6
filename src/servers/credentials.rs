//! The top layer of the service: adds the token, and gets a new one when Consul has forgotten it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

use super::{
    error::Error,
    login::{Login, REPLICATION_TIME},
    message::{Reply, Request},
    token::{Token, read_token},
    transport::Http,
};
use crate::status::Diagnosis;

/// A follower can take a moment to hear of a new token.
const REPLICATION_PAUSE: Duration = Duration::from_millis(200);
const REJECTIONS: u32 = 3;

pub enum Credentials {
    Fixed(Option<Token>),
    File { path: PathBuf, last_good: Mutex<Token> },
    Login(Arc<Login>),
}

impl Credentials {
    pub fn from_file(path: &Path) -> Result<Self, Diagnosis> {
        Ok(Self::File { last_good: Mutex::new(read_token("-token-file", path)?), path: path.to_owned() })
    }

    pub async fn token(&self) -> Result<Option<Token>, Error> {
        match self {
            Self::Fixed(token) => Ok(token.clone()),
            Self::File { path, last_good } => {
                let mut last_good = last_good.lock();
                // A file that is being replaced can be empty or absent for a moment.
                if let Ok(token) = read_token("-token-file", path) {
                    *last_good = token;
                }
                Ok(Some(last_good.clone()))
            }
            Self::Login(login) => login.token().await.map(Some),
        }
    }

    /// Returns whether the token is a login's that may not have reached every server yet.
    pub async fn rejected(&self, token: Option<&Token>) -> bool {
        match (self, token) {
            (Self::Login(login), Some(token)) => login.rejected(token).await,
            _ => false,
        }
    }
}

pub fn authenticated(inner: Http, credentials: Arc<Credentials>) -> Http {
    Http::new(tower::service_fn(move |request| send(inner.clone(), credentials.clone(), request)))
}

/// Consul checks the token before anything else, so even a write is safe to send again.
async fn send(inner: Http, credentials: Arc<Credentials>, request: Request) -> Result<Reply, Error> {
    let (mut rejections, started) = (0, Instant::now());
    loop {
        let token = credentials.token().await?;
        let mut reply = inner.clone().oneshot(request.clone().with_token(token.clone())).await?;
        reply.token.clone_from(&token);
        if !reply.token_is_unknown() || token.is_none() {
            return Ok(reply);
        }
        if credentials.rejected(token.as_ref()).await && started.elapsed() <= REPLICATION_TIME {
            sleep(REPLICATION_PAUSE).await;
            continue;
        }
        rejections += 1;
        if rejections == REJECTIONS {
            return Ok(reply);
        }
        if credentials.token().await? == token {
            sleep(REPLICATION_PAUSE * rejections).await;
        }
    }
}
