//! Notices that a site has gone silent, which no held query shows.
//!
//! A query to a datacenter that hangs is held like any other, and a dead peer's instances keep their last health.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{cache::HealthCache, coverage::Inquiries};
use crate::{
    backoff::Backoff,
    consul::{ANY_NAME, Consul, Peering, ServiceRef, Site},
    servers::Error,
    status::Diagnosis,
};

const EVERY: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(2);

/// One task of a session, for as long as the site has followers.
pub struct Probe {
    pub site: Site,
    pub cache: Arc<HealthCache>,
    pub connection: Arc<Consul>,
    pub inquiries: Arc<Inquiries>,
}

impl Probe {
    /// Never ends. A datacenter is probed only while another source could take its place.
    pub async fn run(self) {
        let (mut ranked, mut failures) = (self.cache.ranked.subscribe(), Backoff::fast());
        loop {
            if self.site.peer().is_none() && !self.cache.is_ranked(&self.site) {
                self.cache.set_failed_probe(&self.site, None);
                ranked.wait_for(|sites| sites.contains_key(&self.site)).await.ok();
            }
            match self.ask_patiently().await {
                Err(Error::RateLimited) => {}
                Err(error) if !error.blames_request() => {
                    failures.fail();
                    if failures.is_persistent() {
                        self.cache.set_failed_probe(&self.site, Some(&error.diagnosis()));
                    }
                }
                Ok(()) | Err(_) => {
                    failures.reset();
                    self.cache.set_failed_probe(&self.site, None);
                }
            }
            // Consul logs each denial as an error.
            let is_denied = self.cache.store().peering(&self.site) == Some(&Peering::Denied);
            sleep(if is_denied { self.cache.interval.max(EVERY) } else { EVERY }).await;
        }
    }

    /// A late call is not cancelled, since Consul would go on holding it.
    async fn ask_patiently(&self) -> Result<(), Error> {
        let mut call = pin!(self.ask());
        if let Ok(outcome) = timeout(LONGEST_SILENCE, &mut call).await {
            return outcome;
        }
        if !self.cache.has_failed_probe(&self.site) {
            let why = Diagnosis::new(format!("no answer within {LONGEST_SILENCE:?}"));
            self.cache.set_failed_probe(&self.site, Some(&why));
        }
        call.await
    }

    async fn ask(&self) -> Result<(), Error> {
        if let Some(peer) = self.site.peer() {
            return self.inquiries.read_peering(&self.cache, &self.site, peer).await;
        }
        self.connection.members(&ServiceRef { site: self.site.clone(), name: ANY_NAME.into() }, None).await.map(drop)
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.cache.set_failed_probe(&self.site, None);
    }
}
