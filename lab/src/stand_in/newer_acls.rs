//! The ACL rules of Consul 1.22 that an older one lacks: a local token is anonymous in another datacenter, the service
//! list leaves out what is on hidden nodes, and a reply that ACLs have cut says so, unless it is for the anonymous token.

use hyper::header::HeaderValue;
use serde_json::{Map, Value};

use super::http_proxy::Request;
use crate::{Http, Reply, items};

const TOKEN: &str = "X-Consul-Token";
const FILTERED_LISTS: [&str; 3] = ["/v1/health/service/", "/v1/catalog/service/", "/v1/catalog/nodes"];

pub(super) fn strip_local_token(request: &mut Request, root: &Http) {
    let (Some(datacenter), Some(token)) = (request.parameter("dc"), request.header(TOKEN)) else { return };
    let is_local = root.with_header(TOKEN, token).try_get("/v1/acl/token/self").is_some_and(|own| own["Local"] == true);
    if is_local && root.get("/v1/catalog/datacenters")[0] != datacenter {
        request.headers.remove(TOKEN);
    }
}

/// `root` has every right.
pub(super) fn filter(request: &Request, mut reply: Reply, root: &Http) -> Reply {
    let token = request.header(TOKEN).unwrap_or_default();
    let read = |client: &Http, path: &str| {
        let datacenter = request.parameter("dc").unwrap_or_default();
        let filter = form_urlencoded::byte_serialize(request.parameter("filter").unwrap_or_default().as_bytes());
        client
            .try_get(&format!("{path}?consistent&dc={datacenter}&filter={}", filter.collect::<String>()))
            .unwrap_or_default()
    };
    let reader = root.with_header(TOKEN, token);
    let mut is_cut = false;
    if request.path == "/v1/catalog/services" {
        let mut list = Map::new();
        for name in read(root, &request.path).as_object().into_iter().flat_map(Map::keys) {
            let path = format!("/v1/catalog/service/{name}");
            let (all, visible) = (read(root, &path), read(&reader, &path));
            is_cut |= items(&visible).len() < items(&all).len();
            if !items(&visible).is_empty() {
                let tags = items(&visible).iter().flat_map(|instance| items(&instance["ServiceTags"]));
                list.insert(name.clone(), tags.cloned().collect());
            }
        }
        reply = reply.edit(|body| *body = Value::Object(list));
    } else if FILTERED_LISTS.iter().any(|path| request.path.starts_with(path)) {
        is_cut = items(&reply.json()).len() < items(&read(root, &request.path)).len();
    }
    if is_cut && !["", "anonymous"].contains(&token) {
        reply.headers.insert("x-consul-results-filtered-by-acls", HeaderValue::from_static("true"));
    }
    reply
}
