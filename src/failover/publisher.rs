//! Keeps a session on our key. Each leader renews the one that it finds, so a restart or a rollout changes nothing.

use std::{mem, time::Duration};

use tokio::time::timeout;
use tracing::info;

use super::{installation::Installation, roster::Roster};
use crate::{
    backoff::{Backoff, Retry},
    consul::{Consul, KeyEntry, KeyOp, Outcome, RejectionKind, SEE_POLICY},
    reconcile::{HeartbeatSignals, Standing},
    rights,
    servers::Error,
    status::{Condition, Diagnosis, Reason, Status, Subject},
};

const RENEWALS_PER_TTL: u32 = 3;
/// For what should be possible in a moment.
const SOON: Duration = Duration::from_secs(1);

enum Beat {
    Renewed,
    Skipped,
    Denied(Diagnosis),
}

pub struct Publisher<'a> {
    pub consul: &'a Consul,
    pub own: Installation,
    pub signals: &'a HeartbeatSignals,
}

fn denied(cause: &str) -> Beat {
    Beat::Denied(Diagnosis::new(cause).with_fix(SEE_POLICY))
}

/// Why a standby could not look after the heartbeat that its installation has, if it has one.
///
/// With `is_wanted` it would have to keep the heartbeat, and otherwise to remove it.
pub async fn heartbeat_obstacle(
    consul: &Consul,
    node: &str,
    key: &str,
    is_wanted: bool,
) -> Result<Option<Condition>, Error> {
    let answer = match consul.keys(key, None).await {
        Err(Error::Status(status, _)) if Retry::after(status) == Retry::Useless => return Ok(None),
        outcome => outcome?,
    };
    // A key that ACLs hide shows only as a mark on the reply. It could be another tag's, if that starts like ours.
    let exists = answer.value.iter().any(|entry| entry.key == key) || answer.filtered && is_wanted;
    let needed = if is_wanted { rights::to_keep_heartbeat(node, key).into() } else { vec![rights::to_write_key(key)] };
    if !exists || consul.may_use_keys(needed).await? {
        return Ok(None);
    }
    let cause = format!(
        "the ACL token may not write {key} or its session, so this cluster would look silent if this replica led"
    );
    Ok(Some(Condition::new(Subject::Flag("-heartbeat"), Reason::Refused, Diagnosis::new(cause).with_fix(SEE_POLICY))))
}

impl Publisher<'_> {
    /// Never ends. The heartbeat says that health crosses, and `health_crosses` is given the time that it may take to tell.
    pub async fn run<F>(&self, roster: &Roster, status: &Status, health_crosses: impl Fn(Duration) -> F)
    where
        F: Future<Output = bool>,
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
            let beat = if health_crosses(period).await {
                self.beat().await
            } else {
                self.set_standing(Standing::Suspended);
                Ok(Beat::Skipped)
            };
            let pause = match beat {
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

    fn set_standing(&self, standing: Standing) {
        self.signals.standing.send_if_modified(|known| mem::replace(known, standing) != standing);
    }

    async fn beat(&self) -> Result<Beat, Error> {
        // Read each time, since a restored snapshot brings back an older session.
        let entry = self.consul.key(&self.own.key()).await?;
        let session = entry.as_ref().and_then(|entry| entry.session.as_ref());
        let is_alive = match session {
            Some(session) => self.consul.renew_session(session).await?,
            None => false,
        };
        self.set_standing(if is_alive { Standing::Serving } else { Standing::Suspended });
        let is_current = entry.as_ref().and_then(Installation::of).as_ref() == Some(&self.own);
        if is_alive && is_current { Ok(Beat::Renewed) } else { self.take(entry.as_ref()).await }
    }

    /// Puts a new session on the key, in one step, unless another replica is faster.
    async fn take(&self, entry: Option<&KeyEntry>) -> Result<Beat, Error> {
        let (consul, key) = (self.consul, self.own.key());
        if !consul.may_use_keys(rights::to_keep_heartbeat(&self.own.node, &key)).await? {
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
                self.set_standing(Standing::Serving);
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
