//! The commands that run once: `plan`, `doctor`, `drain`, `undrain` and `purge`.

mod context;
mod doctor;
mod drain;
mod explain;
mod export_preview;
mod import_preview;
mod plan;
mod plan_report;
mod purge;
mod terminal;

pub use context::Context;
pub use doctor::doctor;
pub use drain::{Goal, drain};
#[cfg(any(test, fuzzing))]
pub use explain::Query;
pub use plan::plan;
pub use purge::{Purge, STRICTEST, purge, purge_node};
