//! Turns a kubeconfig's token file or exec plugin into a plain token or certificate.
//!
//! kube doesn't trim token files, and puts no time limit on exec plugins.

use std::{io, io::IsTerminal, path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use crate::{input, status::Diagnosis, subprocess};

/// Long enough to log in through a browser.
const PLUGIN_LIMIT: Duration = Duration::from_mins(1);

#[derive(Deserialize)]
struct ExecCredential {
    status: Issued,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Returns when the credentials expire, if that is known.
pub async fn resolve(user: &mut AuthInfo) -> Result<Option<Timestamp>, Diagnosis> {
    if let Some(file) = user.token_file.take().filter(|_| user.token.is_none()) {
        let token = input::read_file(Path::new(&file)).map_err(|error| {
            Diagnosis::new(format!("the kubeconfig's tokenFile {file} can't be read ({error})"))
                .with_fix("correct the path")
        })?;
        user.token = Some(input::trim(&token).into());
    }
    let Some(plugin) = user.exec.take().filter(|_| user.token.is_none()) else { return Ok(None) };
    let issued = run(&plugin).await.map_err(|why| {
        why.about(format_args!("the kubeconfig's exec plugin {}", plugin.command.as_deref().unwrap_or_default()))
    })?;
    user.token = issued.token.map(Into::into);
    if let Some((certificate, key)) = issued.client_certificate_data.zip(issued.client_key_data) {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    Ok(issued.expiration_timestamp)
}

async fn run(plugin: &ExecConfig) -> Result<Issued, Diagnosis> {
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let cluster = plugin.cluster.as_ref().filter(|_| plugin.provide_cluster_info);
    let spec = json!({"interactive": interactive, "cluster": cluster});
    let info = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = plugin.env.iter().flatten().filter_map(|variable| variable.get("name").zip(variable.get("value")));
    let mut command = Command::new(plugin.command.as_deref().unwrap_or_default());
    command.args(plugin.args.iter().flatten()).envs(variables).env("KUBERNETES_EXEC_INFO", info.to_string());
    for name in plugin.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    let output = subprocess::output(command, PLUGIN_LIMIT, interactive).await?;
    // The parser's own message can quote the token.
    let printed = serde_json::from_str::<ExecCredential>(&input::decode(&output));
    let unreadable = |_| Diagnosis::new("it printed no ExecCredential in JSON").with_fix("try it with kubectl");
    printed.map(|credential| credential.status).map_err(unreadable)
}
