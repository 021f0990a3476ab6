//! Decides which namespaces may use a name, so that a Service in one never gets another's traffic unasked.
//!
//! A name belongs to the namespaces whose instances it has, and else to that of its oldest Service. They may invite others.

use std::collections::BTreeSet;

use super::{inputs::Inputs, readiness};
use crate::{
    consul::ServiceName,
    display,
    kubernetes::{Service, SyncState, annotation_keys::SHARE_WITH},
    object_key::ObjectKey,
    reconcile::Hold,
    status::{Condition, Diagnosis, Reason, Remedies},
    to_consul::{
        node::{Holders, recorded_holders},
        select::annotations::Annotations,
    },
};

/// Who may use one name. It lives for one plan.
pub struct Sharing<'a> {
    name: ServiceName,
    inputs: Inputs<'a>,
    /// The oldest first.
    services: Vec<(&'a ObjectKey, &'a Service)>,
    holders: BTreeSet<&'a str>,
    /// The holders that are nobody's guests. Only they can invite.
    owners: BTreeSet<&'a str>,
    is_recorded: bool,
}

impl<'a> Sharing<'a> {
    pub fn of(name: &ServiceName, hold: Hold, inputs: Inputs<'a>) -> Self {
        let Inputs { cluster, index, nodes, rules } = inputs;
        let mut services: Vec<_> =
            index.services_of(name).iter().filter_map(|key| cluster.services.objects().get_key_value(key)).collect();
        services.sort_by_key(|(_, service)| service.created);
        let recorded = recorded_holders(name, nodes, rules);
        let is_recorded = !recorded.is_empty();
        let stored =
            inputs.ours(name).filter_map(|(shard, instance)| readiness::likely_namespace(nodes, shard, instance));
        let mut holders = BTreeSet::new();
        holders.extend(stored.chain(recorded.iter().copied()));
        holders.retain(|namespace| {
            hold == Hold::On
                || services.iter().any(|(key, _)| key.namespace == namespace)
                || !cluster.services.state(namespace).is_synced()
                || index.nameless().any(|key| key.namespace == namespace)
        });
        if holders.is_empty() {
            holders.extend(services.first().map(|(key, _)| key.namespace.as_str()));
        }
        let mut sharing = Self { name: name.clone(), inputs, services, holders, owners: BTreeSet::new(), is_recorded };
        // Only the record tells a host from a guest who invites it in turn.
        let mut hosts: BTreeSet<_> = recorded.into_iter().filter(|one| sharing.holders.contains(one)).collect();
        if hosts.is_empty() {
            hosts.clone_from(&sharing.holders);
        }
        sharing.owners = hosts.iter().copied().filter(|one| !sharing.is_invited(one, &hosts)).collect();
        if sharing.owners.is_empty() {
            sharing.owners = sharing.oldest_among(&hosts).map(|key| key.namespace.as_str()).into_iter().collect();
        }
        sharing
    }

    fn oldest_among(&self, namespaces: &BTreeSet<&str>) -> Option<&'a ObjectKey> {
        self.services.iter().map(|(key, _)| *key).find(|key| namespaces.contains(key.namespace.as_str()))
    }

    fn is_invited(&self, guest: &str, by: &BTreeSet<&str>) -> bool {
        let is_host = |key: &ObjectKey| key.namespace != guest && by.contains(key.namespace.as_str());
        self.services.iter().any(|(key, service)| is_host(key) && Annotations(&service.annotations).shares_with(guest))
    }

    fn is_open_to(&self, namespace: &str) -> bool {
        self.inputs.rules.shared_names.iter().any(|pattern| pattern.matches(&self.name.name, namespace))
    }

    pub fn admits(&self, namespace: &str) -> bool {
        self.holders.contains(namespace) || self.welcomes(namespace)
    }

    fn welcomes(&self, namespace: &str) -> bool {
        self.owners.contains(namespace) || self.is_open_to(namespace) || self.is_invited(namespace, &self.owners)
    }

    /// How to let these namespaces in.
    fn invitation(&self, guests: &str) -> String {
        let host =
            self.oldest_among(&self.owners).map_or("the holder's Service".into(), |key| format!("Service {key}"));
        let flag = match self.inputs.rules.remedies {
            Remedies::FlagsToo => ", or set -export-share (Helm: syncCatalog.exports.share)",
            Remedies::CommandsOnly => "",
        };
        format!("annotate {host} with {SHARE_WITH}={guests}{flag}")
    }

    /// For the Services that are kept out, and for those that share the name without anybody having said so.
    pub fn conditions(&self) -> Vec<Condition> {
        let is_listing = self.inputs.cluster.services.states().any(|state| *state == SyncState::Listing);
        let (name, mut conditions) = (display::excerpt(&self.name.name, 255), Vec::new());
        let listed = |namespaces: &BTreeSet<&str>| display::excerpt(&Vec::from_iter(namespaces.clone()).join(","), 200);
        let mut unasked: BTreeSet<_> = self.services.iter().map(|(key, _)| key.namespace.as_str()).collect();
        unasked.retain(|namespace| self.owners.contains(namespace) && !self.is_open_to(namespace));
        for (key, service) in self.services.iter().filter(|_| !is_listing) {
            let (reason, why) = if !self.admits(&key.namespace) {
                let cause =
                    format!("it is not exported as `{name}`, which belongs to the namespace {}", listed(&self.owners));
                let fix = format!("choose another name, or {}", self.invitation(&key.namespace));
                (Reason::Taken, Diagnosis::new(cause).with_fix(fix))
            } else if !self.welcomes(&key.namespace) {
                let cause = format!("`{name}` is no longer shared with it, so it stays only while it has instances");
                (
                    Reason::Degraded,
                    Diagnosis::new(cause).with_fix(format!("rename it, or {}", self.invitation(&key.namespace))),
                )
            } else if unasked.len() > 1 && unasked.contains(key.namespace.as_str()) {
                let cause = format!("the namespaces {} share the name `{name}`, and none says so", listed(&unasked));
                let mut guests = unasked.clone();
                guests.retain(|guest| self.oldest_among(&self.owners).is_none_or(|host| host.namespace != guest));
                (
                    Reason::Degraded,
                    Diagnosis::new(cause).with_fix(format!("rename one, or {}", self.invitation(&listed(&guests)))),
                )
            } else {
                continue;
            };
            conditions.push(Condition::new(service.subject(key), reason, why));
        }
        conditions
    }

    /// What has to be recorded, once only these namespaces have instances.
    pub fn to_record(&self, with_instances: &BTreeSet<&str>) -> Holders {
        let mut owners = self.owners.clone();
        owners.retain(|owner| !self.is_open_to(owner));
        let oldest = self.services.first().map(|(key, _)| key.namespace.as_str());
        let is_evident = self.services.is_empty()
            || owners.is_empty()
            || owners.len() == 1 && owners == *with_instances
            || with_instances.is_empty() && owners.iter().all(|owner| Some(*owner) == oldest);
        match (is_evident, self.is_recorded) {
            (true, false) => Holders::Evident,
            (true, true) => Holders::Record(Vec::new()),
            (false, _) => Holders::Record(owners.into_iter().map(Into::into).collect()),
        }
    }
}
