//! Consul servers on 127.0.0.1, 127.0.0.2, ..., all on the same ports.

mod acl;
mod catalog;
mod config;
mod federation;

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::json;

pub use acl::{SYNC_POLICY, Token};
pub use config::{ConsulOptions, ConsulPorts, ConsulTls};

use crate::pki::new_secret;
use crate::stand_in::grpc::FakeGrpc;
use crate::{Authority, Folder, Http, Identity, Launch, Process, eventually, free_port, items, program, text};

pub struct Consul {
    pub servers: Vec<Process>,
    /// A plain HTTP client with every right, of the first server until `talk_to` picks another.
    pub api: Http,
    pub ports: ConsulPorts,
    /// Signs the servers' certificate, and the clients' under mutual TLS.
    pub authority: Authority,
    /// Empty without ACLs.
    pub root_token: String,
    pub options: ConsulOptions,
    identity: Identity,
    fakes: Vec<FakeGrpc>,
    folder: Folder,
}

impl Consul {
    /// The only name in the servers' certificate, unless they are `in_cluster`.
    pub const SERVER_NAME: &str = "server.dc1.consul";
    /// The Service of the servers that are `in_cluster`.
    pub const SERVICE_NAME: &str = "consul-server.consul.svc";

    /// Starts the servers, and waits until they have a leader and are all in the catalog.
    pub fn start(options: ConsulOptions) -> Self {
        Self::prepare(options).launch()
    }

    /// The same for a secondary datacenter, which shares the ACLs of `primary`.
    fn start_beside(primary: &Self, mut options: ConsulOptions) -> Self {
        let root_token = primary.root_token.clone();
        if options.acl {
            options.config["acl"] = json!({"enable_token_replication": true, "tokens": {"replication": root_token}});
        }
        let consul = Self::prepare(options);
        Self { api: client(0, consul.ports.http, &root_token), root_token, ..consul }.launch()
    }

    fn launch(mut self) -> Self {
        for _ in 0..self.options.servers {
            self.spawn_server();
        }
        self.wait_ready();
        self
    }

    /// Starts one server of a cluster that expects three, so that it never has a leader.
    pub fn start_without_leader() -> Self {
        let mut consul = Self::prepare(ConsulOptions { servers: 3, ..ConsulOptions::default() });
        consul.spawn_server();
        let api = consul.api.clone();
        consul.servers[0].wait_until("Consul answers", || api.status("/v1/status/leader").is_some());
        consul
    }

    fn prepare(options: ConsulOptions) -> Self {
        let ports = if options.in_cluster { ConsulPorts::USUAL } else { ConsulPorts::allocate() };
        let names = &[Self::SERVER_NAME, Self::SERVICE_NAME][..=options.in_cluster.into()];
        let root_token = if options.acl { new_secret() } else { String::new() };
        let authority = Authority::new("consul");
        Self {
            servers: Vec::new(),
            fakes: Vec::new(),
            api: client(0, ports.http, &root_token),
            identity: authority.issue(names),
            folder: Folder::new("consul"),
            ports,
            authority,
            root_token,
            options,
        }
    }

    /// Joins one more server to the running cluster, and returns its index.
    pub fn add_server(&mut self) -> usize {
        self.spawn_server();
        self.servers.len() - 1
    }

    fn spawn_server(&mut self) {
        let index = self.servers.len();
        let file = self.folder.write(&format!("server-{index}.json"), self.config(index).to_string());
        let launch =
            Launch::new(binary()).args(["agent", "-config-file", &file]).args(self.options.in_memory.then_some("-dev"));
        self.servers.push(launch.spawn());
        if self.options.fakes_grpc() {
            let identity = (self.options.tls != ConsulTls::Off).then_some(&self.identity);
            let address = Self::socket(index, self.ports.grpc);
            self.fakes.push(FakeGrpc::start(address, identity, self.api_of(index)));
        }
    }

    pub fn wait_ready(&mut self) {
        let count = self.servers.len();
        for index in 0..count {
            let api = self.api_of(index);
            self.servers[index].wait_until("every Consul server is in the catalog", || {
                api.try_get("/v1/status/leader").is_some_and(|leader| leader != "")
                    && api
                        .try_get("/v1/catalog/service/consul?consistent")
                        .is_some_and(|servers| items(&servers).len() == count)
            });
        }
    }

