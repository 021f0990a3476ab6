use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use super::http_proxy::{Answer, HttpProxy, Request};
use crate::manifest::Manifest;
use crate::{Consul, Http, Identity, Reply, free_port, loopback};

#[derive(Clone)]
pub enum Fault {
    /// Answers with this status and text, without asking Consul.
    Status(u16, &'static str),
    /// Answers 307, to the same path under this URL.
    Redirect(String),
    /// Closes the connection in the middle of Consul's reply.
    CutReply,
    /// Lets Consul carry the request out, then closes the connection without a word.
    LoseReply,
    /// Passes the request on after a pause.
    Delay(Duration),
    /// Merges these fields into Consul's reply.
    Merge(Value),
}

struct Injection {
    prefix: String,
    fault: Fault,
    left: usize,
}

/// Stands in front of a Consul server, records requests, and fails the ones that it is told to.
pub struct FaultyProxy {
    proxy: HttpProxy,
    injections: Arc<Mutex<Vec<Injection>>>,
}

impl FaultyProxy {
    /// Listens on a free port of 127.0.0.1.
    pub fn before(consul: &Consul) -> Self {
        Self::start(loopback(free_port()), None, &consul.api)
    }

    /// Speaks TLS when given an identity.
    pub fn start(address: SocketAddr, identity: Option<&Identity>, upstream: &Http) -> Self {
        let injections = Arc::<Mutex<Vec<Injection>>>::default();
        let (pending, upstream) = (injections.clone(), upstream.clone());
        let proxy = HttpProxy::start(address, identity, move |request| {
            let fault = take_fault(&mut pending.lock(), &request);
            answer(&request, fault, &upstream)
        });
        Self { proxy, injections }
    }

    /// Fails the next `times` requests whose path starts with `prefix`.
    pub fn inject(&self, prefix: &str, times: usize, fault: Fault) {
        self.injections.lock().push(Injection { prefix: prefix.to_owned(), fault, left: times });
    }

    /// Fails such requests until [`Self::heal`].
    pub fn inject_always(&self, prefix: &str, fault: Fault) {
        self.inject(prefix, usize::MAX, fault);
    }

    /// Whether every injected fault has struck as often as it was meant to.
    pub fn is_spent(&self) -> bool {
        self.injections.lock().iter().all(|injection| injection.left == 0)
    }

    pub fn heal(&self) {
        self.injections.lock().clear();
    }
}

impl Deref for FaultyProxy {
    type Target = HttpProxy;

    fn deref(&self) -> &HttpProxy {
        &self.proxy
    }
}

fn take_fault(injections: &mut [Injection], request: &Request) -> Option<Fault> {
    let applies = |injection: &&mut Injection| injection.left > 0 && request.path.starts_with(&injection.prefix);
    let injection = injections.iter_mut().find(applies)?;
    injection.left -= 1;
    Some(injection.fault.clone())
}

fn answer(request: &Request, fault: Option<Fault>, upstream: &Http) -> Answer {
    match fault {
        None => request.forward(upstream).into(),
        Some(Fault::Status(status, text)) => Answer::Whole(Reply::new(status, text)),
        Some(Fault::Redirect(base)) => {
            let mut reply = Reply::new(307, "");
            reply.headers.insert("location", (base + &request.path).parse().expect("a URL"));
            Answer::Whole(reply)
        }
        Some(Fault::CutReply) => request.forward(upstream).map_or(Answer::HangUp, Answer::Half),
        Some(Fault::LoseReply) => {
            request.forward(upstream);
            Answer::HangUp
        }
        Some(Fault::Merge(fields)) => {
            request.forward(upstream).map(|reply| reply.edit(|body| *body = body.take().with(&fields))).into()
        }
        Some(Fault::Delay(pause)) => {
            sleep(pause);
            request.forward(upstream).into()
        }
    }
}
