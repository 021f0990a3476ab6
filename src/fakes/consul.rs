//! The servers of the in-memory Consul: their routes, their ACLs and their faults.

use std::{
    collections::{BTreeMap, HashMap},
    future::{pending, ready},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use http::StatusCode;
use k8s_openapi::jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tonic::transport::Channel;

use super::{
    consul_acl::{FakeAcl, Reader},
    consul_catalog::FakeCatalog,
    consul_sites::{FakeSite, SiteFault},
    latency::Latency,
};
use crate::{
    dns::{HostRecords, Records},
    fixtures::{merged, text},
    servers::{Endpoint, Error, Http, Reply, Request, Token, Transport},
    status::Diagnosis,
};

/// So that a test can get between two transactions.
const WRITE_TIME: Duration = Duration::from_millis(2);
const HOST_TTL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Down,
    Frozen,
    NoLeader,
}

pub struct Transaction {
    pub ops: Vec<Value>,
    /// The address that it was sent to.
    pub server: IpAddr,
    pub at: Instant,
    pub before: FakeCatalog,
    pub after: FakeCatalog,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fault or a trait of its own")]
pub struct State {
    pub catalog: FakeCatalog,
    /// Those that came over the wire, and were applied.
    pub transactions: Vec<Transaction>,
    /// Each request's server and path.
    pub requests: Vec<(IpAddr, String)>,
    pub faults: HashMap<IpAddr, Fault>,
    pub latency: Latency,
    pub max_ops: Option<usize>,
    /// An operation whose JSON holds one of these is denied.
    pub denied: Vec<String>,
    pub acl: FakeAcl,
    /// Another datacenter that the servers know. It has the same catalog.
    pub remote: Option<&'static str>,
    /// Those with catalogs of their own, each as `catalog-sync/import-datacenter` names it.
    pub sites: BTreeMap<String, FakeSite>,
    /// The name and the version of each agent.
    pub agents: Vec<(&'static str, &'static str)>,
    /// The answer to everything under `/v1/internal`.
    pub internal_status: Option<u16>,
    /// The answer to everything under `/v1/health/service`.
    pub health_status: Option<u16>,
    /// Each transaction takes this much longer.
    pub write_delay: Duration,
    /// The next so many calls of `/v1/catalog/register` get a 500.
    pub failing_registrations: usize,
    /// The next transaction is applied, but not answered.
    pub loses_next_reply: bool,
    /// As behind a proxy that drops them.
    pub ignores_indexes: bool,
    /// Every query ends at once with the old data, as a restore has it, and that reply is slow to arrive.
    pub abandons_queries: bool,
    pub speaks_http2: bool,
    /// What `/v1/agent/self` says. `None` denies it.
    pub only_passing: Option<bool>,
    /// The resolver's answer for each host name, which holds for `HOST_TTL`. With `None` it times out.
    pub hosts: HashMap<String, Option<Vec<IpAddr>>>,
    /// When the servers sent their first reply since they were last started.
    started: Option<Instant>,
    /// Those that were opened for held queries.
    pub http2_connections: usize,
    pub translates_addresses: bool,
    /// With this set, only the tokens of logins count, each for so long.
    pub token_lifetime: Option<Duration>,
    /// How long each of them takes to become known.
    pub replication_time: Duration,
    /// When each of them was made.
    pub tokens: BTreeMap<String, Instant>,
}

#[derive(Clone, Default)]
pub struct FakeConsul {
    state: Arc<Mutex<State>>,
    changed: watch::Sender<()>,
}

type Response = (u16, Value);

impl FakeConsul {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn requests_to(&self, path: &str) -> usize {
        self.state().requests.iter().filter(|(_, seen)| seen == path).count()
    }

    /// Writes as somebody else would.
    pub fn write(&self, ops: &[Value]) {
        let catalog = &mut self.state().catalog;
        catalog.index += 1;
        for op in ops {
            catalog.apply(op).unwrap();
        }
        self.changed.send_replace(());
    }

    /// Makes the site too, unless it exists.
    pub fn change_site(&self, site: &str, change: impl FnOnce(&mut FakeSite)) {
        change(self.state().sites.entry(site.into()).or_default());
        self.write(&[]);
    }

