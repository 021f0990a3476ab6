//! Keys, and the sessions that hold them. Both are in the default namespace, where every installation finds them.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Method, StatusCode};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;

use super::{
    access::Right,
    client::{Consul, segment},
    model::{Index, null_as_default},
    reads::{Answer, Blocking},
};
use crate::servers::{Error, Kind, Reply, Request};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionId(String);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct KeyEntry {
    pub key: String,
    #[serde(default, deserialize_with = "null_as_default")]
    value: String,
    pub session: Option<SessionId>,
    #[serde(rename = "ModifyIndex")]
    pub index: Index,
}

impl KeyEntry {
    pub fn value(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(&self.value).unwrap_or_default()
    }
}

/// One operation on a key, within a transaction.
#[derive(Serialize)]
#[serde(tag = "Verb", rename_all = "kebab-case", rename_all_fields = "PascalCase")]
pub enum KeyOp<'a> {
    CheckIndex { index: Index },
    CheckNotExists,
    Unlock { session: &'a SessionId },
    Lock { session: &'a SessionId, value: String },
    DeleteCas { index: Index },
}

impl<'a> KeyOp<'a> {
    pub fn lock(session: &'a SessionId, value: &[u8]) -> Self {
        Self::Lock { session, value: BASE64_STANDARD.encode(value) }
    }
}

#[derive(Deserialize)]
struct Created {
    #[serde(rename = "ID")]
    id: SessionId,
}

/// Consul's own 404 has an index, and a proxy's has none.
fn decode_keys(reply: &Reply) -> Result<Vec<KeyEntry>, Error> {
    if reply.status == StatusCode::NOT_FOUND && reply.index.is_some() { Ok(Vec::new()) } else { reply.json() }
}

impl Consul {
    pub fn key_namespace(&self) -> Option<&'static str> {
        self.has_namespaces().then_some("default")
    }

    /// Asks ahead, since Consul answers a read of keys without rights with nothing. Servers that can't be asked deny nothing.
    pub async fn may_use_keys(&self, rights: impl IntoIterator<Item = Right>) -> Result<bool, Error> {
        let rights: Vec<_> = rights.into_iter().map(|right| right.in_namespace(self.key_namespace())).collect();
        Ok(self.authorize(None, &rights).await?.is_none_or(|allowed| !allowed.contains(&false)))
    }

    /// Those that start so. Unlike the read of one key, this is no error for a token without rights.
    pub async fn keys(&self, prefix: &str, blocking: Option<Blocking>) -> Result<Answer<Vec<KeyEntry>>, Error> {
        let parts: Vec<_> = prefix.split('/').map(|part| segment(part).to_string()).collect();
        let parameters = [("recurse", Some("")), ("ns", self.key_namespace())];
        self.read(&format!("/v1/kv/{}", parts.join("/")), &parameters, blocking, decode_keys).await
    }

    pub async fn key(&self, key: &str) -> Result<Option<KeyEntry>, Error> {
        Ok(self.keys(key, None).await?.value.into_iter().find(|entry| entry.key == key))
    }

    fn session_request(&self, route: &str, kind: Kind) -> Request {
        Request::new(Method::PUT, self.path(&format!("/v1/session/{route}"), &[("ns", self.key_namespace())]), kind)
    }

    /// It ends with its node, or twice `ttl` after its last renewal.
    pub async fn create_session(&self, name: &str, node: &str, ttl: Duration) -> Result<SessionId, Error> {
        // By default it would need an agent's check, and bar its key for 15 s after its end.
        let ttl = format!("{}ms", ttl.as_millis());
        let body = json!({"Name": name, "Node": node, "TTL": ttl, "NodeChecks": [], "Checks": [], "LockDelay": "0s"});
        Ok(self
            .servers
            .call(self.session_request("create", Kind::Write).with_json(&body)?)
            .await?
            .json::<Created>()?
            .id)
    }

    /// Returns whether it still exists. It is no Raft write, and may be repeated.
    pub async fn renew_session(&self, id: &SessionId) -> Result<bool, Error> {
        let reply = self.servers.call(self.session_request(&format!("renew/{}", segment(&id.0)), Kind::Read)).await?;
        if reply.status == StatusCode::NOT_FOUND { Ok(false) } else { reply.json::<IgnoredAny>().map(|_| true) }
    }

    /// A failure doesn't matter, since the session expires.
    pub async fn end_session(&self, id: &SessionId) {
        self.servers.call(self.session_request(&format!("destroy/{}", segment(&id.0)), Kind::Write)).await.ok();
    }
}
