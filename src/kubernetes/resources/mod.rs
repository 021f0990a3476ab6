//! The little that is kept of each kind of object, converted as it arrives.

mod decoded;
mod ingress;
mod labels;
mod node;
mod pod_manifest;
mod service;
mod slice;

pub use decoded::Decoded;
pub use ingress::Ingress;
pub use labels::Labels;
pub use node::{Node, NodeAddresses, node};
pub use pod_manifest::PodManifest;
pub use service::{Service, ServicePort, ServiceType, Spec, TargetPort};
pub use slice::{Pod, Slice};
