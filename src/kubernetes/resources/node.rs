//! A Node, as its addresses.

use compact_str::CompactString;
use k8s_openapi::api::core::v1 as core;

use super::decoded::Decoded;
use crate::kubernetes::informer::Stored;

/// A Node's first address of each type.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeAddresses {
    pub internal: Option<CompactString>,
    pub external: Option<CompactString>,
}

/// The addresses, or why they are unknown.
pub type Node = Result<NodeAddresses, String>;

pub fn node(decoded: Decoded<core::Node>) -> Node {
    let addresses =
        decoded.map_err(|failure| failure.1)?.status.and_then(|status| status.addresses).unwrap_or_default();
    let first =
        |kind: &str| addresses.iter().find(|entry| entry.type_ == kind).map(|entry| entry.address.as_str().into());
    Ok(NodeAddresses { internal: first("InternalIP"), external: first("ExternalIP") })
}

impl Stored for Node {}
