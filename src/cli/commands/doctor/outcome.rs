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
    reconcile::{Comparison, RemovalLimit},
    status::{Condition, Diagnosis},
    to_consul, to_k8s,
};

type Previews<'a> = (Option<ExportPreview<'a>>, Option<ImportPreview<'a>>);

/// Both sides, read once for all of these checks.
pub struct Outcome<'a> {
    context: &'a Context,
    previews: OnceCell<Result<Previews<'a>, Failure>>,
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
    fn add(&mut self, comparison: &Comparison<impl fmt::Display>, limit: Option<RemovalLimit>) {
        self.names += comparison.lost.len();
        if let Some(hold) = limit.and_then(|limit| comparison.hold(limit)) {
            self.held.push(hold.into_diagnosis());
        } else if comparison.exceeds(RemovalLimit::HALF) {
            let cause = format!("a sync would remove {}. {}", comparison.summary(), comparison.likely_cause());
            self.massive.push(Diagnosis::new(cause).with_fix("check that with plan; -removal-limit=30% would hold it"));
        }
    }
}

impl<'a> Outcome<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, previews: OnceCell::new() }
    }

    async fn previews(&self) -> Result<&Previews<'a>, Finding> {
        let read = async || {
            let (settings, mut previews) = (&self.context.settings, (None, None));
            if let Some(config) = &settings.exports {
                previews.0 = Some(ExportPreview::read(self.context, config).await?);
            }
            if let Some(config) = &settings.imports {
                previews.1 = Some(ImportPreview::read(self.context, config).await?);
            }
            Ok(previews)
        };
        self.previews.get_or_init(|| Box::pin(read())).await.as_ref().map_err(unreadable)
    }

    pub async fn filters(&self) -> Finding {
        self.previews().await.map_or_else(
            |failure| failure,
            |(exports, imports)| {
                let of_exports = exports.iter().flat_map(|on| to_consul::lint(&on.config, &on.informer.cluster.lock()));
                let of_imports = imports.iter().flat_map(|on| to_k8s::lint(&on.config.rules, Some(&on.list)));
                let shadow = imports.as_ref().and_then(|on| to_k8s::shadowing_import(&on.config.rules, &on.list));
                warning(
                    of_exports.chain(of_imports).map(Condition::into_diagnosis).chain(shadow),
                    "each matches something",
                )
            },
        )
    }

    pub async fn removals(&self) -> Finding {
        let (exports, imports) = match self.previews().await {
            Ok(previews) => previews,
            Err(failure) => return failure,
        };
        let (limit, mut removals) = (self.context.settings.removal_limit, Removals::default());
        if let Some(exports) = exports {
            removals.add(&exports.compare().await, limit);
        }
        if let Some(imports) = imports {
            match imports.dry_run().compare().await {
                Ok(comparison) => removals.add(&comparison, limit),
                Err(error) => return failed(&error),
            }
        }
        let Removals { held, massive, names } = removals;
        let limit = limit.map_or("there is no -removal-limit".into(), |limit| format!("the limit is {limit}"));
        match (held.is_empty(), massive.is_empty()) {
            (true, true) => Finding::ok(format!("a sync would remove {}; {limit}", display::count(names, "name"))),
            (true, false) => joined(&massive).into_warning(),
            (false, _) => joined(&[held, massive].concat()),
        }
    }

    pub async fn stranded(&self) -> Finding {
        let Some(exports) = &self.context.settings.exports else { return Finding::skip("exports are off") };
        let Some(owner) = self.context.owner(exports).await.ok().and_then(|owner| owner.id) else {
            return Finding::skip("without an -owner-id, our other nodes and tags can't be told");
        };
        match to_consul::find_stranded(&self.context.catalog, &exports.rules, Some(&owner)).await {
            Ok(found) => warning(
                found.into_iter().map(Condition::into_diagnosis),
                "no other node or tag that the token can read has this owner's instances",
            ),
            Err(error) => failed(&error),
        }
    }
}
