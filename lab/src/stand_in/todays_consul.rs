//! Consul 1.22, for the tests that need its `Ports` or its ACL rules.

use serde_json::Value;

use super::http_proxy::{HttpProxy, Request};
use super::{announce_version, multiport, newer_acls};
use crate::{Consul, Http, Reply, free_port, items_mut, loopback};

const VERSION: &str = "1.22.0";

/// A proxy that makes an older Consul behave so. In front of a newer one it changes nothing.
pub fn todays_consul(consul: &Consul) -> HttpProxy {
    let (root, is_old) = (consul.api.clone(), !Consul::is_at_least(1, 22));
    let answer = move |request: Request| if is_old { imitate(request, &root) } else { request.forward(&root) };
    HttpProxy::start(loopback(free_port()), None, move |request| answer(request).into())
}

fn imitate(mut request: Request, root: &Http) -> Option<Reply> {
    newer_acls::strip_local_token(&mut request, root);
    if let Some(refusal) = multiport::before(&mut request, root) {
        return Some(refusal);
    }
    let reply = newer_acls::filter(&request, request.forward(root)?, root);
    Some(reply.edit(|body| match request.path.as_str() {
        "/v1/catalog/service/consul" => announce_version(body, VERSION),
        "/v1/agent/members" => announce_build(body),
        _ => multiport::after(&request, body),
    }))
}

/// Clients keep their true version.
fn announce_build(members: &mut Value) {
    for server in items_mut(members).iter_mut().filter(|member| member["Tags"]["role"] == "consul") {
        server["Tags"]["build"] = format!("{VERSION}:").into();
    }
}
