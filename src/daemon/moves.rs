//! Follows this cluster's claims under other node names and tags. The leader takes over its own, and reports the rest.

use std::{collections::HashMap, time::Duration};

use tokio::time::{Instant, sleep};
use tracing::debug;

use crate::{
    catalog::Catalog,
    consul::Consul,
    failover::{KeyRemoval, key_of, try_withdrawal},
    kubernetes::{OtherLeases, Owner},
    servers::Error,
    status::{Condition, Reason, Reporter, Status, Subject},
    to_consul::{NameTracker, OtherClaim, abandoned, other_claims, stranded, take_over},
};

/// Reading a whole node is costly. A purge gives up the claim too, which shows at once.
const COMPARISONS_PER_READ: u32 = 20;
/// A restored snapshot brings a claim back once. One that keeps returning is a copy of this cluster's, and is left.
const MOST_MOVES: u32 = 2;

/// It lives for one term as the leader.
pub struct Moves<'a> {
    tracker: &'a NameTracker,
    catalog: &'a Catalog,
    consul: &'a Consul,
    owner: &'a Owner,
    status: &'a Status,
    leases: OtherLeases,
    /// The heartbeat's key of each claim that is being moved, and how often each was.
    moving: Vec<String>,
    times_moved: HashMap<String, u32>,
    /// The claims that the report is about, and when their nodes were read.
    reported: (Vec<OtherClaim>, Instant),
    stranded: Reporter,
    stuck_heartbeats: Reporter,
}

impl<'a> Moves<'a> {
    pub fn new(
        tracker: &'a NameTracker,
        catalog: &'a Catalog,
        consul: &'a Consul,
        owner: &'a Owner,
        status: &'a Status,
    ) -> Self {
        Self {
            tracker,
            catalog,
            consul,
            owner,
            status,
            leases: OtherLeases::for_daemon(tracker.informer.cluster.reflector.client.clone()),
            moving: Vec::new(),
            times_moved: HashMap::new(),
            reported: (Vec::new(), Instant::now()),
            stranded: status.conditions.reporter(),
            stuck_heartbeats: status.conditions.reporter(),
        }
    }

    /// Has to work once before anything is exported, or an instance would be made a second time. Returns the claims
    /// that stay where they are.
    pub async fn take_over(&mut self) -> Result<Vec<OtherClaim>, Error> {
        // One that has been given up since the last call, and is there again, counts as another move.
        let unfinished: Vec<_> =
            self.catalog.nodes.store().formers().map(|(former, _)| key_of(&former.node, &former.tag)).collect();
        let is_under_way = |key: &String| self.moving.contains(key) && unfinished.contains(key);
        let mut claims = other_claims(self.catalog, &self.tracker.config.rules, self.owner).await?;
        let (mut moving, mut tags, mut stuck) = (Vec::new(), Vec::new(), Vec::new());
        for claim in claims.iter_mut().filter(|claim| claim.can_be_moved) {
            let key = key_of(&claim.place.node, &claim.place.tag);
            claim.can_be_moved =
                is_under_way(&key) || self.times_moved.get(&key).is_none_or(|times| *times < MOST_MOVES);
            if !claim.can_be_moved {
                continue;
            }
            // Nobody renews that heartbeat, so watchers would soon make the instances give way.
            match try_withdrawal(self.consul, &key, false, self.status).await? {
                KeyRemoval::Done => {}
                KeyRemoval::Denied(why) => {
                    stuck.push(Condition::new(Subject::Flag("-heartbeat"), Reason::Refused, why));
                }
                KeyRemoval::Overtaken => return Err(Error::Interrupted),
            }
            moving.push(key);
            tags.push(claim.place.tag.clone());
        }
        // A snapshot that was restored during a move has brought its heartbeat back.
        for key in self.moving.iter().filter(|key| !moving.contains(key)) {
            try_withdrawal(self.consul, key, false, self.status).await?;
        }
        if !stuck.is_empty() {
            self.stuck_heartbeats.set(stuck);
        }
        // Imports must not go by a list from before the move.
        if self.tracker.former_tags().is_some_and(|known| known.iter().any(|tag| !tags.contains(tag)))
            && self.catalog.list.get().is_some()
        {
            self.catalog.list.load().await?;
        }
        self.tracker.set_former_tags(Some(tags));
        let staying = take_over(claims, self.catalog).await?;
        for key in moving.iter().filter(|key| !is_under_way(key)) {
            *self.times_moved.entry(key.clone()).or_default() += 1;
        }
        self.moving = moving;
        Ok(staying)
    }

    async fn report(&mut self, staying: Vec<OtherClaim>, interval: Duration) -> Result<(), Error> {
        let claims = abandoned(staying, &mut self.leases).await;
        if claims != self.reported.0 || self.reported.1.elapsed() >= interval * COMPARISONS_PER_READ {
            self.stranded.set(stranded(&claims, self.catalog, &self.tracker.config.rules).await?);
            self.reported = (claims, Instant::now());
        }
        Ok(())
    }

    /// Goes on from the first `take_over`. Never ends.
    pub async fn run(mut self, first: Vec<OtherClaim>) {
        let (interval, mut staying) = (self.tracker.config.interval, Ok(first));
        loop {
            // The controller reports an outage.
            if let Err(error) = async { self.report(staying?, interval).await }.await {
                debug!("the other nodes can't be read: {}", error.diagnosis());
            }
            sleep(interval).await;
            staying = self.take_over().await;
        }
    }
}
