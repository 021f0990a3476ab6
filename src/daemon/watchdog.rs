//! `watchdog`: watches the heartbeats, with no Kubernetes.

use std::time::Duration;

use tracing::info;

use super::{
    admin,
    admin::{Counts, Observed},
    run::Exit,
    signals::Signals,
};
use crate::{
    catalog::Outage,
    consul::Consul,
    failover::{Roster, Watcher},
    kubernetes::Leadership,
    status::Status,
};

pub async fn watchdog(
    admin: &admin::Config,
    interval: Duration,
    consul: &Consul,
    status: &Status,
    signals: &mut Signals,
) -> Result<(), Exit> {
    let (roster, mut blocker) = (Roster::default(), status.blocker());
    blocker.wait_for("starting");
    let observed = Observed {
        status: status.clone(),
        servers: consul.servers.clone(),
        leadership: Leadership::sole(),
        roster: Some(roster.clone()),
        counts: Box::new(Counts::default),
        sources: Box::new(Vec::new),
        namespace: None,
        drain: Box::new(|| None),
    };
    let ports = admin::serve(admin, observed).await.map_err(Exit::Misconfigured)?;
    info!("catalog-sync {} started, as a watchdog", env!("CARGO_PKG_VERSION"));
    let work = async {
        if let Some(unsupported) = Outage::new(consul, status).retry(|| consul.negotiate()).await {
            return Exit::Misconfigured(unsupported);
        }
        let watcher = Watcher::new(consul, status, None, Some(blocker));
        tokio::join!(roster.watch(consul, interval, status), watcher.run(&roster, interval));
        Exit::TaskEnded
    };
    tokio::select! {
        exit = Box::pin(work) => Err(exit),
        () = ports => Err(Exit::TaskEnded),
        () = signals.next() => Ok(()),
    }
}
