//! Turns Consul's names and instances into the Services and endpoints that they ask for.

mod address;
mod endpoints;
mod name;
mod target;

#[cfg(any(test, fuzzing))]
pub use address::Address;
#[cfg(any(test, fuzzing))]
pub use address::classify;
pub use address::{Ranges, parse_ip};
pub use endpoints::{Choice, Endpoint, PortUse, Translation};
pub use name::{Eligibility, NotNew, invalid_name, names_for, starts_with_digit, translate};
pub use target::{datacenter_of, made_from, name_of, target};
