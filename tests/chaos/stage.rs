//! The servers, the replicas and their credentials.

use std::sync::Arc;
use std::thread;

use fastrand::Rng;
use lab::{Authority, Consul, ConsulOptions, ConsulTls, Folder, Kubernetes, SYNC_POLICY, manifest, text};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::catalog::Catalog;
use crate::cluster::Cluster;
use crate::foreign;
use crate::insist::{call, insist};
use crate::orders::Orders;
use crate::referee::Referee;
use crate::replica::{CA_FILE, IMPORT_NAMESPACE, Replica, TOKEN_FILE};
use crate::west::West;

/// This replica is frozen but never ended, so that a leak would show in it.
pub const VETERAN: usize = 0;
pub const MORTAL: usize = 1;
const SERVERS: usize = 3;

pub struct Stage {
    pub replicas: Vec<Replica>,
    pub west: West,
    pub kubernetes: Kubernetes,
    pub consul: Consul,
    /// A second datacenter, of one server.
    pub remote: Consul,
    pub orders: Arc<Orders>,
    pub cluster: Arc<Mutex<Cluster>>,
    pub catalog: Arc<Catalog>,
    pub referee: Arc<Referee>,
    files: Folder,
    policy_id: Value,
    token_accessor: Option<String>,
}

impl Stage {
    pub fn start(dice: &mut Rng) -> Self {
        let (west, kubernetes) = (thread::spawn(Kubernetes::start), Kubernetes::start());
        let options = ConsulOptions {
            servers: SERVERS,
            config: json!({
                // Every server comes back, so none has to lose its vote.
                "autopilot": {"cleanup_dead_servers": false},
                // The taps turn each stream of HTTP/2 into a connection, and share their address with the test.
                "limits": {"http_max_conns_per_client": 2000},
            }),
            ..ConsulOptions::default().with_acl().with_tls(ConsulTls::On)
        };
        let [consul, remote] = Consul::start_datacenters(["dc1", "dc2"], &options);
        consul.wait_for_voters(SERVERS);
        kubernetes.create(&manifest::namespace(IMPORT_NAMESPACE));
        foreign::create(&kubernetes, &consul);
        let referee = Arc::default();
        let mut stage = Self {
            replicas: Vec::new(),
            west: West::start(west.join().expect("a second cluster"), &consul, &referee),
            catalog: Arc::new(Catalog::new(&consul, &referee, dice.fork())),
            cluster: Arc::new(Mutex::new(Cluster::new(&kubernetes, &referee, dice.fork()))),
            orders: Arc::new(Orders::new(&kubernetes, [&consul, &remote], dice.fork())),
            policy_id: consul.api.put("/v1/acl/policy", &policy(true))["ID"].take(),
            token_accessor: None,
            files: Folder::new("credentials"),
            kubernetes,
            consul,
            remote,
            referee,
        };
        stage.rotate_token();
        stage.files.write(CA_FILE, stage.consul.authority.pem());
        let replica = |index| Replica::start(index, &stage.referee, &stage.kubernetes, &stage.consul, &stage.files);
        stage.replicas = [VETERAN, MORTAL].map(replica).into();
        stage.rotate_certificates();
        stage
    }

    /// Puts a new token into the file, and revokes the old one.
    pub fn rotate_token(&mut self) {
        let rights = json!({"Policies": [{"ID": self.policy_id}]});
        let token = call(&self.consul.api, "PUT", "/v1/acl/token", Some(&rights));
        self.files.write(TOKEN_FILE, text(&token["SecretID"]));
        if let Some(old) = self.token_accessor.replace(text(&token["AccessorID"]).into()) {
            // A restored snapshot may lack it, and Consul's versions refuse that differently.
            self.consul.api.send("DELETE", &format!("/v1/acl/token/{old}"), None).ok();
        }
    }

    /// Moves the HTTP ports to a new authority. The gRPC ports stay with the servers' own.
    pub fn rotate_certificates(&mut self) {
        let authority = Authority::new("rotated");
        let mut identity = authority.issue(&[Consul::SERVER_NAME]);
        self.files.write(CA_FILE, authority.pem() + &self.consul.authority.pem());
        for (index, replica) in self.replicas.iter_mut().enumerate() {
            // So one replica watches each imported service, and the other polls.
            identity.offers_http2 = index == VETERAN;
            replica.present(&identity);
        }
    }

    pub fn set_rights(&self, granted: bool) {
        let path = format!("/v1/acl/policy/{}", text(&self.policy_id));
        call(&self.consul.api, "PUT", &path, Some(&policy(granted)));
    }

    /// Of both sides, for the next restores.
    pub fn back_up(&mut self) {
        self.catalog.save_snapshot(&self.consul);
        self.cluster.lock().back_up(&mut self.kubernetes);
    }

    pub fn consul_leader(&self) -> usize {
        insist("Consul has a leader", || self.consul.leader().ok_or_else(String::new))
    }

    pub fn leading_replica(&self) -> usize {
        insist("a replica holds the Lease", || self.referee.holder().ok_or_else(String::new))
    }

    pub fn wait_for_servers(&mut self) {
        self.kubernetes.wait_ready();
        self.consul.wait_ready();
        self.remote.wait_ready();
    }

    /// Waits for the replicas to do something, and fails at once when they do wrong instead.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> Result<(), String>) {
        insist(what, || {
            self.check();
            holds(self)
        });
    }

    pub fn check(&mut self) {
        self.referee.check();
        for (index, replica) in self.replicas.iter_mut().enumerate() {
            assert!(replica.daemon.is_running(), "replica {index} has exited");
        }
        assert!(self.west.is_dead || self.west.daemon.is_running(), "the second cluster's sync has exited");
    }

    pub fn usage(&self) -> String {
        let [veteran, mortal] = [VETERAN, MORTAL].map(|index| {
            let daemon = &self.replicas[index].daemon;
            format!("{} KiB and {} open files", daemon.resident_kib(), daemon.open_files())
        });
        format!("the lasting replica has {veteran}, the restarted one {mortal}")
    }
}

fn policy(granted: bool) -> Value {
    let more = r#"
        node_prefix "k8s-sync-shard-" { policy = "write" }
        session "k8s-sync" { policy = "write" }
        key_prefix "catalog-sync/heartbeat/k8s-sync/" { policy = "write" }
        key_prefix "catalog-sync/heartbeat/" { policy = "read" }"#;
    let sync = [SYNC_POLICY, more].concat();
    let unrelated = r#"key "unrelated" { policy = "read" }"#;
    json!({"Name": "sync", "Rules": if granted { &sync } else { unrelated }})
}
