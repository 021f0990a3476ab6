//! What `plan` prints.

use std::collections::HashSet;

use compact_str::CompactString;
use serde::Serialize;

use super::{
    explain::Lookup,
    terminal,
    terminal::{GREEN, RED, YELLOW, paint},
};
use crate::{
    consul::Site,
    display::printable,
    object_key::ObjectKey,
    status::{Action, Change, Condition},
    to_consul::DrainState,
    to_k8s::{Plan, SourceState},
};

#[derive(Default, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub explanation: Option<Explanation>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<ShownSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<DrainState>,
    pub changes: Vec<Change>,
    pub problems: Vec<Condition>,
    pub summary: Summary,
}

#[derive(Default, Serialize)]
pub struct Summary {
    create: usize,
    update: usize,
    r#move: usize,
    remove: usize,
}

#[derive(Serialize)]
pub struct Shown {
    pub id: CompactString,
    pub name: CompactString,
    pub address: CompactString,
    pub port: i64,
    pub health: String,
    #[serde(skip)]
    pub socket: String,
}

/// One source of a declared import that has several, its own pods included.
#[derive(Serialize)]
pub struct ShownSource {
    service: String,
    /// `pods`, `local`, or as in `catalog-sync/import-datacenter`.
    source: CompactString,
    state: &'static str,
    readable: bool,
    healthy: usize,
    total: usize,
    #[serde(skip)]
    title: String,
}

impl ShownSource {
    fn new(service: &ObjectKey, state: SourceState) -> Self {
        let (source, SourceState { site, healthy, total, is_readable, part }) = (state.entry(), state);
        Self {
            service: service.to_string(),
            source,
            state: part.into(),
            readable: is_readable,
            healthy,
            total,
            title: site.as_ref().map_or("its own pods".into(), Site::to_string),
        }
    }

    fn line(&self) -> String {
        let Self { title, state, healthy, total, .. } = self;
        let counts = match (self.readable, total) {
            (true, _) => format!("{healthy} of {total} healthy"),
            (false, 0) => "can't be read".into(),
            (false, _) => format!("can't be read; {healthy} of {total} were healthy"),
        };
        format!("  {state:6}  {title}: {counts}")
    }
}

#[derive(Default, Serialize)]
pub struct Explanation {
    pub verdict: String,
    pub subject: String,
    /// Whether a sync puts anything on the other side.
    pub synced: bool,
    #[serde(rename = "explanation")]
    pub sentences: Vec<String>,
    /// As a sync would leave them.
    pub instances: Vec<Shown>,
    pub lookups: Vec<Lookup>,
    /// For a name that nothing has.
    pub nearest: Vec<String>,
    /// The problems that are among the sentences.
    #[serde(skip)]
    pub told: Vec<Condition>,
}

impl Report {
    pub fn add_import(&mut self, service: &ObjectKey, plan: Plan) {
        self.changes.extend(plan.steps.iter().map(|step| step.change(service)));
        self.problems.extend(plan.conditions);
        self.sources.extend(plan.sources.into_iter().map(|source| ShownSource::new(service, source)));
    }

    /// Drops repeated problems, and counts the changes.
    pub fn summarise(&mut self) {
        let mut seen = HashSet::new();
        self.problems.retain(|problem| seen.insert(problem.clone()));
        let count = |action| self.changes.iter().filter(|change| change.action == action).count();
        self.summary = Summary {
            create: count(Action::Create),
            update: count(Action::Update),
            r#move: count(Action::Move),
            remove: count(Action::Remove),
        };
    }

    pub fn lines(&self) -> Vec<String> {
        let Summary { create, update, r#move: moved, remove } = self.summary;
        let moves = if moved > 0 { format!(" {moved} to move,") } else { String::new() };
        let total = if self.changes.is_empty() {
            "No changes.".to_owned()
        } else {
            format!("Plan: {create} to create, {update} to update,{moves} {remove} to remove.")
        };
        let explanation = self.explanation.iter().flat_map(Explanation::lines);
        let is_told = |problem: &&Condition| self.explanation.iter().any(|said| said.told.contains(problem));
        let unexplained: Vec<_> = self.problems.iter().filter(|problem| !is_told(problem)).cloned().collect();
        let sources = self.sources.chunk_by(|one, next| one.service == next.service).flat_map(|sources| {
            let heading = format!("Sources of Service {}, in order:", sources[0].service);
            [heading].into_iter().chain(sources.iter().map(ShownSource::line)).chain([String::new()])
        });
        explanation
            .chain(sources)
            .chain(self.drain.iter().flat_map(|drain| [printable(&format!("{drain}.")).into_owned(), String::new()]))
            .chain(terminal::diff(&self.changes))
            .chain(terminal::problem_lines(&unexplained))
            .chain([total])
            .collect()
    }
}

impl Explanation {
    /// The verdict is the first, and an empty one the last.
    pub fn lines(&self) -> Vec<String> {
        let colour = match self.lookups.first() {
            Some(first) if first.answering() > 0 && first.answering() == first.instances.len() => GREEN,
            Some(first) if first.answering() > 0 || first.unknown.is_some() => YELLOW,
            _ => RED,
        };
        let synced = if self.synced { "synced" } else { "not synced" };
        let mut lines = vec![paint(&format!("{}.", printable(&self.verdict)), colour)];
        lines.extend(self.lookups.first().into_iter().flat_map(Lookup::lines));
        lines.extend([String::new(), format!("{} is {synced}.", printable(&self.subject))]);
        lines.extend(self.sentences.iter().map(|sentence| printable(sentence).into_owned()));
        if !self.nearest.is_empty() {
            lines.push(format!("The nearest names are: {}.", printable(&self.nearest.join(", "))));
        }
        for lookup in self.lookups.iter().skip(1) {
            lines.extend([String::new(), format!("{}.", printable(&lookup.verdict()))]);
            lines.extend(lookup.lines());
        }
        lines.push(String::new());
        lines
    }
}
