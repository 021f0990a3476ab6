//! Before an import is deleted, Consul has to confirm that its name is gone and not only hidden by ACLs.

mod check;
mod confirm;

pub use check::{Absence, Absences, Question};
pub use confirm::answer;