    /// Ends the sessions that are not renewed, as the leader's timers do. Never ends.
    pub async fn expire_sessions(self) {
        loop {
            sleep(Duration::from_millis(100)).await;
            let overdue = self.state().catalog.keys.overdue();
            for id in overdue {
                let catalog = &mut self.state().catalog;
                catalog.index += 1;
                catalog.keys.end_session(&id, catalog.index);
                self.changed.send_replace(());
            }
        }
    }

    /// Open queries stay open, on an index that is now in the future.
    pub fn restore(&self, snapshot: FakeCatalog) {
        self.state().catalog = snapshot;
    }

    /// Open queries end, and the index has moved on before anybody reads again.
    pub async fn restore_and_move_on(&self, mut snapshot: FakeCatalog) {
        self.state().abandons_queries = true;
        self.changed.send_replace(());
        sleep(WRITE_TIME / 2).await;
        let state = &mut *self.state();
        snapshot.index = state.catalog.index + 1;
        (state.catalog, state.abandons_queries) = (snapshot, false);
    }

    /// Open queries end, and so do their connections. `meanwhile` happens before anybody reads again.
    pub async fn restart(&self, meanwhile: impl FnOnce(&Self)) {
        self.state().abandons_queries = true;
        self.changed.send_replace(());
        sleep(WRITE_TIME / 2).await;
        self.state().abandons_queries = false;
        meanwhile(self);
        self.state().started = None;
    }

    /// Makes the node too, unless it exists. The ID is the name, unless `fields` say otherwise.
    pub fn register(&self, node: &str, name: &str, fields: Value) {
        if self.state().catalog.node_services(node)["Node"].is_null() {
            self.write(&[json!({"Node": {"Verb": "set", "Node": {"Node": node}}})]);
        }
        let service = merged(json!({"ID": name, "Service": name, "Address": "192.0.2.99", "Port": 1}), fields);
        self.write(&[json!({"Service": {"Verb": "set", "Node": node, "Service": service}})]);
    }

    /// For the node itself with the ID "".
    pub fn set_health(&self, node: &str, id: &str, status: &str) {
        let check = json!({"Node": node, "CheckID": format!("of-{id}"), "ServiceID": id, "Status": status});
        self.write(&[json!({"Check": {"Verb": "set", "Check": check}})]);
    }

    /// As `drain` and `undrain` do.
    pub fn set_drain_mark(&self, node: &str, tag: &str, is_set: bool) {
        let mut record = self.state().catalog.node_services(node)["Node"].clone();
        let (meta, key) = (record["Meta"].as_object_mut().unwrap(), format!("catalog-sync-drain-{tag}"));
        meta.remove(&key);
        meta.extend(is_set.then(|| (key, json!("2026-01-01T00:00:00Z"))));
        self.write(&[json!({"Node": {"Verb": "set", "Node": record}})]);
    }

    pub fn deregister(&self, node: &str, id: &str) {
        self.write(&[json!({"Service": {"Verb": "delete", "Node": node, "Service": {"ID": id}}})]);
    }

    fn delay(&self) -> impl Future<Output = ()> + use<> {
        self.state().latency.next()
    }

