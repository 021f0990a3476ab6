//! `doctor`: walks everything that a sync needs, and names the fix for whatever is missing.

mod connection;
mod consul;
mod finding;
mod grant;
mod kubernetes;
mod outcome;
mod rights;
mod run;
mod traffic;

pub use run::doctor;
