//! Flags for exports that match nothing, and so are surely not what was meant.

use super::config::Config;
use crate::{
    kubernetes::Cluster,
    status::{Condition, Diagnosis, Reason, Subject},
};

pub fn lint(config: &Config, cluster: &Cluster) -> Vec<Condition> {
    let (selection, services, mut found) = (&config.selection, cluster.services.objects(), Vec::new());
    let mut report = |flag, cause: String, fix| {
        found.push(Condition::new(Subject::Flag(flag), Reason::Degraded, Diagnosis::new(cause).with_fix(fix)));
    };
    if selection.namespaces.allow.is_empty() {
        report(
            "-allow-k8s-namespace",
            "no namespace is allowed, so nothing is exported".into(),
            "name some, or * for all",
        );
    }
    for namespace in selection.namespaces.listed().unwrap_or_default() {
        if cluster.services.state(&namespace).is_synced() && cluster.services.in_namespace(&namespace).next().is_none()
        {
            let cause = format!("the namespace {namespace} doesn't exist, or has no Service");
            report("-allow-k8s-namespace", cause, "check its spelling");
        }
    }
    if cluster.services.is_settled() && !services.is_empty() && !services.values().any(|service| service.selected) {
        let cause = format!("no Service in the allowed namespaces matches `{}`", selection.labels);
        report("-k8s-service-selector", cause, "check its spelling");
    }
    found
}
