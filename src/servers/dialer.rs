//! Opens connections to one fixed address, whatever name the request carries.

use std::{
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tower::{BoxError, Service, ServiceExt};

use super::tls::Tls;

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const KEEPALIVE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Dialer {
    pub address: SocketAddr,
    /// The name that the server's certificate must have, unless one is configured for all.
    pub name: Option<String>,
    pub tls: Option<Arc<Tls>>,
}

impl Dialer {
    async fn dial(self) -> Result<MaybeHttpsStream<TokioIo<TcpStream>>, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_connect_timeout(Some(CONNECT_LIMIT));
        let target: Uri = format!("https://{}", self.address).parse()?;
        let Some(tls) = self.tls else { return Ok(MaybeHttpsStream::Http(tcp.oneshot(target).await?)) };
        let name = match (&tls.config.server_name, self.name) {
            (Some(name), _) => name.clone(),
            (None, Some(name)) => ServerName::try_from(name)?,
            (None, None) => self.address.ip().into(),
        };
        // Both protocols are offered and neither is required: older gRPC listeners answer with no ALPN at all.
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls.client_config())
            .https_only()
            .with_server_name_resolver(FixedServerNameResolver::new(name))
            .enable_all_versions()
            .wrap_connector(tcp);
        connector.oneshot(target).await
    }
}

impl Service<Uri> for Dialer {
    type Response = MaybeHttpsStream<TokioIo<TcpStream>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        Box::pin(self.clone().dial())
    }
}
