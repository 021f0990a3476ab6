//! The state of the in-memory Consul, and its transactions.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::consul_keys::FakeKeys;
use crate::fixtures::text;

/// The lower-cased node, namespace and ID.
type Key = (String, String, String);
/// Its rows are shared, since each transaction keeps a copy of the catalog.
type Table = BTreeMap<Key, Arc<Value>>;

#[derive(Clone, Default)]
pub struct FakeCatalog {
    pub index: u64,
    pub keys: FakeKeys,
    nodes: Table,
    services: Table,
    checks: Table,
}

fn key(node: &Value, object: &Value, id: &str) -> Key {
    let [node, namespace, id] = [node, &object["Namespace"], &object[id]].map(|part| text(part).to_lowercase());
    (node, namespace, id)
}

fn on_node<'a>(table: &'a Table, node: &str) -> Vec<&'a Value> {
    table.iter().filter(|(key, _)| key.0.eq_ignore_ascii_case(node)).map(|(_, value)| &**value).collect()
}

/// What Consul compares of an instance.
fn compared(service: &Value) -> Value {
    let ports = service["Ports"].as_array().into_iter().flatten();
    let ports: BTreeMap<_, _> = ports.map(|port| (text(&port["Name"]), &port["Port"])).collect();
    let mut service = service.clone();
    (service["Ports"], service["ModifyIndex"]) = (json!(ports), Value::Null);
    service
}

impl FakeCatalog {
    pub fn nodes(&self) -> Vec<&Value> {
        self.nodes.values().map(Arc::as_ref).collect()
    }

    pub fn node_services(&self, node: &str) -> Value {
        json!({"Node": on_node(&self.nodes, node).first(), "Services": on_node(&self.services, node)})
    }

    pub fn node_checks(&self, node: &str) -> Value {
        json!(on_node(&self.checks, node))
    }

    /// Every instance, with its node's name under `Node` and its checks under `Checks`.
    pub fn instances(&self) -> Vec<Value> {
        let mut checks = BTreeMap::<_, Vec<_>>::new();
        for check in self.checks.values() {
            checks.entry(key(&check["Node"], check, "ServiceID")).or_default().push(Value::clone(check));
        }
        let with_checks = |(of, instance): (&Key, &Arc<Value>)| {
            let mut instance = Value::clone(instance);
            instance["Node"] = json!(of.0);
            instance["Checks"] = checks.remove(of).unwrap_or_default().into();
            instance
        };
        self.services.iter().map(with_checks).collect()
    }

    /// Each instance with its lower-cased node.
    pub fn services(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.services.iter().map(|(key, service)| (key.0.as_str(), &**service))
    }

    /// The entries of `/v1/health/service`.
    pub fn health(&self, name: &str) -> Vec<Value> {
        let entry = |(of, instance): (&Key, &Arc<Value>)| {
            let bears_on_it = |check: &&Value| check["ServiceID"] == "" || check["ServiceID"] == instance["ID"];
            let checks: Vec<_> = on_node(&self.checks, &of.0).into_iter().filter(bears_on_it).collect();
            json!({"Node": on_node(&self.nodes, &of.0)[0], "Service": instance, "Checks": checks})
        };
        self.services.iter().filter(|(_, one)| text(&one["Service"]).eq_ignore_ascii_case(name)).map(entry).collect()
    }

    pub fn checks_in_state(&self, status: &str) -> Vec<&Value> {
        self.checks.values().map(Arc::as_ref).filter(|check| check["Status"] == status).collect()
    }

    /// Applies a body of `/v1/catalog/register`, and returns the operations that it comes to.
    pub fn register(&mut self, body: &Value) -> Result<Vec<Value>, &'static str> {
        let mut service = body["Service"].clone();
        let ports = service["Ports"].as_array().cloned().unwrap_or_default();
        if !ports.is_empty() && service["Port"] != 0 {
            return Err("Cannot set both Port and Ports");
        }
        if !ports.is_empty() && ports.iter().all(|port| port["Default"] != true) {
            return Err("One of the Ports must be marked as Default");
        }
        // Consul's comparison ignores which port is the default, so a change of that alone is lost.
        let stored = self.services.get(&key(&body["Node"], &service, "ID"));
        if let Some(stored) = stored.filter(|stored| compared(stored) == compared(&service)) {
            service = Value::clone(stored);
        }
        let service = json!({"Service": {"Verb": "set", "Node": body["Node"], "Service": service}});
        let check = body["Check"].is_object().then(|| json!({"Check": {"Verb": "set", "Check": body["Check"]}}));
        let ops: Vec<_> = [service].into_iter().chain(check).collect();
        self.index += 1;
        ops.iter().try_for_each(|op| self.apply(op).map(drop))?;
        Ok(ops)
    }

    /// Applies one operation of `/v1/txn`, and returns its result if it has one.
    pub fn apply(&mut self, op: &Value) -> Result<Option<Value>, &'static str> {
        let (kind, op) = op.as_object().unwrap().iter().next().unwrap();
        if kind == "KV" {
            return self.keys.apply(op, self.index).map(|()| None);
        }
        let (verb, mut object) = (text(&op["Verb"]), op[kind].clone());
        let node = if kind == "Service" { op["Node"].clone() } else { object["Node"].clone() };
        let puts = matches!(verb, "set" | "cas");
        if puts && kind != "Node" && on_node(&self.nodes, text(&node)).is_empty() {
            return Err("Missing node registration");
        }
        let of_instance = kind == "Check" && object["ServiceID"] != "";
        if puts && of_instance && !self.services.contains_key(&key(&node, &object, "ServiceID")) {
            return Err("Missing service registration");
        }
        let (table, at) = match kind.as_str() {
            "Node" => (&mut self.nodes, key(&node, &object, "")),
            "Service" => (&mut self.services, key(&node, &object, "ID")),
            _ => (&mut self.checks, key(&node, &object, "CheckID")),
        };
        let held = table.get(&at).map(|held| &held["ModifyIndex"]);
        if verb.ends_with("cas") && held.or(puts.then_some(&json!(0))) != Some(&object["ModifyIndex"]) {
            return Err("index is stale");
        }
        if puts {
            object["ModifyIndex"] = json!(self.index);
            table.insert(at.clone(), object.into());
        }
        if !verb.starts_with("delete") {
            return Ok(Some(json!({kind: table.get(&at).ok_or("it doesn't exist")?})));
        }
        table.remove(&at);
        if kind == "Node" {
            self.services.retain(|key, _| key.0 != at.0);
            self.checks.retain(|key, _| key.0 != at.0);
        } else if kind == "Service" {
            self.checks.retain(|_, check| key(&check["Node"], check, "ServiceID") != at);
        }
        Ok(None)
    }
}
