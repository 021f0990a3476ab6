//! The seam between the pool and the network, so that tests can put servers in memory.

use std::net::SocketAddr;

use futures::future::BoxFuture;
use tonic::transport::Channel;
use tower::util::BoxCloneSyncService;

use super::{
    error::Error,
    message::{Reply, Request},
};
use crate::dns::HostRecords;

/// Every layer between the Consul client and a server is one of these.
pub type Http = BoxCloneSyncService<Request, Reply, Error>;

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// The configured host name, for the Host header and the certificate.
    pub name: Option<String>,
}

pub trait Transport: Send + Sync {
    /// A client for one server, with connections of its own.
    fn http(&self, endpoint: &Endpoint) -> Http;

    /// The same for a server that is known to speak HTTP/2. It has one connection, however many requests are open.
    fn http2(&self, endpoint: &Endpoint) -> Http;

    fn grpc(&self, endpoint: &Endpoint, port: u16) -> BoxFuture<'static, Result<Channel, tonic::Status>>;

    fn uses_tls(&self) -> bool;

    fn look_up_host<'a>(&'a self, host: &'a str) -> BoxFuture<'a, HostRecords>;
}
