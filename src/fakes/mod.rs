//! Consul and Kubernetes in memory, for running the real loops on a paused clock.
//!
//! Both speak the wire's JSON and keep their own state, so that they share no code and no mistake with the caches.

mod consul;
mod consul_acl;
mod consul_catalog;
mod consul_keys;
mod consul_sites;
mod harness;
mod kubernetes;
mod latency;

pub use consul::{FakeConsul, Fault};
pub use consul_catalog::FakeCatalog;
pub use consul_sites::SiteFault;
pub use harness::{Harness, settle};
pub use kubernetes::{Backup, FakeKubernetes, Written};
pub use latency::Latency;
