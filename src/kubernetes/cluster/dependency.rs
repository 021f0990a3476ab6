//! What a plan has read in Kubernetes.

use compact_str::CompactString;

use crate::object_key::ObjectKey;

/// A part of the `Cluster`, by kind and key. Plans name those that they read, and changes are announced as one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Dependency {
    Service(ObjectKey),
    SlicesOf(ObjectKey),
    IngressesOf(ObjectKey),
    Node(CompactString),
    RoutesOf(ObjectKey),
    Gateway(ObjectKey),
    ListenerSet(ObjectKey),
    /// The Services that have this address, and the ports of their slices.
    ServicesAt(CompactString),
    GrantsIn(CompactString),
    Namespace(CompactString),
}

impl Dependency {
    pub fn service(&self) -> Option<&ObjectKey> {
        match self {
            Self::Service(key) | Self::SlicesOf(key) | Self::IngressesOf(key) | Self::RoutesOf(key) => Some(key),
            Self::Node(_)
            | Self::Gateway(_)
            | Self::ListenerSet(_)
            | Self::ServicesAt(_)
            | Self::GrantsIn(_)
            | Self::Namespace(_) => None,
        }
    }

    pub fn node(&self) -> Option<&CompactString> {
        if let Self::Node(name) = self { Some(name) } else { None }
    }
}
