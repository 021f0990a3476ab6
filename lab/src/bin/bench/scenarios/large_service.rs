//! A flip of one pod among thousands, and a swap of all the pods of a Service.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::Duration;

use lab::{Kubernetes, items, manifest};

use crate::contender::{Contender, Turn, time};
use crate::observe::Checks;
use crate::options::Options;
use crate::report::{Column, Report, real};
use crate::workload::{App, Change};

const NAMESPACE: &str = "large";

pub fn run(options: &Options, cluster: &Kubernetes, report: &mut Report) {
    let swapped = |generation: usize| {
        let first = options.large_pods + generation * options.swap_pods;
        App { slice_size: options.swap_pods, ..App::new(NAMESPACE, "swapped", first..first + options.swap_pods) }
    };
    let apps = [App::new(NAMESPACE, "large", 0..options.large_pods), swapped(0)];
    cluster.create(&manifest::namespace(NAMESPACE));
    for app in &apps {
        app.create(cluster);
    }
    // All of a service is on one node, so more shards would show nothing new.
    for contender in Contender::all(options, &options.shards[..1]) {
        let mut turn = Turn::new(options, cluster, &contender);
        let column = &mut report.column(contender.name());
        let start = turn.start_exporting(&apps);
        let took = turn.first_sync(&apps, start);
        column.seconds("Large Service: first sync, s", took);
        if took.is_some() {
            flip(&turn, &apps[0], column);
            swap(&turn, &apps[1], &swapped(1), column);
        }
        drop(turn);
        for app in &apps {
            app.apply(Change::Back, cluster);
        }
    }
}

fn flip(turn: &Turn, app: &App, column: &mut Column) {
    let (consul, options) = (&turn.consul, turn.options);
    let timed = |change| {
        // The Service's own checks would be a long read.
        let mut critical = Checks::in_state(&consul.api, "critical");
        let failing = app.tally_after(change).failing;
        let seen = || critical.wait(options.patience, |checks| checks.tally().failing == failing);
        let lag = time(|| turn.change(app, change), seen);
        sleep(options.gap);
        lag
    };

    let before = consul.raft_index();
    let mut lags = vec![timed(Change::Unready)];
    sleep(Duration::from_secs(1));
    column.record("Large Service: Raft writes for one flip", real(consul.raft_index() - before));
    let entries = consul.health(&app.name);
    let rows = entries.iter().flat_map(|entry| items(&entry["Checks"]).iter().chain([&entry["Service"]]));
    let changed = rows.filter(|row| row["ModifyIndex"].as_u64() > Some(before));
    column.record("Large Service: instances and checks that it changed", real(changed.count()));

    let flips = [Change::Ready, Change::Unready].into_iter().cycle();
    lags.extend(flips.take(options.samples - 1).map(timed));
    column.lags("Large Service: flip", lags, &[50, 100]);
}

fn swap(turn: &Turn, old: &App, new: &App, column: &mut Column) {
    let ids = |checks: &Checks| -> HashSet<_> {
        items(&checks.list).iter().map(|check| check["CheckID"].to_string()).collect()
    };
    let mut checks = Checks::of(&turn.consul.api, old);
    let (leaving, mut fewest) = (ids(&checks), usize::MAX);
    let act = || {
        new.apply(Change::Back, turn.cluster);
        if let Some(by_hand) = &turn.by_hand {
            by_hand.register(new);
            by_hand.deregister(old);
        }
    };
    let seen = || {
        checks.wait(turn.options.patience, |checks| {
            fewest = fewest.min(checks.tally().passing);
            checks.tally() == new.tally_after(Change::Back) && ids(checks).is_disjoint(&leaving)
        })
    };
    column.seconds("Swap: done after, s", time(act, seen));
    column.record("Swap: fewest passing instances seen", real(fewest));
}
