//! A steady stream of pod changes, which goes round the Services, with imports on the side.
//!
//! Only some changes are timed, each by a blocking query on its own Service, so that watching
//! stays cheap. The floor is watched alike: the rest of Consul's CPU is what a sync's reads cost.

use std::sync::Mutex;
use std::thread::{self, Scope, sleep};
use std::time::{Duration, Instant};

use super::{fleet, sample};
use crate::contender::Turn;
use crate::report::{Column, real};
use crate::workload::{App, Change};

/// A prime, so that the timed changes are of every kind.
const TIMED_ONE_IN: usize = 11;
const CLIENTS: usize = 24;
/// Bounds the open queries, of which Consul allows 200.
const LONGEST_LAG: Duration = Duration::from_secs(5);

struct Stream<'a> {
    turn: &'a Turn<'a>,
    apps: &'a [App],
    start: Instant,
    changes: usize,
    lags: Mutex<Vec<Option<Duration>>>,
}

pub fn run(turn: &Turn, apps: &[App], column: &mut Column) {
    let (rate, time) = (turn.options.churn_rate, turn.options.churn_time);
    let seconds = usize::try_from(time.as_secs()).expect("a modest time").max(1);
    let own = || turn.daemon.as_ref().map(|daemon| (daemon.resident_kib(), daemon.cpu_time()));
    let (own_before, consul_before) = (own(), turn.consul_cpu());
    let stream = Stream { turn, apps, start: Instant::now(), changes: seconds * rate, lags: Mutex::default() };
    let (took, consul_after, own_halfway, own_after, imports) = thread::scope(|scope| {
        let stream = &stream;
        let client = |number| scope.spawn(move || stream.play(number, scope));
        let clients: Vec<_> = (0..CLIENTS).map(client).collect();
        let imports = scope.spawn(|| {
            let gap = Duration::from_secs(1);
            sample(seconds, gap, |index| turn.time_import(&format!("churn-vm-{index}")))
        });
        sleep(time / 2);
        let own_halfway = own();
        for client in clients {
            client.join().expect("no panic");
        }
        let took = stream.start.elapsed().as_secs_f64();
        (took, turn.consul_cpu(), own_halfway, own(), imports.join().expect("no panic"))
    });

    let cores = |before: Duration, after: Duration| after.saturating_sub(before).as_secs_f64() / took;
    column.record("Churn: changes a second", real(stream.changes) / took);
    let visited = apps.len().min(stream.changes);
    column.lags("Churn: lag", stream.lags.into_inner().expect("no panic"), &[50, 99]);
    column.lags("Churn: import lag", imports, &[50, 100]);
    column.against_floor("Churn: Consul's CPU, cores", cores(consul_before, consul_after));
    if let [Some(before), Some(halfway), Some(after)] = [own_before, own_halfway, own_after] {
        column.record("Churn: own CPU, cores", cores(before.1, after.1));
        for (moment, (kib, _)) in [("at the start", before), ("halfway", halfway), ("at the end", after)] {
            column.mebibytes(&format!("Churn: memory {moment}, MiB"), kib);
        }
    }
    fleet::restore(turn, &apps[..visited]);
}

impl Stream<'_> {
    /// Makes one client's share of the changes, each at its time.
    fn play<'scope>(&'scope self, client: usize, scope: &'scope Scope<'scope, '_>) {
        let rate = real(self.turn.options.churn_rate);
        let due = |change: usize| Duration::from_secs_f64(real(change) / rate);
        // A Service's next change would hide this one.
        let patience = due(self.apps.len()).min(LONGEST_LAG);
        for number in 0..self.changes {
            let (round, index) = (number / self.apps.len(), number % self.apps.len());
            if index % CLIENTS != client {
                continue;
            }
            let app = &self.apps[index];
            let change = [[Change::Unready, Change::Ready], [Change::Gone, Change::Back]][index % 2][round % 2];
            sleep(due(number).saturating_sub(self.start.elapsed()));
            if number % TIMED_ONE_IN == 0 {
                scope.spawn(move || {
                    let lag = self.turn.time_change(app, change, patience);
                    self.lags.lock().expect("no panic").push(lag);
                });
            } else {
                self.turn.change(app, change);
            }
        }
    }
}
