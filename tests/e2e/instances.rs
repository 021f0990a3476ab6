//! Random instances, as people register them, are found in `CoreDNS` just where Consul's own DNS has them.
//!
//! The differences that `docs/endpoints.md` lists are applied in `Instance::in_consul`. Before 1.22, none has `Ports`.

use std::collections::BTreeSet;

use fastrand::Rng;
use lab::manifest::{self, Manifest};
use lab::{
    Consul, ConsulOptions, CoreDns, Http, SYNC_POLICY, eventually, eventually_eq, lookup, lookup_srv_records,
    lookup_v6, text,
};
use serde_json::{Value, json};

use crate::endpoints::{BOTH, ON, importer, with_db};
use crate::scene::{FAST_PASSES, Scene};

const SERVICES: usize = 12;
const INSTANCES: usize = 4;

/// Addresses, each with a port.
type Found = BTreeSet<(String, u16)>;

struct Instance {
    service: String,
    /// It is also the instance's only tag, by which Consul's DNS is asked about it alone.
    id: String,
    node: Value,
    fields: Value,
    is_through_agent: bool,
}

fn addresses(dns_port: u16, name: &str) -> Vec<String> {
    [lookup(dns_port, name), lookup_v6(dns_port, name)].into_iter().flatten().flatten().collect()
}

impl Instance {
    /// Adds its host name, if it has one, to `hosts`.
    fn draw(number: usize, dice: &mut Rng, hosts: &mut String) -> Self {
        let (id, host) = (format!("i{number}"), format!("host-{number}.example.com"));
        let [node_v4, node_v6] = [format!("198.18.1.{number}"), format!("2001:db8:1::{number}")];
        let [own_v4, own_v6] = [format!("198.18.2.{number}"), format!("2001:db8:2::{number}")];
        let mut node = json!({"Node": format!("vm-{number}"), "Address": node_v4});
        if dice.bool() {
            node["TaggedAddresses"] = json!({"lan_ipv4": node_v4, "lan_ipv6": node_v6});
        }
        let port = dice.u16(8000..8003);
        let mut fields =
            json!({"ID": id, "Tags": [id], "Port": port, "Weights": {"Passing": 3, "Warning": dice.u8(..2)}});
        let kind = dice.u8(..8);
        match kind {
            0 => {}
            1 => fields["Address"] = json!(node_v4),
            2 => node = json!({"Node": node["Node"], "Address": host}),
            3 => fields["Address"] = json!(own_v4),
            4 => fields["Address"] = json!(own_v6),
            5 => {
                let at = |address| json!({"Address": address, "Port": port});
                fields["Address"] = json!(own_v4);
                fields["TaggedAddresses"] = json!({"lan_ipv4": at(&own_v4), "lan_ipv6": at(&own_v6)});
            }
            _ => fields["Address"] = json!(host),
        }
        for address in [Some(own_v4), dice.bool().then_some(own_v6)].into_iter().flatten() {
            *hosts += &[&address, " ", &host, "\n"].concat();
        }
        if dice.bool() && Consul::is_at_least(1, 22) {
            let ports = json!([{"Name": "http", "Port": port, "Default": true}, {"Name": "metrics", "Port": dice.u16(9000..9003)}]);
            fields = fields.with(&json!({"Port": 0, "Ports": ports}));
        }
        // The agent's own address is on loopback, so its instances need theirs.
        let is_through_agent = dice.bool() && kind >= 3;
        Self { service: format!("app-{}", (number - 1) / INSTANCES), id, node, fields, is_through_agent }
    }

    fn register(&self, status: &str, consul: &Consul, agent: &Http) {
        if self.is_through_agent {
            let check = json!({"Name": self.service, "Check": {"TTL": "1h", "Status": status}});
            agent.put("/v1/agent/service/register", &self.fields.clone().with(&check));
            agent.put(&format!("/v1/agent/check/update/service:{}", self.id), &json!({"Status": status}));
        } else {
            let service = self.fields.clone().with(&json!({"Service": self.service}));
            let check = json!({"CheckID": self.id, "Name": "alive", "ServiceID": self.id, "Status": status});
            consul
                .api
                .put("/v1/catalog/register", &self.node.clone().with(&json!({"Service": service, "Check": check})));
        }
        eventually("the catalog has its status", || {
            let entries = consul.health(&self.service);
            let checks = entries.iter().flat_map(|entry| lab::items(&entry["Checks"]));
            checks.into_iter().any(|check| check["ServiceID"] == *self.id && check["Status"] == status)
        });
    }

    /// `port` is empty for the default one.
    fn in_consul(&self, port: &str, consul: &Consul, resolver: &CoreDns) -> Found {
        let name = format!("{}.{}.service.consul.", self.id, self.service);
        let with_port = name.replace(".consul.", &format!(".{port}.port.consul."));
        let records = lookup_srv_records(consul.ports.dns, if port.is_empty() { &name } else { &with_port });
        // An instance with weight 0 gets no calls.
        let Some((target, number, 1..)) = records.expect("an answer").pop() else { return Found::new() };
        // Each host name counts, and not only one where no instance has an IP address.
        let mut found = if target.ends_with(".consul.") { addresses(consul.ports.dns, &name) } else { Vec::new() };
        if found.is_empty() {
            let host = self.fields.get("Address").unwrap_or(&self.node["Address"]);
            found = addresses(resolver.port, &format!("{}.", text(host)));
        }
        found.into_iter().map(|address| (address, number)).collect()
    }
}

