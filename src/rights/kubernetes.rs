//! The rights in Kubernetes that these flags need.

use compact_str::CompactString;

use super::features::{Features, Importing};
use crate::kubernetes::{client::Access, gateway_api};

/// A right, and what is lost without it if the sync works all the same.
pub type Need = (Access, Option<&'static str>);

fn events(namespace: Option<&str>) -> Need {
    (Access::new(&["create", "patch"], "events.events.k8s.io", namespace), Some("Events"))
}

pub fn in_write_namespace(imports: &Importing) -> Vec<Access> {
    let resources = ["services"].into_iter().chain(imports.endpoints.then_some(Access::SLICES));
    resources.map(|resource| Access::new(Access::WRITE, resource, Some(&imports.write_namespace))).collect()
}

pub fn kubernetes_needs(features: &Features) -> Vec<Need> {
    let mut needs = Vec::new();
    if let Some(exports) = &features.exports {
        let listed = exports.selection.namespaces.listed();
        let ingresses = exports.selection.ingresses.then_some("ingresses.networking.k8s.io");
        for scope in scopes(listed.as_deref()) {
            let resources = ["services", Access::SLICES].into_iter().chain(ingresses);
            needs.extend(resources.map(|resource| (Access::new(Access::READ, resource, scope), None)));
            needs.push(events(scope));
            if exports.selection.readiness_gates {
                needs.push((Access::new(Access::READ, "pods", scope), None));
                needs.push((Access::new(&["patch"], "pods/status", scope), None));
            }
        }
        needs.push((
            Access::new(Access::READ, "nodes", None),
            Some("following NodePort Services' Nodes at once; get is the least"),
        ));
        if exports.selection.gateway_api {
            let read = |plural| {
                let extra = (plural == gateway_api::LISTENER_SETS).then_some("routes through ListenerSets");
                (Access::new(Access::READ, &format!("{plural}.{}", gateway_api::GROUP), None), extra)
            };
            needs.extend(gateway_api::PLURALS.map(read));
            needs.push((Access::new(Access::READ, "namespaces", None), Some("listeners that select namespaces")));
        }
        if exports.reads_cluster_id {
            needs
                .push((Access::new(&["get"], "services", Some("default")).named("kubernetes"), Some("-owner-id=auto")));
        }
    }
    needs.extend(features.imports.iter().flat_map(import_needs));
    if let Some(lease) = &features.lease {
        let verbs = &["get", "list", "watch", "create", "update"];
        let leases = Access::new(verbs, "leases.coordination.k8s.io", Some(&lease.namespace));
        needs.push((leases.named(&lease.name), None));
    }
    needs
}

fn import_needs(imports: &Importing) -> Vec<Need> {
    let mut needs: Vec<_> = in_write_namespace(imports).into_iter().map(|access| (access, None)).collect();
    let listed = imports.into_namespaces.listed();
    for scope in scopes(listed.as_deref()) {
        needs.extend([
            (Access::new(Access::READ, "services", scope), None),
            (Access::new(Access::WRITE, Access::SLICES, scope), None),
            (Access::new(&["patch"], "services/status", scope), Some("the condition catalog-sync/Ready")),
            events(scope),
        ]);
    }
    needs
}

/// Each of these namespaces, or with `None` the whole cluster.
fn scopes(listed: Option<&[CompactString]>) -> Vec<Option<&str>> {
    listed.map_or(vec![None], |listed| listed.iter().map(|name| Some(name.as_str())).collect())
}
