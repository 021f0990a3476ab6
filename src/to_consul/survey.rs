//! Finds the names that a comparison would remove, without writing: for a standby, `plan` and `doctor`.

use std::time::Duration;

use tokio::{task::yield_now, time::sleep};

use super::{
    config::Config,
    plan::{Inputs, plan},
    select::{NameIndex, trace},
};
use crate::{
    catalog::NodeCache,
    consul::ServiceName,
    kubernetes::{Cluster, ClusterInformer, Dependency},
    reconcile::{Comparison, Loss},
    status::Side,
};

/// Planning gives way to the watches after this many.
const NAMES_AT_ONCE: usize = 32;
const NODE_POLL: Duration = Duration::from_millis(200);

/// `nodes` has to be loaded. Waits until Kubernetes is in view.
pub async fn compare(config: &Config, informer: &ClusterInformer, nodes: &NodeCache) -> Comparison<ServiceName> {
    let rules = &config.rules;
    loop {
        informer.cluster.until(Cluster::is_settled).await;
        let index = &NameIndex::of(&informer.cluster.lock(), rules);
        let names: Vec<_> = {
            let inputs = Inputs { cluster: &informer.cluster.lock(), index, nodes: &nodes.store(), rules };
            inputs.exported_names().cloned().collect()
        };
        let (mut lost, mut is_whole) = (Vec::new(), true);
        for some in names.chunks(NAMES_AT_ONCE) {
            yield_now().await;
            let inputs = Inputs { cluster: &informer.cluster.lock(), index, nodes: &nodes.store(), rules };
            is_whole &= inputs.cluster.is_settled();
            for name in some {
                let plan = plan(name, inputs);
                informer.nodes.want(plan.dependencies.iter().filter_map(Dependency::node));
                match plan.loss(inputs.cluster) {
                    Some(Loss::Certain) => lost.push(name),
                    loss => is_whole &= loss.is_none(),
                }
            }
        }
        if is_whole {
            let inputs = Inputs { cluster: &informer.cluster.lock(), index, nodes: &nodes.store(), rules };
            let origins = trace(&lost, inputs).into_iter();
            let causes = origins.map(|(name, origin)| {
                let cause = origin.cause(&name, &config.selection.namespaces, inputs);
                (name, cause)
            });
            return Comparison { side: Side::Consul, total: names.len(), lost: causes.collect() };
        }
        sleep(NODE_POLL).await;
    }
}
