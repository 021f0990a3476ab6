//! Watches the heartbeats of others, and runs a round whenever one is silent and anything has changed.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{
    grace::Grace,
    installation::PREFIX,
    roster::{Heartbeat, Listing, Roster},
    round::{Round, Serving},
};
use crate::{
    backoff::Backoff,
    consul::{Consul, Index, SEE_POLICY},
    display, rights,
    servers::Error,
    status::{Blocker, Condition, Diagnosis, Reason, Reporter, Status, Subject},
};

/// While a cluster is silent, the catalog's version is looked at this often.
const POLL: Duration = Duration::from_secs(1);
/// Rounds take at most one part in this many of the time...
const ROUND_SHARE: u32 = 10;
/// ...but however long they take, instances come back within one interval.
const ROUNDS_PER_INTERVAL: u32 = 2;

/// What a round has seen. Until any of it changes, another would find nothing new.
struct Settled {
    catalog: [u64; 2],
    keys: Vec<Index>,
    /// For a round that has left something to do.
    until: Option<Instant>,
}

/// Makes the instances of silent clusters give way. The leader runs one, and so does the `watchdog` command.
pub struct Watcher<'a> {
    consul: &'a Consul,
    status: &'a Status,
    /// Our own key, if we have one.
    own: Option<String>,
    /// For the `watchdog`, which is of no use unless it can watch.
    blocker: Option<Blocker>,
    grace: Grace,
    has_rights: bool,
    settled: Option<Settled>,
    serving: Serving,
    silent: Reporter,
    faults: Reporter,
}

enum Urgency {
    Calm,
    Silence,
}

fn silence(heartbeat: &Heartbeat) -> Condition {
    let (node, tag) = (&heartbeat.installation.node, display::excerpt(&heartbeat.installation.tag, 255));
    let cause =
        format!("the cluster with the tag {tag} is silent, so its instances give way wherever a better one passes");
    let why = Diagnosis::new(cause).with_fix("bring it back, or purge it if it is gone for good");
    Condition::new(Subject::ConsulNode(node.clone()), Reason::Silent, why)
}

impl<'a> Watcher<'a> {
    pub fn new(consul: &'a Consul, status: &'a Status, own: Option<String>, blocker: Option<Blocker>) -> Self {
        let [silent, faults] = [(); 2].map(|()| status.conditions.reporter());
        Self {
            consul,
            status,
            own,
            blocker,
            grace: Grace::default(),
            has_rights: false,
            settled: None,
            serving: Serving::new(),
            silent,
            faults,
        }
    }

    /// Never ends.
    pub async fn run(mut self, roster: &Roster, interval: Duration) {
        let (mut roster, mut backoff) = (roster.subscribe(), Backoff::fast());
        loop {
            let (listing, started) = (roster.borrow_and_update().clone(), Instant::now());
            self.grace.observe(listing.as_deref());
            let next_belief = self.grace.next();
            let outcome = tokio::select! {
                outcome = self.look(listing.as_deref(), interval) => outcome,
                // What a round decides depends on who is silent.
                Ok(()) = roster.changed() => continue,
            };
            let next = match outcome {
                Ok(urgency) => {
                    backoff.reset();
                    let latest = started + interval / ROUNDS_PER_INTERVAL;
                    match urgency {
                        Urgency::Silence => latest.min(Instant::now() + POLL.max(started.elapsed() * ROUND_SHARE)),
                        Urgency::Calm => latest,
                    }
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

    async fn look(&mut self, listing: Option<&Listing>, interval: Duration) -> Result<Urgency, Error> {
        let Some(listing) = listing else {
            self.blocker.iter_mut().for_each(|blocker| blocker.wait_for("Consul: the heartbeats have not been read"));
            return Ok(Urgency::Calm);
        };
        let silent: Vec<_> = listing.heartbeats.iter().filter(|heartbeat| !heartbeat.is_alive).collect();
        let is_target = |one: &&Heartbeat| self.grace.is_believed(one) && Some(one.installation.key()) != self.own;
        let targets: Vec<_> = silent.iter().copied().filter(is_target).collect();
        self.silent.set(targets.iter().copied().map(silence));
        self.serving.retain(|(index, _), _| targets.iter().any(|target| target.index == *index));
        let mut seen = None;
        if !targets.is_empty() {
            let keys = silent.iter().chain(&targets).map(|heartbeat| heartbeat.index).collect();
            let catalog = self.consul.catalog_version().await?;
            let holds = |last: &Settled| {
                (last.catalog, &last.keys) == (catalog, &keys) && last.until.is_none_or(|until| Instant::now() < until)
            };
            if self.has_rights && !listing.is_partial && self.settled.as_ref().is_some_and(holds) {
                return Ok(Urgency::Silence);
            }
            seen = Some(Settled { catalog, keys, until: None });
        }
        // With a heartbeat or a node out of sight, this watcher would undo the work of one that sees it.
        if !self.has_rights || !targets.is_empty() || listing.is_partial {
            self.has_rights =
                !listing.is_partial && self.consul.may_use_keys(rights::to_watch_heartbeats(PREFIX)).await?;
        }
        if !self.has_rights {
            let why = Diagnosis::new(
                "the ACL token may not read every heartbeat and node, so no cluster is made to give way",
            )
            .with_fix(SEE_POLICY);
            let condition = Condition::new(Subject::Flag("-heartbeat"), Reason::Hidden, why);
            self.blocker.iter_mut().for_each(|blocker| blocker.wait_for(&condition));
            self.faults.set([condition]);
            return Ok(Urgency::Calm);
        }
        self.blocker.iter_mut().for_each(Blocker::pass);
        let Some(mut seen) = seen else {
            self.faults.clear();
            return Ok(Urgency::Calm);
        };
        let mut round = Round::new(self.consul, self.status, &mut self.serving);
        round.run(&silent, &targets).await?;
        // Neither a change of rights nor one in another namespace moves the catalog's version.
        let is_blind =
            !round.conditions.is_empty() || targets.iter().any(|heartbeat| heartbeat.installation.namespaces);
        let reasons = [
            round.due,
            round.was_overtaken.then(Instant::now),
            is_blind.then(|| Instant::now() + interval / ROUNDS_PER_INTERVAL),
        ];
        seen.until = reasons.into_iter().flatten().min();
        self.settled = Some(seen);
        self.faults.set(round.conditions);
        Ok(Urgency::Silence)
    }
}
