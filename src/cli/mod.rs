//! The command line: flags, the commands that run once, and exit statuses.

mod commands;
pub mod config;
mod entry;
pub mod failure;

#[cfg(any(test, fuzzing))]
pub use commands::Query;
pub use entry::run;
