//! Tells a drain who is silent. A dead cluster's instances go on passing, and a drain must not give way to those.

use std::time::Duration;

use super::{
    installation::{Installation, PREFIX},
    withdrawal::visible_keys,
};
use crate::{
    backoff::Backoff,
    catalog::{BlockingQuery, list_wait},
    consul::{Consul, KeyEntry},
    reconcile::{HeartbeatSignals, Silent},
    servers::Error,
    status::Status,
};

fn silent_among(keys: &[KeyEntry]) -> Vec<Silent> {
    keys.iter().filter(|key| key.session.is_none()).filter_map(Installation::of).map(|one| one.as_silent()).collect()
}

/// For a command.
pub async fn read_silent(consul: &Consul) -> Result<Vec<Silent>, Error> {
    Ok(silent_among(&visible_keys(consul, PREFIX).await?))
}

/// Reads only while a name drains, and then also without `-heartbeat`. Never ends.
pub async fn follow_silent(consul: &Consul, signals: &HeartbeatSignals, interval: Duration, status: &Status) {
    let mut is_draining = signals.is_draining.subscribe();
    loop {
        signals.silent.send_replace(None);
        is_draining.wait_for(|is_draining| *is_draining).await.ok();
        tokio::select! {
            () = watch(consul, signals, interval, status) => {}
            _ = is_draining.wait_for(|is_draining| !is_draining) => {}
        }
    }
}

async fn watch(consul: &Consul, signals: &HeartbeatSignals, interval: Duration, status: &Status) {
    let (mut query, mut backoff) = (BlockingQuery::on_any_server(consul, status), Backoff::fast());
    let publish = |silent| signals.silent.send_if_modified(|known| known.replace(silent) != *known);
    loop {
        if let Ok(answer) = query.next(list_wait(interval), |blocking| consul.keys(PREFIX, blocking)).await {
            publish(silent_among(&answer.value));
            backoff.reset();
            continue;
        }
        // A token or a proxy may keep us from the keys for good. The drain then goes by health alone.
        if backoff.is_persistent() && consul.servers.has_healthy() && signals.silent.borrow().is_none() {
            publish(Vec::new());
        }
        consul.servers.recover(&mut backoff).await;
    }
}
