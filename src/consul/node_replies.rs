//! Decodes a node's instances and checks while they arrive, since such a reply can be many megabytes.
//!
//! At 10,000 instances on one node, decoding each reply as a whole would raise the daemon's peak by 14 MiB, or 40%.

use std::{collections::HashMap, mem, sync::Arc};

use ahash::{AHashMap, AHashSet};
use compact_str::CompactString;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    model::{Check, CheckState, Instance, InstanceKey, Node},
    replies::{CheckReply, InstanceReply},
};
use crate::servers::{BodyReader, Error, Reply};

#[derive(Default)]
pub struct NodeServices {
    pub node: Option<Node>,
    pub instances: HashMap<InstanceKey, Arc<Instance>>,
}

/// The checks of each instance, sorted by ID. Those of the node itself are under the empty ID.
pub type NodeChecks = HashMap<InstanceKey, Arc<[Check]>>;

/// Looks up what is cached. An entry with the same index is shared, and neither decoded nor kept twice.
pub type Cached<T> = Box<dyn Fn(&InstanceKey) -> Option<Arc<T>> + Send + Sync>;

/// What the entries of a reply's one array add up to.
pub(super) trait Entries: Default + Send + 'static {
    type Entry<'a>: Deserialize<'a>;
    type Stored: ?Sized;
    type Whole: Send + 'static;

    fn add(&mut self, entry: Self::Entry<'_>, cached: &Cached<Self::Stored>) -> Result<(), Error>;

    /// With the entries that the reply still has.
    fn finish(self, reply: &Reply, cached: &Cached<Self::Stored>) -> Result<Self::Whole, Error>;
}

/// Serves one read, through all of its attempts.
pub(super) struct NodeReader<E: Entries> {
    cached: Cached<E::Stored>,
    /// With the number of bytes that they took.
    entries: Mutex<(E, usize)>,
}

impl<E: Entries> NodeReader<E> {
    pub fn new(cached: Cached<E::Stored>) -> Arc<Self> {
        Arc::new(Self { cached, entries: Mutex::default() })
    }

    /// Also returns how many bytes were taken out of the reply.
    pub fn finish(&self, reply: &Reply) -> Result<(E::Whole, usize), Error> {
        let (entries, taken) = mem::take(&mut *self.entries.lock());
        Ok((entries.finish(reply, &self.cached)?, taken))
    }
}

impl<E: Entries> BodyReader for NodeReader<E> {
    fn restart(&self) {
        *self.entries.lock() = Default::default();
    }

    /// Takes out the entries that have a comma after them, so what is left is the same reply with fewer. Whatever is
    /// wrong stays in, and fails at the end. A bracket in one of the node's own texts only means that nothing is taken.
    fn take(&self, body: &mut Vec<u8>) {
        let Some(first) = body.iter().position(|byte| *byte == b'[').map(|bracket| bracket + 1) else { return };
        let ((entries, taken), mut end) = (&mut *self.entries.lock(), first);
        loop {
            let mut stream = serde_json::Deserializer::from_slice(&body[end..]).into_iter::<E::Entry<'_>>();
            let Some(Ok(entry)) = stream.next() else { break };
            let comma = end + stream.byte_offset();
            if body.get(comma) != Some(&b',') || entries.add(entry, &self.cached).is_err() {
                break;
            }
            end = comma + 1;
        }
        *taken += body.drain(first..end).len();
    }
}

#[derive(Default)]
pub(super) struct Instances {
    by_key: HashMap<InstanceKey, Arc<Instance>>,
    /// By their JSON. All the pods of a Service have the same.
    tag_lists: AHashMap<Box<str>, Arc<Vec<CompactString>>>,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase")]
struct NodeServicesReply<'a> {
    node: Option<Node>,
    #[serde(borrow)]
    services: Option<Vec<InstanceReply<'a>>>,
}

impl Entries for Instances {
    type Entry<'a> = InstanceReply<'a>;
    type Stored = Instance;
    type Whole = NodeServices;

    fn add(&mut self, entry: InstanceReply, cached: &Cached<Instance>) -> Result<(), Error> {
        let key = InstanceKey::new(&entry.namespace, &entry.id);
        let instance = if let Some(cached) = cached(&key).filter(|cached| cached.index == entry.modify_index) {
            cached
        } else {
            let json = entry.tags.map_or("[]", RawValue::get);
            if !self.tag_lists.contains_key(json) {
                self.tag_lists.insert(json.into(), serde_json::from_str(json)?);
            }
            entry.with_tags(self.tag_lists[json].clone())?.into()
        };
        self.by_key.insert(key, instance);
        Ok(())
    }

    fn finish(mut self, reply: &Reply, cached: &Cached<Instance>) -> Result<NodeServices, Error> {
        let NodeServicesReply { node, services } = reply.json::<Option<_>>()?.unwrap_or_default();
        services.into_iter().flatten().try_for_each(|entry| self.add(entry, cached))?;
        Ok(NodeServices { node, instances: self.by_key })
    }
}

