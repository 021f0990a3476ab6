use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use ureq::http::{HeaderMap, Request};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Error};

use crate::wait::{DEADLINE, poll};

const TIMEOUT: Duration = Duration::from_secs(130);

/// A JSON client for one server. Clones share their kept-alive connections.
#[derive(Clone)]
pub struct Http {
    agent: Agent,
    base: String,
    headers: Vec<(String, String)>,
    patience: Duration,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub(crate) fn new(status: u16, body: impl Into<String>) -> Self {
        Self { status, headers: HeaderMap::new(), body: body.into() }
    }

    /// Changes the JSON of a successful reply.
    pub(crate) fn edit(mut self, change: impl FnOnce(&mut Value)) -> Self {
        if self.is_success() {
            let mut body = self.json();
            change(&mut body);
            self.body = body.to_string();
        }
        self
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The body as JSON; one that isn't JSON becomes a string.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| self.body.as_str().into())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl Http {
    /// `base` is a URL without a path, such as `http://127.0.0.1:8500`.
    pub fn new(base: impl Into<String>) -> Self {
        Self::with_tls(base.into(), TlsConfig::default())
    }

    pub fn trusting(base: impl Into<String>, ca_pem: &str) -> Self {
        let root = Certificate::from_pem(ca_pem.as_bytes()).expect("a certificate");
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(crypto_provider())
            .root_certs(RootCerts::new_with_certs(&[root]));
        Self::with_tls(base.into(), tls.build())
    }

    fn with_tls(base: String, tls: TlsConfig) -> Self {
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT))
            .max_idle_connections(32)
            .max_idle_connections_per_host(32)
            .tls_config(tls);
        Self { agent: config.build().into(), base, headers: Vec::new(), patience: Duration::ZERO }
    }

    /// A client that sends this header, in place of an earlier one of that name.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.retain(|(other, _)| other != name);
        client.headers.push((name.to_owned(), value.to_owned()));
        client
    }

    pub(crate) fn without_headers(&self) -> Self {
        Self { headers: Vec::new(), ..self.clone() }
    }

    /// Makes `call` sit out a server error, such as an election.
    pub(crate) fn patient(self) -> Self {
        Self { patience: DEADLINE, ..self }
    }

    pub fn base(&self) -> &str {
        &self.base
    }

    /// One attempt, whatever its status. A `PATCH` is a JSON merge patch.
    pub fn send(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Reply, Error> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let format = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let reply = match body {
            Some(body) => {
                let request = request.header("Content-Type", format!("application/{format}"));
                self.agent.run(request.body(body.to_string())?)?
            }
            None => self.agent.run(request.body(())?)?,
        };
        let (head, body) = reply.into_parts();
        let body = body.into_with_config().read_to_string()?;
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
    }

    /// The status of a `GET`, or `None` when nothing answers.
    pub fn status(&self, path: &str) -> Option<u16> {
        Some(self.send("GET", path, None).ok()?.status)
    }

    /// The body of a successful `GET`.
    pub fn try_get(&self, path: &str) -> Option<Value> {
        Some(self.send("GET", path, None).ok().filter(Reply::is_success)?.json())
    }

    /// Sends a request that has to succeed.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        let mut last = None;
        poll(self.patience, || {
            let outcome = last.insert(self.send(method, path, body));
            outcome.as_ref().is_ok_and(|reply| reply.status < 500)
        });
        match last.expect("one attempt") {
            Ok(reply) if reply.is_success() => reply.json(),
            Ok(reply) => panic!("{method} {path}: {} {}", reply.status, reply.body),
            Err(error) => panic!("{method} {}{path}: {error}", self.base),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, None)
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Value {
        self.call("PUT", path, Some(body))
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Value {
        self.call("POST", path, Some(body))
    }

    #[track_caller]
    pub fn patch(&self, path: &str, body: &Value) -> Value {
        self.call("PATCH", path, Some(body))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Value {
        self.call("DELETE", path, None)
    }
}

pub(crate) fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}
