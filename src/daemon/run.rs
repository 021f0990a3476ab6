//! Supervises a replica and its ports, and shuts them down.

use std::{path::PathBuf, time::Duration};

use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{
    admin,
    replica::{Replica, SyncConfig},
    signals::Signals,
};
use crate::{
    consul::Consul,
    kubernetes,
    kubernetes::publish_events,
    status::{Diagnosis, Status},
};

/// With the logout and the Lease's release, this fits the 30 s that Kubernetes gives a pod.
const DRAIN_LIMIT: Duration = Duration::from_secs(15);

pub struct Config {
    pub kubeconfig: Option<PathBuf>,
    pub sync: SyncConfig,
    pub admin: admin::Config,
}

/// Why the daemon ended without a signal.
pub enum Exit {
    /// The flags, or the files that they name, can't work.
    Misconfigured(Diagnosis),
    TaskEnded,
}

pub async fn run(config: Config, consul: Consul, status: &Status, signals: &mut Signals) -> Result<(), Exit> {
    let connected = tokio::select! {
        connected = kubernetes::connect(config.kubeconfig.as_deref()) => connected.map_err(Exit::Misconfigured)?,
        () = signals.next() => return Ok(()),
    };
    let interval = config.sync.interval;
    let (replica, election) = Replica::new(config.sync, consul, connected.clone(), status);

    // None of these ever ends.
    let mut tasks = JoinSet::new();
    tasks.spawn(admin::serve(&config.admin, replica.observed()).await.map_err(Exit::Misconfigured)?);
    info!("catalog-sync {} started", env!("CARGO_PKG_VERSION"));
    tasks.spawn(publish_events(connected.client, status.clone(), interval));
    tasks.spawn(replica.clone().watch_kubernetes());
    let resign = CancellationToken::new();
    let election = election.map(|election| tokio::spawn(election.run(resign.clone())));

    let mut work = Box::pin(replica.clone().work());
    let outcome = tokio::select! {
        outcome = &mut work => outcome.map_err(Exit::Misconfigured),
        _ = tasks.join_next() => Err(Exit::TaskEnded),
        () = signals.next() => {
            info!("stopping");
            replica.stop.cancel();
            tokio::select! {
                _ = timeout(DRAIN_LIMIT, &mut work) => {}
                () = signals.next() => {}
            }
            Ok(())
        }
    };
    drop(work);
    resign.cancel();
    if let Some(election) = election {
        election.await.ok();
    }
    outcome
}