    async fn serve(self, server: IpAddr, request: Request) -> Result<Reply, Error> {
        let (path, query) = request.path_and_query.split_once('?').unwrap_or((&request.path_and_query, ""));
        let query: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        self.state().requests.push((server, path.to_owned()));
        self.delay().await;
        if let Some((index, wait)) = query.get("index").zip(query.get("wait")).filter(|_| !self.state().ignores_indexes)
        {
            let wait = Duration::from_millis(wait.trim_end_matches("ms").parse().unwrap());
            let moved = |(): &()| {
                let state = self.state();
                state.abandons_queries || state.catalog.index + 1 > index.parse().unwrap()
            };
            timeout(wait, self.changed.subscribe().wait_for(moved)).await.ok();
        } else if path == "/v1/txn" {
            let delay = self.state().write_delay;
            sleep(WRITE_TIME + delay).await;
        }
        let datacenter = query.get("dc").filter(|name| *name != "dc1");
        let site_fault = || self.state().sites.get(&**datacenter?)?.fault;
        while site_fault() == Some(SiteFault::Frozen) {
            self.changed.subscribe().changed().await.ok();
        }
        let peer = query.get("peer").map(|name| format!("peer:{name}"));
        let site = self.state().sites.get(peer.as_deref().or(datacenter.map(|name| &**name)).unwrap_or("")).cloned();
        let fault = self.state().faults.get(&server).copied();
        let mut reader = self.state().acl.reader(request.token.as_ref().map(Token::expose), datacenter.is_some());
        let (status, body) = match fault {
            Some(Fault::Down) => return Err(Error::Connect("connection refused".into())),
            Some(Fault::Frozen) => pending().await,
            Some(Fault::NoLeader) => (500, json!("No cluster leader")),
            None if site_fault() == Some(SiteFault::Down) => (500, json!("No path to datacenter")),
            None if let Some(site) = site => self.state().route_to(&site, server, path, &request, &mut reader),
            None if datacenter.is_some_and(|name| Some(&**name) != self.state().remote) => {
                (500, json!("No path to datacenter"))
            }
            None => self.state().route(server, path, &request, &mut reader),
        };
        let reply = self.state().reply(status, &body, &reader);
        self.changed.send_if_modified(|()| request.method == http::Method::PUT);
        self.delay().await;
        if self.state().abandons_queries {
            sleep(WRITE_TIME).await;
        }
        if path == "/v1/txn" && std::mem::take(&mut self.state().loses_next_reply) {
            return Err(Error::Lost("connection reset".into()));
        }
        Ok(reply)
    }
}

impl State {
    fn reply(&mut self, status: u16, body: &Value, reader: &Reader) -> Reply {
        Reply {
            status: StatusCode::from_u16(status).unwrap(),
            index: Some(if self.ignores_indexes { 0 } else { self.catalog.index + 1 }),
            filtered: reader.is_told_of_filtering(),
            translates_addresses: self.translates_addresses,
            token: None,
            is_http2: self.speaks_http2,
            connected: *self.started.get_or_insert_with(Instant::now),
            body: body.to_string().into(),
        }
    }

    /// Without such a site, `peer` is ignored, as by servers that are too old for it.
    fn route_to(
        &mut self,
        site: &FakeSite,
        server: IpAddr,
        path: &str,
        request: &Request,
        reader: &mut Reader,
    ) -> Response {
        match path.trim_start_matches("/v1/").split('/').collect::<Vec<_>>()[..] {
            ["health", "service", name] if site.fault == Some(SiteFault::Hidden) && !site.health(name).is_empty() => {
                reader.miss_something();
                (200, json!([]))
            }
            ["health", "service", name] => (200, site.health(name).into()),
            ["health", "state", "critical"] => (200, site.critical_checks()),
            ["health", "state", _] => (200, json!([])),
            _ => self.route(server, path, request, reader),
        }
    }

