//! The instances of the services whose endpoints are imported.
//!
//! A `session` on one server runs one `follower` for each service. Over HTTP/2 each holds a blocking query. Otherwise
//! the `poller` tells them when to read. Each host name among the addresses has a task too.

mod cache;
mod coverage;
mod follower;
mod hosts;
mod only_passing;
mod poller;
mod session;
mod shared_backoff;
mod store;

pub use cache::{HealthCache, HealthChange};
pub use session::follow_health;
pub use store::{Coverage, Health, HealthStore, Resolution};
