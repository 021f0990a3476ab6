//! Kubernetes: the client, watches that end in stores of small domain types, Events, and the Lease.

pub mod annotation_keys;
pub mod client;
mod cluster;
mod election;
mod events;
pub mod gateway_api;
mod identity;
mod informer;
pub mod marks;
mod names;
mod resources;
#[cfg(test)]
mod tests;

pub use client::{Connected, connect};
pub use cluster::{Cluster, ClusterInformer, Dependency, NamespaceFilter, NodeLookup, Selection, View, parse_selector};
pub use election::{Election, Fitness, Leadership, LeaseConfig, Liveness, OtherLeases, Role, host_of};
pub use events::publish_events;
pub use identity::{ClusterIdentity, Owner, OwnerSetting};
pub use informer::{
    Changed, Concerns, IfForbidden, Informer, Reach, Reflector, Sink, Store, Stored, SyncState, Update,
};
pub use names::{is_dns_label, is_dns_name, is_label_name};
pub use resources::{Decoded, Labels, Pod, PodManifest, Service, ServicePort, ServiceType, Slice, Spec, TargetPort};
