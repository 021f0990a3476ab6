//! One store for each kind.

use super::{gateway::Gateway, grant::Grant, labels::Labels, listener_set::ListenerSet, route::Route};
use crate::kubernetes::informer::{Store, SyncState};

/// An object that can't be decoded is an error, with the reason.
#[derive(Default)]
pub struct GatewayStores {
    /// By `RouteKind`.
    pub routes: [Store<Result<Route, String>>; 4],
    pub gateways: Store<Result<Gateway, String>>,
    pub listener_sets: Store<Result<ListenerSet, String>>,
    pub grants: Store<Result<Grant, String>>,
    pub namespaces: Store<Labels>,
}

impl GatewayStores {
    pub fn states(&self) -> impl Iterator<Item = &SyncState> {
        let of_routes = self.routes.iter().flat_map(Store::states);
        let of_parents = self.gateways.states().chain(self.listener_sets.states());
        of_routes.chain(of_parents).chain(self.grants.states()).chain(self.namespaces.states())
    }

    pub fn invalidate(&mut self) {
        self.routes.iter_mut().for_each(Store::invalidate);
        self.gateways.invalidate();
        self.listener_sets.invalidate();
        self.grants.invalidate();
        self.namespaces.invalidate();
    }
}
