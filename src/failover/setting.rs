//! `-heartbeat`, and what its value `auto` waits for.

use std::time::Duration;

use tokio::{sync::watch, time::sleep};

use super::installation::{PREFIX, key_of, prefix_of};
use crate::{
    backoff::{Backoff, Retry},
    consul::Consul,
    rights,
    rights::{Exporting, HeartbeatKeys},
    servers::Error,
    status::{Condition, Diagnosis, Reason, Status, Subject},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeartbeatSetting {
    Off,
    /// On, with the usual limit, as soon as the token allows it.
    Auto,
    On(Duration),
}

impl HeartbeatSetting {
    /// How long this installation may be silent.
    pub fn limit(self) -> Option<Duration> {
        match self {
            Self::Off => None,
            Self::Auto => Some(Duration::from_mins(2)),
            Self::On(limit) => Some(limit),
        }
    }

    pub fn is_off(self) -> bool {
        self == Self::Off
    }
}

pub fn keys_of(node: &str, tag: &str) -> HeartbeatKeys {
    HeartbeatKeys { all: PREFIX, of_node: prefix_of(node), own: key_of(node, tag) }
}

/// Whether the heartbeat is in use. `None` until that is known.
pub struct Activation(watch::Sender<Option<bool>>);

async fn is_allowed(consul: &Consul, node: &str, keys: &HeartbeatKeys) -> Result<bool, Error> {
    let needed = [rights::to_keep_heartbeat(node, &keys.own), rights::to_watch_heartbeats(keys.all)];
    if !consul.may_use_keys(needed.into_iter().flatten()).await? {
        return Ok(false);
    }
    // A proxy may keep us from the keys, whatever the token.
    match consul.keys(&keys.own, None).await {
        Err(Error::Status(status, _)) if Retry::after(status) == Retry::Useless => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

impl Activation {
    pub fn new(setting: HeartbeatSetting) -> Self {
        Self(watch::Sender::new((setting != HeartbeatSetting::Auto).then(|| !setting.is_off())))
    }

    pub async fn is_on(&self) -> bool {
        self.0.subscribe().wait_for(Option::is_some).await.is_ok_and(|is_on| *is_on == Some(true))
    }

    pub async fn until_on(&self) {
        self.0.subscribe().wait_for(|is_on| *is_on == Some(true)).await.ok();
    }

    /// For `auto`. Once it is on it stays so, and a right that is lost is the publisher's to report.
    pub async fn await_rights(
        &self,
        exports: &Exporting,
        tag: &str,
        consul: &Consul,
        interval: Duration,
        status: &Status,
    ) {
        let (keys, mut reporter, mut backoff) =
            (keys_of(&exports.node, tag), status.conditions.reporter(), Backoff::fast());
        loop {
            match is_allowed(consul, &exports.node, &keys).await {
                Ok(true) => break,
                Ok(false) => {
                    self.0.send_replace(Some(false));
                    let rules = rights::for_heartbeat(&keys, exports, consul);
                    let rules: Vec<_> = rules.iter().map(ToString::to_string).collect();
                    let why = Diagnosis::new(
                        "the ACL token allows no heartbeat, so this cluster would stay passing if it died",
                    )
                    .with_advice(format!("Add these rules, or set the heartbeat to off: {}", rules.join(" and ")));
                    reporter.set([Condition::new(Subject::Flag("-heartbeat"), Reason::Degraded, why)]);
                    sleep(interval).await;
                }
                // The watches report an outage.
                Err(_) => consul.servers.recover(&mut backoff).await,
            }
        }
        self.0.send_replace(Some(true));
        reporter.clear();
    }
}
