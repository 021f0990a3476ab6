//! Keeps a session on our key. All replicas renew the same one, so a restart or a rollout changes nothing in Consul.

use std::time::Duration;

use tokio::time::timeout;
use tracing::info;

use super::{installation::Installation, rights::may_publish, roster::Roster};
use crate::{
    backoff::Backoff,
    catalog::Presence,
    consul::{Consul, KeyEntry, KeyOp, Outcome, RejectionKind, SEE_POLICY},
    servers::Error,
    status::{Condition, Diagnosis, Reason, Status, Subject},
};

const RENEWALS_PER_TTL: u32 = 3;
/// For what should be possible in a moment.
const SOON: Duration = Duration::from_secs(1);

/// What this replica can vouch for.
#[derive(Clone, Copy, PartialEq)]
pub enum Fitness {
    /// Kubernetes is out of view, or the node is missing or another owner's.
    Unfit,
    Standby,
    Leader,
}

enum Beat {
    Renewed,
    Skipped,
    Denied(Diagnosis),
}

pub struct Publisher<'a> {
    pub consul: &'a Consul,
    pub own: Installation,
    pub presence: &'a Presence,
}

fn denied(cause: &str) -> Beat {
    Beat::Denied(Diagnosis::new(cause).with_fix(SEE_POLICY))
}

impl Publisher<'_> {
    /// Never ends. `fitness` is given the time that it may take.
    pub async fn run<F>(&self, roster: &Roster, status: &Status, fitness: impl Fn(Duration) -> F)
    where
        F: Future<Output = Fitness>,
    {
        let (period, mut roster) = (self.own.session_ttl() / RENEWALS_PER_TTL, roster.subscribe());
        let (mut backoff, mut reporter) = (Backoff::fast(), status.conditions.reporter());
        let problem = |reason, why: Diagnosis| {
            [Condition::new(
                Subject::Flag("-heartbeat"),
                reason,
                why.about("this cluster's heartbeat can't be renewed"),
            )]
        };
        loop {
            roster.mark_unchanged();
            let pause = match self.beat(fitness(period).await).await {
                Ok(Beat::Renewed) => {
                    backoff.reset();
                    reporter.clear();
                    period
                }
                Ok(Beat::Skipped) => SOON,
                Ok(Beat::Denied(why)) => {
                    reporter.set(problem(Reason::Refused, why));
                    period
                }
                Err(error) => {
                    if backoff.is_persistent() && self.consul.servers.has_healthy() {
                        reporter.set(problem(Reason::Unavailable, error.diagnosis()));
                    }
                    backoff.fail().min(period)
                }
            };
            // A session that Consul has dropped is replaced at once, well before any watcher acts.
            timeout(pause, roster.changed()).await.ok();
        }
    }

    fn set_alive(&self, is_alive: bool) {
        self.presence.is_alive.send_if_modified(|known| std::mem::replace(known, is_alive) != is_alive);
    }

    async fn beat(&self, fitness: Fitness) -> Result<Beat, Error> {
        if fitness == Fitness::Unfit {
            self.set_alive(false);
            return Ok(Beat::Skipped);
        }
        // Read each time, since a restored snapshot brings back an older session.
        let entry = self.consul.key(&self.own.key()).await?;
        let session = entry.as_ref().and_then(|entry| entry.session.as_ref());
        let is_alive = match session {
            Some(session) => self.consul.renew_session(session).await?,
            None => false,
        };
        self.set_alive(is_alive);
        // During a rollout, only the leader's flags count: for whether there is a key, and for what it says.
        let is_outdated = entry.as_ref().and_then(Installation::of).as_ref() != Some(&self.own);
        match fitness {
            Fitness::Standby if is_alive => Ok(Beat::Renewed),
            Fitness::Standby if is_outdated => Ok(Beat::Skipped),
            _ if is_alive && !is_outdated => Ok(Beat::Renewed),
            _ => self.take(entry.as_ref()).await,
        }
    }

    /// Puts a new session on the key, in one step, unless another replica is faster.
    async fn take(&self, entry: Option<&KeyEntry>) -> Result<Beat, Error> {
        let (consul, key) = (self.consul, self.own.key());
        if !may_publish(consul, &self.own).await? {
            return Ok(denied("the ACL token may not write its key or a session on its node"));
        }
        let (old, value) = (entry.and_then(|entry| entry.session.as_ref()), serde_json::to_vec(&self.own)?);
        let new = consul.create_session(&key, &self.own.node, self.own.session_ttl()).await?;
        let unchanged = entry.map_or(KeyOp::CheckNotExists, |entry| KeyOp::CheckIndex { index: entry.index });
        let unlock = old.map(|session| KeyOp::Unlock { session });
        let ops: Vec<_> = [unchanged].into_iter().chain(unlock).chain([KeyOp::lock(&new, &value)]).collect();
        let (surplus, beat) = match consul.transact_with_key(&[], &key, &ops).await? {
            Outcome::Applied(_) => {
                info!("published the heartbeat {key}");
                self.set_alive(true);
                (old, Beat::Renewed)
            }
            Outcome::Rejected(rejections) if rejections[0].kind() == RejectionKind::Denied => {
                (Some(&new), denied("the ACL token may not write its key"))
            }
            Outcome::Rejected(_) | Outcome::TooLarge => (Some(&new), Beat::Skipped),
        };
        if let Some(session) = surplus {
            consul.end_session(session).await;
        }
        Ok(beat)
    }
}
