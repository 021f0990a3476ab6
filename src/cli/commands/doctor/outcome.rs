//! Checks what a sync with these flags would do: what it would miss, remove and leave behind.

use std::fmt;

use tokio::sync::OnceCell;

use super::{consul::failed, finding::Finding};
use crate::{
    cli::{
        commands::{context::Context, export_preview::ExportPreview, import_preview::ImportPreview},
        failure::Failure,
    },
    display,
    reconcile::{RemovalLimit, Survey},
    status::{Condition, Diagnosis},
    to_consul, to_k8s,
};

/// The checks that plan. Exports are read once for all of them.
pub struct Outcome<'a> {
    context: &'a Context,
    exports: OnceCell<Result<Option<ExportPreview<'a>>, Failure>>,
}

fn unreadable(failure: &Failure) -> Finding {
    Finding::diagnosed(failure.diagnosis(), "see what plan says").into_warning()
}

fn joined(diagnoses: &[Diagnosis]) -> Finding {
    Finding::joined(&diagnoses.iter().map(|why| Finding::diagnosed(why, "see what plan says")).collect::<Vec<_>>())
}

fn warning(diagnoses: impl Iterator<Item = Diagnosis>, otherwise: &str) -> Finding {
    let diagnoses: Vec<_> = diagnoses.collect();
    if diagnoses.is_empty() { Finding::ok(otherwise) } else { joined(&diagnoses).into_warning() }
}

/// What the limit would hold, and what would go although it is over half.
#[derive(Default)]
struct Removals {
    held: Vec<Diagnosis>,
    massive: Vec<Diagnosis>,
    names: usize,
}

impl Removals {
    fn add(&mut self, survey: &Survey<impl fmt::Display>) {
        self.held.extend(survey.hold.clone().map(Condition::into_diagnosis));
        let Some(allowed) = &survey.allowed else { return };
        self.names += allowed.lost.len();
        if allowed.exceeds(RemovalLimit::HALF) {
            let cause = format!("a sync would remove {}. {}", allowed.summary(), allowed.likely_cause());
            self.massive
                .push(Diagnosis::new(cause).with_fix("check that with plan; a lower -removal-limit would hold it"));
        }
    }
}

impl<'a> Outcome<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, exports: OnceCell::new() }
    }

    async fn previews(&self) -> Result<(Option<&ExportPreview<'a>>, Option<ImportPreview<'_>>), Finding> {
        let settings = &self.context.settings;
        let read = async || match &settings.exports {
            Some(config) => ExportPreview::read(self.context, config).await.map(Some),
            None => Ok(None),
        };
        let exports = self.exports.get_or_init(|| Box::pin(read())).await.as_ref().map_err(unreadable)?.as_ref();
        let Some(config) = &settings.imports else { return Ok((exports, None)) };
        let imports = Box::pin(ImportPreview::read(self.context, config, exports)).await;
        Ok((exports, Some(imports.map_err(|failure| unreadable(&failure))?)))
    }

    pub async fn filters(&self) -> Finding {
        let (exports, imports) = match self.previews().await {
            Ok(previews) => previews,
            Err(failure) => return failure,
        };
        let of_exports = exports.iter().flat_map(|on| to_consul::lint(on.config(), &on.tracker.lock().cluster));
        let of_imports = imports.iter().flat_map(|on| to_k8s::lint(&on.config.rules, Some(&on.list)));
        let shadow =
            imports.as_ref().and_then(|on| to_k8s::shadowing_import(&on.config.rules, &on.informer.stores.lock()));
        warning(of_exports.chain(of_imports).map(Condition::into_diagnosis).chain(shadow), "each matches something")
    }

    pub async fn removals(&self) -> Finding {
        let (exports, imports) = match self.previews().await {
            Ok(previews) => previews,
            Err(failure) => return failure,
        };
        let (guard, mut removals) = (self.context.settings.removal_guard, Removals::default());
        if let Some(exports) = exports {
            removals.add(&exports.survey.borrow());
        }
        if let Some(imports) = imports {
            match imports.dry_run().survey(guard).await {
                Ok(survey) => removals.add(&survey),
                Err(error) => return failed(&error),
            }
        }
        let Removals { held, massive, names } = removals;
        match (held.is_empty(), massive.is_empty()) {
            (true, true) => Finding::ok(format!(
                "a sync would remove {} that the limit counts; the limit is {}",
                display::count(names, "name"),
                guard.limit
            )),
            (true, false) => joined(&massive).into_warning(),
            (false, _) => joined(&[held, massive].concat()),
        }
    }

    pub async fn stranded(&self) -> Finding {
        let Some(exports) = &self.context.settings.exports else { return Finding::skip("exports are off") };
        let Some(owner) = self.context.owner(exports).await.ok().filter(|owner| owner.id.is_some()) else {
            return Finding::skip("without an -owner-id, our other nodes and tags can't be told");
        };
        match self.context.other_claims(&exports.rules, &owner).await {
            Ok(found) => warning(
                found.into_iter().map(Condition::into_diagnosis),
                "no other node or tag that the token can read has instances that this cluster would leave behind",
            ),
            Err(failure) => unreadable(&failure),
        }
    }
}
