use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Generous, so that a loaded machine fails no test.
pub const DEADLINE: Duration = Duration::from_secs(45);

/// Waits until `holds`, and returns how long that took.
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) -> Duration {
    eventually_within(DEADLINE, what, holds)
}

#[track_caller]
pub fn eventually_within(limit: Duration, what: &str, holds: impl FnMut() -> bool) -> Duration {
    let Some(took) = poll(limit, holds) else {
        panic!("not within {limit:?}: {what}");
    };
    took
}

/// Waits until `observe` gives `expected`. A failure shows what it gave last.
#[track_caller]
pub fn eventually_eq<T, E>(what: &str, mut observe: impl FnMut() -> T, expected: E) -> Duration
where
    T: PartialEq<E> + Debug,
    E: Debug,
{
    let mut last = None;
    let Some(took) = poll(DEADLINE, || *last.insert(observe()) == expected) else {
        let last = last.expect("one observation");
        panic!("not within {DEADLINE:?}: {what}\nexpected: {expected:?}\nobserved: {last:?}");
    };
    took
}

/// Checks again and again, for all of `period`, that `holds`.
#[track_caller]
pub fn consistently(period: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    if let Some(after) = poll(period, || !holds()) {
        panic!("stopped being true after {after:?}: {what}");
    }
}

/// The pause grows with the wait, so that short waits are exact and long ones are cheap.
pub(crate) fn poll(limit: Duration, mut done: impl FnMut() -> bool) -> Option<Duration> {
    let start = Instant::now();
    loop {
        if done() {
            return Some(start.elapsed());
        }
        if start.elapsed() >= limit {
            return None;
        }
        sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
}