#[derive(Default)]
pub(super) struct Checks {
    by_instance: NodeChecks,
    /// The one copy of each.
    states: AHashSet<Arc<CheckState>>,
}

impl Checks {
    fn intern(&mut self, state: Arc<CheckState>) -> Arc<CheckState> {
        self.states.get(&state).cloned().unwrap_or_else(|| {
            self.states.insert(state.clone());
            state
        })
    }
}

impl Entries for Checks {
    type Entry<'a> = CheckReply<'a>;
    type Stored = [Check];
    type Whole = NodeChecks;

    fn add(&mut self, entry: CheckReply, cached: &Cached<[Check]>) -> Result<(), Error> {
        let CheckReply { id, service_id, namespace, name, status, output, modify_index: index } = entry;
        let key = InstanceKey::new(&namespace, &service_id);
        let checks = match (self.by_instance.remove(&key), cached(&key)) {
            (None, Some(cached)) if matches!(&*cached, [only] if only.index == index && only.id == id) => cached,
            (others, cached) => {
                let state = self.intern(CheckState::new(&name, &status, &output));
                let mut all = others.map(|others| others.to_vec()).unwrap_or_default();
                let place = all.partition_point(|other| *other.id < *id);
                all.insert(place, Check { id: id.into(), state, index });
                cached.filter(|cached| **cached == *all).unwrap_or_else(|| all.into())
            }
        };
        self.by_instance.insert(key, checks);
        Ok(())
    }

    fn finish(mut self, reply: &Reply, cached: &Cached<[Check]>) -> Result<NodeChecks, Error> {
        reply.json::<Option<Vec<_>>>()?.into_iter().flatten().try_for_each(|entry| self.add(entry, cached))?;
        Ok(self.by_instance)
    }
}

/// As either kind of reply, and as the transport would pass it on in pieces of this size.
#[cfg(any(test, fuzzing))]
pub fn decode_in_pieces(body: &[u8], size: usize) -> (Result<NodeServices, Error>, Result<NodeChecks, Error>) {
    fn decode<E: Entries>(body: &[u8], size: usize) -> Result<E::Whole, Error> {
        let (reader, mut rest) = (NodeReader::<E>::new(Box::new(|_| None)), Vec::new());
        for piece in body.chunks(size) {
            rest.extend(piece);
            if piece.len() == size {
                reader.take(&mut rest);
            }
        }
        let reply = Reply {
            status: http::StatusCode::OK,
            index: Some(1),
            filtered: false,
            translates_addresses: false,
            token: None,
            is_http2: false,
            connected: tokio::time::Instant::now(),
            body: rest.into(),
        };
        Ok(reader.finish(&reply)?.0)
    }
    (decode::<Instances>(body, size), decode::<Checks>(body, size))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consul::{Meta, Namespace};

    fn services_in(body: &str) -> NodeServices {
        decode_in_pieces(body.as_bytes(), 7).0.unwrap()
    }

    #[test]
    fn nulls_and_odd_values_decode() {
        for absent in ["null", r#"{"Node":null,"Services":null}"#] {
            assert!(services_in(absent).node.is_none());
        }
        let odd = r#"{"Node":{"Node":"n[","Meta":null},"Services":[
            {"ID":"A","Service":"a","Tags":null,"Meta":null,"Port":-70000,"Namespace":"default","ModifyIndex":3}]}"#;
        assert_eq!(services_in(odd).instances[&InstanceKey::new(&Namespace::default(), "a")].port, -70000);
    }

    #[test]
    fn meta_compares_equal_however_it_was_escaped_or_ordered() {
        let body = r#"{"Services":[{"ID":"a","Service":"a","Meta":{"b":"\u003c","a":"1"},"ModifyIndex":3}]}"#;
        let instance = services_in(body).instances.into_values().next().unwrap();
        assert_eq!(instance.meta, Meta::new([("b", "overwritten"), ("a", "1"), ("b", "<")]));
    }

    #[test]
    fn equal_tags_are_kept_once() {
        let body = r#"{"Services":[{"ID":"a","Service":"a","Tags":["x"],"ModifyIndex":3},{"ID":"b","Service":"a","Tags":["x"],"ModifyIndex":4}]}"#;
        let instances: Vec<_> = services_in(body).instances.into_values().collect();
        assert!(Arc::ptr_eq(&instances[0].tags, &instances[1].tags));
        assert_eq!(*instances[0].tags, ["x"]);
    }

    #[test]
    fn only_the_last_entry_is_held_as_text_and_an_attempt_that_broke_leaves_nothing() {
        let (reader, check) = (NodeReader::<Checks>::new(Box::new(|_| None)), r#"{"CheckID":"a","ModifyIndex":1}"#);
        let mut body = format!("[\n  {check},\n  {check},{check}").into_bytes();
        reader.take(&mut body);
        assert_eq!(body, format!("[{check}").as_bytes());
        reader.restart();
        assert!(reader.entries.lock().0.by_instance.is_empty());
    }
}
