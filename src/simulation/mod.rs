//! Runs all features together: two clusters with two replicas each, on one Consul, on a paused clock.
//!
//! A seed draws the flags, the `events` and the delay of every call. Each write has to pass `safety`, and after each
//! phase both sides have to pass `calm`. Both judge by the `world`, which shares no code with the planners.
//!
//! `SIMULATION_SEEDS=FIRST..END` runs other seeds than the fixed ones. A seed doesn't fix the order of hash maps or of
//! `select!`, so a rare race may take a few runs to show again.

mod calm;
mod catalog;
mod cluster;
mod drains;
mod events;
mod faults;
mod gates;
mod safety;
mod sources;
mod world;

use std::{env, fmt::Write, ops::Range, thread, time::Duration};

use world::World;

const FIXED_SEEDS: Range<u64> = 0..32;
const PHASES: usize = 3;
const EVENTS_PER_PHASE: usize = 12;
/// Longer than any backoff, Lease, heartbeat or fight.
const UNTIL_CALM: Duration = Duration::from_secs(80);
/// Longer than two write intervals.
const QUIET: Duration = Duration::from_secs(25);

/// What went wrong, in a sentence.
type Verdict = Result<(), String>;

/// Ends the check with this sentence unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($sentence:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($sentence)+));
        }
    };
}
use ensure;

async fn play(world: &mut World) -> Verdict {
    world.wait(Duration::from_secs(20)).await?;
    world.forget_disturbances();
    for phase in 1..=PHASES {
        for _ in 0..EVENTS_PER_PHASE {
            events::happen(world).await?;
            faults::end_those_due(world);
            let longest = [5, 200, 3000, 15_000][world.rng.usize(..4)];
            let pause = Duration::from_millis(world.rng.u64(..longest));
            world.wait(pause).await?;
        }
        faults::end_outages(world);
        if phase == PHASES {
            events::mend_everything(world).await?;
        }
        world.note("calm");
        world.wait(UNTIL_CALM).await?;
        calm::expect_quiet(world).await?;
        calm::check(world)?;
        world.forget_disturbances();
    }
    Ok(())
}

/// Returns the report of a failure.
fn run(seed: u64) -> Verdict {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let mut world = World::new(seed);
        let Err(failure) = play(&mut world).await else { return Ok(()) };
        let mut report = format!("seed {seed}: {failure}\n");
        for line in world.history() {
            writeln!(report, "  {line}").unwrap();
        }
        for cluster in &world.clusters {
            writeln!(report, "  {}: {}", cluster.name, cluster.flags.arguments(cluster.name).join(" ")).unwrap();
            for problem in cluster.problems() {
                writeln!(report, "    {problem}").unwrap();
            }
        }
        Err(report)
    })
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SIMULATION_SEEDS") else { return FIXED_SEEDS };
    let range = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    range.filter(|range| !range.is_empty()).expect("write SIMULATION_SEEDS as FIRST..END, such as 0..100")
}

#[test]
fn all_features_hold_together() {
    let threads = thread::available_parallelism().unwrap().get();
    let share = |thread| {
        let failures = seeds().skip(thread).step_by(threads).filter_map(|seed| run(seed).err());
        failures.inspect(|report| eprintln!("{report}")).count()
    };
    let failures: usize = thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|thread| scope.spawn(move || share(thread))).collect();
        shares.into_iter().map(|share| share.join().unwrap()).sum()
    });
    assert_eq!(failures, 0, "of the seeds {:?}", seeds());
}
