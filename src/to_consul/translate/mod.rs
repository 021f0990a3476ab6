//! Turns a Service into the instances that it asks for.

mod existing;
mod ports;
mod service;

pub use existing::Existing;
pub use ports::{PortRule, Ports};
pub use service::{Candidate, translate};
