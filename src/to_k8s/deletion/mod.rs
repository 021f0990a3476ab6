//! Before an import is deleted, Consul has to confirm that its name is gone and not only hidden by ACLs.

mod check;
mod confirm;

pub use check::{DeletionAnswer, DeletionCheck, DeletionChecks};
pub use confirm::answer;
