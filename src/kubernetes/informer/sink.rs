//! Where a reflector's objects go, and how they are decoded on the way.

use compact_str::CompactString;
use kube::core::ObjectMeta;
use serde::{Deserialize, de::DeserializeOwned};

use super::store::{Scope, Update};
use crate::{
    kubernetes::{client, resources::Decoded},
    object_key::ObjectKey,
};

/// What becomes of the objects of kind `K`.
pub struct Sink<'a, K, T> {
    /// An object of another namespace is not even decoded.
    pub admits: &'a (dyn Fn(&str) -> bool + Sync),
    pub convert: &'a (dyn Fn(Decoded<K>) -> T + Sync),
    pub deliver: &'a (dyn Fn(&Scope, Update<T>) + Sync),
}

#[derive(Deserialize)]
struct WithMeta<M> {
    metadata: M,
}

/// Enough of an object to tell whether it is wanted.
#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
pub struct Header {
    name: CompactString,
    namespace: CompactString,
    pub resource_version: String,
}

impl Header {
    pub fn of(json: &[u8]) -> kube::Result<Self> {
        Ok(serde_json::from_slice::<WithMeta<Self>>(json).map_err(client::unreadable)?.metadata)
    }

    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.namespace, &self.name)
    }
}

impl<K: DeserializeOwned, T> Sink<'_, K, T> {
    /// Each object is decoded on its own, so that one that makes no sense fails alone and not its whole list.
    pub fn decode(&self, key: &ObjectKey, json: &[u8]) -> kube::Result<Option<T>> {
        if !(self.admits)(&key.namespace) {
            return Ok(None);
        }
        let decoded = match serde_json::from_slice(json) {
            Ok(object) => Ok(object),
            Err(error) => {
                let why = format!("it can't be decoded: {error}");
                // Without its labels, nobody can say what it would have affected.
                let readable: WithMeta<ObjectMeta> =
                    serde_json::from_slice(json).map_err(|_| client::failure(format!("{key}: {why}")))?;
                Err(Box::new((readable.metadata, why)))
            }
        };
        Ok(Some((self.convert)(decoded)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::resources::Slice;

    #[test]
    fn a_slice_that_makes_no_sense_still_names_its_service() {
        let json = br#"{"metadata":{"name":"a","labels":{"kubernetes.io/service-name":"web"}},"endpoints":7}"#;
        let sink = Sink { admits: &|_| true, convert: &Slice::new, deliver: &|_, _| {} };
        let slice = sink.decode(&Header::of(json).unwrap().key(), json).unwrap().unwrap();
        assert_eq!(slice.service.as_deref(), Some("web"));
        assert!(slice.pods.unwrap_err().contains("can't be decoded"));
    }
}
