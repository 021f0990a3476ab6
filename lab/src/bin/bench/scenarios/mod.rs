//! What is measured. The cluster is loaded once, and every turn leaves its exports as they were.

mod churn;
mod drain;
mod drift;
mod endpoints;
mod failover;
mod fleet;
mod gates;
mod imports;
mod large_service;
mod ports;
mod sources;

use std::cell::LazyCell;
use std::thread::{self, sleep};
use std::time::Duration;

use lab::Kubernetes;

use crate::options::{Options, Scenario};
use crate::report::Report;

type Run = fn(&Options, &mut Report);

/// Each starts servers of its own.
const SEPARATE: [(Scenario, Run); 6] = [
    (Scenario::Endpoints, endpoints::run),
    (Scenario::Sources, sources::run),
    (Scenario::Failover, failover::run),
    (Scenario::Gates, gates::run),
    (Scenario::Drain, drain::run),
    (Scenario::Ports, ports::run),
];

pub fn run(options: &Options, report: &mut Report) {
    for _ in 0..options.runs {
        SEPARATE.iter().filter(|(scenario, _)| options.wants(*scenario)).for_each(|(_, run)| run(options, report));
    }
    let cluster = &LazyCell::new(Kubernetes::start);
    let stands_alone = |scenario: &Scenario| {
        matches!(scenario, Scenario::LargeService | Scenario::Imports)
            || SEPARATE.iter().any(|(one, _)| one == scenario)
    };
    if !options.scenarios.iter().all(stands_alone) {
        fleet::run(options, cluster, report);
    }
    if options.wants(Scenario::LargeService) {
        large_service::run(options, cluster, report);
    }
    if options.wants(Scenario::Imports) {
        imports::run(options, cluster, report);
    }
}

/// Starts `count` samples about `gap` apart. None waits for another, so a slow one delays no other.
fn sample<T: Send>(count: usize, gap: Duration, one: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (one, mut dice) = (&one, fastrand::Rng::with_seed(1));
    thread::scope(|scope| {
        let start = |index| {
            sleep(gap.mul_f64(0.5 + dice.f64()));
            scope.spawn(move || one(index))
        };
        let samples: Vec<_> = (0..count).map(start).collect();
        let results = samples.into_iter().map(|sample| sample.join().expect("no panic"));
        results.collect()
    })
}
