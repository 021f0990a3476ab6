//! `-export-allow` and `-export-deny`: which Consul names the Services of a namespace may use.

use std::{fmt, str::FromStr};

use wildmatch::WildMatch;

use crate::{display, status::Diagnosis};

const NAMESPACE: &str = "{namespace}";

/// In lower case.
#[derive(Clone, Debug)]
pub struct NamePattern(String);

#[derive(Clone, Debug)]
pub struct NameFilter {
    pub allow: Vec<NamePattern>,
    pub deny: Vec<NamePattern>,
}

impl FromStr for NamePattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pattern = text.to_lowercase();
        if pattern.len() > 255 || pattern.contains(',') {
            return Err("write one name or pattern with *, and repeat the flag for more");
        }
        // A misspelt placeholder in a deny list would let everything through.
        if pattern.replace(NAMESPACE, "").contains(['{', '}']) {
            return Err("write {namespace}, which is the only placeholder");
        }
        Ok(Self(pattern))
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl NamePattern {
    /// A namespace's name holds no wildcard.
    pub fn matches(&self, name: &str, namespace: &str) -> bool {
        WildMatch::new(&self.0.replace(NAMESPACE, namespace)).matches(name)
    }
}

impl NameFilter {
    /// Why a Service of this namespace may not use the lower-cased name.
    pub fn refusal(&self, name: &str, namespace: &str) -> Option<Diagnosis> {
        let matches = |pattern: &&NamePattern| pattern.matches(name, namespace);
        let rule = match self.deny.iter().find(matches) {
            Some(pattern) => format!("matches -export-deny={pattern}"),
            None if self.allow.is_empty() || self.allow.iter().any(|pattern| matches(&pattern)) => return None,
            None => {
                let patterns: Vec<_> =
                    self.allow.iter().map(|pattern| pattern.0.replace(NAMESPACE, namespace)).collect();
                format!("matches no -export-allow ({})", display::excerpt(&patterns.join(", "), 200))
            }
        };
        let cause = format!("it may not use the name `{}`, which {rule}", display::excerpt(name, 255));
        Some(Diagnosis::new(cause).with_fix("choose another, or have that flag changed"))
    }
}
