//! Gateway API: the little that is kept of its kinds, and their watches. Its CRDs may be absent, or of any version.

mod gateway;
mod grant;
mod informer;
mod labels;
mod listener;
mod listener_set;
mod route;
mod stores;
mod wire;

pub use gateway::Gateway;
pub use informer::{Apply, LISTENER_SETS, PLURALS, follow};
pub use labels::Labels;
pub use listener::{Listener, ListenerState};
pub use route::{Parent, ParentKind, Route, RouteKind};
pub use stores::GatewayStores;
pub use wire::GROUP;
