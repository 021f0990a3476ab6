//! Which of a service's instances a declared import asks for.

use std::fmt;

use compact_str::CompactString;

use crate::{consul::ImportedInstance, display, input};

const MAX_ENTRIES: usize = 16;
const MAX_LIST_BYTES: usize = 1024;

/// An instance has to have all of it. As in Consul's DNS, letter case plays no part.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub tags: Vec<CompactString>,
    pub meta: Vec<(CompactString, CompactString)>,
    /// One with a warning is not ready.
    pub only_passing: bool,
}

/// `None` if the list is blank, past its limits or has a control character.
pub fn parse_tags(list: &str) -> Option<Vec<CompactString>> {
    if list.len() > MAX_LIST_BYTES {
        return None;
    }
    let entries: Vec<_> = input::split_list(list).filter_map(input::list_entry).collect();
    let is_printable = entries.iter().all(|entry| !entry.contains(char::is_control));
    (is_printable && (1..=MAX_ENTRIES).contains(&entries.len())).then_some(entries)
}

/// The same for a list of `KEY=VALUE`. A blank value is a mistake, as from a variable that was not set.
pub fn parse_meta(list: &str) -> Option<Vec<(CompactString, CompactString)>> {
    let pair = |entry: &CompactString| {
        let (key, value) = entry.split_once('=')?;
        let (key, value) = (input::trim(key), input::trim(value));
        let is_key = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        (is_key && !value.is_empty()).then(|| (key.into(), value.into()))
    };
    parse_tags(list)?.iter().map(pair).collect()
}

/// One on each line, so that `\,` is the only escape and the text is no longer than the user's.
fn join(entries: impl Iterator<Item = String>) -> Option<String> {
    let lines: Vec<_> = entries.map(|entry| entry.replace(',', "\\,")).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}

impl Filter {
    pub const NONE: &'static Self = &Self { tags: Vec::new(), meta: Vec::new(), only_passing: false };

    pub fn includes(&self, member: &ImportedInstance) -> bool {
        let has_tag = |wanted: &CompactString| member.tags.iter().any(|tag| tag.eq_ignore_ascii_case(wanted));
        let has_pair = |(key, value): &(CompactString, CompactString)| {
            member.meta.iter().any(|pair| pair.0.eq_ignore_ascii_case(key) && pair.1.eq_ignore_ascii_case(value))
        };
        self.tags.iter().all(has_tag) && self.meta.iter().all(has_pair)
    }

    /// As `parse_tags` reads it.
    pub fn tag_list(&self) -> Option<String> {
        join(self.tags.iter().map(ToString::to_string))
    }

    /// As `parse_meta` reads it.
    pub fn meta_list(&self) -> Option<String> {
        join(self.meta.iter().map(|(key, value)| format!("{key}={value}")))
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tags = self.tags.iter().map(|tag| format!("the tag `{}`", display::excerpt(tag, 255)));
        let meta = self.meta.iter().map(|(key, value)| format!("the meta `{key}={}`", display::excerpt(value, 255)));
        f.write_str(&tags.chain(meta).collect::<Vec<_>>().join(" and "))
    }
}
