//! The cache of Consul's service list, from which imports are made.

use std::{mem, sync::Arc, time::Duration};

use compact_str::CompactString;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::Instant;

use super::datacenter::{Datacenter, DatacenterChoice};
use crate::{
    catalog::{
        budget::{ReadBudget, list_wait},
        outage::Outage,
        query::BlockingQuery,
    },
    consul::{Answer, Consul, FilterHeader, ImportedInstance, ListedName, ServiceList, ServiceRef, Site},
    rights,
    servers::Error,
    status::Status,
    subscription::{Publisher, Subscription},
};

/// One reply, and where it is from.
#[derive(Clone, Default)]
pub struct Listed {
    pub datacenter: Datacenter,
    pub names: ServiceList,
}

#[derive(Default)]
struct State {
    list: Option<Listed>,
    replies: u64,
    watching: bool,
}

/// The names that Consul lists, with their tags. The import controller reads it and subscribes to it.
pub struct ListCache {
    consul: Consul,
    /// Changes to names that have this tag are our own doing, and in no hurry.
    own_tag: CompactString,
    datacenter: DatacenterChoice,
    budget: Arc<ReadBudget>,
    status: Status,
    state: Mutex<State>,
    changes: Publisher<CompactString>,
}

impl ListCache {
    pub fn new(
        consul: &Consul,
        own_tag: &str,
        wanted_datacenter: Option<String>,
        budget: Arc<ReadBudget>,
        status: &Status,
    ) -> Self {
        Self {
            consul: consul.clone(),
            own_tag: own_tag.into(),
            datacenter: DatacenterChoice::new(wanted_datacenter, status),
            budget,
            status: status.clone(),
            state: Mutex::default(),
            changes: Publisher::default(),
        }
    }

    /// `None` until the first reply.
    pub fn get(&self) -> Option<MappedMutexGuard<'_, Listed>> {
        MutexGuard::try_map(self.state.lock(), |state| state.list.as_mut()).ok()
    }

    /// Whether the watch is working.
    pub fn is_current(&self) -> bool {
        self.state.lock().watching
    }

    /// Gets the lower-cased names that changed.
    pub fn subscribe(&self) -> Arc<Subscription<CompactString>> {
        self.changes.subscribe()
    }

    /// Returns whether a name that is not ours changed.
    fn replace(&self, fresh: Listed) -> bool {
        let mut state = self.state.lock();
        let old = state.list.take().unwrap_or_default();
        let differing = fresh
            .names
            .iter()
            .filter(|(name, spellings)| old.datacenter != fresh.datacenter || old.names.get(*name) != Some(spellings));
        let changed: Vec<_> =
            differing.chain(old.names.iter().filter(|(name, _)| !fresh.names.contains_key(*name))).collect();
        let foreign = |spelling: &ListedName| !spelling.tags.contains(&self.own_tag);
        let useful = changed.iter().any(|(_, spellings)| spellings.iter().any(foreign));
        self.changes.publish(changed.into_iter().map(|(name, _)| name.clone()));
        (state.list, state.replies) = (Some(fresh), state.replies + 1);
        useful
    }

    /// Reads the list afresh.
    pub async fn load(&self) -> Result<(), Error> {
        let replies = self.state.lock().replies;
        let datacenter = self.datacenter().await?;
        let names = self.read_afresh(datacenter.remote()).await?.value;
        // A reply to the watch in the meantime may be the newer one, and the watch wouldn't repeat it.
        if self.state.lock().replies == replies {
            self.replace(Listed { datacenter, names });
        }
        Ok(())
    }

    /// Loads, trying until it works.
    pub async fn load_until_done(&self) {
        Outage::new(&self.consul, &self.status).retry(|| self.load()).await;
    }

    /// Keeps the cache current. Never ends.
    pub async fn watch(&self, interval: Duration) {
        let mut outage = Outage::new(&self.consul, &self.status).awaiting("the service list has not been read yet");
        let (mut query, mut watched) = (BlockingQuery::on_any_server(&self.consul, &self.status), Datacenter::Own);
        loop {
            let sent = Instant::now();
            let read = async {
                let datacenter = self.datacenter().await.inspect_err(|_| query.reset())?;
                if mem::replace(&mut watched, datacenter) != watched || self.budget.wants_list_measured() {
                    query.reset();
                }
                query.next(list_wait(interval), |blocking| self.consul.service_list(watched.remote(), blocking)).await
            };
            let outcome = read.await;
            self.state.lock().watching = outcome.is_ok();
            match outcome {
                Ok(answer) => {
                    outage.end();
                    let useful = self.replace(Listed { datacenter: watched.clone(), names: answer.value });
                    let pause = self.budget.after_list_read(answer.bytes, sent.elapsed(), useful);
                    self.budget.before_list_read(pause, answer.bytes).await;
                    if watched.remote().is_none() {
                        self.budget.while_only_we_write(answer.bytes).await;
                    }
                }
                Err(error) => outage.wait_out(&error).await,
            }
        }
    }

    /// The datacenter whose list is read.
    pub async fn datacenter(&self) -> Result<Datacenter, Error> {
        self.datacenter.choose(&self.consul).await
    }

    /// For each name, whether the token may read it. `None` if the servers can't be asked.
    pub async fn may_read(
        &self,
        datacenter: Option<&str>,
        names: &[CompactString],
    ) -> Result<Option<Vec<bool>>, Error> {
        let rights: Vec<_> = names.iter().map(|name| rights::to_import(&self.consul, "service", name)).collect();
        self.consul.authorize(datacenter, &rights).await
    }

    /// A list that is no older than this call. The cache is left to its watch.
    pub async fn read_afresh(&self, datacenter: Option<&str>) -> Result<Answer<ServiceList>, Error> {
        self.consul.service_list(datacenter, None).await
    }

    /// The instances of one name. Unlike the list, this is marked as filtered only if ACLs hide some of that name.
    pub async fn read_name(
        &self,
        datacenter: Option<&str>,
        name: &str,
    ) -> Result<Answer<Box<[ImportedInstance]>>, Error> {
        let service = ServiceRef { site: Site::of_datacenter(datacenter), name: name.to_lowercase().into() };
        self.consul.members(&service, None).await
    }

    pub async fn filter_header(&self, datacenter: Option<&str>) -> Result<FilterHeader, Error> {
        self.consul.filter_header(datacenter).await
    }
}
