//! What goes through the service: requests and replies.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, StatusCode};
use tokio::time::Instant;

use super::{error::Error, token::Token};
use crate::display;

/// Added to `-api-timeout`: an election holds a request for 7 s, and that is no fault.
const ELECTION_GRACE: Duration = Duration::from_secs(10);

/// Decides whether a request may be sent again.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Read,
    /// Held by the server for up to this long. Never resent: after a failure, its index may mean nothing.
    Blocking(Duration),
    /// Resent only when it is known to have had no effect.
    Write,
}

/// Takes what it can use out of a successful reply's body while that arrives, so that it is never held whole.
pub trait BodyReader: Send + Sync {
    /// Each attempt has its own body.
    fn restart(&self);
    fn take(&self, body: &mut Vec<u8>);
}

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub path_and_query: String,
    pub body: Bytes,
    pub kind: Kind,
    pub token: Option<Token>,
    /// The one server that may answer, where it matters which does.
    pub(super) server: Option<SocketAddr>,
    pub(super) reader: Option<Arc<dyn BodyReader>>,
}

impl Request {
    pub fn new(method: Method, path_and_query: impl Into<String>, kind: Kind) -> Self {
        Self {
            method,
            path_and_query: path_and_query.into(),
            body: Bytes::new(),
            kind,
            token: None,
            server: None,
            reader: None,
        }
    }

    pub fn get(path_and_query: impl Into<String>) -> Self {
        Self::new(Method::GET, path_and_query, Kind::Read)
    }

    pub fn with_json(self, body: &impl serde::Serialize) -> Result<Self, Error> {
        Ok(Self { body: serde_json::to_vec(body)?.into(), ..self })
    }

    pub fn with_reader(self, reader: Arc<dyn BodyReader>) -> Self {
        Self { reader: Some(reader), ..self }
    }

    pub(super) fn time_limit(&self, api_timeout: Duration) -> Duration {
        let held = match self.kind {
            Kind::Blocking(wait) => wait + wait / 16,
            Kind::Read | Kind::Write => Duration::ZERO,
        };
        held + api_timeout + ELECTION_GRACE
    }

    pub(super) fn with_token(self, token: Option<Token>) -> Self {
        Self { token, ..self }
    }
}

pub struct Reply {
    pub status: StatusCode,
    /// `X-Consul-Index`.
    pub index: Option<u64>,
    /// Consul says that ACLs hid part of the answer. Its silence proves nothing.
    pub filtered: bool,
    /// The server has `translate_wan_addrs`, and so gives the WAN addresses of other datacenters.
    pub translates_addresses: bool,
    /// The token that it answers. A held query can outlast a rotation.
    pub token: Option<Token>,
    pub is_http2: bool,
    /// When its connection brought its first reply. The server has been running since.
    pub connected: Instant,
    pub body: Bytes,
}

impl Reply {
    pub fn text(&self) -> String {
        display::excerpt(&String::from_utf8_lossy(&self.body[..self.body.len().min(1024)]), 400)
    }

    pub fn token_is_unknown(&self) -> bool {
        self.status == StatusCode::FORBIDDEN && self.text().contains("ACL not found")
    }

    /// Decodes a successful reply, and turns any other into its error.
    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T, Error> {
        if !self.status.is_success() {
            return Err(self.error());
        }
        Ok(serde_json::from_slice(&self.body)?)
    }

    pub fn error(&self) -> Error {
        match self.status {
            _ if self.token_is_unknown() => Error::UnknownToken,
            status if status.is_redirection() => Error::Redirected,
            status => Error::Status(status, self.text()),
        }
    }
}

/// Appends the parameters that have a value, escaped.
pub fn with_query(path: &str, parameters: &[(&str, Option<&str>)]) -> String {
    let given = parameters.iter().filter_map(|(name, value)| Some((name, (*value)?)));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}
