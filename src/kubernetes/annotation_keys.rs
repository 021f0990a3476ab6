//! The annotations that we read or write on a Service, and the keys that only look like them.

use crate::{display, status::Diagnosis};

pub const SYNC: &str = "consul.hashicorp.com/service-sync";
pub const NAME: &str = "consul.hashicorp.com/service-name";
pub const PORT: &str = "consul.hashicorp.com/service-port";
pub const TAGS: &str = "consul.hashicorp.com/service-tags";
pub const WEIGHT: &str = "consul.hashicorp.com/service-weight";
pub const META_PREFIX: &str = "consul.hashicorp.com/service-meta-";

pub const ADDRESS: &str = "catalog-sync/address";
pub const PODS_NAME: &str = "catalog-sync/pods-name";
pub const PORT_NAMES: &str = "catalog-sync/port-names";
pub const ROUTE_PORT: &str = "catalog-sync/route-port";
pub const GIVE_WAY: &str = "catalog-sync/give-way";
pub const DRAIN: &str = "catalog-sync/drain";
pub const POD_TAGS: &str = "catalog-sync/pod-tags";
pub const SHARE_WITH: &str = "catalog-sync/share-with";
/// Makes a Service a declared import.
pub const IMPORT: &str = "catalog-sync/import";
pub const IMPORT_TAG: &str = "catalog-sync/import-tag";
pub const IMPORT_META: &str = "catalog-sync/import-meta";
pub const IMPORT_PASSING: &str = "catalog-sync/import-passing";
pub const IMPORT_BELOW: &str = "catalog-sync/import-below";
pub const IMPORT_DATACENTER: &str = "catalog-sync/import-datacenter";

pub const SOURCE_NAME: &str = "catalog-sync/consul-service";
pub const SOURCE_DATACENTER: &str = "catalog-sync/consul-datacenter";
pub const INSTALLATION: &str = "catalog-sync/installation";

const OWN_PREFIX: &str = "catalog-sync/";
const FROM_CONSUL_K8S: [&str; 5] = [SYNC, NAME, PORT, TAGS, WEIGHT];
const OWN: [&str; 14] = [
    ADDRESS,
    PODS_NAME,
    PORT_NAMES,
    ROUTE_PORT,
    GIVE_WAY,
    DRAIN,
    POD_TAGS,
    SHARE_WITH,
    IMPORT,
    IMPORT_TAG,
    IMPORT_META,
    IMPORT_PASSING,
    IMPORT_BELOW,
    IMPORT_DATACENTER,
];
pub const WRITTEN_BY_US: [&str; 3] = [SOURCE_NAME, SOURCE_DATACENTER, INSTALLATION];
/// Keys that differ by more edits than this are different words.
const MOST_TYPOS: usize = 2;

/// What an annotation's key is to us.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Known,
    /// It can only be meant for us, and what it asks for can't be told.
    Unknown {
        nearest: Option<&'static str>,
    },
    /// It resembles this key of consul-k8s's, which ignores it too.
    NearMiss(&'static str),
    Unrelated,
}

/// Our own keys count in any letter case, and consul-k8s's only as it reads them.
pub fn is_same(typed: &str, key: &str) -> bool {
    typed == key || key.starts_with(OWN_PREFIX) && typed.eq_ignore_ascii_case(key)
}

