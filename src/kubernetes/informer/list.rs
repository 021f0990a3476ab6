//! Lists one kind of object, page by page.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use http::StatusCode;
use kube::{
    Client, Resource,
    api::ListParams,
    core::{ApiResource, DynamicObject, Request},
};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    json_reader::JsonReader,
    sink::{Header, Sink},
    store::Scope,
};
use crate::{backoff::Backoff, kubernetes::client, object_key::ObjectKey};

const PAGE_SIZE: u32 = 500;
const PAGE_LIMIT: Duration = Duration::from_mins(1);

/// The objects of one kind in one scope, on the API server.
pub struct Collection {
    pub client: Client,
    pub request: Request,
    /// A label selector.
    pub labels: Option<&'static str>,
    /// As in "services in shop".
    pub name: String,
}

/// A place in the API server's history.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Version(pub String);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PageMeta {
    resource_version: Version,
    r#continue: Option<String>,
}

/// A list in progress. It outlives a failure, so that only the page that failed is asked for again.
pub struct Listing<T> {
    objects: BTreeMap<ObjectKey, T>,
    next_page: Option<String>,
}

impl Version {
    /// Versions only go back when etcd has been restored or replaced.
    pub fn is_before(&self, other: &Self) -> bool {
        matches!((self.0.parse::<u128>(), other.0.parse::<u128>()), (Ok(this), Ok(other)) if this < other)
    }
}

impl Collection {
    pub fn new<K: Resource<DynamicType = ()>>(client: &Client, scope: &Scope, labels: Option<&'static str>) -> Self {
        let resource = ApiResource::erase::<K>(&());
        let place = scope.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
        let request = Request::new(DynamicObject::url_path(&resource, scope.as_deref()));
        Self { client: client.clone(), request, labels, name: resource.plural + &place }
    }

    /// In the whole cluster. `api_version` is as in `group/v1`.
    pub fn custom(client: &Client, api_version: &str, plural: &str) -> Self {
        let request = Request::new(format!("/apis/{api_version}/{plural}"));
        Self { client: client.clone(), request, labels: None, name: plural.into() }
    }

    pub async fn current_version(&self) -> kube::Result<Version> {
        Ok(self.page(&ListParams::default().limit(1), |_| Ok(())).await?.resource_version)
    }

    async fn page(
        &self,
        params: &ListParams,
        mut each: impl FnMut(&[u8]) -> kube::Result<()>,
    ) -> kube::Result<PageMeta> {
        let read = async {
            let request = self.request.list(params).map_err(kube::Error::BuildRequest)?;
            let body = pin!(self.client.request_stream(request).await?);
            let (mut json, mut meta) = (JsonReader::new(body), PageMeta::default());
            while json.skip(b'{').await? || json.skip(b',').await? {
                let field: String = serde_json::from_slice(json.value().await?).map_err(client::unreadable)?;
                json.skip(b':').await?;
                if field == "items" && json.skip(b'[').await? {
                    while !json.skip(b']').await? {
                        each(json.value().await?)?;
                        json.skip(b',').await?;
                    }
                } else if field == "metadata" {
                    meta = serde_json::from_slice(json.value().await?).map_err(client::unreadable)?;
                } else {
                    json.value().await?;
                }
            }
            // A proxy's own page must not pass for an empty list.
            if !json.skip(b'}').await? || meta.resource_version.0.is_empty() {
                return Err(client::failure("the reply is not a list of Kubernetes objects"));
            }
            Ok(meta)
        };
        client::within(PAGE_LIMIT, read).await
    }
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), next_page: None }
    }
}

impl<T> Listing<T> {
    /// Reads the pages that are left. Each that arrives resets `backoff`.
    pub async fn finish<K: DeserializeOwned>(
        &mut self,
        collection: &Collection,
        sink: &Sink<'_, K, T>,
        backoff: &mut Backoff,
    ) -> kube::Result<(BTreeMap<ObjectKey, T>, Version)> {
        loop {
            if self.next_page.is_none() {
                self.objects.clear();
            }
            let (continue_token, label_selector) = (self.next_page.clone(), collection.labels.map(Into::into));
            let params = ListParams { limit: Some(PAGE_SIZE), continue_token, label_selector, ..ListParams::default() };
            let add = |json: &[u8]| {
                let key = Header::of(json)?.key();
                self.objects.extend(sink.decode(&key, json)?.map(|object| (key, object)));
                Ok(())
            };
            let meta = collection.page(&params, add).await.inspect_err(|error| {
                self.next_page.take_if(|_| client::status(error) == Some(StatusCode::GONE));
            })?;
            self.next_page = meta.r#continue.filter(|token| !token.is_empty());
            if self.next_page.is_none() {
                return Ok((std::mem::take(&mut self.objects), meta.resource_version));
            }
            backoff.reset();
        }
    }
}
