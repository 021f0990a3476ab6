//! Whether the token may write what these flags export.

use super::{
    config::Rules,
    select::{Export, name_service},
};
use crate::{
    catalog::{Catalog, Shard},
    consul::{Right, SEE_POLICY},
    kubernetes::{Cluster, ClusterInformer},
    servers::Error,
    status::{Condition, Diagnosis, Reason, Subject},
};

/// One call's worth. Nearly always, one of them may be written.
const SAMPLE: usize = 64;

/// The right to write each name that the cluster asks for.
pub fn name_rights<'a>(cluster: &'a Cluster, rules: &'a Rules, catalog: &'a Catalog) -> impl Iterator<Item = Right> {
    let services = cluster.services.objects().iter();
    services.flat_map(|(key, service)| name_service(key, service, rules).exports).map(|export: Export| {
        let namespace = catalog.has_namespaces().then(|| export.name.namespace.as_str());
        Right::new("service", &export.spelling, "write").in_namespace(namespace)
    })
}

/// What the token is known to lack, so that it could write nothing. Servers that can't be asked deny nothing.
pub async fn denial(rules: &Rules, informer: &ClusterInformer, catalog: &Catalog) -> Result<Option<Condition>, Error> {
    let refused = |node: String, what: &str| {
        let why = Diagnosis::new(format!("the ACL token may not write {what}, so this replica could not lead"));
        Some(Condition::new(Subject::ConsulNode(node), Reason::Refused, why.with_fix(SEE_POLICY)))
    };
    let nodes = [Shard::BASE, Shard(rules.shards - 1)].map(|shard| rules.node.of(shard));
    let allowed = catalog.authorize(&nodes.each_ref().map(|node| Right::new("node", node, "write"))).await?;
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
