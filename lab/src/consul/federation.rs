//! Several Consuls that know each other: as datacenters, or as peers.

use serde_json::json;

use super::{Consul, ConsulOptions, ConsulTls};
use crate::manifest::Manifest;
use crate::stand_in::{HttpProxy, fake_peering};
use crate::{Reply, eventually, free_port, items};

impl ConsulOptions {
    /// One server that can be restarted, and can have peers. Real peering takes TLS, and its stand-in has none.
    pub fn for_peering() -> Self {
        if !Consul::has_peering() {
            return Self::default();
        }
        let config = json!({"connect": {"enabled": true}, "peering": {"enabled": true}});
        Self { config, ..Self::default() }.with_tls(ConsulTls::On)
    }
}

impl Consul {
    /// Datacenters that have joined each other. With ACLs, the first is the primary, and the others replicate its tokens.
    /// Only the first has more than one server.
    pub fn start_datacenters<const N: usize>(names: [&str; N], options: &ConsulOptions) -> [Self; N] {
        let ports = names.map(|_| free_port());
        let mut all = Vec::<Self>::new();
        for (name, port) in names.into_iter().zip(ports) {
            let others: Vec<_> =
                ports.iter().filter(|other| **other != port).map(|at| format!("127.0.0.1:{at}")).collect();
            let config = json!({
                "datacenter": name,
                "primary_datacenter": if options.acl { names[0] } else { name },
                "ports": {"serf_wan": port},
                "retry_join_wan": others,
                "retry_interval_wan": "1s",
            });
            let options = ConsulOptions { config: options.config.clone().with(&config), ..options.clone() };
            all.push(match all.first() {
                None => Self::start(options),
                Some(primary) => Self::start_beside(primary, ConsulOptions { servers: 1, ..options }),
            });
        }
        let has_joined = |one: &Self| items(&one.api.get("/v1/catalog/datacenters")).len() == N;
        eventually("the datacenters are joined", || all.iter().all(has_joined));
        all.try_into().ok().expect("one for each name")
    }

    pub fn has_peering() -> bool {
        Self::is_at_least(1, 14)
    }

    /// Makes `partner` export all its services to us, as the peer `name`. Both need `ConsulOptions::for_peering`.
    /// Where Consul has no peering, clients have to go through the stand-in that this returns.
    pub fn peer_with(&self, partner: &Self, name: &str) -> Option<HttpProxy> {
        if !Self::has_peering() {
            return Some(fake_peering(self, partner, name));
        }
        // Tokens can be made only once the mesh's CA is up.
        let mut token = None;
        eventually("a peering token is made", || {
            let reply = partner.api.send("POST", "/v1/peering/token", Some(&json!({"PeerName": "home"})));
            token = reply.ok().filter(Reply::is_success);
            token.is_some()
        });
        let token = token.expect("a token").json();
        self.api.post("/v1/peering/establish", &json!({"PeerName": name, "PeeringToken": token["PeeringToken"]}));
        let all = json!([{"Name": "*", "Consumers": [{"Peer": "home"}]}]);
        partner.api.put("/v1/config", &json!({"Kind": "exported-services", "Name": "default", "Services": all}));
        eventually("the peering is active", || self.api.get(&format!("/v1/peering/{name}"))["State"] == "ACTIVE");
        None
    }
}
