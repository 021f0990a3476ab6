//! One watch request, and its events.

use std::pin::Pin;

use futures::{AsyncBufRead, AsyncBufReadExt};
use kube::{api::WatchParams, core::Status};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{
    list::{Collection, Version},
    sink::{Header, Sink},
};
use crate::{kubernetes::client, object_key::ObjectKey};

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

#[derive(Deserialize)]
struct WireEvent<'a> {
    r#type: EventType,
    #[serde(borrow)]
    object: &'a RawValue,
}

pub struct WatchEvent<T> {
    pub version: Version,
    /// The object as it is now, or `None` in its place if it is gone. A bookmark has neither.
    pub change: Option<(ObjectKey, Option<T>)>,
}

/// An open watch. The API server ends it after `client::WATCH_SECONDS`.
pub struct Watch {
    body: Pin<Box<dyn AsyncBufRead + Send>>,
}

impl Watch {
    pub async fn open(collection: &Collection, since: &Version) -> kube::Result<Self> {
        let params = WatchParams::default().timeout(client::WATCH_SECONDS);
        let params = WatchParams { label_selector: collection.labels.map(Into::into), ..params };
        let request = collection.request.watch(&params, &since.0).map_err(kube::Error::BuildRequest)?;
        Ok(Self { body: Box::pin(collection.client.request_stream(request).await?) })
    }

    /// `None` when the watch has ended.
    pub async fn next<K: DeserializeOwned, T>(&mut self, sink: &Sink<'_, K, T>) -> kube::Result<Option<WatchEvent<T>>> {
        let mut line = Vec::new();
        self.body.read_until(b'\n', &mut line).await.map_err(kube::Error::ReadEvents)?;
        let event: WireEvent = match serde_json::from_slice(&line) {
            Err(error) if error.is_eof() => return Ok(None),
            parsed => parsed.map_err(client::unreadable)?,
        };
        let json = event.object.get().as_bytes();
        let header = || Header::of(json).map(|header| (header.key(), Version(header.resource_version)));
        let (change, version) = match event.r#type {
            EventType::Added | EventType::Modified => {
                let (key, version) = header()?;
                let object = sink.decode(&key, json)?;
                (object.map(|object| (key, Some(object))), version)
            }
            EventType::Deleted => header().map(|(key, version)| (Some((key, None)), version))?,
            EventType::Bookmark => (None, header()?.1),
            EventType::Error => {
                return Err(kube::Error::Api(
                    serde_json::from_slice::<Status>(json).map_err(client::unreadable)?.boxed(),
                ));
            }
        };
        Ok(Some(WatchEvent { version, change }))
    }
}
