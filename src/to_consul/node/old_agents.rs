//! Names the agents that answer with port 0 for our instances, since they are too old to know `Ports`.

use std::time::Duration;

use tokio::time::sleep;
use tracing::debug;

use super::port_memory::writes_ports;
use crate::{
    catalog::{Catalog, list_wait},
    display,
    servers::Error,
    status::{Condition, Diagnosis, Reason, Status, Subject},
    to_consul::config::Rules,
};

const MOST_NAMED: usize = 10;

/// Our nodes have to be loaded. Asks nothing unless the installation writes `Ports`.
pub async fn find_old_agents(catalog: &Catalog, rules: &Rules) -> Result<Option<Condition>, Error> {
    if !writes_ports(&catalog.nodes.store(), rules) {
        return Ok(None);
    }
    let agents = catalog.agents_without_ports().await?;
    if agents.is_empty() {
        return Ok(None);
    }
    let describe = |(name, version)| display::excerpt(&format!("{name} ({version})"), 160);
    let mut names: Vec<_> = agents.iter().take(MOST_NAMED).map(describe).collect();
    if agents.len() > MOST_NAMED {
        names.push(format!("and {} more", agents.len() - MOST_NAMED));
    }
    let cause = format!("our instances have Ports, which agents before 1.22 answer as port 0: {}", names.join(", "));
    let why = Diagnosis::new(cause)
        .with_fix("upgrade them, or set -consul-multiport=false (Helm: syncCatalog.consulMultiport)");
    Ok(Some(Condition::new(Subject::Consul, Reason::Degraded, why)))
}

/// Never ends.
pub async fn report_old_agents(catalog: &Catalog, rules: &Rules, interval: Duration, status: &Status) {
    let mut reporter = status.conditions.reporter();
    catalog.nodes.until_loaded().await;
    loop {
        match find_old_agents(catalog, rules).await {
            Ok(found) => reporter.set(found),
            // The controller reports an outage, and `doctor` a route that is blocked.
            Err(error) => debug!("the agents' versions can't be read: {}", error.diagnosis()),
        }
        sleep(list_wait(interval)).await;
    }
}