/// Each target is looked up in turn, as a client would.
fn in_cluster(dns: &CoreDns, name: &str) -> Found {
    let records = lookup_srv_records(dns.port, name).unwrap_or_default().into_iter();
    records.flat_map(|(target, port, _)| addresses(dns.port, &target).into_iter().map(move |one| (one, port))).collect()
}

fn agrees_with_consuls_dns(seed: u64, only_passing: bool) {
    let config = json!({"dns_config": {"only_passing": only_passing}});
    let scene = Scene::with(ConsulOptions { config, ..ConsulOptions::in_memory() });
    let (consul, resolver) = (&scene.consul, CoreDns::serving_hosts());
    let (_agent, agent) = consul.add_client("agent");
    let (mut dice, mut hosts) = (Rng::with_seed(seed), String::new());
    let instances: Vec<_> =
        (1..=SERVICES * INSTANCES).map(|number| Instance::draw(number, &mut dice, &mut hosts)).collect();
    resolver.set_hosts(&hosts);
    eventually("the names resolve", || !addresses(resolver.port, "host-1.example.com.").is_empty());
    for some in instances.chunks(INSTANCES) {
        let declared =
            manifest::declared_import(&scene.namespace, &format!("use-{}", some[0].service), &some[0].service);
        scene.kubernetes.create(&declared.spec(&json!({"clusterIP": "None", "ports": [{"name": "http", "port": 80}]})));
    }
    let resolv_conf = format!("-resolv-conf={}", resolver.resolv_conf("cluster.local"));
    let into = format!("-import-into-namespace={}", scene.namespace);
    let _daemon = importer(&scene).flags(&[ON, FAST_PASSES, &resolv_conf, &into]).start_ready();
    let dns = CoreDns::of_cluster(scene.kubernetes);

    for _round in 0..2 {
        for instance in &instances {
            instance.register(dice.choice(["passing", "passing", "warning", "critical"]).unwrap(), consul, &agent);
        }
        let mut total = 0;
        for some in instances.chunks(INSTANCES) {
            let (service, namespace) = (&some[0].service, &scene.namespace);
            let names = [("_default._tcp.", ""), ("_http._tcp.use-", ""), ("_metrics._tcp.", "metrics")];
            for (prefix, port) in names {
                let have_it = some.iter().filter(|one| port.is_empty() || one.fields["Ports"].is_array());
                let expected: Found = have_it.flat_map(|one| one.in_consul(port, consul, &resolver)).collect();
                total += expected.len();
                let name = format!("{prefix}{service}.{namespace}.svc.cluster.local.");
                eventually_eq(&name, || in_cluster(&dns, &name), expected);
            }
        }
        assert!(total > SERVICES * INSTANCES / 2, "Consul's DNS gave only {total} answers");
    }
}

#[test]
fn imports_lead_where_consuls_dns_does() {
    agrees_with_consuls_dns(1, false);
}

#[test]
fn imports_lead_where_consuls_dns_does_under_only_passing() {
    agrees_with_consuls_dns(2, true);
}

#[test]
fn only_passing_counts_once_the_token_may_read_it() {
    let config = json!({"dns_config": {"only_passing": true}});
    let scene = with_db(Scene::with(ConsulOptions { config, ..ConsulOptions::in_memory().with_acl() }));
    scene.consul.set_health("vm-1", "vm-1", "warning");
    let token = scene.consul.token(SYNC_POLICY);
    let daemon = importer(&scene).token(&token.secret).flags(&[ON, FAST_PASSES]).start_ready();
    scene.expect_endpoints("db", &BOTH);
    daemon.wait_for_log("only_passing can't be read");
    scene.consul.set_rules(&token, &format!(r#"{SYNC_POLICY} agent_prefix "" {{ policy = "read" }}"#));
    scene.expect_endpoints("db", &["!198.18.0.1:8001", BOTH[1]]);
}

#[test]
fn the_slice_of_a_removed_selector_is_an_event_whose_command_ends_it() {
    let scene = Scene::new();
    scene.consul.register_at("vm-1", "postgres", "198.18.0.1", 5432, &[]);
    let _controller = scene.kubernetes.start_controllers(&["endpointslice"]);
    let node = scene.add_node("a", &[]);
    let pod = manifest::pod(&scene.namespace, "db-0", "198.18.0.9").label("app", "db");
    scene.kubernetes.create(&pod.spec(&json!({"nodeName": node})));
    scene.kubernetes.create(&scene.service("db").spec(&json!({"selector": {"app": "db"}})));
    scene.expect_endpoints("db", &["198.18.0.9:8080"]);
    let leftover = text(&scene.kubernetes.slices_of(&scene.namespace, "db")[0]["metadata"]["name"]).to_owned();
    let product = importer(&scene).flag(format!("-import-into-namespace={}", scene.namespace));
    let daemon = product.start_ready();

    scene.patch("Service", "db", &json!({"spec": {"selector": null}}).annotate("catalog-sync/import", "postgres"));
    let command = format!("kubectl -n {} delete endpointslice {leftover}", scene.namespace);
    eventually("an Event has the command", || {
        scene.kubernetes.list("Event", &scene.namespace).iter().any(|event| text(&event["note"]).contains(&command))
    });
    let plan = product.run(&["plan", &format!("{}/db", scene.namespace)]);
    assert!(plan.stdout.contains(&command), "{plan:?}");
    scene.delete("EndpointSlice", &leftover);
    scene.expect_endpoints("db", &["198.18.0.1:5432"]);
    eventually("the problem ends", || !daemon.problems("invalid").concat().contains(&leftover));
}
