//! Runs the real export controller between an in-memory Kubernetes and Consul, on a paused clock.

mod claims;
mod drains;
mod faults;
mod gates;
mod limit;
mod names;
mod ordering;
mod ports;
mod properties;
mod routes;
mod safety;
mod sharing;
mod translation;
