//! Watches every kind in the whole cluster, since a Gateway or a route need not be in a namespace that is exported.

use futures::future::join_all;
use serde::de::DeserializeOwned;
use strum::VariantArray;

use super::{
    gateway::Gateway,
    grant::Grant,
    labels::Labels,
    listener_set::ListenerSet,
    route::{Route, RouteKind},
    stores::GatewayStores,
    wire::GROUP,
};
use crate::{
    kubernetes::{
        cluster::Dependency,
        informer::{Changed, CustomKind, IfForbidden, Reflector, Scope, Sink, Store, Stored, Update, follow_custom},
        resources::Decoded,
    },
    object_key::ObjectKey,
};

/// The newest first. The fields that are read are the same in all.
const VERSIONS: &[&str] = &["v1", "v1beta1", "v1alpha3", "v1alpha2"];
pub const LISTENER_SETS: &str = "listenersets";
/// The routes come first, by `RouteKind`.
pub const PLURALS: [&str; 7] =
    ["httproutes", "grpcroutes", "tlsroutes", "tcproutes", "gateways", "referencegrants", LISTENER_SETS];

type Edit<'a> = Box<dyn FnOnce(&mut GatewayStores) -> Vec<Changed<Dependency>> + 'a>;
/// Applies an edit to the stores, and announces what it returns.
pub type Apply<'a> = &'a (dyn Fn(Edit) + Sync);

fn deliver<T: Stored>(
    apply: Apply,
    store: impl Fn(&mut GatewayStores) -> &mut Store<T> + Sync,
    dependency: fn(ObjectKey) -> Dependency,
) -> impl Fn(&Scope, Update<T>) + Sync {
    move |scope, update| {
        apply(Box::new(|stores| {
            store(stores).apply(scope, update).into_iter().map(|one| one.map(dependency)).collect()
        }));
    }
}

async fn follow_kind<K: DeserializeOwned, T>(
    reflector: &Reflector,
    plural: &'static str,
    convert: impl Fn(Decoded<K>) -> T + Sync,
    deliver: impl Fn(&Scope, Update<T>) + Sync,
) {
    let sink = Sink { admits: &|_| true, convert: &convert, deliver: &deliver };
    Box::pin(follow_custom(reflector, CustomKind { group: GROUP, versions: VERSIONS, plural }, &sink)).await;
}

/// Never ends.
pub async fn follow(reflector: &Reflector, apply: Apply<'_>) {
    let routes = RouteKind::VARIANTS.iter().copied().map(|kind| {
        let deliver = deliver(apply, move |stores| &mut stores.routes[kind as usize], Dependency::RoutesOf);
        follow_kind(reflector, PLURALS[kind as usize], move |route| Route::new(kind, route), deliver)
    });
    let [.., gateways, grants, listener_sets] = PLURALS;
    let to_gateways = deliver(apply, |stores| &mut stores.gateways, Dependency::Gateway);
    let to_listener_sets = deliver(apply, |stores| &mut stores.listener_sets, Dependency::ListenerSet);
    let to_grants = deliver(apply, |stores| &mut stores.grants, |key| Dependency::GrantsIn(key.namespace));
    let to_namespaces = deliver(apply, |stores| &mut stores.namespaces, |key| Dependency::Namespace(key.name));
    let namespaces = Sink { admits: &|_| true, convert: &Labels::new, deliver: &to_namespaces };
    tokio::join!(
        join_all(routes.collect::<Vec<_>>()),
        follow_kind(reflector, gateways, Gateway::new, to_gateways),
        follow_kind(reflector, listener_sets, ListenerSet::new, to_listener_sets),
        follow_kind(reflector, grants, Grant::new, to_grants),
        reflector.follow(&None, IfForbidden::Report, &namespaces),
    );
}
