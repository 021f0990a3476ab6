//! Finds out whether the servers' DNS leaves out instances with a warning.

use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};
use tracing::info;

use crate::{
    consul::{Consul, ImportedInstance},
    servers::Error,
};

/// Consul logs each denial as an error.
const INTERVALS_AFTER_DENIAL: u32 = 20;

/// The last answer, and until when it holds. Servers take the setting at a reload, too.
#[derive(Default)]
pub struct OnlyPassing(Mutex<Option<(bool, Instant)>>);

impl OnlyPassing {
    /// The servers are asked only if one of these instances has a warning.
    pub async fn applies_to(
        &self,
        members: &[ImportedInstance],
        consul: &Consul,
        interval: Duration,
    ) -> Result<bool, Error> {
        if !members.iter().any(ImportedInstance::has_warning) {
            return Ok(false);
        }
        let mut last = self.0.lock().await;
        let known = match *last {
            Some((is_set, until)) if Instant::now() < until => return Ok(is_set),
            known => known.map(|(is_set, _)| is_set),
        };
        let (is_set, lifetime) = match (consul.only_passing().await, known) {
            (Ok(Some(is_set)), _) => (is_set, interval),
            (Ok(None), Some(known)) => (known, interval * INTERVALS_AFTER_DENIAL),
            (Ok(None), None) => {
                info!(
                    "instances with a warning count as ready, since the servers' only_passing can't be read; that \
                     takes agent_prefix \"\" {{ policy = \"read\" }}"
                );
                (false, interval * INTERVALS_AFTER_DENIAL)
            }
            (Err(_), Some(known)) => (known, interval),
            (Err(error), None) => return Err(error),
        };
        *last = Some((is_set, Instant::now() + lifetime));
        Ok(is_set)
    }
}
