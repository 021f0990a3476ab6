//! Imports Consul services: as `ExternalName` Services, as headless ones with slices, or into Services of users.
//!
//! `translate` and `plan` are functions from data to data. The `controller` runs them for each Service that changes
//! and hands the steps to `apply`; the `survey` runs them once for every Service.

mod config;
mod controller;
mod deletion;
mod lint;
mod plan;
mod resources;
mod serving;
mod survey;
#[cfg(test)]
mod tests;
mod translate;
mod write;

pub use config::{Config, Rules};
pub use controller::{Parts, run};
pub use lint::{lint, shadowing_import};
pub use plan::{Plan, Planner, SourceState, Step, purge};
#[cfg(any(test, fuzzing))]
pub use resources::{Declaration, parse_meta, parse_tags};
pub use resources::{EndpointState, Filter, ImportInformer, ServiceOwner};
pub use serving::{Served, ServedImports};
pub use survey::{DryRun, survey};
#[cfg(any(test, fuzzing))]
pub use translate::Address;
#[cfg(any(test, fuzzing))]
pub use translate::classify;
pub use translate::{Eligibility, NotNew, Ranges, name_of, starts_with_digit, translate};
pub use write::{Writer, remove_ready};
