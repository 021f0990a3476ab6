//! Kubernetes: the client, watches that end in stores of small domain types, Events, and the Lease.

mod access;
pub mod client;
mod cluster;
mod cluster_informer;
mod connection;
mod credentials;
mod custom_kind;
mod dependency;
mod events;
mod follow;
pub mod gateway_api;
mod identity;
mod informer;
mod json_reader;
mod kubeconfig;
mod leadership;
mod lease;
mod list;
pub mod marks;
mod names;
mod node_informer;
mod reflector;
mod resources;
mod selection;
mod selector;
mod shared;
mod sink;
mod store;
mod succession;
#[cfg(test)]
mod tests;
mod view;
mod watch;

pub use access::Access;
pub use cluster::{Cluster, NodeLookup};
pub use cluster_informer::ClusterInformer;
pub use connection::connect;
pub use dependency::Dependency;
pub use events::publish_events;
pub use identity::{ClusterIdentity, Owner, OwnerSetting};
pub use informer::{Informer, Namespaces};
pub use leadership::{Leadership, Role};
pub use lease::{Election, LeaseConfig};
pub use names::{is_dns_label, is_dns_name};
pub use reflector::{IfForbidden, Reflector};
pub use resources::{Decoded, Pod, Service, ServicePort, ServiceType, Slice, Spec, TargetPort};
pub use selection::{NamespaceFilter, Selection};
pub use selector::parse_selector;
#[cfg(any(test, fuzzing))]
pub use store::Update;
pub use store::{Changed, Concerns, Store, Stored, SyncState};
pub use succession::Link;
pub use view::View;
