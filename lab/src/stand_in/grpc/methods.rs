use std::thread::sleep;
use std::time::Duration;

use bytes::Bytes;
use hyper::body::Frame;
use prost::Message;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::messages::{Feature, FeatureList, LoggedIn, Login, LoginToken, Logout, Server, ServerList};
use super::{Code, framed};
use crate::{Consul, Http, Reply, items, text};

pub const WATCH_SERVERS: &str = "/hashicorp.consul.serverdiscovery.ServerDiscoveryService/WatchServers";
pub const FEATURES: &str = "/hashicorp.consul.dataplane.DataplaneService/GetSupportedDataplaneFeatures";
pub const LOGIN: &str = "/hashicorp.consul.acl.ACLService/Login";
pub const LOGOUT: &str = "/hashicorp.consul.acl.ACLService/Logout";

const FIPS: i32 = 4;
const ACLS_OFF: u16 = 401;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Call {
    /// Has every right.
    pub server: Http,
    pub token: String,
    pub message: Bytes,
    pub frames: UnboundedSender<Frame<Bytes>>,
}

impl Call {
    pub fn run(&self, path: &str) -> Result<(), Code> {
        match path {
            WATCH_SERVERS => self.watch_servers(),
            FEATURES => self.features(),
            LOGIN => self.login(),
            LOGOUT => self.logout(),
            _ => Err(Code::Unimplemented),
        }
    }

    fn watch_servers(&self) -> Result<(), Code> {
        self.authenticate()?;
        let mut sent = ServerList::default();
        while !self.frames.is_closed() {
            let health = self.server.send("GET", "/v1/operator/autopilot/health", None);
            let health = health.or(Err(Code::Unavailable))?.json();
            let ready = items(&health["Servers"]).iter().filter(|server| server["SerfStatus"] == "alive");
            let list = ServerList { servers: ready.map(server).collect() };
            if !list.servers.is_empty() && list != sent {
                self.send(&list);
                sent = list;
            }
            sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    fn features(&self) -> Result<(), Code> {
        self.authenticate()?;
        let features = (1..=FIPS).map(|name| Feature { name, supported: name != FIPS });
        self.send(&FeatureList { features: features.collect() });
        Ok(())
    }

    fn login(&self) -> Result<(), Code> {
        let login: Login = self.decode()?;
        let body = json!({"AuthMethod": login.auth_method, "BearerToken": login.bearer_token, "Meta": login.meta});
        let reply = self.ask("", "POST", "/v1/acl/login", Some(&body))?;
        match reply.status {
            200 => {
                let token = reply.json();
                let [accessor_id, secret_id] = ["AccessorID", "SecretID"].map(|key| text(&token[key]).to_owned());
                self.send(&LoggedIn { token: Some(LoginToken { accessor_id, secret_id }) });
                Ok(())
            }
            ACLS_OFF => Err(Code::FailedPrecondition),
            403 if is_unknown(&reply) => Err(Code::InvalidArgument),
            403 => Err(Code::PermissionDenied),
            _ => Err(Code::Unauthenticated),
        }
    }

    fn logout(&self) -> Result<(), Code> {
        let Logout { token } = self.decode()?;
        if token.is_empty() {
            return Err(Code::InvalidArgument);
        }
        let reply = self.ask(&token, "POST", "/v1/acl/logout", Some(&json!({})))?;
        if !reply.is_success() && !is_unknown(&reply) {
            return Err(Code::PermissionDenied);
        }
        self.send(&());
        Ok(())
    }

    /// Any token that exists will do, but not the anonymous one.
    fn authenticate(&self) -> Result<(), Code> {
        match self.ask(&self.token, "GET", "/v1/acl/token/self", None)?.status {
            ACLS_OFF => Ok(()),
            200 if !self.token.is_empty() => Ok(()),
            500.. => Err(Code::Unavailable),
            _ => Err(Code::Unauthenticated),
        }
    }

    fn ask(&self, token: &str, method: &str, path: &str, body: Option<&Value>) -> Result<Reply, Code> {
        self.server.with_header("X-Consul-Token", token).send(method, path, body).or(Err(Code::Unavailable))
    }

    fn decode<M: Message + Default>(&self) -> Result<M, Code> {
        M::decode(self.message.clone()).or(Err(Code::InvalidArgument))
    }

    fn send(&self, message: &impl Message) {
        self.frames.send(Frame::data(framed(message))).ok();
    }
}

fn server(health: &Value) -> Server {
    let (host, _port) = text(&health["Address"]).split_once(':').unwrap_or_default();
    Server { id: text(&health["ID"]).to_owned(), address: host.to_owned(), version: Consul::version().to_owned() }
}

fn is_unknown(reply: &Reply) -> bool {
    reply.body.contains("ACL not found")
}
