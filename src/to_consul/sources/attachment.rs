//! Finds every way from a Gateway's listener to a Service, by the rules of Gateway API.

use super::search::Search;
use crate::{
    kubernetes::{
        Dependency, Store, Stored, SyncState,
        gateway_api::{Gateway, GatewayStores, Labels, Listener, Parent, ParentKind, Route, RouteKind},
    },
    object_key::ObjectKey,
};

/// One host of one listener, and a route that leads from there to the Service.
pub struct Attachment<'a> {
    pub route: &'a ObjectKey,
    pub gateway: (&'a ObjectKey, &'a Gateway),
    /// The Gateway or the `ListenerSet` that has the listener.
    pub parent: &'a Parent,
    pub listener: &'a Listener,
    /// It may be a wildcard. `None` is any host.
    pub host: Option<&'a str>,
}

/// Why the ways to a Service can't all be told.
pub enum Doubt {
    /// A first list is on its way.
    Listing,
    /// A watch has never worked, which it reports itself.
    Unreadable,
    /// What is wrong, and why.
    Object(String, String),
}

/// A stale store is usable. One that never listed is not.
fn listed(state: &SyncState) -> Result<(), Doubt> {
    match state {
        SyncState::Synced | SyncState::Stale(_) => Ok(()),
        SyncState::Listing => Err(Doubt::Listing),
        SyncState::Failed(_) => Err(Doubt::Unreadable),
    }
}

/// For one kind, in the order of its routes, and within a route of listeners and hosts.
pub fn attachments<'a>(kind: RouteKind, search: &mut Search<'a, '_>) -> Result<Vec<Attachment<'a>>, Doubt> {
    let (service, mut found) = (search.key, Vec::new());
    let Some(stores) = search.view.gateway_api(Dependency::RoutesOf(service.clone())) else { return Ok(found) };
    let routes = &stores.routes[kind as usize];
    listed(routes.state(""))?;
    for (key, route) in routes.unattributed(&service.namespace).chain(routes.of_service(service)) {
        let route = route.as_ref().map_err(|why| Doubt::Object(format!("{kind} {key}"), why.clone()))?;
        let is_meant = |(backend, port): &(ObjectKey, Option<i32>)| {
            backend == service && search.only_port.is_none_or(|only| *port == Some(only.port))
        };
        if !route.backends.iter().any(is_meant) {
            continue;
        }
        if route.parents.is_empty() {
            search.findings.hints.push(format!("no Gateway has accepted {kind} {key}"));
        } else if !is_granted(kind, key, search)? {
            search.findings.hints.push(format!("{kind} {key} needs a ReferenceGrant in {}", service.namespace));
        } else {
            for parent in &route.parents {
                found.extend(through(parent, kind, (key, route), stores, search)?);
            }
        }
    }
    Ok(found)
}

fn is_granted(kind: RouteKind, route: &ObjectKey, search: &Search) -> Result<bool, Doubt> {
    let ObjectKey { namespace, name } = search.key;
    let stores =
        (route.namespace != namespace).then(|| search.view.gateway_api(Dependency::GrantsIn(namespace.clone())));
    let Some(stores) = stores.flatten() else { return Ok(true) };
    listed(stores.grants.state(""))?;
    let grants = || stores.grants.in_namespace(namespace).map(|(_, grant)| grant);
    if grants().flatten().any(|grant| grant.allows(kind, &route.namespace, name)) {
        return Ok(true);
    }
    let flaw = grants().find_map(|grant| grant.as_ref().err());
    flaw.map_or(Ok(false), |why| Err(Doubt::Object("a ReferenceGrant".into(), why.clone())))
}

fn through<'a>(
    parent: &'a Parent,
    kind: RouteKind,
    (key, route): (&'a ObjectKey, &'a Route),
    stores: &'a GatewayStores,
    search: &mut Search<'a, '_>,
) -> Result<Vec<Attachment<'a>>, Doubt> {
    let mut found = Vec::new();
    let Some((gateway, listeners)) = listeners_of(parent, stores, search)? else { return Ok(found) };
    let is_asked_for = |listener: &&Listener| {
        listener.takes(kind)
            && parent.listener.as_ref().is_none_or(|name| *name == listener.name)
            && parent.port.is_none_or(|port| port == listener.port)
    };
    let listeners: Vec<_> = listeners.iter().filter(is_asked_for).collect();
    for listener in &listeners {
        // With only one listener to choose from, the acceptance shows that it admits the route.
        let admits =
            listener.namespaces.admit(key.namespace == parent.key.namespace, || labels(&key.namespace, search));
        let doubt = || listed(stores.namespaces.state("")).err().unwrap_or(Doubt::Listing);
        if admits.or((listeners.len() == 1).then_some(true)).ok_or_else(doubt)? {
            let attachment = |host| Attachment { route: key, gateway, parent, listener, host };
            found.extend(listener.hosts(&route.hosts).into_iter().map(attachment));
        }
    }
    Ok(found)
}

fn labels<'a>(namespace: &str, search: &Search<'a, '_>) -> Option<&'a Labels> {
    let namespaces = &search.view.gateway_api(Dependency::Namespace(namespace.into()))?.namespaces;
    namespaces.objects().get(&ObjectKey::new("", namespace)).filter(|_| namespaces.state("").has_listed())
}

fn look_up<'a, T>(
    store: &'a Store<Result<T, String>>,
    kind: ParentKind,
    key: &ObjectKey,
    search: &Search,
) -> Result<Option<&'a T>, Doubt>
where
    Result<T, String>: Stored,
{
    search.view.gateway_api(match kind {
        ParentKind::Gateway => Dependency::Gateway(key.clone()),
        ParentKind::ListenerSet => Dependency::ListenerSet(key.clone()),
    });
    listed(store.state(""))?;
    let object = store.objects().get(key).map(Result::as_ref).transpose();
    object.map_err(|why| Doubt::Object(format!("{kind} {key}"), why.clone()))
}

type Listeners<'a> = ((&'a ObjectKey, &'a Gateway), &'a [Listener]);

/// The parent's listeners, and the Gateway at whose addresses they are.
fn listeners_of<'a>(
    parent: &'a Parent,
    stores: &'a GatewayStores,
    search: &mut Search<'a, '_>,
) -> Result<Option<Listeners<'a>>, Doubt> {
    if parent.kind == ParentKind::Gateway {
        let gateway = look_up(&stores.gateways, parent.kind, &parent.key, search)?;
        return Ok(gateway.map(|gateway| ((&parent.key, gateway), &*gateway.listeners)));
    }
    let Some(set) = look_up(&stores.listener_sets, parent.kind, &parent.key, search)? else { return Ok(None) };
    if let Some(key) = &set.gateway
        && let Some(gateway) = look_up(&stores.gateways, ParentKind::Gateway, key, search)?
    {
        let namespace = &parent.key.namespace;
        // Where the labels are not known, the acceptance shows that the Gateway allows it.
        if gateway.listener_sets.admit(*namespace == key.namespace, || labels(namespace, search)) != Some(false) {
            return Ok(Some(((key, gateway), &set.listeners)));
        }
    }
    search.findings.hints.push(format!("no Gateway has accepted ListenerSet {}", parent.key));
    Ok(None)
}
