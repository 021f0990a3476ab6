//! Checks the API server, and asks it for each right that these flags need.

use std::collections::HashSet;

use compact_str::CompactString;
use futures::future::try_join_all;
use kube::Client;

use super::finding::Finding;
use crate::{
    cli::{commands::context::Context, config::Settings, failure::Failure},
    kubernetes::{
        OwnerSetting,
        client::{Access, CALL_LIMIT, within},
        gateway_api,
    },
    to_k8s,
};

/// With what is lost without it, if the sync works all the same.
type Need = (Access, Option<&'static str>);

fn events(namespace: Option<&str>) -> Need {
    (Access::new(&["create", "patch"], "events.events.k8s.io", namespace), Some("Events"))
}

async fn lacking((access, extra): &Need, client: &Client) -> kube::Result<Option<String>> {
    let loss = extra.map(|extra| format!(" (for {extra})")).unwrap_or_default();
    Ok(access.lacking(client).await?.map(|lack| lack + &loss))
}

fn failed(failure: &Failure) -> Finding {
    Finding::diagnosed(failure.diagnosis(), "check -kubeconfig, and that the API server can be reached")
}

/// With these flags, `doctor` checks what the `watchdog` needs.
fn is_unused(context: &Context) -> Option<Finding> {
    let Settings { exports, imports, heartbeat, elect, .. } = &context.settings;
    (exports.is_none() && imports.is_none() && heartbeat.is_some() && !elect)
        .then(|| Finding::skip("nothing is synced"))
}

pub async fn api_server(context: &Context) -> Finding {
    if let Some(skipped) = is_unused(context) {
        return skipped;
    }
    let version = async { Ok(within(CALL_LIMIT, context.kubernetes().await?.apiserver_version()).await?) };
    version
        .await
        .map_or_else(|failure| failed(&failure), |version| Finding::ok(format!("API server {}", version.git_version)))
}

fn needs(context: &Context) -> Vec<Need> {
    let (settings, mut needs) = (&context.settings, Vec::new());
    if let Some(exports) = &settings.exports {
        let listed = exports.selection.namespaces.listed();
        let ingresses = exports.selection.ingresses.then_some("ingresses.networking.k8s.io");
        for scope in scopes(listed.as_deref()) {
            let resources = ["services", Access::SLICES].into_iter().chain(ingresses);
            needs.extend(resources.map(|resource| (Access::new(Access::READ, resource, scope), None)));
            needs.push(events(scope));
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
        if exports.owner == OwnerSetting::Auto {
            needs.push((Access::new(&["get"], "namespaces", None).named("kube-system"), Some("-owner-id=auto")));
        }
    }
    needs.extend(settings.imports.iter().flat_map(|imports| import_needs(&imports.rules)));
    if settings.elect {
        let verbs = &["get", "list", "watch", "create", "update"];
        let leases = Access::new(verbs, "leases.coordination.k8s.io", Some(&settings.lease.namespace));
        needs.push((leases.named(&settings.lease.name), Some("the election")));
    }
    needs
}

fn import_needs(rules: &to_k8s::Rules) -> Vec<Need> {
    let mut needs: Vec<_> = rules.access_at_home().map(|access| (access, None)).collect();
    let listed = rules.into_namespaces.listed();
    for scope in scopes(listed.as_deref()) {
        needs.extend([
            (Access::new(Access::READ, "services", scope), None),
            (Access::new(Access::WRITE, Access::SLICES, scope), None),
            events(scope),
        ]);
    }
    needs
}

/// Each of these namespaces, or with `None` the whole cluster.
fn scopes(listed: Option<&[CompactString]>) -> Vec<Option<&str>> {
    listed.map_or(vec![None], |listed| listed.iter().map(|name| Some(name.as_str())).collect())
}

pub async fn rights(context: &Context) -> Finding {
    if let Some(skipped) = is_unused(context) {
        return skipped;
    }
    let needs = needs(context);
    let answers = async {
        let client = context.kubernetes().await?;
        Ok(try_join_all(needs.iter().map(|need| lacking(need, &client))).await?)
    };
    let answers = match answers.await {
        Ok(answers) => answers,
        Err(failure) => return failed(&failure),
    };
    let essential = needs.iter().zip(&answers).any(|((_, extra), lacking)| extra.is_none() && lacking.is_some());
    let mut seen = HashSet::new();
    let lacking: Vec<_> = answers.into_iter().flatten().filter(|lack| seen.insert(lack.clone())).collect();
    if lacking.is_empty() {
        return Finding::ok("all that is needed");
    }
    let finding = Finding::fail(
        format!("this account lacks {}", lacking.join("; ")),
        format!("grant it, with a Role or a ClusterRole:\n{}", lacking.join("\n")),
    );
    if essential { finding } else { finding.into_warning() }
}
