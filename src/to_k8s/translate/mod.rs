//! Turns Consul's names and instances into the Services and endpoints that they ask for.

mod address;
mod endpoints;
mod locator;
mod name;
mod own_pods;
mod ports;
mod target;

#[cfg(any(test, fuzzing))]
pub use address::Address;
pub use address::Ranges;
#[cfg(any(test, fuzzing))]
pub use address::classify;
pub use endpoints::{Choice, Endpoint, Target, Translation};
pub use locator::Locator;
pub use name::{Eligibility, NotNew, invalid_name, names_for, starts_with_digit, translate};
pub use own_pods::{ImportRole, OwnPods};
pub use ports::{DeclaredPorts, MAX_NAMED_PORTS, PortRule, has_port};
pub use target::{datacenter_of, made_from, name_of, target};
