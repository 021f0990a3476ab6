//! Times what happens in Consul, with reads that cost it next to nothing.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::{Http, items};
use serde_json::Value;

use crate::workload::{App, Tally};

const LONGEST_QUERY: Duration = Duration::from_mins(1);

/// A list of health checks, followed with blocking queries.
pub struct Checks<'a> {
    api: &'a Http,
    path: String,
    pub list: Value,
    index: u64,
    read_at: Instant,
}

impl<'a> Checks<'a> {
    pub fn of(api: &'a Http, app: &App) -> Self {
        Self::read(api, format!("/v1/health/checks/{}", app.name))
    }

    /// Those of every service that are in this state, or in `any`.
    pub fn in_state(api: &'a Http, state: &str) -> Self {
        Self::read(api, format!("/v1/health/state/{state}"))
    }

    fn read(api: &'a Http, path: String) -> Self {
        let (list, index) = query(api, &path);
        Self { api, path, list, index, read_at: Instant::now() }
    }

    pub fn tally(&self) -> Tally {
        let (passing, failing): (Vec<_>, Vec<_>) = self.of_services().partition(|check| check["Status"] == "passing");
        Tally { passing: passing.len(), failing: failing.len() }
    }

    /// When the first reply that satisfies `holds` arrived.
    pub fn wait(&mut self, patience: Duration, mut holds: impl FnMut(&Self) -> bool) -> Option<Instant> {
        let deadline = Instant::now() + patience;
        while !holds(self) {
            let left = deadline.checked_duration_since(Instant::now())?;
            let wait = left.min(LONGEST_QUERY).as_millis() + 1;
            let path = format!("{}?index={}&wait={wait}ms", self.path, self.index);
            (self.list, self.index) = query(self.api, &path);
            self.read_at = Instant::now();
        }
        Some(self.read_at)
    }

    fn of_services(&self) -> impl Iterator<Item = &Value> {
        items(&self.list).iter().filter(|check| check["ServiceID"] != "")
    }
}

/// The time from `start` until Consul held `instances` instances with their checks.
///
/// Counting them is a long read, so this only notes when the index of the checks moves. Once that
/// rests, one count shows the index of the last check, and the notes show when it was reached.
pub fn first_sync(api: &Http, instances: usize, start: Instant, patience: Duration) -> Option<Duration> {
    let mut moves: Vec<(u64, Duration)> = Vec::new();
    let mut counted = 0;
    while start.elapsed() < patience {
        let (_, index) = query(api, "/v1/health/node/no-such-node");
        let now = start.elapsed();
        match moves.last() {
            Some(&(last, since)) if last == index => {
                if counted != index && now > since + Duration::from_secs(1) + since / 20 {
                    counted = index;
                    let checks = Checks::in_state(api, "any");
                    let created = checks.of_services().filter_map(|check| check["CreateIndex"].as_u64());
                    let created: Vec<_> = created.collect();
                    let newest = created.iter().max().filter(|_| created.len() >= instances);
                    if let Some(newest) = newest {
                        let reached = moves.iter().find(|(index, _)| index >= newest);
                        return Some(reached.map_or_else(|| start.elapsed(), |&(_, at)| at));
                    }
                }
            }
            _ => moves.push((index, now)),
        }
        sleep((now / 200).max(Duration::from_millis(5)));
    }
    None
}

fn query(api: &Http, path: &str) -> (Value, u64) {
    let reply = api.send("GET", path, None).expect("Consul answers");
    assert!(reply.is_success(), "GET {path}: {}", reply.body);
    let index = reply.header("X-Consul-Index").and_then(|index| index.parse().ok());
    (reply.json(), index.expect("an index"))
}