    fn route(&mut self, server: IpAddr, path: &str, request: &Request, reader: &mut Reader) -> Response {
        let body = serde_json::from_slice(&request.body).unwrap_or(Value::Null);
        let token = request.token.as_ref().map_or("", |token| token.expose());
        let is_valid = |lifetime| {
            self.tokens.get(token).is_some_and(|made| (self.replication_time..lifetime).contains(&made.elapsed()))
        };
        let parts: Vec<_> = path.trim_start_matches("/v1/").split('/').collect();
        let answer = match parts[..] {
            ["status", "leader"] => json!("192.0.2.1:8300"),
            ["acl", "login"] => {
                let secret = format!("secret-{}", self.requests.len());
                self.tokens.insert(secret.clone(), Instant::now());
                json!({"SecretID": secret})
            }
            _ if !self.token_lifetime.is_none_or(is_valid) => return (403, json!("ACL not found")),
            ["acl", "logout"] => json!(self.tokens.remove(token).is_some()),
            ["acl", "token", "self"] => {
                let (made, lifetime) = (Timestamp::UNIX_EPOCH, self.token_lifetime.unwrap_or_default());
                let times = json!({"SecretID": token, "CreateTime": made, "ExpirationTime": made + lifetime});
                return self
                    .acl
                    .identity(token)
                    .map_or((500, json!("No path to datacenter")), |own| (200, merged(own, times)));
            }
            ["internal", ..] if let Some(status) = self.internal_status => return (status, json!("blocked")),
            ["internal", "acl", "authorize"] => {
                let allow = |right: &Value| json!({"Allow": reader.allows(right)});
                body.as_array().unwrap().iter().map(allow).collect()
            }
            ["internal", "ui", "services"] => {
                let visible = self.catalog.services().filter(|(node, one)| reader.sees(node, text(&one["Service"])));
                visible
                    .map(|(node, one)| json!({"Name": one["Service"], "Nodes": [node], "InstanceCount": 1}))
                    .collect()
            }
            ["agent", "self"] => match self.only_passing {
                Some(is_set) => json!({"DebugConfig": {"DNSOnlyPassing": is_set}}),
                None => return (403, json!("Permission denied")),
            },
            ["agent", "version"] => json!({"HumanVersion": "1.22.0"}),
            ["agent", "members"] => {
                let member = |(name, build): &(_, _)| json!({"Name": name, "Status": 1, "Tags": {"build": build}});
                self.agents.iter().map(member).collect()
            }
            ["catalog", "datacenters"] => ["dc1"].into_iter().chain(self.remote).collect(),
            ["catalog", "service", "consul"] if reader.sees("server", "consul") => {
                json!([{"ServiceMeta": {"version": "1.22.0"}}])
            }
            ["catalog", "service", "consul"] => json!([]),
            ["catalog", "nodes"] => self
                .catalog
                .nodes()
                .into_iter()
                .filter(|node| reader.sees_one("node", text(&node["Node"])))
                .cloned()
                .collect(),
            ["catalog", "node-services", node] => self.catalog.node_services(node),
            ["health", "node", node] => self.catalog.node_checks(node),
            ["health", "state", status] => json!(self.catalog.checks_in_state(status)),
            ["health", "service", ..] if let Some(status) = self.health_status => return (status, json!("injected")),
            ["health", "service", name] => {
                let is_visible =
                    |entry: &Value| reader.sees(text(&entry["Node"]["Node"]), text(&entry["Service"]["Service"]));
                self.catalog.health(name).into_iter().filter(is_visible).collect()
            }
            ["catalog", "services"] => self.list(reader),
            ["catalog", "register"] if self.failing_registrations > 0 => {
                self.failing_registrations -= 1;
                return (500, json!("leadership lost while committing log"));
            }
            ["catalog", "register"] => {
                let mut after = self.catalog.clone();
                match after.register(&body) {
                    Ok(ops) if ops.iter().any(|op| self.denies(op)) => return (403, json!("Permission denied")),
                    Ok(ops) => self.commit(server, ops, after),
                    Err(why) => return (500, json!(why)),
                }
                json!(true)
            }
            ["kv", ..] => {
                let mut entries = self.catalog.keys.starting_with(path.trim_start_matches("/v1/kv/"));
                entries.retain(|entry| reader.sees_one("key", text(&entry["Key"])));
                return (if entries.is_empty() { 404 } else { 200 }, json!(entries));
            }
            ["session", ref rest @ ..] => return self.session(rest, &body),
            ["peering", name] => {
                return self.sites.get(&format!("peer:{name}")).map_or((404, Value::Null), FakeSite::peering);
            }
            ["namespace", _] => json!({}),
            ["txn"] => return self.transact(server, body.as_array().unwrap()),
            _ => panic!("the fake has no route {path}"),
        };
        (200, answer)
    }

