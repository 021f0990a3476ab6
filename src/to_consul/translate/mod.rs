//! Turns a Service into the instances that it asks for.

mod existing;
mod meta;
mod ports;
mod service;

pub use existing::Existing;
pub use meta::{NAMESPACE_META, POD_NAME_META, ROUTE_META};
pub use ports::{PortRule, Ports};
pub use service::{Candidate, instance_id, translate};
