//! Proxies that inject faults, and fakes of what no installable server offers.
//!
//! Each fake is a thin layer over a real Consul, which still does the storing, the
//! compare-and-set and the blocking.

mod beta_slices;
mod enterprise;
mod faults;
pub(crate) mod grpc;
mod http_proxy;
mod listener;
mod multiport;
mod newer_acls;
mod peering;
mod tcp_proxy;
mod todays_consul;

pub use beta_slices::serve_beta_slices;
pub use enterprise::FakeEnterprise;
pub use faults::{Fault, FaultyProxy};
pub use http_proxy::{HttpProxy, Request};
pub(crate) use peering::fake_peering;
pub use tcp_proxy::TcpProxy;
pub use todays_consul::todays_consul;

use serde_json::Value;

use crate::items_mut;

/// Changes the version in the catalog's entries of the `consul` service.
fn announce_version(servers: &mut Value, version: &str) {
    for server in items_mut(servers) {
        server["ServiceMeta"]["version"] = version.into();
    }
}
