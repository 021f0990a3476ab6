//! Finds the addresses of one export: one file for each place that they can come from.

mod attachment;
pub mod balancer;
pub mod gateway;
mod host;
pub mod ingress;
pub mod node_port;
pub mod pods;
mod route_port;
mod search;

pub use search::{Findings, Search, Target};
