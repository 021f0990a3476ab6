//! catalog-sync keeps Kubernetes Services and the Consul catalog in step, both ways.
//!
//! The library exists for the binary. Imports point one way:
//! `commands` and `app`, then the engines `to_consul` and `to_k8s`, then `catalog` and `cluster`, then `consul`, then
//! `servers`.

mod admin;
mod app;
mod catalog;
mod cluster;
mod commands;
mod config;
mod consul;
mod entry;
mod failure;
#[cfg(any(test, fuzzing))]
mod fixtures;
mod inbox;
mod kubeconfig;
#[cfg(any(test, fuzzing))]
pub mod parsers;
mod report;
mod retry;
mod servers;
mod text;
mod to_consul;
mod to_k8s;

pub use entry::run;