    fn session(&mut self, parts: &[&str], body: &Value) -> Response {
        let answer = match *parts {
            ["create"] => {
                self.catalog.index += 1;
                let ttl = Duration::from_millis(text(&body["TTL"]).trim_end_matches("ms").parse().unwrap());
                // Neither alone is unique: requests wait side by side, and a restore takes the index back.
                let id = format!("session-{}-{}", self.requests.len(), self.catalog.index);
                self.catalog.keys.sessions.insert(id.clone(), (ttl, Instant::now()));
                json!({"ID": id})
            }
            ["renew", id] => match self.catalog.keys.sessions.get_mut(id) {
                Some((_, renewed)) => {
                    *renewed = Instant::now();
                    json!([{"ID": id}])
                }
                None => return (404, Value::Null),
            },
            ["destroy", id] => {
                self.catalog.index += 1;
                self.catalog.keys.end_session(id, self.catalog.index);
                json!(true)
            }
            _ => panic!("the fake has no route session/{parts:?}"),
        };
        (200, answer)
    }

    /// Names and tags come from the instances that ACLs leave.
    fn list(&self, reader: &mut Reader) -> Value {
        let mut list = BTreeMap::<String, Vec<Value>>::new();
        for (node, instance) in self.catalog.services() {
            if reader.sees(node, text(&instance["Service"])) {
                let tags = instance["Tags"].as_array().cloned().unwrap_or_default();
                list.entry(text(&instance["Service"]).into()).or_default().extend(tags);
            }
        }
        json!(list)
    }

    fn denies(&self, op: &Value) -> bool {
        let is_of_service = op["Service"].is_object() || op["Check"].is_object();
        self.acl.may_not_write.contains(&"service") && is_of_service
            || self.denied.iter().any(|word| op.to_string().contains(word))
    }

    fn commit(&mut self, server: IpAddr, ops: Vec<Value>, after: FakeCatalog) {
        let before = std::mem::replace(&mut self.catalog, after.clone());
        self.transactions.push(Transaction { ops, server, at: Instant::now(), before, after });
    }

    fn transact(&mut self, server: IpAddr, ops: &[Value]) -> Response {
        if self.max_ops.is_some_and(|most| ops.len() > most) {
            return (413, Value::Null);
        }
        let (mut after, mut results, mut errors) = (self.catalog.clone(), Vec::new(), Vec::new());
        after.index += 1;
        for (place, op) in ops.iter().enumerate() {
            match if self.denies(op) { Err("Permission denied") } else { after.apply(&without_ports(op)) } {
                Ok(result) => results.extend(result),
                Err(why) => errors.push(json!({"OpIndex": place, "What": why})),
            }
        }
        if !errors.is_empty() {
            return (409, json!({"Errors": errors}));
        }
        self.commit(server, ops.to_vec(), after);
        (200, json!({"Results": results}))
    }
}

/// A transaction takes no `Ports`, and so removes the stored ones.
fn without_ports(op: &Value) -> Value {
    let mut op = op.clone();
    if let Some(Value::Object(service)) = op.pointer_mut("/Service/Service") {
        service.remove("Ports");
    }
    op
}

impl Transport for FakeConsul {
    fn http(&self, endpoint: &Endpoint) -> Http {
        let (consul, server) = (self.clone(), endpoint.address.ip());
        Http::new(tower::service_fn(move |request| consul.clone().serve(server, request)))
    }

    fn http2(&self, endpoint: &Endpoint) -> Http {
        self.state().http2_connections += 1;
        self.http(endpoint)
    }

    fn grpc(&self, _: &Endpoint, _: u16) -> BoxFuture<'static, Result<Channel, tonic::Status>> {
        ready(Err(tonic::Status::unimplemented(""))).boxed()
    }

    fn look_up_host<'a>(&'a self, host: &'a str) -> BoxFuture<'a, HostRecords> {
        let answer = self.state().hosts.get(host).cloned().unwrap_or(Some(Vec::new()));
        Box::pin(async move {
            sleep(if answer.is_some() { WRITE_TIME } else { HOST_TTL / 2 }).await;
            [IpAddr::is_ipv4, IpAddr::is_ipv6].map(|is_of_family| {
                let all = answer.clone().ok_or_else(|| Diagnosis::new("no answer"))?;
                Ok(Records { addresses: all.into_iter().filter(is_of_family).collect(), ttl: HOST_TTL })
            })
        })
    }

    fn uses_tls(&self) -> bool {
        false
    }
}
