//! Which datacenter's list is read.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    consul::Consul,
    servers::Error,
    status::{Condition, Diagnosis, Reason, Reporter, Status, Subject},
};

/// What consul-k8s's chart passes unless it is told another, whatever the servers are called.
const CHART_DEFAULT: &str = "dc1";
/// How soon the servers are asked again about a datacenter that they didn't know.
const ASK_AGAIN: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Datacenter {
    /// The servers' own, as was asked for.
    #[default]
    Own,
    Remote {
        name: String,
        own: String,
    },
    /// The servers' own, in place of `CHART_DEFAULT`, which they don't know.
    InsteadOf(String),
}

impl Datacenter {
    /// `None` is the servers' own.
    pub fn remote(&self) -> Option<&str> {
        if let Self::Remote { name, .. } = self { Some(name) } else { None }
    }
}

/// Turns `-datacenter` into a `Datacenter`. Once the servers have been seen to know it, that choice stays.
pub struct DatacenterChoice {
    wanted: Option<String>,
    /// With when to ask again, unless the servers knew it.
    last: Mutex<Option<(Datacenter, Option<Instant>)>>,
    reporter: Mutex<Reporter>,
}

impl DatacenterChoice {
    pub fn new(wanted: Option<String>, status: &Status) -> Self {
        Self { wanted, last: Mutex::default(), reporter: Mutex::new(status.conditions.reporter()) }
    }

    fn settled(&self) -> Option<Datacenter> {
        let (last, expires) = self.last.lock().clone()?;
        expires.is_none_or(|expires| Instant::now() < expires).then_some(last)
    }

    pub async fn choose(&self, consul: &Consul) -> Result<Datacenter, Error> {
        let Some(wanted) = &self.wanted else { return Ok(Datacenter::Own) };
        if let Some(settled) = self.settled() {
            return Ok(settled);
        }
        let known = consul.datacenters().await?;
        // Another read may have got the better answer meanwhile.
        if let Some(settled) = self.settled() {
            return Ok(settled);
        }
        let own = known.first().cloned().unwrap_or_default();
        let (choice, mismatch) = if own == *wanted {
            (Datacenter::Own, None)
        } else if known.contains(wanted) {
            let cause = format!("imports come from {wanted}, while exports go to the servers' own datacenter, {own}");
            (Datacenter::Remote { name: wanted.clone(), own }, Some(Diagnosis::new(cause)))
        } else if wanted != CHART_DEFAULT {
            let cause = format!("the servers don't know {wanted}, so imports stay as they are until they do");
            let why = Diagnosis::new(cause).with_fix(format!("join it, or set it to {own} (Helm: global.datacenter)"));
            (Datacenter::Remote { name: wanted.clone(), own }, Some(why))
        } else {
            let cause = Diagnosis::new(format!("the servers don't know {wanted}, so their own is used"));
            (
                Datacenter::InsteadOf(wanted.clone()),
                Some(cause.with_fix(format!("set it to {own} (Helm: global.datacenter)"))),
            )
        };
        self.reporter
            .lock()
            .set(mismatch.map(|why| Condition::new(Subject::Flag("-datacenter"), Reason::Degraded, why)));
        let expires = (!known.contains(wanted)).then(|| Instant::now() + ASK_AGAIN);
        *self.last.lock() = Some((choice.clone(), expires));
        Ok(choice)
    }
}
