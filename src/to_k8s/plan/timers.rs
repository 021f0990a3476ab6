//! The waits of a plan, as data. A plan has no clock: it is told the time, and which of its waits were running.

use std::time::Duration;

use tokio::time::Instant;

use crate::consul::Site;

/// Something that has to be so for a while before a plan acts on it.
#[derive(Clone, Debug, PartialEq)]
pub enum Timer {
    /// A source can't be read.
    Unreadable(Site),
    /// A preferred source has a ready instance again.
    Recovered(Site),
    /// Enough of the Service's own pods are ready again.
    EnoughPods,
    /// Kubernetes has written no slice for a new Service's selector yet.
    NoSlice,
}

/// What a plan is told about time.
#[derive(Clone, Copy)]
pub enum Clock<'a> {
    /// `running` are the timers of the Service's last plan, each with its start.
    At { now: Instant, running: &'a [(Timer, Instant)] },
    /// For a dry run, which shows what a sync would come to: every wait is over.
    Eventually,
}

/// A timer that a plan doesn't ask about again has ended.
#[derive(Debug, Default)]
pub struct Timers {
    pub running: Vec<(Timer, Instant)>,
    /// When the next of them runs out.
    pub due: Option<Instant>,
}

impl Timers {
    /// Starts the timer, or keeps it running.
    pub fn has_lasted(&mut self, timer: Timer, length: Duration, clock: Clock) -> bool {
        let Clock::At { now, running } = clock else { return true };
        let start = running.iter().find(|(earlier, _)| *earlier == timer).map_or(now, |(_, start)| *start);
        self.running.push((timer, start));
        let end = start + length;
        if now < end {
            self.due = Some(self.due.map_or(end, |due| due.min(end)));
        }
        now >= end
    }
}
