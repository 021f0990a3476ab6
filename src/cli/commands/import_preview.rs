//! Reads both sides once, and runs the import controller's own planning over them.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;

use super::{context::Context, export_preview::ExportPreview, terminal::progress};
use crate::{
    catalog::{Catalog, Listed},
    cli::failure::Failure,
    kubernetes::is_dns_label,
    object_key::ObjectKey,
    reconcile::{ExportedNames, RemovalGuard},
    status::Change,
    to_k8s,
    to_k8s::{DryRun, ImportInformer, Plan, Planner, ServiceOwner, starts_with_digit},
};

/// What `plan` knows about imports.
pub struct ImportPreview<'a> {
    pub config: &'a to_k8s::Config,
    pub list: Listed,
    pub informer: ImportInformer,
    exports: Option<&'a dyn ExportedNames>,
    catalog: &'a Catalog,
    needs_leading_letter: bool,
    /// Names that the planned exports are going to take out of the list.
    vanishing: Vec<CompactString>,
    guard: RemovalGuard,
}

impl<'a> ImportPreview<'a> {
    pub async fn read(
        context: &'a Context,
        config: &'a to_k8s::Config,
        exports: Option<&'a ExportPreview<'_>>,
    ) -> Result<Self, Failure> {
        progress("Reading the imports");
        let (catalog, rules) = (&context.catalog, &config.rules);
        catalog.list.load().await?;
        let list = catalog.list.get().map(|list| list.clone()).unwrap_or_default();
        let informer = context.imports(rules).await?;
        let needs_leading_letter = list.names.keys().any(|name| starts_with_digit(&rules.service_for(name)))
            && to_k8s::Writer(context.kubernetes().await?).needs_leading_letter(&rules.namespace).await;
        let (exports, guard) = (exports.map(|on| &on.tracker as _), context.settings.removal_guard);
        Ok(Self { config, list, informer, exports, catalog, needs_leading_letter, vanishing: Vec::new(), guard })
    }

    /// Removing a name's last export either frees it for an import, or takes away the name and its import with it.
    pub async fn foresee(&mut self, name: &str, export_changes: &[Change]) -> Result<(), Failure> {
        // Exports don't touch another datacenter's list, and Consul may refuse to look up a name that no import can have.
        if self.list.datacenter.remote().is_some() || !is_dns_label(name) {
            return Ok(());
        }
        let leaves = |id: &str| export_changes.iter().any(|change| change.id == id);
        let left = self.catalog.spellings_without(name, leaves).await?;
        if !left.is_empty() {
            self.list.names.insert(name.into(), left);
        } else if self.list.names.remove(name).is_some() {
            self.vanishing.push(name.into());
        }
        Ok(())
    }

    pub fn dry_run(&self) -> DryRun<'_> {
        let mut run = DryRun::new(
            Planner::new(&self.config.rules, &self.informer, self.exports, &self.catalog.nodes),
            &self.list,
            self.catalog,
            self.config.interval,
        );
        run.planner.refusals.needs_leading_letter = self.needs_leading_letter;
        run.vanishing = &self.vanishing;
        run
    }

    pub fn service_owner(&self, service: &ObjectKey) -> Option<ServiceOwner> {
        self.informer.stores.lock().services.objects().get(service).cloned()
    }

    pub async fn plan(&self, services: BTreeSet<ObjectKey>) -> Result<BTreeMap<ObjectKey, Plan>, Failure> {
        Ok(self.dry_run().plan(services, self.guard).await?)
    }
}
