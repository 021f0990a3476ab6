//! One instance's part of a plan: operations that go into one transaction together, and how to describe them.

use std::{collections::BTreeMap, sync::Arc};

use compact_str::CompactString;

use super::readiness;
use crate::{
    catalog::{DRAIN_TYPE, NodeStore, Op, Shard},
    consul::{Check, Index, Instance, NamedPort, Write},
    status::{Action, Change, Field, Side},
};

/// An instance where it is or should be, with its checks.
#[derive(Clone, Debug)]
pub struct Registration {
    pub shard: Shard,
    pub instance: Arc<Instance>,
    pub check: Option<Check>,
    /// The check by which it gives way while its cluster is silent.
    pub silence: Option<Check>,
    /// The one by which it does while it drains.
    pub drained: Option<Check>,
}

impl Registration {
    pub fn is_passing(&self) -> bool {
        self.check.as_ref().is_none_or(Check::is_passing) && self.silence.is_none() && self.drained.is_none()
    }

    pub fn health(&self) -> &str {
        match &self.check {
            _ if self.drained.is_some() && self.check.as_ref().is_none_or(Check::is_passing) => "drained",
            Some(check) => &check.state.status,
            None => "unchecked",
        }
    }

    fn fields(&self, nodes: &NodeStore) -> BTreeMap<String, String> {
        let Instance { address, port, ports, tags, meta, weights, .. } = &*self.instance;
        let mut ports: Vec<_> = ports
            .iter()
            .map(|p| format!("{}={}{}", p.name, p.port, if p.default { " (default)" } else { "" }))
            .collect();
        ports.sort();
        let plain = [
            ("node", Some(nodes.node_name(self.shard))),
            ("address", Some(address.to_string())),
            ("port", Some(port.to_string())),
            ("ports", (!ports.is_empty()).then(|| ports.join(", "))),
            ("tags", Some(tags.join(", "))),
            ("weights", Some(format!("{}/{}", weights.passing, weights.warning))),
            ("check", self.check.as_ref().map(|check| check.id.to_string())),
            ("health", self.check.as_ref().map(|check| check.state.status.to_string())),
            ("gives way", self.silence.as_ref().map(|check| check.id.to_string())),
            ("drained", self.drained.as_ref().map(|check| check.id.to_string())),
        ];
        let meta = meta.pairs().into_iter().map(|(key, value)| (format!("meta.{key}"), value.to_string()));
        plain.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).chain(meta).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    /// What will be there. For a removal, what goes.
    pub subject: Registration,
    pub before: Option<Box<Registration>>,
    pub ops: Vec<Op>,
}

impl Step {
    pub fn create(wanted: Registration) -> Self {
        let check = wanted.check.clone().map(|check| Write::PutCheck(wanted.instance.clone(), check, readiness::TYPE));
        let drained = wanted.drained.clone().map(|check| Check { index: Index::ABSENT, ..check });
        let drained = drained.map(|check| Write::PutCheck(wanted.instance.clone(), check, DRAIN_TYPE));
        let writes = [Write::PutInstance(wanted.instance.clone())].into_iter().chain(check).chain(drained);
        let ops = writes.map(|write| Op { shard: wanted.shard, write }).collect();
        Self { action: Action::Create, subject: wanted, before: None, ops }
    }

    pub fn remove(stored: Registration) -> Self {
        let ops = vec![Op { shard: stored.shard, write: Write::DeleteInstance(stored.instance.clone()) }];
        Self { action: Action::Remove, subject: stored, before: None, ops }
    }

    /// For a second copy of an instance. Nodes are read one by one, so after a restore the first may be an illusion.
    pub fn remove_copy(copy: Registration, kept: &Registration) -> Self {
        let mut step = Self::remove(copy);
        step.ops.push(Op { shard: kept.shard, write: Write::RequireInstance(kept.instance.clone()) });
        step
    }

    /// In one transaction, so that the instance is never missing and never there twice.
    pub fn relocate(stored: Registration, wanted: Registration) -> Self {
        let mut step = Self::create(wanted);
        let removal = Self::remove(stored);
        step.ops.extend(removal.ops);
        Self { action: Action::Move, before: Some(Box::new(removal.subject)), ..step }
    }

