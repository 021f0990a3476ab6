//! The checks and the meta by which an instance gives way: while its cluster is silent, or while it drains.

use compact_str::format_compact;

use crate::consul::{Check, CheckState, CheckType, Index, Instance, Meta};

const SILENT_PREFIX: &str = "catalog-sync/silent/";
const DRAINED_PREFIX: &str = "catalog-sync/drained/";
/// An instance with this meta gives way to any other that passes, whatever their tags.
pub const GIVE_WAY_META: (&str, &str) = ("catalog-sync-give-way", "always");
/// Nobody counts an instance with this key as better. Its value is a `DrainScope`.
pub const DRAINING_META: &str = "catalog-sync-draining";
pub const SILENCE_TYPE: CheckType = CheckType("catalog-sync-heartbeat");
pub const DRAIN_TYPE: CheckType = CheckType("catalog-sync-drain");

/// What has asked for an instance to drain. Where both have, it is its Service.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum DrainScope {
    Installation,
    Service,
}

impl DrainScope {
    /// A value that a later release has written counts as the installation's.
    pub fn of(meta: &Meta) -> Option<Self> {
        Some(meta.get(DRAINING_META)?.parse().unwrap_or(Self::Installation))
    }
}

/// Watchers add it, and the instance's own cluster removes it.
pub fn silence_check(instance: &Instance) -> Check {
    let output = "The cluster of this instance is silent, and the service has a passing instance elsewhere";
    let state = CheckState::new("Cluster Heartbeat", "critical", output);
    Check { id: format_compact!("{SILENT_PREFIX}{}", instance.id), state, index: Index::ABSENT }
}

pub fn is_silence_check(check: &Check) -> bool {
    check.id.starts_with(SILENT_PREFIX)
}

/// The instance's own cluster adds and removes it. While that is silent, watchers remove it too.
pub fn drained_check(instance: &Instance) -> Check {
    let output = "This instance is being drained, and the service has a passing instance elsewhere";
    let state = CheckState::new("Drained", "critical", output);
    Check { id: format_compact!("{DRAINED_PREFIX}{}", instance.id), state, index: Index::ABSENT }
}

pub fn is_drained_check(check: &Check) -> bool {
    is_drained_check_id(&check.id)
}

pub fn is_drained_check_id(id: &str) -> bool {
    id.starts_with(DRAINED_PREFIX)
}
