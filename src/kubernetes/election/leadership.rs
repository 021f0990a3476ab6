//! Whether this replica may write, as the rest of the program sees it.

use std::{
    future::{pending, poll_fn},
    pin::pin,
    task::Poll,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Undecided,
    Standby {
        holder: String,
    },
    /// `term` changes whenever somebody else may have written in between.
    Leading {
        holder: String,
        term: u64,
        until: Instant,
    },
    /// There is no election.
    Sole,
}

/// A view of the current `Role`, which only the `Election` changes.
#[derive(Clone)]
pub struct Leadership(pub watch::Receiver<Role>);

impl Role {
    /// The term, if this replica may write at this very moment.
    fn term(&self) -> Option<u64> {
        match self {
            Self::Leading { term, until, .. } => (Instant::now() < *until).then_some(*term),
            Self::Sole => Some(0),
            Self::Undecided | Self::Standby { .. } => None,
        }
    }

    pub fn is_leading(&self) -> bool {
        self.term().is_some()
    }
}

impl Leadership {
    pub fn sole() -> Self {
        Self(watch::channel(Role::Sole).1)
    }

    pub fn role(&self) -> Role {
        self.0.borrow().clone()
    }

    pub async fn until(&self, holds: impl Fn(&Role) -> bool) {
        if self.0.clone().wait_for(holds).await.is_err() {
            pending::<()>().await;
        }
    }

    /// Runs `work` during the current term, and drops it the moment that the term is over.
    ///
    /// The clock is read before every step of the work. A process that was frozen and thaws would otherwise take a
    /// step or two before its timers fire.
    pub async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let term = Some(self.0.borrow().term()?);
        let (mut work, mut alarm) = (pin!(work), pin!(self.wake_on_every_change()));
        poll_fn(|context| {
            let _ = alarm.as_mut().poll(context);
            if self.0.borrow().term() == term { work.as_mut().poll(context).map(Some) } else { Poll::Ready(None) }
        })
        .await
    }

    /// Never ends. Polling it arranges a wake-up for the next change of the Lease, and for the term's deadline.
    async fn wake_on_every_change(&self) {
        let mut role = self.0.clone();
        loop {
            let deadline = match &*role.borrow_and_update() {
                Role::Leading { until, .. } => Some(*until).filter(|until| Instant::now() < *until),
                _ => None,
            };
            tokio::select! {
                Ok(()) = role.changed() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
                else => pending().await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn leading(term: u64, lasting: Duration) -> Role {
        Role::Leading { holder: "me".into(), term, until: Instant::now() + lasting }
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_is_due_at_the_deadline_does_not_run() {
        let (_sender, receiver) = watch::channel(leading(1, SECOND));
        assert_eq!(Leadership(receiver).while_leading(sleep(SECOND)).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_renewal_keeps_work_going_and_a_new_term_does_not() {
        for (next_term, outcome) in [(1, Some(())), (2, None)] {
            let (sender, receiver) = watch::channel(leading(1, SECOND));
            let work = async {
                sender.send_replace(leading(next_term, 5 * SECOND));
                sleep(2 * SECOND).await;
            };
            assert_eq!(Leadership(receiver).while_leading(work).await, outcome);
        }
    }
}
