//! Finds servers through hosts, DNS, commands and pods.

pub mod exec;
mod lookup;
mod pods;
pub mod source;

pub use lookup::{follow, look_up};
pub use source::{MAX_SERVERS, Source};
