//! The real transport: HTTP and gRPC over TCP, with or without TLS.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{
    HeaderValue, Version,
    header::{AUTHORIZATION, USER_AGENT},
};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper_util::{
    client::legacy::{Builder, Client, connect::HttpInfo},
    rt::{TokioExecutor, TokioTimer},
};
use parking_lot::Mutex;
use tokio::{
    task::yield_now,
    time::{Instant, timeout},
};
use tonic::{Status, transport::Channel};

use super::{
    dialer::Dialer,
    error::Error,
    message::{BodyReader, Reply, Request},
    tls,
    tls::Tls,
    transport::{Endpoint, Http, Transport},
};
use crate::{display, dns, dns::HostRecords};

const MAX_REPLY_BYTES: usize = 256 << 20;
/// A large reply gets this much room at once. The allocator maps so large a block apart from the heap, so only the
/// pages that are filled count, nothing is copied as it grows, and all goes back to the system afterwards.
const LARGE_REPLY_ROOM: usize = 40 << 20;
const LARGE_REPLY_BYTES: usize = 256 << 10;
/// A reader gets so much at a time, which takes it a fraction of a millisecond.
const PIECE_BYTES: usize = 32 << 10;
const IDLE_CONNECTIONS: usize = 8;
/// Below the two minutes after which Consul hangs up.
const IDLE_LIMIT: Duration = Duration::from_secs(50);
/// Short, since a login waits for it before it falls back to HTTP.
const GRPC_CONNECT_LIMIT: Duration = Duration::from_secs(2);
const GRPC_CALL_LIMIT: Duration = Duration::from_secs(10);
/// Consul hangs up on clients that ping more often than every 15 s.
const GRPC_KEEPALIVE: Duration = Duration::from_secs(30);
const HTTP2_KEEPALIVE: Duration = Duration::from_secs(30);

pub struct Network {
    pub tls: Option<Arc<Tls>>,
    pub basic_auth: Option<HeaderValue>,
    pub resolv_conf: Option<std::path::PathBuf>,
}

/// When each of one client's connections brought its first reply, by its local port.
#[derive(Default)]
struct Connections(Mutex<HashMap<u16, Instant>>);

impl Connections {
    const MOST_REMEMBERED: usize = 1000;

    fn first_reply(&self, connection: Option<&HttpInfo>) -> Instant {
        let mut known = self.0.lock();
        if known.len() >= Self::MOST_REMEMBERED {
            known.clear();
        }
        connection.map_or_else(Instant::now, |info| *known.entry(info.local_addr().port()).or_insert_with(Instant::now))
    }
}

impl Network {
    /// The dialer, and the scheme and authority of its requests.
    fn route(&self, endpoint: &Endpoint, port: u16) -> (Dialer, String) {
        let address = SocketAddr::new(endpoint.address.ip(), port);
        let scheme = if self.uses_tls() { "https" } else { "http" };
        let authority = endpoint.name.as_ref().map_or(address.to_string(), |name| format!("{name}:{port}"));
        (Dialer { address, name: endpoint.name.clone(), tls: self.tls.clone() }, format!("{scheme}://{authority}"))
    }

    fn client(&self, endpoint: &Endpoint, builder: &Builder) -> Http {
        let (dialer, origin) = self.route(endpoint, endpoint.address.port());
        let (client, origin, basic_auth) = (builder.build(dialer), Arc::<str>::from(origin), self.basic_auth.clone());
        let (client, connections) = (Arc::new(client), Arc::<Connections>::default());
        Http::new(tower::service_fn(move |request| {
            exchange(client.clone(), connections.clone(), origin.clone(), basic_auth.clone(), request)
        }))
    }
}

impl Transport for Network {
    fn http(&self, endpoint: &Endpoint) -> Http {
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_LIMIT).pool_max_idle_per_host(IDLE_CONNECTIONS);
        self.client(endpoint, &builder)
    }

    fn http2(&self, endpoint: &Endpoint) -> Http {
        let mut builder = Client::builder(TokioExecutor::new());
        // The pool takes a connection with open queries for idle, and would open another beside it.
        builder.http2_only(true).pool_idle_timeout(None);
        builder.timer(TokioTimer::new()).http2_keep_alive_interval(HTTP2_KEEPALIVE);
        self.client(endpoint, &builder)
    }

    fn grpc(&self, endpoint: &Endpoint, port: u16) -> BoxFuture<'static, Result<Channel, Status>> {
        let (dialer, origin) = self.route(endpoint, port);
        connect_grpc(dialer, origin).boxed()
    }

    fn look_up_host<'a>(&'a self, host: &'a str) -> BoxFuture<'a, HostRecords> {
        Box::pin(dns::look_up_host(host, self.resolv_conf.as_deref()))
    }

    fn uses_tls(&self) -> bool {
        self.tls.is_some()
    }
}

