//! Asks, then removes on each side.

use std::{io, io::Write, process::ExitCode};

use futures::{StreamExt, stream};
use http::StatusCode;
use serde_json::json;
use tokio::time::timeout;

use super::{exports::Ownership, held::Held, miss::describe_miss, stop};
use crate::{
    backoff::Retry,
    cli::{
        commands::{context::Context, terminal, terminal::progress},
        failure::Failure,
    },
    display, input,
    kubernetes::client,
    object_key::ObjectKey,
    status::{Action, Change, Diagnosis, Side},
    to_consul, to_k8s,
};

const CONCURRENT_DELETES: usize = 16;

pub struct Purge {
    pub yes: bool,
    pub held: bool,
    pub filter: Option<String>,
    pub stop_deployment: Option<String>,
}

/// What is to go.
enum Target<'a> {
    /// All that is ours, on each side that takes part.
    Ours {
        exports: Option<Ownership<'a>>,
        imports: Option<&'a to_k8s::Rules>,
    },
    Held(Box<Held<'a>>),
}

struct Scope<'a> {
    context: &'a Context,
    target: Target<'a>,
}

/// consul-k8s's jobs have no rights in Kubernetes and nobody to ask, and may not know the tag.
pub async fn purge_node(context: &Context, filter: Option<&str>) -> Result<ExitCode, Failure> {
    let owner = &context.settings.owner;
    let ownership = Ownership { tag: context.settings.given_tag.as_deref(), by_source: true, filter, owner };
    Scope { context, target: Target::Ours { exports: Some(ownership), imports: None } }.remove_all(true).await
}

async fn all_of_ours<'a>(context: &'a Context, filter: Option<&'a str>) -> Result<Target<'a>, Failure> {
    let ownership = |config: &'a to_consul::Config| Ownership {
        tag: Some(&config.rules.tag),
        by_source: false,
        filter,
        owner: &config.owner,
    };
    let exports = context.settings.exports.as_ref().map(ownership);
    let imports = context.settings.imports.as_ref().filter(|_| filter.is_none()).map(|config| &config.rules);
    if imports.is_some() {
        // An unusable kubeconfig is reported before anything is removed.
        context.kubernetes().await?;
    }
    Ok(Target::Ours { exports, imports })
}

pub async fn purge(context: &Context, options: Purge) -> Result<ExitCode, Failure> {
    let target = if options.held {
        Target::Held(context.persist(async || Box::pin(Held::find(context)).await).await?.into())
    } else {
        all_of_ours(context, options.filter.as_deref()).await?
    };
    let scope = Scope { context, target };
    if !options.yes {
        let removals = context.persist(async || scope.preview().await).await?;
        if !removals.is_empty() && !confirm(&removals, &scope.target).await {
            return Err(Failure::Runtime(
                Diagnosis::new("nothing was removed").with_fix("answer yes, or pass -yes"),
                Retry::Useless,
            ));
        }
    }
    match &options.stop_deployment {
        Some(deployment) => {
            stop::with_daemon_stopped(context, deployment, Box::pin(scope.remove_all(options.yes))).await
        }
        None => scope.remove_all(options.yes).await,
    }
}

/// Asks on standard error, so that standard output holds the result alone.
async fn confirm(removals: &[Change], target: &Target<'_>) -> bool {
    progress("");
    let warning = match target {
        Target::Ours { .. } => "Stop the sync first, or it puts everything back",
        Target::Held(_) => "A replica that leads with the old flags would put it all back",
    };
    let question = format!("Make these {}? {warning}. Type yes: ", display::count(removals.len(), "change"));
    write!(anstream::stderr(), "{}\n{question}", terminal::diff(removals).join("\n")).ok();
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await;
    matches!(answer, Ok(Some(Ok(line))) if ["yes", "y"].contains(&input::trim(&line).to_lowercase().as_str()))
}

