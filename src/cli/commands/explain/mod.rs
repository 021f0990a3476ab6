//! `plan NAME`: what callers of one name get, and how it comes to that.
//!
//! The `explainer` follows the name through the sync's own plans, and says what to look up. The look-ups `in_consul` and
//! `in_cluster` then show what is really there, whoever has written it.

mod explainer;
mod in_cluster;
mod in_consul;
mod lookup;
mod nearest;
mod query;

pub use explainer::explain;
pub use lookup::Lookup;
#[cfg(any(test, fuzzing))]
pub use query::Query;
