//! Many Services of one size. A contender goes through every scenario on one first sync.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use lab::{Kubernetes, manifest};

use super::{churn, drift, sample};
use crate::contender::{Contender, Turn};
use crate::observe::Checks;
use crate::options::{Options, Scenario};
use crate::report::{Column, FIRST_SYNC, PEAK_MEMORY, Report, real};
use crate::workload::{App, Change, concurrently};

const NAMESPACE: &str = "fleet";
const OVERTAKING_CHANGES: usize = 5;
/// Time for the reads and the garbage of a first sync, or for the writes after a restart.
const AFTERMATH: Duration = Duration::from_secs(3);

pub fn run(options: &Options, cluster: &Kubernetes, report: &mut Report) {
    let app = |index: usize| {
        let first = index * options.pods;
        App::new(NAMESPACE, format!("svc-{index}"), first..first + options.pods)
    };
    let apps: Vec<_> = (0..options.services).map(app).collect();
    eprintln!("Creating {} Services", apps.len());
    cluster.create(&manifest::namespace(NAMESPACE));
    concurrently(&apps, |app| app.create(cluster));

    if options.one_node_floor && !options.shards.contains(&1) {
        let floor = Contender::Floor { nodes: 1 };
        let mut turn = Turn::new(options, cluster, &floor);
        first_sync(&mut turn, &apps, &mut report.column(floor.name()));
    }
    for contender in Contender::all(options, &options.shards) {
        let mut turn = Turn::new(options, cluster, &contender);
        let column = &mut report.column(contender.name());
        let in_step = first_sync(&mut turn, &apps, column);
        let wants = |scenario| in_step && options.wants(scenario);
        if wants(Scenario::Idle) {
            idle(&turn, column);
        }
        if wants(Scenario::Lag) {
            lag(&turn, &apps, column);
        }
        if wants(Scenario::Drift) && turn.daemon.is_some() {
            drift::run(&turn, &apps, column);
        }
        if wants(Scenario::Churn) {
            churn::run(&turn, &apps, column);
        }
        if let Some(daemon) = &turn.daemon {
            column.mebibytes(PEAK_MEMORY, daemon.peak_resident_kib());
        }
        if wants(Scenario::Restart) {
            restart(&mut turn, column);
        }
    }
}

/// Returns whether it finished.
fn first_sync(turn: &mut Turn, apps: &[App], column: &mut Column) -> bool {
    let start = turn.start_exporting(apps);
    let turn = &*turn;
    let overtakes = turn.options.wants(Scenario::Overtake) && turn.daemon.is_some();
    let (took, changes) = thread::scope(|scope| {
        let changes = overtakes.then(|| scope.spawn(|| overtake(turn, apps)));
        let took = turn.first_sync(apps, start);
        (took, changes.map(|changes| changes.join().expect("no panic")))
    });
    column.seconds(FIRST_SYNC, took);
    if let Some(mut changes) = changes {
        changes.retain(|&(began, _)| took.is_none_or(|took| began < start + took));
        column.record("Health changes during the first sync", real(changes.len()));
        let lags = changes.into_iter().map(|(_, lag)| lag).collect();
        column.lags("Health change during the first sync", lags, &[100]);
    }
    took.is_some()
}

/// Finds a Service that is already in Consul, and times a few flips of it, each with its start.
fn overtake(turn: &Turn, apps: &[App]) -> Vec<(Instant, Option<Duration>)> {
    let (patience, start) = (turn.options.patience, Instant::now());
    let mut dice = fastrand::Rng::with_seed(1);
    while start.elapsed() < patience {
        sleep(Duration::from_millis(20));
        let app = &apps[dice.usize(..apps.len())];
        if Checks::of(&turn.consul.api, app).tally() != app.tally_after(Change::Ready) {
            continue;
        }
        let flips = [Change::Unready, Change::Ready].repeat(OVERTAKING_CHANGES);
        let flip = |change| {
            let timed = (Instant::now(), turn.time_change(app, change, patience));
            sleep(turn.options.gap);
            timed
        };
        return flips.into_iter().map(flip).collect();
    }
    Vec::new()
}

fn idle(turn: &Turn, column: &mut Column) {
    sleep(AFTERMATH);
    let own_cpu = || turn.daemon.as_ref().map(|daemon| daemon.cpu_time().as_secs_f64());
    let index = turn.consul.raft_index();
    let (own, consul) = (own_cpu(), turn.consul_cpu().as_secs_f64());
    sleep(turn.options.idle);
    let minutes = turn.options.idle.as_secs_f64() / 60.0;
    let consul = turn.consul_cpu().as_secs_f64() - consul;
    let writes = turn.consul.raft_index() - index;
    column.record("Idle: Raft writes a minute", real(writes) / minutes);
    if let Some((before, after)) = own.zip(own_cpu()) {
        column.record("Idle: own CPU, s a minute", (after - before) / minutes);
    }
    column.against_floor("Idle: Consul's CPU, s a minute", consul / minutes);
}

fn lag(turn: &Turn, apps: &[App], column: &mut Column) {
    let Options { samples, gap, patience, .. } = *turn.options;
    let apps = &apps[..samples.min(apps.len())];
    for (subject, change) in [("Unready to critical", Change::Unready), ("Pod gone to deregistered", Change::Gone)] {
        let lags = sample(apps.len(), gap, |index| turn.time_change(&apps[index], change, patience));
        column.lags(subject, lags, &[50, 100]);
    }
    let lags = sample(samples, gap, |index| turn.time_import(&format!("vm-{index}")));
    column.lags("Registered to imported", lags, &[50, 100]);
    restore(turn, apps);
}

/// Brings the first pods back, and waits until Consul has them.
pub fn restore(turn: &Turn, apps: &[App]) {
    concurrently(apps, |app| turn.change(app, Change::Back));
    let deadline = Instant::now() + turn.options.patience;
    for app in apps {
        let left = deadline.saturating_duration_since(Instant::now());
        let whole = app.tally_after(Change::Back);
        Checks::of(&turn.consul.api, app).wait(left, |checks| checks.tally() == whole);
    }
}

fn restart(turn: &mut Turn, column: &mut Column) {
    let Some(daemon) = &mut turn.daemon else {
        return;
    };
    // consul-k8s has no probe that tells when it has caught up.
    let has_probe = daemon.admin.status("/readyz") != Some(404);
    daemon.stop();
    let (index, start) = (turn.consul.raft_index(), Instant::now());
    daemon.restart();
    if has_probe {
        while !daemon.is_ready() && start.elapsed() < turn.options.patience {
            sleep(Duration::from_millis(5));
        }
        let took = start.elapsed();
        column.seconds("Restart: ready after, s", daemon.is_ready().then_some(took));
    }
    sleep(if has_probe { AFTERMATH } else { turn.options.idle + AFTERMATH });
    column.record("Restart: Raft writes", real(turn.consul.raft_index() - index));
    column.mebibytes("Restart: peak memory, MiB", daemon.peak_resident_kib());
}
