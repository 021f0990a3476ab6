//! The survey of exports: what a sync would hold, found without writing.

use std::time::Duration;

use tokio::time::sleep;

use super::{
    plan::{Circumstances, plan},
    select::NameTracker,
};
use crate::{
    catalog::NodeCache,
    consul::ServiceName,
    kubernetes::{Cluster, Dependency, Owner},
    reconcile::{Fate, RemovalGuard, Survey},
    status::Side,
};

const NODE_POLL: Duration = Duration::from_millis(200);

/// `nodes` has to be loaded. Waits until Kubernetes is in view, with the Nodes that the plans need.
pub async fn survey(
    tracker: &NameTracker,
    nodes: &NodeCache,
    owner: &Owner,
    guard: RemovalGuard,
) -> Survey<ServiceName> {
    loop {
        tracker.informer.cluster.until(Cluster::is_settled).await;
        let names = {
            let (mut tracked, nodes) = (tracker.lock(), nodes.store());
            tracked.trace(nodes.names(), owner, &nodes);
            tracked.inputs(&nodes).exported_names().cloned().collect()
        };
        let mut is_whole = true;
        let survey = Survey::of(Side::Consul, guard, names, |name, hold| {
            let (tracked, nodes) = (tracker.lock(), nodes.store());
            let plan = plan(name, tracked.inputs(&nodes), Circumstances { hold, ..Circumstances::default() });
            tracker.informer.nodes.want(plan.found.dependencies.iter().filter_map(Dependency::node));
            is_whole &= tracked.cluster.is_settled() && plan.fate != Fate::Unconfirmed;
            plan
        });
        let survey = survey.await;
        if is_whole {
            return survey;
        }
        sleep(NODE_POLL).await;
    }
}
