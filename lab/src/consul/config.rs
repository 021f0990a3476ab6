use serde_json::{Value, json};

use super::Consul;
use crate::free_port;
use crate::manifest::Manifest;

#[derive(Clone)]
#[expect(clippy::struct_excessive_bools, reason = "each is a switch of its own")]
pub struct ConsulOptions {
    pub servers: usize,
    /// ACLs that deny by default.
    pub acl: bool,
    pub tls: ConsulTls,
    /// Development mode, for one server: it starts at once, and forgets everything on a restart.
    pub in_memory: bool,
    /// Puts a fake on the gRPC port of a Consul that is too old to have the API.
    pub grpc_api: bool,
    /// As `HashiCorp`'s chart runs them: on the usual ports, which takes a network namespace, and with their
    /// Service in the certificate.
    pub in_cluster: bool,
    /// Merged over the generated configuration.
    pub config: Value,
}

impl Default for ConsulOptions {
    fn default() -> Self {
        Self {
            servers: 1,
            acl: false,
            tls: ConsulTls::Off,
            in_memory: false,
            grpc_api: false,
            in_cluster: false,
            config: json!({}),
        }
    }
}

impl ConsulOptions {
    /// The cheapest Consul there is.
    pub fn in_memory() -> Self {
        Self { in_memory: true, ..Self::default() }
    }

    pub fn with_acl(self) -> Self {
        Self { acl: true, ..self }
    }

    pub fn with_grpc_api(self) -> Self {
        Self { grpc_api: true, ..self }
    }

    pub(super) fn fakes_grpc(&self) -> bool {
        self.grpc_api && !Consul::has_grpc_api()
    }

    pub fn with_tls(self, tls: ConsulTls) -> Self {
        Self { tls, ..self }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConsulTls {
    Off,
    On,
    /// Clients have to show a certificate too.
    Mutual,
}

/// The plain HTTP port stays open under TLS, for the lab's own client.
#[derive(Clone, Copy)]
pub struct ConsulPorts {
    pub http: u16,
    pub https: u16,
    /// Speaks TLS when the cluster does.
    pub grpc: u16,
    pub dns: u16,
    serf: u16,
    rpc: u16,
}

impl ConsulPorts {
    pub(super) const USUAL: Self = Self { http: 8500, https: 8501, grpc: 8502, dns: 8600, serf: 8301, rpc: 8300 };

    pub(super) fn allocate() -> Self {
        let [http, https, grpc, dns, serf, rpc] = std::array::from_fn(|_| free_port());
        Self { http, https, grpc, dns, serf, rpc }
    }
}

impl Consul {
    pub(super) fn gossip_address(&self) -> String {
        format!("{}:{}", Self::host(0), self.ports.serf)
    }

    pub(super) fn config(&self, index: usize) -> Value {
        let (host, ports, options) = (Self::host(index), self.ports, &self.options);
        let peers = (0..options.servers).filter(|&peer| peer != index);
        let peers: Vec<_> = peers.map(|peer| format!("{}:{}", Self::host(peer), ports.serf)).collect();
        let mut config = json!({
            "server": true,
            "node_name": format!("server-{}", index + 1),
            "bind_addr": host,
            "client_addr": host,
            // Some builds widen a client address of 127.0.0.1 to every interface, but not these.
            "addresses": {"http": host, "https": host, "grpc": host, "dns": host},
            "ports": {
                "http": ports.http, "grpc": ports.grpc, "dns": ports.dns,
                "serf_lan": ports.serf, "server": ports.rpc, "serf_wan": -1,
            },
            "retry_join": peers,
            "retry_interval": "1s",
            "log_level": "warn",
            "disable_update_check": true,
            // Coordinates and the mesh's CA are Raft writes, which would count against the sync.
            "disable_coordinates": true,
            "connect": {"enabled": false},
            "performance": {"raft_multiplier": 1},
            "autopilot": {"server_stabilization_time": "1s"},
        });
        if !options.in_memory {
            config["data_dir"] = self.folder.file(&format!("data-{index}")).into();
            if index < options.servers {
                config["bootstrap_expect"] = options.servers.into();
            }
        }
        if options.fakes_grpc() {
            config["ports"]["grpc"] = json!(-1);
        }
        if Self::has_grpc_api() {
            config = config.with(&json!({
                "addresses": {"grpc_tls": host},
                "ports": {"grpc_tls": -1},
                "peering": {"enabled": false},
            }));
        }
        config.with(&self.acl_config()).with(&self.tls_config()).with(&options.config)
    }

    fn acl_config(&self) -> Value {
        if !self.options.acl {
            return json!({});
        }
        let root = if Self::has_grpc_api() { "initial_management" } else { "master" };
        let tokens = json!({root: self.root_token, "agent": self.root_token});
        json!({"acl": {"enabled": true, "default_policy": "deny", "tokens": tokens}})
    }

    fn tls_config(&self) -> Value {
        if self.options.tls == ConsulTls::Off {
            return json!({});
        }
        let mutual = self.options.tls == ConsulTls::Mutual;
        let files = json!({
            "ca_file": self.authority.file(),
            "cert_file": self.identity.cert_file,
            "key_file": self.identity.key_file,
        });
        if Self::has_grpc_api() {
            let clients = json!({"verify_incoming": mutual});
            json!({
                "tls": {"defaults": files, "https": clients, "grpc": clients},
                "ports": {"https": self.ports.https, "grpc": -1, "grpc_tls": self.ports.grpc},
            })
        } else {
            files.with(&json!({"verify_incoming_https": mutual, "ports": {"https": self.ports.https}}))
        }
    }
}
