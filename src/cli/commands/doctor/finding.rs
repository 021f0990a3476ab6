//! The result of one check.

use serde::Serialize;

use crate::status::Diagnosis;

/// From the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Grade {
    Ok,
    Skip,
    Warn,
    Fail,
}

#[derive(Serialize)]
pub struct Finding {
    pub status: Grade,
    pub detail: String,
    pub fix: Option<String>,
    /// The failed check that kept this one from running.
    #[serde(skip)]
    pub blocked_by: Option<&'static str>,
}

impl Finding {
    pub fn ok(detail: impl Into<String>) -> Self {
        Self { status: Grade::Ok, detail: detail.into(), fix: None, blocked_by: None }
    }

    pub fn skip(detail: impl Into<String>) -> Self {
        Self { status: Grade::Skip, ..Self::ok(detail) }
    }

    pub fn blocked(by: &'static str) -> Self {
        Self { blocked_by: Some(by), ..Self::skip(format!("needs {by}")) }
    }

    pub fn fail(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Grade::Fail, fix: Some(fix.into()), ..Self::ok(detail) }
    }

    /// `otherwise` is the fix for a diagnosis that has none.
    pub fn diagnosed(diagnosis: &Diagnosis, otherwise: &str) -> Self {
        Self::fail(&diagnosis.cause, diagnosis.fix().unwrap_or(otherwise))
    }

    /// Several as one, with the worst grade and a line for each fix.
    pub fn joined(findings: &[Self]) -> Self {
        let details: Vec<_> = findings.iter().map(|finding| finding.detail.as_str()).collect();
        let mut fixes: Vec<_> = findings.iter().filter_map(|finding| finding.fix.as_deref()).collect();
        fixes.dedup();
        let status = findings.iter().map(|finding| finding.status).max().unwrap_or(Grade::Ok);
        Self { status, fix: (!fixes.is_empty()).then(|| fixes.join("\n")), ..Self::ok(details.join(". ")) }
    }

    pub fn into_warning(self) -> Self {
        Self { status: Grade::Warn, ..self }
    }
}
