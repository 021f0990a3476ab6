//! Follows one kind of object in some namespaces.

use compact_str::CompactString;
use http::StatusCode;
use kube::Resource;
use serde::de::DeserializeOwned;

use super::{
    list::{Collection, list_once},
    reflector::{IfForbidden, Reflector},
    shared::Shared,
    sink::Sink,
    store::{Scope, Store, Stored, Update},
};
use crate::{
    kubernetes::{client, resources::Decoded},
    object_key::ObjectKey,
};

#[derive(Clone)]
pub enum Namespaces {
    One(CompactString),
    /// All others. Where that is forbidden, those that are `enough` will do, if not all are needed.
    AllBut {
        except: CompactString,
        enough: Option<Vec<CompactString>>,
    },
}

/// Keeps a `Store` current, on a standby too. The replica owns it; a controller reads it and subscribes.
pub struct Informer<T> {
    pub store: Shared<Store<T>, ObjectKey>,
    reflector: Reflector,
    namespaces: Namespaces,
}

impl<T: Stored + Send> Informer<T> {
    pub fn new(reflector: Reflector, namespaces: Namespaces) -> Self {
        Self { store: Shared::new(Store::default()), reflector, namespaces }
    }

    fn admits(&self, namespace: &str) -> bool {
        !matches!(&self.namespaces, Namespaces::AllBut { except, .. } if except == namespace)
    }

    fn deliver(&self, scope: &Scope, update: Update<T>) {
        // To the store of one namespace, that one is everything.
        let scope = if matches!(self.namespaces, Namespaces::One(_)) { &None } else { scope };
        self.store.update(|store| store.apply(scope, update));
    }

    /// Never ends. `if_forbidden` is for one namespace.
    pub async fn run<K>(&self, convert: fn(Decoded<K>) -> T, if_forbidden: IfForbidden)
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let sink = Sink {
            admits: &|namespace| self.admits(namespace),
            convert: &convert,
            deliver: &|scope, update| self.deliver(scope, update),
        };
        match &self.namespaces {
            Namespaces::One(namespace) => self.reflector.follow(&Some(namespace.clone()), if_forbidden, &sink).await,
            Namespaces::AllBut { enough, .. } => self.reflector.follow_widest(enough.as_deref(), &sink).await,
        }
        std::future::pending::<()>().await;
    }

    /// Fills the store once, for a command.
    pub async fn load<K>(&self, convert: fn(Decoded<K>) -> T) -> kube::Result<()>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let sink = Sink { admits: &|namespace| self.admits(namespace), convert: &convert, deliver: &|_, _| {} };
        let load = async |scope: Scope| {
            let collection = Collection::new::<K>(&self.reflector.client, &scope, self.reflector.labels);
            let objects = list_once(&collection, &sink).await?;
            self.deliver(&scope, Update::Listed { objects, except: [].into() });
            Ok(())
        };
        let enough = match &self.namespaces {
            Namespaces::One(namespace) => return load(Some(namespace.clone())).await,
            Namespaces::AllBut { enough, .. } => enough,
        };
        match (load(None).await, enough) {
            (Err(error), Some(enough)) if client::status(&error) == Some(StatusCode::FORBIDDEN) => {
                self.deliver(&None, Update::Narrowed(enough.clone()));
                for namespace in enough {
                    load(Some(namespace.clone())).await?;
                }
                Ok(())
            }
            (outcome, _) => outcome,
        }
    }
}
