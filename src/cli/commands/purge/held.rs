//! `purge -held`: removes what `-removal-limit` holds, so that a hold can be ended with no flag on the daemon.

use std::collections::BTreeSet;

use super::exports::write;
use crate::{
    backoff::Retry,
    catalog::Op,
    cli::{
        commands::{context::Context, export_preview::ExportPreview, import_preview::ImportPreview},
        failure::Failure,
    },
    consul::ServiceName,
    object_key::ObjectKey,
    reconcile::{Cause, Fate, RemovalGuard, RemovalLimit},
    status::{Action, Change},
    to_consul,
    to_consul::{Circumstances, claim},
    to_k8s,
};

/// The daemon has judged against the names that there were then, and has removed what was within its limit. So
/// whatever is left counts as held, even if it would be within the limit by now.
pub const STRICTEST: RemovalLimit = RemovalLimit::Names(0);

/// The names that were held when the command looked. No other is removed, whatever happens after the question.
pub struct Held<'a> {
    context: &'a Context,
    exports: Option<ExportPreview<'a>>,
    names: Vec<ServiceName>,
    imports: BTreeSet<ObjectKey>,
}

impl<'a> Held<'a> {
    pub async fn find(context: &'a Context) -> Result<Self, Failure> {
        context.check_flags().await?;
        let mut held = Self { context, exports: None, names: Vec::new(), imports: BTreeSet::new() };
        if let Some(config) = &context.settings.exports {
            let exports = ExportPreview::read(context, config).await?;
            claim(&exports.nodes.store(), &exports.config().rules, &exports.owner)
                .map_err(|foreign| Failure::Runtime(foreign.into_diagnosis(), Retry::Useless))?;
            held.names = exports.survey.borrow().held().cloned().collect();
            held.exports = Some(exports);
        }
        if let Some(config) = &context.settings.imports {
            let imports = ImportPreview::read(context, config, held.exports.as_ref()).await?;
            let survey = imports.dry_run().survey(context.settings.removal_guard).await?;
            held.imports = survey.held().cloned().collect();
        }
        Ok(held)
    }

    pub async fn export_removals(&self) -> Result<Vec<(Op, Change)>, Failure> {
        let Some(exports) = self.exports.as_ref().filter(|_| !self.names.is_empty()) else { return Ok(Vec::new()) };
        exports.nodes.load().await?;
        let (tracked, nodes) = (exports.tracker.lock(), exports.nodes.store());
        let plans =
            self.names.iter().map(|name| to_consul::plan(name, tracked.inputs(&nodes), Circumstances::default()));
        let steps = plans.filter(|plan| matches!(plan.fate, Fate::Goes(_))).flat_map(|plan| plan.steps);
        // The removal of a second copy has a second operation, and is the daemon's to make.
        let removals = steps.filter(|step| step.action == Action::Remove && step.ops.len() == 1);
        Ok(removals.map(|step| (step.ops[0].clone(), step.change(&nodes))).collect())
    }

    pub async fn remove_exports(&self, removed: &mut Vec<Change>) -> Result<(), Failure> {
        write(self.context, &self.export_removals().await?, removed).await
    }

    pub async fn import_removals(&self) -> Result<Vec<(ObjectKey, Vec<to_k8s::Step>)>, Failure> {
        let Some(config) = self.context.settings.imports.as_ref().filter(|_| !self.imports.is_empty()) else {
            return Ok(Vec::new());
        };
        let imports = ImportPreview::read(self.context, config, self.exports.as_ref()).await?;
        let plans = imports.dry_run().plan(self.imports.clone(), RemovalGuard::new(RemovalLimit::ALL)).await?;
        let stores = imports.informer.stores.lock();
        let removals = |(service, mut plan): (ObjectKey, to_k8s::Plan)| {
            let steps = match plan.fate {
                // A plan would first remove the slices, and only the next one their Service.
                Fate::Goes(Cause::Missing) => to_k8s::purge(&service, &stores, &config.rules),
                Fate::Goes(_) => plan.steps.extract_if(.., |step| step.action() == Action::Remove).collect(),
                _ => Vec::new(),
            };
            (service, steps)
        };
        Ok(plans.into_iter().map(removals).collect())
    }
}
