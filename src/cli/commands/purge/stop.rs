//! Stops the daemon before a purge, since it would put everything back.

use http::StatusCode;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{
    backoff::Retry,
    cli::{
        commands::{context::Context, terminal::progress},
        failure::Failure,
    },
    kubernetes::{
        Election, Role, client,
        client::{CALL_LIMIT, within},
    },
    status::Diagnosis,
};

pub async fn with_daemon_stopped<T>(
    context: &Context,
    deployment: &str,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let (client, lease) = (context.kubernetes().await?, &context.settings.lease);
    let api = Api::<Deployment>::namespaced(client.clone(), &lease.namespace);
    progress("Stopping the daemon");
    context
        .persist(async || {
            let to_zero = Patch::Merge(json!({"spec": {"replicas": 0}}));
            match within(CALL_LIMIT, api.patch_scale(deployment, &PatchParams::default(), &to_zero)).await {
                Ok(scale) if scale.status.as_ref().is_some_and(|status| status.replicas > 0) => Err(Failure::Runtime(
                    Diagnosis::new(format!("Deployment {deployment} still has pods")),
                    Retry::MayHelp,
                )),
                Err(error) if client::status(&error) != Some(StatusCode::NOT_FOUND) => Err(error.into()),
                _ => Ok(()),
            }
        })
        .await?;
    if !context.settings.elect {
        return work.await;
    }

    // A pod that is terminating no longer counts above, but writes for as long as it holds the Lease.
    let ((election, leadership), resign) =
        (Election::new(client, lease.clone(), &context.status), CancellationToken::new());
    let election = tokio::spawn(election.run(resign.clone()));
    let outcome = async {
        let held = Diagnosis::new(format!("Lease {} was not freed within -timeout", lease.name));
        let held = |_| Failure::Runtime(held.with_fix("stop whatever holds it"), Retry::Useless);
        let lost =
            || Failure::Runtime(Diagnosis::new("the Lease was lost").with_fix("run the purge again"), Retry::Useless);
        tokio::time::timeout(context.timeout, leadership.until(Role::is_leading)).await.map_err(held)?;
        leadership.while_leading(work).await.ok_or_else(lost)?
    }
    .await;
    resign.cancel();
    election.await.ok();
    outcome
}
