//! Asks ahead for what a heartbeat needs, since Consul answers a read without rights with nothing.

use super::installation::{Installation, PREFIX};
use crate::{
    consul::{ANY_NAME, Consul, Right},
    servers::Error,
};

/// Servers that can't be asked deny nothing.
async fn has_all<const N: usize>(consul: &Consul, rights: [Right; N]) -> Result<bool, Error> {
    let rights = rights.map(|right| right.in_namespace(consul.key_namespace()));
    Ok(consul.authorize(None, &rights).await?.is_none_or(|allowed| !allowed.contains(&false)))
}

pub async fn may_publish(consul: &Consul, own: &Installation) -> Result<bool, Error> {
    has_all(consul, [Right::new("session", &own.node, "write"), Right::new("key", &own.key(), "write")]).await
}

pub async fn may_read(consul: &Consul, key: &str) -> Result<bool, Error> {
    has_all(consul, [Right::new("key", key, "read")]).await
}

pub async fn may_watch(consul: &Consul) -> Result<bool, Error> {
    has_all(consul, [Right::new("key", &format!("{PREFIX}{ANY_NAME}"), "read"), Right::new("node", ANY_NAME, "read")])
        .await
}
