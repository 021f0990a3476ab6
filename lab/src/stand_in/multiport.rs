//! The `Ports` field of Consul 1.22. The older Consul underneath keeps the ports in a meta key.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::http_proxy::Request;
use crate::manifest::Manifest;
use crate::{Http, Reply, items, items_mut, text};

const STORAGE_KEY: &str = "stand-in-ports";

/// Returns the reply, if Consul 1.22 would refuse the request.
pub(super) fn before(request: &mut Request, upstream: &Http) -> Option<Reply> {
    if request.path == "/v1/txn" {
        for operation in items_mut(&mut request.body) {
            if let Some(Value::Object(service)) = operation.pointer_mut("/Service/Service") {
                service.remove("Ports");
            }
        }
    } else if request.path == "/v1/catalog/register"
        && let Err(reason) = store_ports(&mut request.body, upstream)
    {
        return Some(Reply::new(500, reason));
    }
    None
}

pub(super) fn after(request: &Request, body: &mut Value) {
    if request.path.starts_with("/v1/catalog/node-services/") {
        items_mut(&mut body["Services"]).iter_mut().for_each(load_ports);
    } else if request.path.starts_with("/v1/health/service/") {
        for service in items_mut(body).iter_mut().map(|entry| &mut entry["Service"]) {
            load_ports(service);
            if let Some(default) = items(&service["Ports"]).iter().find(|port| port["Default"] == true) {
                service["Port"] = default["Port"].clone();
            }
        }
    }
}

fn store_ports(registration: &mut Value, upstream: &Http) -> Result<(), &'static str> {
    let service = &registration["Service"];
    let mut ports = service["Ports"].clone();
    if items(&ports).is_empty() {
        return Ok(());
    }
    validate(service)?;
    let node = upstream.get(&format!("/v1/catalog/node-services/{}", text(&registration["Node"])));
    let stored = items(&node["Services"]).iter().find(|stored| stored["ID"] == service["ID"]);
    // Consul's comparison ignores the order and the default, so such a change is lost.
    if let Some(old) = stored.and_then(stored_ports).filter(|old| pairs(old) == pairs(&ports)) {
        ports = old;
    }
    let change = json!({"Service": {"Ports": null, "Meta": {STORAGE_KEY: ports.to_string()}}});
    *registration = registration.take().with(&change);
    Ok(())
}

fn validate(service: &Value) -> Result<(), &'static str> {
    let ports = items(&service["Ports"]);
    let names: BTreeSet<_> = ports.iter().map(|port| text(&port["Name"]).trim()).collect();
    let is_set = |port: &Value| port["Port"].as_u64().is_some_and(|number| number > 0);
    if is_set(service) {
        Err("Port and Ports can't both be set")
    } else if names.len() != ports.len() || names.contains("") {
        Err("port names must be unique and not blank")
    } else if !ports.iter().all(is_set) {
        Err("ports must be above 0")
    } else if ports.iter().filter(|port| port["Default"] == true).count() != 1 {
        Err("exactly one port must be the default")
    } else {
        Ok(())
    }
}

fn load_ports(service: &mut Value) {
    if let Some(ports) = stored_ports(service) {
        *service = service.take().with(&json!({"Ports": ports, "Meta": {STORAGE_KEY: null}}));
    }
}

fn stored_ports(service: &Value) -> Option<Value> {
    serde_json::from_str(service["Meta"][STORAGE_KEY].as_str()?).ok()
}

fn pairs(ports: &Value) -> BTreeSet<(&str, Option<u64>)> {
    items(ports).iter().map(|port| (text(&port["Name"]), port["Port"].as_u64())).collect()
}
