//! Notices what others do to the shards. Two blocking queries for each would use up the connections that Consul
//! allows, so they are read in turn, and only while something in the catalog changes.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    cache::{Merge, NodeCache, Part},
    shards::Shard,
};
use crate::{
    catalog::{budget::Cost, outage::Outage},
    servers::Error,
};

const POLL: Duration = Duration::from_secs(2);

/// One part of `NodeCache::watch`.
pub struct ShardPoller<'a> {
    cache: &'a NodeCache,
    /// For each shard, the catalog's version from before it was last read, and how often we had written to it by then.
    read_at: BTreeMap<Shard, ([u64; 2], u64)>,
    /// A sweep that fails goes on after this one, so that it keeps none of the others from being read.
    last: Shard,
}

impl<'a> ShardPoller<'a> {
    pub fn new(cache: &'a NodeCache) -> Self {
        Self { cache, read_at: BTreeMap::new(), last: Shard::BASE }
    }

    /// Never ends. The nodes are listed every `interval`, since a restored snapshot can bring back shards that were gone.
    pub async fn run(mut self, interval: Duration, mut outage: Outage) {
        let mut listed = Instant::now();
        loop {
            self.cache.budget.before_node_read(POLL).await;
            let look_for_more = listed.elapsed() >= interval;
            match self.sweep(look_for_more).await {
                Ok(()) => {
                    if look_for_more {
                        listed = Instant::now();
                    }
                    outage.end();
                }
                Err(error) => outage.wait_out(&error).await,
            }
        }
    }

    async fn sweep(&mut self, look_for_more: bool) -> Result<(), Error> {
        let cache = self.cache;
        if look_for_more {
            let mut unseen = cache.other_shards().await?;
            unseen.retain(|shard| cache.store().record(*shard).is_none());
            cache.refresh(unseen).await?;
        }
        let known: Vec<_> =
            cache.store().sizes().map(|(shard, _)| shard).filter(|shard| *shard != Shard::BASE).collect();
        if known.is_empty() {
            return Ok(());
        }
        let mut version = cache.client.consul.catalog_version().await?;
        if known.into_iter().all(|shard| self.outdated(shard, version).is_empty()) {
            return Ok(());
        }
        let mut shards = cache.other_shards().await?;
        let done = shards.partition_point(|shard| *shard <= self.last);
        shards.rotate_left(done);
        let mut asked = Instant::now();
        for shard in shards {
            // Otherwise a change during a long sweep could wait for most of two.
            if asked.elapsed() >= POLL {
                (version, asked) = (cache.client.consul.catalog_version().await?, Instant::now());
            }
            self.last = shard;
            let (writes, mut pause, mut is_sure) = (cache.store().writes(shard), Duration::ZERO, true);
            for part in self.outdated(shard, version) {
                let read = cache.read(shard, part, None).await?;
                pause += cache.budget.shard_pause(Cost::of_reply(read.bytes), version[0].max(version[1]));
                is_sure &= read.value == Merge::Whole;
            }
            if is_sure {
                self.read_at.insert(shard, (version, writes));
            }
            sleep(pause).await;
        }
        Ok(())
    }

    /// Checks change far more often than instances. After a write of ours, a restore may bring back the very version.
    fn outdated(&self, shard: Shard, [services, checks]: [u64; 2]) -> Vec<Part> {
        match self.read_at.get(&shard) {
            Some((version, writes)) if version[0] == services && *writes == self.cache.store().writes(shard) => {
                if version[1] == checks {
                    Vec::new()
                } else {
                    vec![Part::Checks]
                }
            }
            _ => vec![Part::Services, Part::Checks],
        }
    }
}
