//! Checks the API server, and asks it for each right that these flags need.

use std::collections::HashSet;

use futures::future::try_join_all;
use kube::Client;

use super::finding::Finding;
use crate::{
    cli::{commands::context::Context, config::Settings, failure::Failure},
    kubernetes::client::{CALL_LIMIT, within},
    rights::{Need, kubernetes_needs},
};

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
    (exports.is_none() && imports.is_none() && !heartbeat.is_off() && !elect)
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

pub async fn rights(context: &Context) -> Finding {
    if let Some(skipped) = is_unused(context) {
        return skipped;
    }
    let needs = kubernetes_needs(&context.settings.features());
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
