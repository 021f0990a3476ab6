//! Points out flags that are surely wrong, on a standby too.

use std::time::Duration;

use tokio::time::sleep;
use tracing::warn;

use super::{exports::Exports, imports::Imports};
use crate::{
    catalog::Catalog,
    status::{Condition, Status},
    to_consul, to_k8s,
};

const PERIOD: Duration = Duration::from_secs(2);

fn find(exports: Option<&Exports>, imports: Option<&Imports>, catalog: &Catalog) -> Vec<Condition> {
    let of_exports = exports.into_iter().flat_map(|on| to_consul::lint(&on.config, &on.informer.cluster.lock()));
    let of_imports = imports.into_iter().flat_map(|on| to_k8s::lint(&on.config.rules, catalog.list.get().as_deref()));
    of_exports.chain(of_imports).collect()
}

/// Never ends.
pub async fn report_lints(exports: Option<&Exports>, imports: Option<&Imports>, catalog: &Catalog, status: &Status) {
    let (mut reporter, mut has_warned) = (status.conditions.reporter(), false);
    loop {
        let shadow = || to_k8s::shadowing_import(&imports?.config.rules, &imports?.informer.stores.lock());
        if !has_warned && let Some(warning) = shadow() {
            warn!("{warning}");
            has_warned = true;
        }
        // What was found stands while Kubernetes is out of view.
        if reporter.is_clear() || exports.is_none_or(|on| on.informer.cluster.lock().services.is_settled()) {
            reporter.set(find(exports, imports, catalog));
        }
        sleep(PERIOD).await;
    }
}