fn nearest(typed: &str, keys: &[&'static str]) -> Option<&'static str> {
    let alike = keys.iter().filter(|key| key.len().abs_diff(typed.len()) <= MOST_TYPOS);
    let (typos, key) = alike.map(|key| (strsim::osa_distance(typed, key), *key)).min()?;
    (typos <= MOST_TYPOS).then_some(key)
}

impl Key {
    pub fn of(typed: &str) -> Self {
        let mut known = FROM_CONSUL_K8S.iter().chain(&OWN).chain(&WRITTEN_BY_US);
        if typed.starts_with(META_PREFIX) || known.any(|key| is_same(typed, key)) {
            return Self::Known;
        }
        let typed = typed.to_ascii_lowercase();
        let (domain, name) = typed.split_once('/').unwrap_or(("", &typed));
        let misplaced = |keys: &[&'static str]| keys.iter().copied().find(|key| key.rsplit('/').next() == Some(name));
        if domain.replace(['-', '_'], "").starts_with("catalogsync") {
            let nearest = misplaced(&OWN).or(misplaced(&FROM_CONSUL_K8S)).or(nearest(&typed, &OWN));
            return Self::Unknown { nearest };
        }
        // Two edits would make a miss of consul-k8s's own `service-metrics-port`.
        let is_meta = typed.get(..META_PREFIX.len()).is_some_and(|start| strsim::osa_distance(start, META_PREFIX) <= 1);
        let is_for_consul = domain.contains("consul") || domain.contains("hashicorp");
        let meant = nearest(&typed, &FROM_CONSUL_K8S)
            .or(is_meta.then_some(META_PREFIX))
            .or(misplaced(&FROM_CONSUL_K8S).filter(|_| is_for_consul));
        match (meant, nearest(&typed, &OWN)) {
            (Some(meant), _) => Self::NearMiss(meant),
            (None, nearest @ Some(_)) => Self::Unknown { nearest },
            (None, None) => Self::Unrelated,
        }
    }
}

/// For a key that is `Key::Unknown`.
pub fn unknown_key(typed: &str) -> Option<Diagnosis> {
    let Key::Unknown { nearest } = Key::of(typed) else { return None };
    let why = Diagnosis::new(format!("there is no annotation {}", display::excerpt(typed, 100)));
    Some(why.with_fix(nearest.map_or("remove it".into(), |key| format!("write {key}, or remove it"))))
}

/// For a key that is a `Key::NearMiss`.
pub fn near_miss(typed: &str) -> Option<Diagnosis> {
    let Key::NearMiss(meant) = Key::of(typed) else { return None };
    let why = Diagnosis::new(format!("the annotation {} has no effect", display::excerpt(typed, 100)));
    Some(why.with_fix(format!("write {meant}{}", if meant == META_PREFIX { "KEY" } else { "" })))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_known_mistyped_or_another_programs() {
        let unknown = |nearest| Key::Unknown { nearest };
        for (typed, expected) in [
            ("consul.hashicorp.com/service-meta-team", Key::Known),
            ("Catalog-Sync/Import-Tag", Key::Known),
            ("catalog-sync/import-tags", unknown(Some(IMPORT_TAG))),
            ("catalogsync/import-tag", unknown(Some(IMPORT_TAG))),
            ("catalog-sync.io/import", unknown(Some(IMPORT))),
            ("catalog-snyc/address", unknown(Some(ADDRESS))),
            ("catalog-sync/service-sync", unknown(Some(SYNC))),
            ("catalog-sync/colour", unknown(None)),
            ("consul.hashicorp.com/service-tag", Key::NearMiss(TAGS)),
            ("consul.hashicorp.com/service_name", Key::NearMiss(NAME)),
            ("consul.hashicorp.com/Service-Sync", Key::NearMiss(SYNC)),
            ("consul.hashicorp.io/service-sync", Key::NearMiss(SYNC)),
            ("consul.hashicorp.com/service-meta.team", Key::NearMiss(META_PREFIX)),
            ("consul.hashicorp.com/service-metrics-port", Key::Unrelated),
            ("consul.hashicorp.com/service-ignore", Key::Unrelated),
            ("consul.hashicorp.com/connect-service-port", Key::Unrelated),
            ("example.com/service-name", Key::Unrelated),
            ("kubectl.kubernetes.io/last-applied-configuration", Key::Unrelated),
        ] {
            assert_eq!(Key::of(typed), expected, "{typed}");
        }
    }
}