impl Scope<'_> {
    async fn preview(&self) -> Result<Vec<Change>, Failure> {
        let mut removals = match &self.target {
            Target::Ours { exports: Some(ownership), .. } => ownership.preview(self.context).await?,
            Target::Ours { exports: None, .. } => Vec::new(),
            Target::Held(held) => held.export_removals().await?.into_iter().map(|(_, change)| change).collect(),
        };
        for (service, steps) in self.import_removals().await? {
            removals.extend(steps.iter().map(|step| step.change(&service)));
        }
        Ok(removals)
    }

    async fn import_removals(&self) -> Result<Vec<(ObjectKey, Vec<to_k8s::Step>)>, Failure> {
        let rules = match &self.target {
            Target::Ours { imports: Some(rules), .. } => rules,
            Target::Ours { imports: None, .. } => return Ok(Vec::new()),
            Target::Held(held) => return Box::pin(held.import_removals()).await,
        };
        let informer = self.context.imports(rules).await?;
        let stores = informer.stores.lock();
        let removals = |service: ObjectKey| {
            let steps = to_k8s::purge(&service, &stores, rules);
            (service, steps)
        };
        Ok(stores.concerned().into_iter().map(removals).collect())
    }

    async fn remove_imports(&self, removed: &mut Vec<Change>) -> Result<(), Failure> {
        let removals = self.import_removals().await?;
        if removals.is_empty() {
            return Ok(());
        }
        let writer = to_k8s::Writer(self.context.kubernetes().await?);
        let delete = async |(service, steps)| (writer.apply(&service, steps).await, service);
        let mut deletions = stream::iter(removals).map(delete).buffered(CONCURRENT_DELETES);
        let mut failure = Ok(());
        while let Some((outcomes, service)) = deletions.next().await {
            for (step, outcome) in outcomes {
                match outcome {
                    Ok(()) => removed.push(step.change(&service)),
                    Err(error) if client::status(&error) == Some(StatusCode::NOT_FOUND) => {}
                    Err(error) => failure = Err(error.into()),
                }
            }
            progress(&format!("Removed {}", removed.len()));
        }
        failure.and(self.remove_conditions().await)
    }

    /// Otherwise a Service without endpoints would go on saying that it is ready.
    async fn remove_conditions(&self) -> Result<(), Failure> {
        let Target::Ours { imports: Some(rules), .. } = &self.target else { return Ok(()) };
        let (informer, client) = (self.context.imports(rules).await?, self.context.kubernetes().await?);
        let with_condition = informer.stores.lock().with_leftover_condition(rules);
        for (service, uid) in with_condition {
            match to_k8s::remove_ready(&client, &service, &uid).await {
                Err(error) if client::status(&error).map(Retry::after) != Some(Retry::Useless) => {
                    return Err(error.into());
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// What was removed is printed even if the rest fails. A list that was just confirmed is not repeated.
    async fn remove_all(&self, list_them: bool) -> Result<ExitCode, Failure> {
        let mut changes = Vec::new();
        let outcome = self
            .context
            .persist(async || {
                match &self.target {
                    Target::Ours { exports: Some(ownership), .. } => {
                        ownership.remove(self.context, &mut changes).await?;
                    }
                    Target::Ours { exports: None, .. } => {}
                    Target::Held(held) => held.remove_exports(&mut changes).await?,
                }
                self.remove_imports(&mut changes).await
            })
            .await;
        if outcome.is_ok() || !changes.is_empty() {
            let removed = changes.iter().filter(|change| change.action == Action::Remove).count();
            let is_hit = |change: &Change| change.side == Side::Consul && change.action == Action::Remove;
            let note = match self.target {
                Target::Ours { exports: Some(_), .. } if !changes.iter().any(is_hit) => {
                    timeout(self.context.timeout, describe_miss(self.context)).await.ok().and_then(Result::ok)
                }
                Target::Held(_) if changes.is_empty() => Some("Nothing is held under these flags.".into()),
                Target::Ours { .. } | Target::Held(_) => None,
            };
            let lines = || {
                terminal::diff(if list_them || outcome.is_err() { &changes } else { &[] })
                    .into_iter()
                    .chain([format!("Removed {}.", display::count(removed, "object"))])
                    .chain(note.iter().map(|note| display::printable(note).into_owned()))
                    .collect()
            };
            let report = json!({"changes": changes, "removed": removed, "note": note});
            terminal::print(self.context.output, &report, lines);
        }
        outcome.map(|()| ExitCode::SUCCESS)
    }
}