    /// Writes only what differs, if anything does. `obsolete` are readiness checks under other IDs.
    pub fn update(stored: Registration, wanted: Registration, obsolete: Vec<Check>) -> Option<Self> {
        let mut writes = Vec::new();
        if !stored.instance.same_content(&wanted.instance) {
            writes.push(Write::PutInstance(Arc::new(Instance {
                index: stored.instance.index,
                ..(*wanted.instance).clone()
            })));
        }
        if let Some(check) = &wanted.check {
            let current = stored.check.as_ref().filter(|old| old.id.eq_ignore_ascii_case(&check.id));
            // A check holds a copy of its instance's tags, which Consul refreshes only when the check is written.
            if current.is_none_or(|old| !old.same_content(check)) || stored.instance.tags != wanted.instance.tags {
                let index = current.map_or(Index::ABSENT, |old| old.index);
                writes.push(Write::PutCheck(
                    wanted.instance.clone(),
                    Check { index, ..check.clone() },
                    readiness::TYPE,
                ));
            }
        }
        if let (None, Some(check)) = (&stored.drained, &wanted.drained) {
            writes.push(Write::PutCheck(wanted.instance.clone(), check.clone(), DRAIN_TYPE));
        }
        let ways = [(&stored.silence, &wanted.silence), (&stored.drained, &wanted.drained)];
        let lifted = ways.into_iter().filter(|(_, wanted)| wanted.is_none()).filter_map(|(stored, _)| stored.clone());
        writes
            .extend(obsolete.into_iter().chain(lifted).map(|check| Write::DeleteCheck(stored.instance.clone(), check)));
        let ops: Vec<_> = writes.into_iter().map(|write| Op { shard: wanted.shard, write }).collect();
        (!ops.is_empty()).then(|| Self { action: Action::Update, subject: wanted, before: Some(Box::new(stored)), ops })
    }

    pub fn id(&self) -> &CompactString {
        &self.subject.instance.id
    }

    pub fn flips_health(&self) -> bool {
        self.action == Action::Update
            && self.before.as_ref().is_some_and(|before| before.is_passing() != self.subject.is_passing())
    }

    /// Whether it puts an instance on a node that doesn't have it yet.
    pub fn arrives(&self) -> bool {
        matches!(self.action, Action::Create | Action::Move)
    }

    pub fn writes_checks_only(&self) -> bool {
        self.ops.iter().all(|op| matches!(op.write, Write::PutCheck(..) | Write::DeleteCheck(..)))
    }

    /// Whether it ends the instance's giving way. That undoes a watcher's write, and is no repair.
    pub fn lifts_silence(&self) -> bool {
        self.subject.silence.is_none() && self.before.as_ref().is_some_and(|before| before.silence.is_some())
    }

    /// Its change of health, if it has one, for the instance as it is and where it is.
    pub fn health_alone(&self) -> Option<Self> {
        let stored = self.before.as_deref()?;
        let mut wanted = stored.clone();
        if let (Some(old), Some(new)) = (&stored.check, &self.subject.check) {
            wanted.check = Some(Check { id: old.id.clone(), ..new.clone() });
        }
        // Nothing may listen at the old address or port.
        if stored.instance.socket() == self.subject.instance.socket() {
            wanted.silence.clone_from(&self.subject.silence);
            wanted.drained.clone_from(&self.subject.drained);
        }
        Self::update(stored.clone(), wanted, Vec::new())
    }

    pub fn takes_passing_away(&self) -> bool {
        self.before.as_deref().is_some_and(Registration::is_passing) && !self.subject.is_passing()
    }

    /// Whether the default among the same `Ports` changes. Consul would take that for no change.
    pub fn moves_default_port(&self) -> bool {
        let ports = &self.subject.instance.ports;
        self.before.as_ref().filter(|_| self.action == Action::Update).is_some_and(|before| {
            let is_kept = |old: &NamedPort| ports.iter().any(|port| (&port.name, port.port) == (&old.name, old.port));
            let old = &before.instance.ports;
            old.len() == ports.len() && old.iter().all(is_kept) && !old.iter().all(|old| ports.contains(old))
        })
    }

    /// Whether it writes an instance with `Ports`, which a transaction would drop.
    pub fn needs_ports(&self) -> bool {
        !self.subject.instance.ports.is_empty() && self.ops.iter().any(|op| matches!(op.write, Write::PutInstance(_)))
    }

    /// Whether it changes what we wrote with `Ports` and haven't read since. That route returns no index.
    pub fn lacks_an_index(&self) -> bool {
        self.ops.iter().any(|op| op.write.index() == Index::UNKNOWN)
    }

    /// For the log. An update names the fields that change.
    pub fn change(&self, nodes: &NodeStore) -> Change {
        let instance = &self.subject.instance;
        let mut detail = format!("{} {}", instance.socket(), self.subject.health());
        if self.before.is_some() {
            let names: Vec<_> = self.fields(nodes).into_iter().map(|field| field.name).collect();
            detail = format!("{detail} ({})", if names.is_empty() { "check".into() } else { names.join(", ") });
        }
        Change {
            side: Side::Consul,
            action: self.action,
            name: instance.name.clone(),
            id: instance.id.clone(),
            detail,
            fields: Vec::new(),
        }
    }

    /// For a plan: every field that is set or changed.
    pub fn fields(&self, nodes: &NodeStore) -> Vec<Field> {
        if self.action == Action::Remove {
            return Vec::new();
        }
        let mut before = self.before.as_ref().map(|before| before.fields(nodes)).unwrap_or_default();
        let after = self.subject.fields(nodes).into_iter();
        let mut fields: Vec<_> =
            after.map(|(name, to)| Field { from: before.remove(&name), to: Some(to), name }).collect();
        fields.extend(before.into_iter().map(|(name, from)| Field { name, from: Some(from), to: None }));
        fields.retain(|field| field.from != field.to);
        fields
    }
}
