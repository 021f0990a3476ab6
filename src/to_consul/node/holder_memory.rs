//! Keeps in the base node's meta whose a name is, while its instances don't show that: it is shared, or has none.
//!
//! The key is `catalog-sync-holders-<hash>`, and the value `prod,shop default/web`: the Kubernetes namespaces, and the name.

use std::collections::BTreeMap;

use compact_str::CompactString;

use crate::{
    catalog::{NodeStore, Shard, tag_in_key},
    consul::ServiceName,
    fingerprint::fingerprint,
    to_consul::{config::Rules, plan::Inputs},
};

const PREFIX: &str = "catalog-sync-holders-";
/// Each reply about an instance repeats its node's meta.
const MAX_RECORDS: usize = 256;

/// What a plan knows about whose its name is.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Holders {
    #[default]
    Unknown,
    /// Its instances or its Services show it, and nothing is recorded.
    Evident,
    /// With no namespace, the record is to go.
    Record(Vec<CompactString>),
}

/// What the plans have said about holders.
#[derive(Default)]
pub struct HolderMemory(BTreeMap<ServiceName, Vec<CompactString>>);

fn key_of(tag: &str, name: &ServiceName) -> String {
    format!("{PREFIX}{:012x}", fingerprint(&[&tag_in_key(tag), "/", name.namespace.as_str(), "/", &name.name]))
}

/// The name and its holders, if this pair is a record of the installation with this tag.
fn read<'a>(tag: &str, key: &str, value: &'a str) -> Option<(ServiceName, &'a str)> {
    let (holders, name) = value.split_once(' ').filter(|_| key.starts_with(PREFIX))?;
    let (namespace, name) = name.split_once('/')?;
    let name = ServiceName::new(&CompactString::from(namespace).into(), name);
    (key_of(tag, &name) == key).then_some((name, holders))
}

/// Under our claim, or else under an earlier one.
pub fn recorded_holders<'a>(name: &ServiceName, nodes: &'a NodeStore, rules: &Rules) -> Vec<&'a str> {
    let formers = nodes.formers().filter_map(|(former, shards)| Some((*shards.first()?, former.tag.as_str())));
    let record = |(shard, tag)| {
        // Nearly always there is none, which saves the hash.
        let meta = Some(&nodes.record(shard)?.meta).filter(|meta| meta.keys().any(|key| key.starts_with(PREFIX)))?;
        let (key, value) = meta.get_key_value(&key_of(tag, name))?;
        Some(read(tag, key, value)?.1.split(',').collect())
    };
    [(Shard::BASE, rules.tag.as_str())].into_iter().chain(formers).find_map(record).unwrap_or_default()
}

pub fn forget_holders(meta: &mut BTreeMap<String, String>, tag: &str) {
    meta.retain(|key, value| read(tag, key, value).is_none());
}

impl HolderMemory {
    pub fn observe(&mut self, name: &ServiceName, holders: &Holders) {
        match holders {
            Holders::Unknown => {}
            Holders::Evident => drop(self.0.remove(name)),
            Holders::Record(namespaces) => drop(self.0.insert(name.clone(), namespaces.clone())),
        }
    }

    /// Brings the base node's meta up to date.
    pub fn write(&self, meta: &mut BTreeMap<String, String>, Inputs { cluster, index, rules, .. }: Inputs) {
        let stored = meta.iter().filter_map(|(key, value)| read(&rules.tag, key, value));
        let mut records: BTreeMap<_, _> = stored.map(|(name, holders)| (name, holders.to_owned())).collect();
        records.extend(self.0.iter().map(|(name, holders)| (name.clone(), holders.join(","))));
        records.retain(|name, holders| {
            !holders.is_empty() && (!index.services_of(name).is_empty() || !cluster.knows_what_is_gone(None))
        });
        forget_holders(meta, &rules.tag);
        for (name, holders) in records.into_iter().take(MAX_RECORDS) {
            meta.insert(key_of(&rules.tag, &name), format!("{holders} {}/{}", name.namespace.as_str(), name.name));
        }
    }
}