async fn connect_grpc(dialer: Dialer, origin: String) -> Result<Channel, Status> {
    let failed = |error: tonic::transport::Error| {
        Status::unavailable(tls::explain(&error).map_or_else(|| display::root_cause(&error), |_| "TLS failed".into()))
    };
    let endpoint = Channel::from_shared(origin)
        .map_err(|error| Status::unavailable(error.to_string()))?
        .timeout(GRPC_CALL_LIMIT)
        .http2_keep_alive_interval(GRPC_KEEPALIVE)
        .keep_alive_timeout(GRPC_KEEPALIVE);
    let connecting = timeout(GRPC_CONNECT_LIMIT, endpoint.connect_with_connector(dialer));
    connecting.await.map_err(|_| Status::unavailable("no answer"))?.map_err(failed)
}

async fn exchange(
    client: Arc<Client<Dialer, Full<Bytes>>>,
    connections: Arc<Connections>,
    origin: Arc<str>,
    basic_auth: Option<HeaderValue>,
    request: Request,
) -> Result<Reply, Error> {
    let mut builder = http::Request::builder()
        .method(request.method)
        .uri(format!("{origin}{}", request.path_and_query))
        .header(USER_AGENT, concat!("catalog-sync/", env!("CARGO_PKG_VERSION")));
    if let Some(token) = request.token.and_then(|token| token.header()) {
        builder = builder.header("x-consul-token", token);
    }
    if let Some(basic_auth) = basic_auth {
        builder = builder.header(AUTHORIZATION, basic_auth);
    }
    let outgoing = builder.body(Full::new(request.body)).map_err(|error| Error::Unreadable(error.to_string()))?;
    let response = client.request(outgoing).await.map_err(|error| match tls::explain(&error) {
        Some(why) => Error::Tls(why),
        None if error.is_connect() => Error::Connect(display::root_cause(&error)),
        None => Error::Lost(display::root_cause(&error)),
    })?;
    let (head, body) = response.into_parts();
    let reader = request.reader.as_deref().inspect(|reader| reader.restart()).filter(|_| head.status.is_success());
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    Ok(Reply {
        status: head.status,
        index: header("x-consul-index").and_then(|index| index.parse().ok()),
        filtered: header("x-consul-results-filtered-by-acls") == Some("true"),
        translates_addresses: header("x-consul-translate-addresses") == Some("true"),
        token: None,
        is_http2: head.version == Version::HTTP_2,
        connected: connections.first_reply(head.extensions.get()),
        body: read_body(body, reader).await?,
    })
}

async fn read_body(mut body: Incoming, reader: Option<&dyn BodyReader>) -> Result<Bytes, Error> {
    let (mut bytes, mut received) = (Vec::new(), 0_usize);
    loop {
        let still_announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if received.saturating_add(still_announced) > MAX_REPLY_BYTES {
            return Err(Error::TooLarge);
        }
        if bytes.len() > LARGE_REPLY_BYTES {
            bytes.reserve(LARGE_REPLY_ROOM.saturating_sub(bytes.len()));
        }
        let Some(frame) = body.frame().await else { return Ok(bytes.into()) };
        let data = frame.map_err(|error| Error::Lost(display::root_cause(&error)))?.into_data().unwrap_or_default();
        received += data.len();
        for piece in data.chunks(PIECE_BYTES) {
            bytes.extend_from_slice(piece);
            // What has piled up is stuck, and trying it again and again would take quadratic time.
            if let Some(reader) = reader.filter(|_| (PIECE_BYTES..LARGE_REPLY_BYTES).contains(&bytes.len())) {
                reader.take(&mut bytes);
                yield_now().await;
            }
        }
    }
}
