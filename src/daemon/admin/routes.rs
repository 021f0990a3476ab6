//! The routes of the admin port and of the metrics port.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Extension, Router,
    extract::State,
    http::HeaderMap,
    response::{Html, IntoResponse, Response},
    routing::get,
};
use futures::future::join_all;
use http::{StatusCode, header};

use ipnet::IpNet;

use super::{listener, listener::Peer, page, report::Observed};
use crate::{
    display::printable,
    status::{Diagnosis, Side},
};

#[derive(Clone)]
pub struct Config {
    /// `None` is every interface.
    pub host: Option<IpAddr>,
    pub port: u16,
    pub metrics_port: u16,
    pub metrics_path: String,
    /// Who may read the status page, besides loopback.
    pub status_readers: Vec<IpNet>,
}

type Shared = State<Arc<Observed>>;

/// Binds both ports, and returns what serves them for ever.
pub async fn serve(config: &Config, observed: Observed) -> Result<impl Future<Output = ()> + use<>, Diagnosis> {
    let admin_routes = ["/health/ready", "/readyz", "/livez", "/status"];
    let admin = Router::new()
        .route(admin_routes[0], get(connected))
        .route(admin_routes[1], get(ready))
        .route(admin_routes[2], get(live))
        .route(admin_routes[3], get(status).layer(Extension(Arc::new(config.clone()))));
    let metrics = Router::new().route(&config.metrics_path, get(metrics));
    let mut routers = vec![];
    if config.metrics_port != config.port {
        routers.extend([(admin, config.port, "-listen"), (metrics, config.metrics_port, "-metrics-port")]);
    } else if admin_routes.contains(&config.metrics_path.as_str()) {
        let cause = format!("{} is taken on this port", config.metrics_path);
        return Err(Diagnosis::new(cause).with_fix("change -metrics-path or -metrics-port"));
    } else {
        routers.push((admin.merge(metrics), config.port, "-listen"));
    }
    let (observed, mut servers) = (Arc::new(observed), Vec::new());
    for (router, port, flag) in routers {
        let bound = listener::bind(config.host, port).await;
        let bound = bound.map_err(|error| {
            Diagnosis::new(format!("port {port} can't be opened ({error})")).with_fix(format!("change {flag}"))
        })?;
        servers.push(listener::serve(bound, router.with_state(observed.clone())));
    }
    Ok(async { drop(join_all(servers).await) })
}

/// consul-k8s's chart uses this for liveness too, so an outage must not turn it red.
async fn connected(State(observed): Shared) -> StatusCode {
    if observed.servers.ever_connected() { StatusCode::NO_CONTENT } else { StatusCode::INTERNAL_SERVER_ERROR }
}

async fn ready(State(observed): Shared) -> (StatusCode, String) {
    let missing = observed.status.readiness.missing_in_public();
    if missing.is_empty() {
        return (StatusCode::OK, String::new());
    }
    (StatusCode::SERVICE_UNAVAILABLE, missing.iter().flat_map(|what| [printable(what), "\n".into()]).collect())
}

async fn live(State(observed): Shared) -> (StatusCode, String) {
    match observed.status.liveness.stuck().map(Side::direction) {
        None => (StatusCode::OK, String::new()),
        Some(direction) => (StatusCode::SERVICE_UNAVAILABLE, format!("{direction} is stuck\n")),
    }
}

async fn status(
    State(observed): Shared,
    Extension(peer): Extension<Peer>,
    Extension(config): Extension<Arc<Config>>,
    headers: HeaderMap,
) -> Response {
    if !peer.is_on_loopback() && !config.status_readers.iter().any(|range| range.contains(&peer.from)) {
        let why = "/status names every service, so it is answered on loopback only. Use kubectl port-forward\n";
        return (StatusCode::FORBIDDEN, why).into_response();
    }
    let status = observed.report_for_a_reader(config.port);
    let accept = headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
    if accept.is_some_and(|accept| accept.contains("text/html")) {
        let policy = [(header::CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'")];
        return (policy, Html(page::render(&status))).into_response();
    }
    let json = serde_json::to_string_pretty(&status).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}

async fn metrics(State(observed): Shared) -> Response {
    let text = observed.metrics().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response()
}
