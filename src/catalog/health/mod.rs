//! The instances of the services whose endpoints are imported, or that drain.
//!
//! A `session` on one server runs one `follower` for each service. Over HTTP/2 each holds a blocking query. Otherwise
//! the `poller` tells them when to read. Each host name among the addresses has a task too, and a `probe` notices a
//! datacenter or a peer that has gone silent.

mod cache;
mod census;
mod coverage;
mod follower;
mod hosts;
mod only_passing;
mod poller;
mod probe;
mod session;
mod shared_backoff;
mod store;

pub use cache::{HealthCache, HealthChange, Interest, Purpose};
pub use session::follow_health;
pub use store::{Coverage, Health, HealthStore, Reading, Resolution, peering_fault};
