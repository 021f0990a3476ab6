//! The check that makes an instance of a silent cluster give way. Watchers add it, and its own cluster removes it.

use compact_str::format_compact;

use crate::consul::{Check, CheckState, CheckType, Index, Instance};

const PREFIX: &str = "catalog-sync/silent/";
/// An instance with this meta gives way to any other that passes, whatever their tags.
pub const GIVE_WAY_META: (&str, &str) = ("catalog-sync-give-way", "always");
pub const SILENCE_TYPE: CheckType = CheckType("catalog-sync-heartbeat");

pub fn silence_check(instance: &Instance) -> Check {
    let output = "The cluster of this instance is silent, and the service has a passing instance elsewhere";
    let state = CheckState::new("Cluster Heartbeat", "critical", output);
    Check { id: format_compact!("{PREFIX}{}", instance.id), state, index: Index::ABSENT }
}

pub fn is_silence_check(check: &Check) -> bool {
    check.id.starts_with(PREFIX)
}
