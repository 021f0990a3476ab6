//! Removes a heartbeat's key, so that a cluster that has switched it off or is purged doesn't look dead.

use std::time::Duration;

use compact_str::format_compact;
use tokio::time::{sleep, timeout};

use crate::{
    backoff::{Backoff, Retry},
    consul::{Consul, KeyEntry, KeyOp, Outcome, RejectionKind},
    reconcile::HeartbeatSignals,
    rights,
    servers::Error,
    status::{Action, Change, Condition, Diagnosis, Reason, Side, Status, Subject},
};

/// A key that is out of sight counts as deleted once no watcher has acted on it for this long.
const QUIET: Duration = Duration::from_mins(2);

/// An installation that never had a heartbeat may be kept from the keys altogether, as by a proxy.
pub async fn visible_keys(consul: &Consul, prefix: &str) -> Result<Vec<KeyEntry>, Error> {
    match consul.keys(prefix, None).await {
        Err(Error::Status(status, _)) if Retry::after(status) == Retry::Useless => Ok(Vec::new()),
        outcome => Ok(outcome?.value),
    }
}

pub fn key_removal(entry: &KeyEntry) -> Change {
    let (id, detail) = (format_compact!("key/{}", entry.key), "a heartbeat".into());
    Change { side: Side::Consul, action: Action::Remove, name: "".into(), id, detail, fields: Vec::new() }
}

pub enum KeyRemoval {
    Done,
    Denied(Diagnosis),
    /// The key has changed since it was read.
    Overtaken,
}

fn denied(key: &str) -> KeyRemoval {
    let why = Diagnosis::new(format!("the ACL token may not remove the heartbeat {key}, so this cluster looks silent"));
    KeyRemoval::Denied(why.with_fix("grant write on that key, or delete it"))
}

pub async fn remove_key(consul: &Consul, entry: &KeyEntry) -> Result<KeyRemoval, Error> {
    match consul.transact_with_key(&[], &entry.key, &[KeyOp::DeleteCas { index: entry.index }]).await? {
        Outcome::Applied(_) => {}
        Outcome::Rejected(rejections) if rejections[0].kind() == RejectionKind::Denied => {
            return Ok(denied(&entry.key));
        }
        Outcome::Rejected(_) | Outcome::TooLarge => return Ok(KeyRemoval::Overtaken),
    }
    if let Some(session) = &entry.session {
        consul.end_session(session).await;
    }
    Ok(KeyRemoval::Done)
}

/// `was_silenced` is whether a watcher has lately taken us for silent.
pub async fn try_withdrawal(
    consul: &Consul,
    key: &str,
    was_silenced: bool,
    status: &Status,
) -> Result<KeyRemoval, Error> {
    let Some(entry) = visible_keys(consul, key).await?.into_iter().find(|entry| entry.key == key) else {
        let is_hidden = was_silenced && !consul.may_use_keys([rights::to_read_key(key)]).await?;
        return Ok(if is_hidden { denied(key) } else { KeyRemoval::Done });
    };
    let outcome = remove_key(consul, &entry).await?;
    if let KeyRemoval::Done = outcome {
        status.changes.record(key_removal(&entry));
    }
    Ok(outcome)
}

/// For a leader without `-heartbeat`. It looks once, and again whenever a watcher takes it for silent. Never ends.
pub async fn withdraw(consul: &Consul, key: &str, signals: &HeartbeatSignals, status: &Status) {
    let (mut backoff, mut reporter, mut was_silenced) = (Backoff::slow(), status.conditions.reporter(), false);
    loop {
        match try_withdrawal(consul, key, was_silenced, status).await {
            Ok(KeyRemoval::Done) => {
                reporter.clear();
                backoff.reset();
                signals.was_silenced.notified().await;
                was_silenced = true;
            }
            Ok(KeyRemoval::Denied(why)) => {
                reporter.set([Condition::new(Subject::Flag("-heartbeat"), Reason::Refused, why)]);
                was_silenced = timeout(QUIET, signals.was_silenced.notified()).await.is_ok();
            }
            // The controller reports an outage.
            Ok(KeyRemoval::Overtaken) | Err(_) => {}
        }
        sleep(backoff.fail()).await;
    }
}
