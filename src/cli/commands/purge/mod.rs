//! `purge`, and consul-k8s's `-purge-k8s-services-from-node`.

mod exports;
mod held;
mod miss;
mod run;
mod stop;

pub use held::STRICTEST;
pub use run::{Purge, purge, purge_node};
