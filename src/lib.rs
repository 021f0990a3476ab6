//! catalog-sync keeps Kubernetes Services and the Consul catalog in step, both ways.
//!
//! The library exists for the binary. `docs/architecture.md` has the map of its modules.

mod backoff;
mod catalog;
mod certificate;
mod cli;
mod consul;
mod daemon;
mod display;
mod dns;
mod failover;
#[cfg(test)]
mod fakes;
mod fingerprint;
#[cfg(any(test, fuzzing))]
mod fixtures;
mod input;
#[cfg(any(test, fuzzing))]
pub mod invariants;
mod kubernetes;
mod object_key;
mod packed_texts;
mod reconcile;
mod rights;
mod servers;
#[cfg(test)]
mod simulation;
mod status;
mod subprocess;
mod subscription;
mod to_consul;
mod to_k8s;

pub use cli::run;
