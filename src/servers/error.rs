//! Why a call to Consul failed, and what may be done about it.

use std::fmt;

use http::StatusCode;

use super::service_account::ServiceAccount;
use crate::{backoff::Retry, status::Diagnosis};

#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    NoServer(Diagnosis),
    Connect(String),
    Tls(Diagnosis),
    /// It may or may not have been carried out.
    Lost(String),
    /// A server or the leader was lost while the request was open.
    Interrupted,
    RateLimited,
    NoLeader,
    UnknownToken,
    LoginDenied(Diagnosis, LoginLacks, Option<Box<ServiceAccount>>),
    /// The bearer token was not accepted, which Consul also says when it can't reach Kubernetes.
    LoginFailed(Diagnosis),
    Redirected,
    BadFilter(String),
    Status(StatusCode, String),
    Unreadable(String),
    TooLarge,
}

/// Why a login is denied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoginLacks {
    AuthMethod,
    BindingRule,
}

impl Error {
    pub fn diagnosis(&self) -> Diagnosis {
        let fixable = |cause: &str, fix: &str| Diagnosis::new(cause).with_fix(fix);
        match self {
            Self::NoServer(why) | Self::LoginDenied(why, ..) | Self::LoginFailed(why) => why.clone(),
            Self::Connect(why) => Diagnosis::new(format!("no connection: {why}")),
            Self::Tls(why) => why.clone().about("TLS failed"),
            Self::Lost(why) => Diagnosis::new(format!("no answer: {why}")),
            Self::Interrupted => Diagnosis::new("the servers changed while a request was open"),
            Self::RateLimited => fixable("Consul's rate limit is reached", "raise its request_limits if this lasts"),
            Self::NoLeader => Diagnosis::new("the servers have no leader"),
            Self::UnknownToken => {
                fixable("Consul does not know the ACL token (ACL not found)", "correct -token or -token-file")
            }
            Self::Redirected => fixable(
                "the server answered with a redirect, which is never followed",
                "put Consul's own address in -addresses",
            ),
            Self::BadFilter(why) => {
                fixable(&format!("-filter is refused: {why}"), "write one such as 'Service == \"web\"'")
            }
            Self::Status(status @ StatusCode::UNAUTHORIZED, text) => fixable(
                &format!("Consul answered {status}: {text}"),
                "if a proxy asks for a password, set CONSUL_HTTP_AUTH to USER:PASSWORD",
            ),
            Self::Status(status, text) => Diagnosis::new(format!("Consul answered {status}: {text}")),
            Self::Unreadable(why) => {
                fixable(&format!("the reply is not what Consul sends ({why})"), "check -addresses and -http-port")
            }
            Self::TooLarge => {
                fixable("a reply is larger than 256 MiB", "spread the instances with -consul-node-shards")
            }
        }
    }

    pub fn retry(&self) -> Retry {
        match self {
            Self::UnknownToken | Self::LoginDenied(..) | Self::Redirected | Self::BadFilter(_) | Self::TooLarge => {
                Retry::Useless
            }
            Self::Status(status, _) => Retry::after(*status),
            _ => Retry::MayHelp,
        }
    }

    /// Whether the fault lies with this one request, so that others may well work.
    pub fn blames_request(&self) -> bool {
        let is_about_us = |status| [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(status);
        match self {
            Self::Status(status, _) => Retry::after(*status) == Retry::Useless && !is_about_us(status),
            other => matches!(other, Self::Redirected | Self::Unreadable(_) | Self::TooLarge),
        }
    }

    /// Whether a write that failed so may have been carried out all the same.
    pub fn may_have_had_effect(&self) -> bool {
        matches!(self, Self::Lost(_) | Self::Interrupted | Self::Status(..) | Self::Unreadable(_) | Self::TooLarge)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.diagnosis().fmt(f)
    }
}

impl From<serde_json::Error> for Error {
    /// The parser's own message can quote the body, which may hold a token.
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(format!("{:?} error at column {}", error.classify(), error.column()))
    }
}
