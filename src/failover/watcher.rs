//! Watches the heartbeats of others, and runs a round whenever one is silent and anything has changed.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{
    grace::Grace,
    rights::may_watch,
    roster::{Heartbeat, Listing, Roster},
    round::Round,
};
use crate::{
    backoff::Backoff,
    consul::{Consul, Index, SEE_POLICY},
    display,
    servers::Error,
    status::{Blocker, Condition, Diagnosis, Reason, Reporter, Status, Subject},
};

/// So that instances come back within one interval, the round's own time included.
const ROUNDS_PER_INTERVAL: u32 = 2;
const SOON: Duration = Duration::from_secs(1);

/// The leader owns one for each term, and so does the `watchdog` command.
pub struct Watcher<'a> {
    consul: &'a Consul,
    status: &'a Status,
    /// Our own key, if we have one.
    own: Option<String>,
    /// For the `watchdog`, which is of no use unless it can watch.
    blocker: Option<Blocker>,
    grace: Grace,
    has_rights: bool,
    /// What the last round that had nothing left to do has seen: the catalog's indexes, and those of the keys.
    settled: Option<([u64; 2], Vec<Index>)>,
    silent: Reporter,
    faults: Reporter,
}

fn silence(heartbeat: &Heartbeat) -> Condition {
    let (node, tag) = (&heartbeat.installation.node, display::excerpt(&heartbeat.installation.tag, 255));
    let cause =
        format!("the cluster with the tag {tag} is silent, so its instances give way wherever another one passes");
    let why = Diagnosis::new(cause).with_fix("bring it back, or purge it if it is gone for good");
    Condition::new(Subject::ConsulNode(node.clone()), Reason::Silent, why)
}

impl<'a> Watcher<'a> {
    pub fn new(consul: &'a Consul, status: &'a Status, own: Option<String>, blocker: Option<Blocker>) -> Self {
        let [silent, faults] = [(); 2].map(|()| status.conditions.reporter());
        Self { consul, status, own, blocker, grace: Grace::default(), has_rights: false, settled: None, silent, faults }
    }

    /// Never ends.
    pub async fn run(mut self, roster: &Roster, interval: Duration) {
        let (mut roster, mut backoff) = (roster.subscribe(), Backoff::fast());
        loop {
            let (listing, started) = (roster.borrow_and_update().clone(), Instant::now());
            self.grace.observe(listing.as_deref());
            let next_belief = self.grace.next();
            let outcome = tokio::select! {
                outcome = self.look(listing.as_deref()) => outcome,
                // What a round decides depends on who is silent.
                Ok(()) = roster.changed() => continue,
            };
            let next = match outcome {
                Ok(is_due_soon) => {
                    backoff.reset();
                    if is_due_soon { Instant::now() + SOON } else { started + interval / ROUNDS_PER_INTERVAL }
                }
                Err(error) => {
                    if backoff.is_persistent() && self.consul.servers.has_healthy() {
                        let why = error.diagnosis().about("the other clusters can't be watched");
                        self.faults.set([Condition::new(Subject::Flag("-heartbeat"), Reason::Unavailable, why)]);
                    }
                    self.settled = None;
                    Instant::now() + backoff.fail()
                }
            };
            timeout_at(next_belief.map_or(next, |belief| belief.min(next)), roster.changed()).await.ok();
        }
    }

    /// Returns whether the next look is due soon.
    async fn look(&mut self, listing: Option<&Listing>) -> Result<bool, Error> {
        let Some(listing) = listing else {
            self.blocker.iter_mut().for_each(|blocker| blocker.wait_for("Consul: the heartbeats have not been read"));
            return Ok(false);
        };
        let silent: Vec<_> = listing.heartbeats.iter().filter(|heartbeat| !heartbeat.is_alive).collect();
        let is_target = |one: &&Heartbeat| self.grace.is_believed(one) && Some(one.installation.key()) != self.own;
        let targets: Vec<_> = silent.iter().copied().filter(is_target).collect();
        self.silent.set(targets.iter().copied().map(silence));
        // With a heartbeat or a node out of sight, this watcher would undo the work of one that sees it.
        if !self.has_rights || !targets.is_empty() || listing.is_partial {
            self.has_rights = !listing.is_partial && may_watch(self.consul).await?;
        }
        if !self.has_rights {
            let why = Diagnosis::new(
                "the ACL token may not read every heartbeat and node, so no cluster is made to give way",
            )
            .with_fix(SEE_POLICY);
            let condition = Condition::new(Subject::Flag("-heartbeat"), Reason::Hidden, why);
            self.blocker.iter_mut().for_each(|blocker| blocker.wait_for(&condition));
            self.faults.set([condition]);
            return Ok(false);
        }
        self.blocker.iter_mut().for_each(Blocker::pass);
        if targets.is_empty() {
            self.faults.clear();
            return Ok(false);
        }
        self.run_round(&silent, &targets).await
    }

    async fn run_round(&mut self, silent: &[&Heartbeat], targets: &[&Heartbeat]) -> Result<bool, Error> {
        let keys = silent.iter().chain(targets).map(|heartbeat| heartbeat.index).collect();
        let seen = Some((self.consul.catalog_version().await?, keys));
        // The indexes of other namespaces may move on their own.
        if seen == self.settled && !targets.iter().any(|heartbeat| heartbeat.installation.namespaces) {
            return Ok(false);
        }
        let mut round = Round::new(self.consul, self.status);
        round.run(silent, targets).await?;
        self.settled = seen.filter(|_| round.conditions.is_empty() && !round.was_overtaken);
        self.faults.set(round.conditions);
        Ok(round.was_overtaken)
    }
}
