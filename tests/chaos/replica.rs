//! One replica, and the paths that are its alone, so that each write has a known sender.
//!
//! ```text
//! replica -- TLS --> faulty proxy --> tap --> Consul's HTTP port     once for each server
//!         -- TLS -----------------------------> Consul's gRPC port
//!         --------------------------> tap --> kube-apiserver
//! ```

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use lab::stand_in::FaultyProxy;
use lab::{Consul, Daemon, Folder, Http, Identity, Kubernetes, Product, free_port};

use crate::cluster::NAMESPACES;
use crate::orders;
use crate::referee::{Referee, Sender};
use crate::tap::Tap;

pub const NODES: [&str; 2] = ["k8s-sync", "k8s-sync-shard-1"];
pub const IMPORT_NAMESPACE: &str = "imports";
pub const WRITE_INTERVAL: Duration = Duration::from_secs(3);
/// So many names on each side never change. That keeps whatever the faults remove at once within the removal limit.
pub const IDLE_NAMES: usize = 60;
pub const TOKEN_FILE: &str = "token";
pub const CA_FILE: &str = "ca.pem";

pub struct Replica {
    pub daemon: Daemon,
    pub kubernetes: Arc<Tap>,
    pub proxies: Vec<FaultyProxy>,
    index: usize,
    product: Product,
    referee: Arc<Referee>,
    /// Where each proxy listens, and the tap behind it.
    routes: Vec<(SocketAddr, Http)>,
}

/// The installation's flags. Every guard is at its default, and only its clocks run faster.
pub fn product(kubeconfig: &str, consul: &Consul) -> Product {
    let product = Product::new(Product::binary(env!("CARGO_BIN_EXE_catalog-sync")), kubeconfig, consul)
        .addresses(consul.hosts().join(","))
        .flags(&["-leader-elect", "-leader-elect-lease-duration=3s", "-enable-ingress", "-readiness-gates"])
        .flags(&["-import-endpoints", "-import-deny=consul", "-heartbeat=2m"])
        .flag(format!("-consul-node-shards={}", NODES.len()))
        .flag(format!("-consul-write-interval={}s", WRITE_INTERVAL.as_secs()))
        .flag(format!("-k8s-write-namespace={IMPORT_NAMESPACE}"))
        .flag(format!("-import-into-namespace={}", orders::NAMESPACE));
    let allowed = NAMESPACES.into_iter().chain([orders::NAMESPACE]);
    allowed.map(|namespace| format!("-allow-k8s-namespace={namespace}")).fold(product, Product::flag)
}

impl Replica {
    /// `files` holds the token and the authorities. It reaches Consul once `present` is called.
    pub fn start(
        index: usize,
        referee: &Arc<Referee>,
        kubernetes: &Kubernetes,
        consul: &Consul,
        files: &Folder,
    ) -> Self {
        let tap =
            |upstream: &Http| Tap::start(Sender::Replica(index), referee, upstream.base(), &kubernetes.authority.pem());
        let port = free_port();
        let route = |server| {
            let host = Consul::host(server).parse().expect("an address");
            let tap = tap(&consul.api_of(server));
            (SocketAddr::new(host, port), Http::new(format!("http://127.0.0.1:{}", tap.port)))
        };
        let routes = (0..consul.servers.len()).map(route).collect();

        let api_tap = tap(&kubernetes.api);
        let kubeconfig = kubernetes.kubeconfig_through(api_tap.port, &kubernetes.admin_token);
        let kubeconfig = fs::read_to_string(kubeconfig).expect("a kubeconfig");
        let kubeconfig = files.write(&format!("kubeconfig-{index}"), kubeconfig.replace("https:", "http:"));

        let product = product(&kubeconfig, consul)
            .env("CONSUL_HTTP_PORT", port)
            .env("CONSUL_CACERT_FILE", files.file(CA_FILE))
            .env("CONSUL_ACL_TOKEN_FILE", files.file(TOKEN_FILE));
        let (daemon, referee) = (product.start(), Arc::clone(referee));
        referee.probe_at(index, &daemon.admin);
        Self { daemon, kubernetes: api_tap, proxies: Vec::new(), index, product, referee, routes }
    }

    /// Replaces it by one with these flags besides its own.
    pub fn roll_out(&mut self, flags: &[&str]) {
        self.stop();
        self.daemon = self.product.clone().flags(flags).start();
        self.referee.probe_at(self.index, &self.daemon.admin);
    }

    pub fn stop(&mut self) {
        let status = self.daemon.stop();
        assert!(status.success(), "SIGTERM ended a replica with {status}");
    }

    /// Closes its connections to Consul's HTTP ports, which show this certificate from now on.
    pub fn present(&mut self, identity: &Identity) {
        self.proxies.clear();
        let proxy = |(address, tap): &(_, _)| FaultyProxy::start(*address, Some(identity), tap);
        self.proxies = self.routes.iter().map(proxy).collect();
    }
}
