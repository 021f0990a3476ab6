//! Two replicas sync ever-changing catalogs while everything around them fails.
//!
//! Each round deals every fault once, in an order that follows from the seed, and ends when both
//! sides equal the model. The referee judges every write on its way, and the monitor all that lasts. A seed replays the same
//! faults and the same changes to the cluster, though not the same timing between them.
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `CHAOS_SEED` | 1 | |
//! | `CHAOS_SECONDS` | 45 | How long faults go on. The first round is always finished |

mod apps;
mod catalog;
mod cluster;
mod foreign;
mod insist;
mod monitor;
mod orders;
mod outages;
mod referee;
mod replica;
mod stage;
mod tap;
mod verdict;
mod west;
mod wire_faults;

use std::collections::BTreeMap;
use std::env;
use std::sync::Arc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio_util::sync::CancellationToken;

use crate::monitor::Monitor;
use crate::outages::Outage;
use crate::stage::Stage;
use crate::verdict::{Judge, Sides};
use crate::wire_faults::WireFault;

/// How long any recovery may take, on a slow machine too.
const PATIENCE: Duration = Duration::from_mins(2);
const CLUSTER_PACE: Duration = Duration::from_millis(120);
const MACHINE_PACE: Duration = Duration::from_millis(250);
const MONITOR_PACE: Duration = Duration::from_secs(1);
/// In every other round, the second cluster dies before this step, and returns after the last.
const WEST_DIES_AT: usize = 6;

#[test]
fn both_sides_stay_safe_and_converge_under_random_faults() {
    let seed = setting("CHAOS_SEED", 1);
    let length = Duration::from_secs(setting("CHAOS_SECONDS", 45));
    println!("CHAOS_SEED={seed}, Consul {}", lab::Consul::version());
    let mut dice = Rng::with_seed(seed);

    let mut stage = Stage::start(&mut dice);
    let judge = Judge::new(&stage);
    judge.converges(&mut stage);
    stage.back_up();
    let first_usage = stage.usage();

    let mut run = Run { dice, start: Instant::now(), length, survived: BTreeMap::new() };
    let (mut monitor, sides, referee) = (Monitor::new(), Sides::of(&stage), Arc::clone(&stage.referee));
    beside(
        MONITOR_PACE,
        || monitor.look(&sides, &referee),
        || {
            for round in 1.. {
                amid_changes(&mut stage, |stage| run.round(stage, round));
                judge.converges(&mut stage);
                run.log(&format!("round {round} converged; {}", stage.usage()));
                if run.is_over() {
                    break;
                }
            }
        },
    );
    judge.falls_silent(&mut stage);

    println!("\n| Fault | Survived |\n|---|--:|");
    for (fault, count) in &run.survived {
        println!("| {fault} | {count} |");
    }
    println!("| All | {} |\n", run.survived.values().sum::<usize>());
    println!("{} changes in the cluster; {}", stage.cluster.lock().changes, stage.referee.summary());
    println!("Out of step for at most {:.0?} while the leader was ready", monitor.longest);
    println!("At the start: {first_usage}\nAt the end:   {}", stage.usage());
}

struct Run {
    dice: Rng,
    start: Instant,
    length: Duration,
    survived: BTreeMap<String, usize>,
}

impl Run {
    /// Each step has an outage on either side at once, and then a fault on the wire.
    fn round(&mut self, stage: &mut Stage, round: usize) {
        let (is_first, mut wire_faults) = (round == 1, WireFault::ALL);
        self.dice.shuffle(&mut wire_faults);
        let steps = Outage::deal(&mut self.dice).into_iter().zip(wire_faults.into_iter().cycle());
        for (step, (outages, wire_fault)) in steps.enumerate() {
            if self.is_over() && !is_first {
                return;
            }
            if step == WEST_DIES_AT && round % 2 == 1 {
                self.log("SecondClusterKilled");
                stage.west.die();
                *self.survived.entry("SecondClusterKilled".into()).or_default() += 1;
            }
            // Later rounds have time for outages that outlast the time-outs.
            let is_long = !is_first && self.dice.u8(..5) == 0;
            let hold = Duration::from_millis(self.dice.u64(if is_long { 5000..12_000 } else { 500..2500 }));
            self.log(&format!("{outages:?}"));
            let repairs: Vec<_> = outages.iter().map(|outage| outage.strike(stage)).collect();
            sleep(hold);
            for repair in repairs {
                repair(stage);
            }
            stage.wait_for_servers();

            self.log(&format!("{wire_fault:?}"));
            wire_fault.strike(stage, &mut self.dice);
            stage.check();
            let names = outages.iter().map(|outage| format!("{outage:?}"));
            for name in names.chain([format!("{wire_fault:?}")]) {
                *self.survived.entry(name).or_default() += 1;
            }
        }
    }

    fn is_over(&self) -> bool {
        self.start.elapsed() >= self.length
    }

    fn log(&self, event: &str) {
        println!("{:7.1} s  {event}", self.start.elapsed().as_secs_f64());
    }
}

/// Keeps both sides changing for as long as `faults` runs.
fn amid_changes(stage: &mut Stage, faults: impl FnOnce(&mut Stage)) {
    let (cluster, catalog) = (Arc::clone(&stage.cluster), Arc::clone(&stage.catalog));
    let orders = Arc::clone(&stage.orders);
    let faults = || {
        // So that even the first fault meets a snapshot that is out of date.
        sleep(Duration::from_secs(1));
        faults(stage);
    };
    let faults = || beside(MACHINE_PACE, || orders.change(), faults);
    beside(CLUSTER_PACE, || cluster.lock().change(), || beside(MACHINE_PACE, || catalog.change(), faults));
}

/// Repeats `chore` on another thread for as long as `work` runs.
fn beside(pace: Duration, mut chore: impl FnMut() + Send, work: impl FnOnce()) {
    let over = CancellationToken::new();
    thread::scope(|scope| {
        let _ends_on_a_panic_too = over.clone().drop_guard();
        scope.spawn(|| {
            while !over.is_cancelled() {
                chore();
                sleep(pace);
            }
        });
        work();
    });
}

fn setting(name: &str, default: u64) -> u64 {
    match env::var(name).as_deref() {
        Ok("") | Err(_) => default,
        Ok(value) => value.parse().unwrap_or_else(|_| panic!("{name} is not a whole number")),
    }
}
