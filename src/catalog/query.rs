//! Consul's blocking query, as every watch uses it.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{
    consul::{Answer, Blocking, Consul, Error},
    status::{Condition, Diagnosis, Reason, Reporter, Status, Subject},
};

/// The pace of a watch whose queries come back at once with nothing new.
const POLL: Duration = Duration::from_secs(1);
/// Consul is told the wait in whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(10);
const UNHELD_BEFORE_REPORT: u32 = 5;

/// A stream of the replies to one read. Each call of `next` waits for a change since the last, and after anything that
/// could make the last index meaningless, it reads without waiting.
#[derive(Default)]
pub struct BlockingQuery {
    /// `None` makes the next read a plain one.
    index: Option<u64>,
    failovers: Option<watch::Receiver<()>>,
    not_before: Option<Instant>,
    /// Queries that have ended before their time with nothing new, and those of them that were not held at all.
    early_in_a_row: u32,
    unheld_in_a_row: u32,
    reporter: Option<Reporter>,
}

impl BlockingQuery {
    /// One that reports a proxy that lets no query block.
    pub fn reporting(status: &Status) -> Self {
        Self { reporter: Some(status.conditions.reporter()), ..Self::default() }
    }

    /// The same for reads that go to any server, and so outlast the loss of one.
    pub fn on_any_server(consul: &Consul, status: &Status) -> Self {
        Self { failovers: Some(consul.servers.failovers()), ..Self::reporting(status) }
    }

    pub fn starting_at(self, index: u64) -> Self {
        Self { index: Some(index), ..self }
    }

    /// Makes the next read a plain one.
    pub fn reset(&mut self) {
        self.index = None;
    }

    pub fn will_block(&mut self) -> bool {
        if self.failovers.as_mut().is_some_and(|failovers| failovers.borrow_and_update().has_changed()) {
            self.reset();
        }
        self.index.is_some()
    }

    /// Whether the last query ended early, as at a restore or a shutdown. A proxy may end them all early.
    pub fn was_interrupted(&self) -> bool {
        self.index.is_none() && self.early_in_a_row == 1
    }

    pub fn unheld_in_a_row(&self) -> u32 {
        self.unheld_in_a_row
    }

    /// After a read that fails or is cancelled, the next is a plain one.
    pub async fn next<T, F>(
        &mut self,
        wait: Duration,
        read: impl FnOnce(Option<Blocking>) -> F,
    ) -> Result<Answer<T>, Error>
    where
        F: Future<Output = Result<Answer<T>, Error>>,
    {
        if let Some(time) = self.not_before.take() {
            sleep_until(time).await;
        }
        self.will_block();
        // Consul doesn't block on index 0.
        let asked = self.index.take().map(|index| Blocking { index: index.max(1), wait });
        let sent = Instant::now();
        let answer = read(asked).await?;
        self.index = Some(answer.index);
        if let Some(asked) = asked {
            self.judge(asked, sent, answer.index);
        }
        Ok(answer)
    }

    fn judge(&mut self, asked: Blocking, sent: Instant, index: u64) {
        let was_held = sent.elapsed() >= POLL / 2;
        if was_held {
            self.unheld_in_a_row = 0;
            self.reporter.iter_mut().for_each(Reporter::clear);
        }
        if index > asked.index || sent.elapsed() + ROUNDING >= asked.wait {
            self.early_in_a_row = 0;
            return;
        }
        // A restore ends a query early with the old data, and the true index may be lower.
        self.reset();
        self.early_in_a_row = self.early_in_a_row.saturating_add(1);
        self.unheld_in_a_row = self.unheld_in_a_row.saturating_add((!was_held).into());
        if self.unheld_in_a_row > 1 {
            self.not_before = Some(sent + POLL);
        }
        if let Some(reporter) = &mut self.reporter
            && self.unheld_in_a_row >= UNHELD_BEFORE_REPORT
        {
            let why = Diagnosis::new("blocking queries come back at once, so it is read every second instead")
                .with_fix("let any proxy before it pass on the query string and X-Consul-Index");
            reporter.set([Condition::new(Subject::Consul, Reason::Degraded, why)]);
        }
    }
}