    /// Waits until `count` servers vote, which is when the cluster can afford to lose one.
    pub fn wait_for_voters(&self, count: usize) {
        eventually("the servers are voters", || {
            let raft = self.api.get("/v1/operator/raft/configuration");
            items(&raft["Servers"]).iter().filter(|server| server["Voter"] == true).count() == count
        });
    }

    /// The address of the server with this index.
    pub fn host(index: usize) -> String {
        format!("127.0.0.{}", index + 1)
    }

    pub fn socket(index: usize, port: u16) -> SocketAddr {
        SocketAddr::new(Self::host(index).parse().expect("an address"), port)
    }

    pub fn hosts(&self) -> Vec<String> {
        (0..self.servers.len()).map(Self::host).collect()
    }

    pub fn api_of(&self, index: usize) -> Http {
        client(index, self.ports.http, &self.root_token)
    }

    /// Sends the lab's own requests to this server from now on.
    pub fn talk_to(&mut self, index: usize) {
        self.api = self.api_of(index);
    }

    /// The index of the leader, if there is one.
    pub fn leader(&self) -> Option<usize> {
        let leader = self.api.try_get("/v1/status/leader")?;
        let (host, _) = text(&leader).split_once(':')?;
        self.hosts().iter().position(|known| known == host)
    }

    pub fn wait_for_leader(&self) -> usize {
        let mut leader = None;
        eventually("a server leads", || {
            leader = self.leader();
            leader.is_some()
        });
        leader.expect("a leader")
    }

    /// `verb` is `save` or `restore`.
    pub fn snapshot(&self, verb: &str, file: &str) {
        self.as_operator(Launch::new(binary()).args(["snapshot", verb, file])).run().success();
    }

    /// Runs shell commands, in which `consul` is this Consul's own program with every right.
    #[track_caller]
    pub fn run_script(&self, commands: &str) {
        let script = format!("consul() {{ command \"$CONSUL\" \"$@\"; }}\n{commands}");
        let shell = Launch::new("sh").args(["-ec", &script]).env("CONSUL", binary().display().to_string());
        self.as_operator(shell).run().success();
    }

    fn as_operator(&self, command: Launch) -> Launch {
        command.env("CONSUL_HTTP_ADDR", self.api.base()).env("CONSUL_HTTP_TOKEN", &self.root_token)
    }

    /// Such as `1.16.4`.
    pub fn version() -> &'static str {
        static VERSION: LazyLock<String> = LazyLock::new(|| {
            let banner = Launch::new(binary()).arg("version").run().success().stdout;
            let version = banner.split_whitespace().nth(1).expect("Consul vX.Y.Z");
            version.trim_start_matches('v').to_owned()
        });
        &VERSION
    }

    /// Whether this Consul serves the server watch and login over gRPC, on a port for TLS too.
    pub fn has_grpc_api() -> bool {
        Self::is_at_least(1, 14)
    }

    pub fn is_at_least(major: u32, minor: u32) -> bool {
        Self::version().split('.').map_while(|part| part.parse::<u32>().ok()).ge([major, minor])
    }

    /// Joins a client of the installed Consul, which is old whatever `CONSUL_BIN` says. It needs servers without ACLs.
    pub fn add_old_client(&self, name: &str) -> Process {
        self.join_client(name, program("consul"))
    }

    /// Joins a client of the servers' own version, and returns its API too.
    pub fn add_client(&self, name: &str) -> (Process, Http) {
        (self.join_client(name, binary()), client(self.servers.len(), self.ports.http, ""))
    }

    fn join_client(&self, name: &str, binary: PathBuf) -> Process {
        let host = Self::host(self.servers.len());
        let config = json!({
            "node_name": name,
            "data_dir": self.folder.file(name),
            "bind_addr": host,
            "client_addr": host,
            "ports": {"http": self.ports.http, "dns": -1, "serf_lan": free_port()},
            "retry_join": [self.gossip_address()],
            "retry_interval": "1s",
            "disable_update_check": true,
        });
        let file = self.folder.write(&format!("{name}.json"), config.to_string());
        let mut client = Launch::new(binary).args(["agent", "-config-file", &file]).spawn();
        client.wait_until("the client has joined", || self.nodes().iter().any(|node| node["Node"] == name));
        client
    }
}

fn binary() -> PathBuf {
    let chosen = env::var_os("CONSUL_BIN").filter(|path| !path.is_empty());
    chosen.map_or_else(|| program("consul"), PathBuf::from)
}

fn client(index: usize, port: u16, token: &str) -> Http {
    let base = format!("http://{}:{port}", Consul::host(index));
    Http::new(base).with_header("X-Consul-Token", token).patient()
}
