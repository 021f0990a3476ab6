//! Checks the way to the servers, layer by layer, from what the daemon's own probes find.

use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use futures::future::join_all;
use tokio::{net::TcpStream, time::timeout};

use super::finding::Finding;
use crate::{
    cli::commands::context::Context,
    display,
    servers::{Error, GrpcState, ServerSource, ServerState, ServerStatus, discovery::look_up},
};

const GRPC_PATIENCE: Duration = Duration::from_secs(5);
const OTHER_PORT_PATIENCE: Duration = Duration::from_secs(2);
const CONSUL_DNS_PORT: u16 = 8600;
/// The most that its `forward` takes.
const COREDNS_UPSTREAMS: usize = 15;

pub async fn discovery(context: &Context) -> Finding {
    let config = &context.settings.servers;
    let answers = join_all(config.sources.iter().map(|source| look_up(source, config))).await;
    let found: BTreeSet<_> = answers
        .iter()
        .flatten()
        .flat_map(|answer| &answer.endpoints)
        .map(|endpoint| endpoint.address.to_string())
        .collect();
    let failure = config
        .sources
        .iter()
        .zip(&answers)
        .find_map(|(source, answer)| Some(answer.as_ref().err()?.clone().about(source)));
    match failure.map(|why| Finding::diagnosed(&why, "correct -addresses")) {
        Some(finding) if found.is_empty() => finding,
        Some(finding) => finding.into_warning(),
        None => Finding::ok(found.into_iter().collect::<Vec<_>>().join(", ")),
    }
}

/// The layers, from the first that a probe has to pass to the last.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Layer {
    Tcp,
    Tls,
    Leader,
}

fn failing_layer(server: &ServerStatus) -> Option<Layer> {
    server.failure.as_ref().map(|failure| match failure {
        Error::Connect(_) => Layer::Tcp,
        Error::Tls(_) => Layer::Tls,
        _ => Layer::Leader,
    })
}

/// Fails if no configured server passes the layer, and warns if only some do.
fn judge(context: &Context, layer: Layer, passed: &str, fix: &str) -> Finding {
    let mut servers = context.consul.servers.statuses();
    servers.retain(|server| {
        server.source == ServerSource::Configured && failing_layer(server).is_none_or(|failed| failed >= layer)
    });
    let (failed, good): (Vec<_>, Vec<_>) = servers.iter().partition(|server| failing_layer(server) == Some(layer));
    let why = failed.first().and_then(|server| Some(server.failure.as_ref()?.diagnosis().about(server.address)));
    match why.map(|why| Finding::diagnosed(&why, fix)) {
        Some(finding) if good.is_empty() => finding,
        Some(finding) => finding.into_warning(),
        None => Finding::ok(format!("{}: {passed}", display::count(good.len(), "server"))),
    }
}

pub async fn tcp(context: &Context) -> Finding {
    context.consul.servers.probed().await;
    let fix = "check -addresses and -http-port, that Consul listens there, and the firewalls between";
    let mut finding = judge(context, Layer::Tcp, "reachable", fix);
    let closed = context
        .consul
        .servers
        .statuses()
        .into_iter()
        .find(|server| server.source == ServerSource::Configured && failing_layer(server) == Some(Layer::Tcp));
    let Some(mut other) = closed.map(|server| server.address) else { return finding };
    let (port, fix) = match other.port() {
        8500 => (8501, "set -http-port=8501, with -use-tls and its CA (Helm: global.tls, externalServers.httpsPort)"),
        8501 => (
            8500,
            "set -http-port=8500, without TLS (Helm: externalServers.httpsPort, global.tls), or give Consul a port for HTTPS",
        ),
        _ => return finding,
    };
    other.set_port(port);
    let is_open = matches!(timeout(OTHER_PORT_PATIENCE, TcpStream::connect(other)).await, Ok(Ok(_)));
    let verdict = if is_open { "answers" } else { "doesn't answer either" };
    finding.detail = format!("{}. Its port {port} {verdict}", finding.detail);
    Finding { fix: if is_open { Some(fix.into()) } else { finding.fix }, ..finding }
}

pub fn tls(context: &Context) -> Finding {
    match judge(context, Layer::Tls, "certificate verified", "check -use-tls and -http-port") {
        finding if finding.fix.is_none() && context.settings.servers.tls.is_none() => Finding::skip("TLS is off"),
        finding => finding,
    }
}

pub fn leader(context: &Context) -> Finding {
    let servers = context.consul.servers.statuses();
    let leader = servers.iter().find(|server| server.state == ServerState::Healthy).map_or("", |server| &server.detail);
    let fix = if servers.iter().any(|server| server.state == ServerState::NoLeader) {
        "bring back enough servers for a quorum, and see `consul operator raft list-peers -stale`"
    } else {
        "check that Consul's HTTP API is on this port, and that the server runs"
    };
    judge(context, Layer::Leader, leader, fix)
}

pub async fn grpc(context: &Context) -> Finding {
    let mut state = context.consul.servers.grpc_state();
    timeout(GRPC_PATIENCE, state.wait_for(|state| *state != GrpcState::Untried)).await.ok();
    let state = state.borrow().clone();
    match state {
        GrpcState::Watching | GrpcState::Available => Finding::ok(state.to_string()),
        GrpcState::Untried => Finding::skip("not tried, for want of a token"),
        GrpcState::Unavailable(_) => {
            let fix = "optional: to learn the other servers, set -grpc-port to their grpc or grpc_tls port (Consul 1.14 or later)";
            Finding::fail(format!("{state}. Everything works over HTTP"), fix).into_warning()
        }
    }
}

pub fn coredns_block(context: &Context, domain: &str) -> String {
    let servers = context.consul.servers.statuses();
    let healthy = servers.iter().filter(|server| server.state == ServerState::Healthy);
    let addresses = healthy.map(|server| SocketAddr::new(server.address.ip(), CONSUL_DNS_PORT).to_string());
    let addresses: Vec<_> = addresses.collect::<BTreeSet<_>>().into_iter().take(COREDNS_UPSTREAMS).collect();
    let upstreams = if addresses.is_empty() { format!("SERVER_IP:{CONSUL_DNS_PORT}") } else { addresses.join(" ") };
    format!("{domain}:53 {{\n    errors\n    forward . {upstreams}\n}}")
}
