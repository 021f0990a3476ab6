//! The Ingress in front of a Service.

use super::{
    host, pods,
    search::{Search, Target},
};
use crate::{status::Diagnosis, to_consul::translate::Ports};

/// `None` if there is none.
pub fn targets<'a>(search: &mut Search<'a, '_>) -> Option<Vec<Target<'a>>> {
    let (address, port) = last_route(search)?;
    let pods = pods::targets(search);
    let target = |(first, ready): (&Target<'a>, bool)| Target {
        key: address,
        address,
        ports: Ports::only(port),
        pod: first.pod,
        route: None,
        ready: Some(ready),
    };
    Some(pods.first().zip(search.findings.any_ready(&pods)).map(target).into_iter().collect())
}

/// The address and the port of the last rule that leads to the Service, as in consul-k8s.
fn last_route<'a>(search: &mut Search<'a, '_>) -> Option<(&'a str, i64)> {
    let (by_balancer, mut last, mut obstacle) = (search.rules.ingress_balancer, None, None);
    for (key, ingress) in search.view.ingresses_of(search.key) {
        match &ingress.routes {
            Err(why) => search.findings.unknown(&format!("Ingress {}", key.name), why),
            Ok(_) if by_balancer && ingress.balancer.is_none() => {
                let cause =
                    format!("Ingress {} has no balancer address yet, and is passed over until it has one", key.name);
                search.findings.invalid(Diagnosis::new(cause));
            }
            Ok(routes) => {
                let routes = routes.iter().filter(|route| {
                    route.service == search.key.name && search.only_port.is_none_or(|port| route.leads_to(port))
                });
                for route in routes {
                    if let Some(host) = &route.host
                        && !by_balancer
                        && let Some(why) = host::unusable(host, format_args!("Ingress {}", key.name), search.rules)
                    {
                        obstacle = Some(why);
                        continue;
                    }
                    let address = if by_balancer { &ingress.balancer } else { &route.host };
                    last = address.as_deref().map(|address| (address, if route.tls { 443 } else { 80 }));
                }
            }
        }
    }
    if let (None, Some(why)) = (last, obstacle) {
        search.findings.invalid(why);
    }
    last
}
