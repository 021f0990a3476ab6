use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::watch;

use super::listener::Listener;
use crate::{free_port, loopback};

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Open,
    Held,
    Cut,
}

/// A network path that can fail.
pub struct TcpProxy {
    pub port: u16,
    shared: Arc<Shared>,
    _listener: Listener,
}

struct Shared {
    target: SocketAddr,
    flow: watch::Sender<Flow>,
    accepted: AtomicUsize,
    sent: Mutex<Vec<u8>>,
}

impl TcpProxy {
    /// Leads from a free port to `target_port`, both on 127.0.0.1.
    pub fn to(target_port: u16) -> Self {
        Self::between(loopback(free_port()), loopback(target_port))
    }

    pub fn between(listen: SocketAddr, target: SocketAddr) -> Self {
        let flow = watch::Sender::new(Flow::Open);
        let shared = Arc::new(Shared { target, flow, accepted: 0.into(), sent: Mutex::default() });
        let state = shared.clone();
        let listener = Listener::start(listen, move |client| state.clone().serve(client));
        Self { port: listen.port(), shared, _listener: listener }
    }

    /// Closes every connection, and each new one at once.
    pub fn cut(&self) {
        self.shared.flow.send_replace(Flow::Cut);
    }

    /// Keeps connections open, and lets nothing through.
    pub fn hold(&self) {
        self.shared.flow.send_replace(Flow::Held);
    }

    pub fn restore(&self) {
        self.shared.flow.send_replace(Flow::Open);
    }

    /// How many connections it has accepted so far.
    pub fn connections(&self) -> usize {
        self.shared.accepted.load(Ordering::Relaxed)
    }

    /// Whether clients have sent these bytes in the clear.
    pub fn has_carried(&self, needle: &str) -> bool {
        String::from_utf8_lossy(&self.shared.sent.lock()).contains(needle)
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, mut client: TcpStream) {
        self.accepted.fetch_add(1, Ordering::Relaxed);
        let Ok(mut server) = TcpStream::connect(self.target).await else {
            return;
        };
        server.set_nodelay(true).ok();
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            biased;
            () = self.reaches(Flow::Cut) => {}
            _ = self.pump(from_client, to_server, |bytes| self.sent.lock().extend(bytes)) => {}
            _ = self.pump(from_server, to_client, |_| ()) => {}
        }
    }

    async fn pump(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, observe: impl Fn(&[u8])) -> io::Result<()> {
        let mut buffer = vec![0; 16 * 1024];
        loop {
            let count = from.read(&mut buffer).await?;
            self.reaches(Flow::Open).await;
            if count == 0 {
                return Ok(());
            }
            observe(&buffer[..count]);
            to.write_all(&buffer[..count]).await?;
        }
    }

    async fn reaches(&self, wanted: Flow) {
        self.flow.subscribe().wait_for(|flow| *flow == wanted).await.ok();
    }
}
