//! A cause and its fix.

use std::fmt;

/// What is wrong, and what to do about it. The two stay apart until they are shown, so `doctor` can lay them out.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Diagnosis {
    pub cause: String,
    fix: Option<Fix>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Fix {
    Clause(String),
    Sentence(String),
}

impl Diagnosis {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: None }
    }

    /// Shown as "cause; fix".
    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(Fix::Clause(fix.into())), ..self }
    }

    /// A fix that is a sentence of its own, shown as "cause. Fix".
    pub fn with_advice(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(Fix::Sentence(fix.into())), ..self }
    }

    /// Adds a sentence at the very end, on what holds until the fix is made.
    pub fn meanwhile(mut self, sentence: &str) -> Self {
        let last = match &mut self.fix {
            Some(Fix::Clause(fix) | Fix::Sentence(fix)) => fix,
            None => &mut self.cause,
        };
        last.extend([". ", sentence]);
        self
    }

    /// Puts "subject: " before the cause.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self { cause: format!("{subject}: {}", self.cause), ..self }
    }

    /// Both in a row. The fix of `next` is the fix of the whole.
    pub fn followed_by(&self, next: Self) -> Self {
        Self { cause: format!("{self}. {}", next.cause), ..next }
    }

    pub fn fix(&self) -> Option<&str> {
        self.fix.as_ref().map(|(Fix::Clause(fix) | Fix::Sentence(fix))| fix.as_str())
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fix {
            None => f.write_str(&self.cause),
            Some(Fix::Clause(fix)) => write!(f, "{}; {fix}", self.cause),
            Some(Fix::Sentence(fix)) => write!(f, "{}. {fix}", self.cause),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_in_a_cause_or_a_fix_moves_nothing_between_them() {
        let diagnosis = Diagnosis::new("`a; b` is wrong").with_fix("write c; or d").meanwhile("It stays").about("x");
        assert_eq!(diagnosis.to_string(), "x: `a; b` is wrong; write c; or d. It stays");
        assert_eq!((&*diagnosis.cause, diagnosis.fix()), ("x: `a; b` is wrong", Some("write c; or d. It stays")));
    }
}
