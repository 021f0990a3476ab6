//! Real Kubernetes and Consul servers on loopback, for the tests, the demo and the benchmark.
//!
//! Everything is synchronous, panics when it can't do its job, and ends when it is dropped.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `LAB_BIN` | The folder with the servers, instead of `.lab/bin` |
//! | `CONSUL_BIN` | Another Consul |
//! | `CATALOG_SYNC_BIN` | Another binary under test |
//! | `LAB_KEEP` | Keeps the temporary folders, with every process's log |
#![allow(
    clippy::missing_panics_doc,
    clippy::missing_errors_doc,
    clippy::must_use_candidate,
    clippy::return_self_not_must_use,
    reason = "test support: nearly every function panics on failure, and none is published"
)]

mod consul;
mod dns;
mod folder;
mod http;
mod janitor;
mod json;
mod kubelet;
mod kubernetes;
pub mod manifest;
mod pki;
mod ports;
mod process;
mod product;
pub mod stand_in;
mod wait;

pub use consul::{Consul, ConsulOptions, ConsulPorts, ConsulTls, SYNC_POLICY, Token};
pub use dns::{CoreDns, lookup, lookup_srv, lookup_srv_records, lookup_v6};
pub use folder::Folder;
pub use http::{Http, Reply};
use json::items_mut;
pub use json::{items, text};
pub use kubelet::{Image, Kubelet, Repeating, Runtime, run_apps, serve_name};
pub use kubernetes::{Kubernetes, Rule};
pub use nix::sys::signal::Signal;
pub use pki::{Authority, Identity};
pub use ports::{free_port, loopback};
pub use process::{Launch, Output, Process, program};
pub use product::{Daemon, Product};
pub use wait::{DEADLINE, consistently, eventually, eventually_eq, eventually_within};
