//! Cluster peering for a Consul that has none, with its trap: a dead peer's instances keep their last health.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::json;

use super::http_proxy::{HttpProxy, Request};
use crate::{Consul, Reply, free_port, loopback};

/// A proxy before `home`, in which `partner` is the peer `name`. Its instances' queries don't block.
pub(crate) fn fake_peering(home: &Consul, partner: &Consul, name: &str) -> HttpProxy {
    let (home, partner, name) = (home.api.clone(), partner.api.clone(), name.to_owned());
    let last_replies = Mutex::<HashMap<String, Reply>>::default();
    let answer = move |request: Request| {
        if request.path == format!("/v1/peering/{name}") {
            // Without a rule for peering, Consul goes by the right to read as an operator.
            let as_operator = Request { path: "/v1/operator/raft/configuration".into(), ..request };
            if !as_operator.forward(&home)?.is_success() {
                return Some(Reply::new(403, "Permission denied"));
            }
            let state = if partner.try_get("/v1/catalog/nodes").is_some() { "ACTIVE" } else { "FAILING" };
            return Some(Reply::new(200, json!({"State": state}).to_string()));
        }
        if request.parameter("peer") != Some(&name) || !request.path.starts_with("/v1/health/service/") {
            return request.forward(&home);
        }
        let (reply, mut last) = (partner.send("GET", &request.path, None), last_replies.lock());
        last.extend(reply.ok().filter(Reply::is_success).map(|reply| (request.path.clone(), reply)));
        last.get(&request.path).cloned()
    };
    HttpProxy::start(loopback(free_port()), None, move |request| answer(request).into())
}
