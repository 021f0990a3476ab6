//! Readiness gates: a pod that asks for it turns ready only once Consul has it, so a rollout can't outrun the sync.
//!
//! `judge` says what each shut gate waits for, and the `controller` writes that to the pod. It runs beside the export
//! controller and not within it, since it has most to say while that one waits for Consul.

mod controller;
mod judge;
mod pods;
mod progress;
mod write;

pub use controller::{Parts, run};
pub use pods::{GATE, GATE_LABEL, GatedPod, PodInformer};
pub use progress::{Progress, Reporting};
