//! Whether the token may write what these flags export.

use super::{
    config::Rules,
    select::{NameTracker, name_service},
};
use crate::{
    catalog::{Catalog, Shard},
    consul::{Error, Namespace, Right, SEE_POLICY},
    kubernetes::{Cluster, ClusterInformer},
    rights,
    status::{Condition, Diagnosis, Reason, Subject},
};

/// One call's worth. Nearly always, one of them may be written.
const SAMPLE: usize = 64;

/// The right to write each name that the cluster asks for.
pub fn name_rights<'a>(cluster: &'a Cluster, rules: &'a Rules, catalog: &'a Catalog) -> impl Iterator<Item = Right> {
    let services = cluster.services.objects().iter();
    let exports = services.flat_map(|(key, service)| name_service(key, service, rules).exports);
    exports.map(|export| to_export(&export.spelling, &export.name.namespace, catalog))
}

fn to_export(name: &str, namespace: &Namespace, catalog: &Catalog) -> Right {
    rights::to_export(name).in_namespace(catalog.has_namespaces().then(|| namespace.as_str()))
}

/// Whether the token is known to have lost the right to write any of a sample of our names, stored or wanted.
pub async fn can_write_nothing(tracker: &NameTracker, catalog: &Catalog) -> Result<bool, Error> {
    let names: Vec<_> = {
        let (tracked, nodes) = (tracker.lock(), catalog.nodes.store());
        let inputs = tracked.inputs(&nodes);
        let stored = nodes.names().filter_map(|name| inputs.ours(name).next());
        let stored =
            stored.map(|(_, instance)| to_export(&instance.name, &instance.namespace, catalog)).take(SAMPLE / 2);
        stored.chain(name_rights(inputs.cluster, inputs.rules, catalog)).take(SAMPLE).collect()
    };
    Ok(!names.is_empty() && catalog.authorize(&names).await?.is_some_and(|allowed| !allowed.contains(&true)))
}

/// What the token is known to lack, so that it could write nothing. Servers that can't be asked deny nothing.
pub async fn denial(rules: &Rules, informer: &ClusterInformer, catalog: &Catalog) -> Result<Option<Condition>, Error> {
    let refused = |node: String, what: &str| {
        let why = Diagnosis::new(format!("the ACL token may not write {what}, so this replica could not lead"));
        Some(Condition::new(Subject::ConsulNode(node), Reason::Refused, why.with_fix(SEE_POLICY)))
    };
    let nodes = [Shard::BASE, Shard(rules.shards - 1)].map(|shard| rules.node.of(shard));
    let allowed = catalog.authorize(&nodes.each_ref().map(|node| rights::to_write_node(node))).await?;
    if let Some((node, _)) = nodes.into_iter().zip(allowed.unwrap_or_default()).find(|(_, allowed)| !allowed) {
        return Ok(refused(node, "it"));
    }
    informer.cluster.until(|cluster| cluster.services.is_settled()).await;
    for count in [SAMPLE, usize::MAX] {
        let names: Vec<_> = name_rights(&informer.cluster.lock(), rules, catalog).take(count).collect();
        if names.is_empty() || catalog.authorize(&names).await?.is_none_or(|allowed| allowed.contains(&true)) {
            return Ok(None);
        }
    }
    Ok(refused(rules.node.0.clone(), "any of the services that go there"))
}
