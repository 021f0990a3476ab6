//! The daemon: wiring, supervision, signals and the admin port.

pub mod admin;
mod exports;
mod failover;
mod fitness;
mod forever;
mod imports;
mod lint;
mod moves;
mod replica;
mod run;
mod signals;
mod standby;
#[cfg(test)]
mod tests;
mod watchdog;

#[cfg(test)]
pub use replica::Replica;
pub use replica::SyncConfig;
pub use run::{Config, Exit, run};
pub use signals::Signals;
pub use watchdog::watchdog;
