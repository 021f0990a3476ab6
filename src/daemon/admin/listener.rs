//! Serves HTTP within limits, so that no client can use up our memory or our files.

use std::{
    collections::VecDeque,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, task::AbortHandle, time::sleep};
use tower::Layer;

const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Also ends a connection that stays idle for this long.
const HEAD_LIMIT: Duration = Duration::from_secs(10);

/// The two ends of a request's connection. Each request carries it as an extension.
#[derive(Clone, Copy)]
pub struct Peer {
    pub from: IpAddr,
    to: IpAddr,
}

impl Peer {
    fn new(from: IpAddr, to: IpAddr) -> Self {
        Self { from: from.to_canonical(), to: to.to_canonical() }
    }

    /// Both ends count, since Istio's sidecar passes on other pods' calls from 127.0.0.6 to the pod's own address.
    pub fn is_on_loopback(self) -> bool {
        self.from.is_loopback() && self.to.is_loopback()
    }
}

pub async fn bind(host: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    match host {
        Some(host) => TcpListener::bind((host, port)).await,
        // The first takes IPv4 as well, but only where there is IPv6.
        None => {
            TcpListener::bind(&[(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()][..]).await
        }
    }
}

pub async fn serve(listener: TcpListener, router: Router) {
    let mut connections = VecDeque::<AbortHandle>::new();
    loop {
        let accepted = listener.accept().await.and_then(|(stream, from)| Ok((stream.local_addr()?, from, stream)));
        let Ok((to, from, stream)) = accepted else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        // The oldest makes room, so that idle clients can't lock out a probe.
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let service = Extension(Peer::new(from.ip(), to.ip())).layer(router.clone());
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_LIMIT)
            .max_header_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
        connections.push_back(tokio::spawn(connection).abort_handle());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_from_loopback_to_loopback_is_local() {
        for (from, to, is_local) in [
            ("127.0.0.1", "127.0.0.1", true),
            ("::1", "::1", true),
            ("::ffff:127.0.0.1", "::ffff:127.0.0.1", true),
            ("127.0.0.6", "10.0.0.5", false),
            ("::ffff:10.0.0.7", "::ffff:10.0.0.5", false),
        ] {
            let peer = Peer::new(from.parse().unwrap(), to.parse().unwrap());
            assert_eq!(peer.is_on_loopback(), is_local, "{from} to {to}");
        }
    }
}
