//! Whether the token may read the nodes that imports run on. From Consul 1.20.2, a hidden node hides its services' names.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use compact_str::CompactString;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::debug;

use super::cache::ListCache;
use crate::{
    backoff::Backoff,
    catalog::{
        budget::{Cost, list_wait},
        query::BlockingQuery,
    },
    consul::{ANY_NAME, Consul, FilterHeader, Marking},
    rights,
    servers::Error,
    status::{Condition, Diagnosis, Reason, Status, Subject},
};

/// For a datacenter with `Marking::LocalToken`, where the anonymous token lacks these rules.
pub fn local_token(datacenter: &str, lacking: &str) -> Diagnosis {
    let cause =
        format!("the ACL token is local, so {datacenter} takes it for the anonymous token, which lacks {lacking}");
    Diagnosis::new(cause).with_fix(
        "use a global token (for a login, set the auth method's TokenLocality to global), or grant that to the anonymous one",
    )
}

/// Which nodes the token may not read, as far as that can be told.
#[derive(Debug, PartialEq)]
pub enum HiddenNodes {
    None,
    /// It has no rule for all nodes.
    Any,
    /// It could read this one earlier.
    One(CompactString),
    /// The servers can't be asked about the token's rights.
    Unverifiable,
}

/// Where Consul marks no reply as filtered, a `deny` on one node shows only when we ask about that node by name.
/// So there, this remembers the nodes that the token has seen.
pub struct NodeRights {
    consul: Consul,
    status: Status,
    /// By datacenter.
    seen: Mutex<HashMap<Option<String>, BTreeSet<CompactString>>>,
}

impl NodeRights {
    pub fn new(consul: &Consul, status: &Status) -> Self {
        Self { consul: consul.clone(), status: status.clone(), seen: Mutex::default() }
    }

    pub async fn hidden(&self, datacenter: Option<&str>) -> Result<HiddenNodes, Error> {
        self.compare(datacenter, &self.consul.node_names(datacenter, None).await?.value).await
    }

    /// Returns the nodes that were seen earlier, and are not among the `visible` ones.
    fn note(&self, datacenter: Option<&str>, visible: &BTreeSet<CompactString>) -> Vec<CompactString> {
        let mut seen = self.seen.lock();
        let seen = seen.entry(datacenter.map(str::to_owned)).or_default();
        seen.extend(visible.iter().cloned());
        seen.difference(visible).cloned().collect()
    }

    /// Asks about the nodes that have left the `visible` ones, and forgets those that are really gone.
    async fn compare(&self, datacenter: Option<&str>, visible: &BTreeSet<CompactString>) -> Result<HiddenNodes, Error> {
        let key = datacenter.map(str::to_owned);
        let missing = self.note(datacenter, visible);
        let nodes = [ANY_NAME].into_iter().chain(missing.iter().map(CompactString::as_str));
        let rights: Vec<_> = nodes.map(|node| rights::to_import(&self.consul, "node", node)).collect();
        let allowed = self.consul.authorize(datacenter, &rights).await?;
        let mut seen = self.seen.lock();
        let Some((reads_any, allowed)) = allowed.as_deref().and_then(<[_]>::split_first) else {
            seen.remove(&key);
            return Ok(HiddenNodes::Unverifiable);
        };
        let mut hidden = HiddenNodes::None;
        for (node, is_allowed) in missing.into_iter().zip(allowed).rev() {
            if *is_allowed {
                seen.entry(key.clone()).or_default().remove(&node);
            } else {
                hidden = HiddenNodes::One(node);
            }
        }
        Ok(if *reads_any { hidden } else { HiddenNodes::Any })
    }

    /// The problem of a token that has no rule for all nodes.
    pub async fn missing_rule(&self, datacenter: Option<&str>) -> Result<Option<Condition>, Error> {
        let right = rights::to_import(&self.consul, "node", ANY_NAME);
        if self.consul.authorize(datacenter, &[right]).await?.is_none_or(|allowed| allowed == [true]) {
            return Ok(None);
        }
        let rule = r#"node_prefix "" { policy = "read" }"#;
        let why = match datacenter {
            Some(name) if self.consul.filter_header(datacenter).await?.marking == Marking::LocalToken => {
                local_token(name, rule)
            }
            _ => Diagnosis::new(format!("the ACL token lacks {rule}")).with_fix("add that rule to its policy"),
        };
        let why = why.meanwhile("From Consul 1.20.2, a service on nodes that the token may not read is not imported");
        Ok(Some(Condition::new(Subject::Consul, Reason::Hidden, why)))
    }

    /// Reports a missing rule, and keeps the seen nodes current for the datacenter of `list`. Never ends.
    pub async fn watch(&self, list: &ListCache, interval: Duration) {
        let (mut reporter, mut failovers) = (self.status.conditions.reporter(), self.consul.servers.failovers());
        let (mut query, mut backoff) = (BlockingQuery::on_any_server(&self.consul, &self.status), Backoff::slow());
        let mut known: Option<FilterHeader> = None;
        loop {
            // Without ACLs or a token, Consul logs the question about the header as an error. Only a restart of the
            // servers can change the answer then.
            if failovers.borrow_and_update().has_changed() || self.consul.servers.has_token() {
                known = None;
            }
            let round = async {
                let datacenter = list.datacenter().await?;
                let header = match known.take() {
                    Some(header) => header,
                    None => self.consul.filter_header(datacenter.remote()).await?,
                };
                if header.marking == Marking::AclsOff {
                    reporter.clear();
                    failovers.changed().await.ok();
                    return Ok(());
                }
                reporter.set(self.missing_rule(datacenter.remote()).await?);
                if known.insert(header).is_reliable() {
                    sleep(list_wait(interval)).await;
                    return Ok(());
                }
                self.follow_nodes(datacenter.remote(), &mut query, list_wait(interval)).await
            };
            match round.await {
                Ok(()) => backoff.reset(),
                // The list's watch reports an outage.
                Err(error) => {
                    debug!("the token's rights on nodes can't be read: {}", error.diagnosis());
                    self.consul.servers.recover(&mut backoff).await;
                }
            }
        }
    }

    /// Notes each node that arrives for about this long, and then forgets those that are gone.
    async fn follow_nodes(
        &self,
        datacenter: Option<&str>,
        query: &mut BlockingQuery,
        period: Duration,
    ) -> Result<(), Error> {
        let started = Instant::now();
        loop {
            let nodes = query.next(period, |blocking| self.consul.node_names(datacenter, blocking)).await?;
            self.note(datacenter, &nodes.value);
            let is_last = started.elapsed() >= period;
            if is_last {
                self.compare(datacenter, &nodes.value).await?;
            }
            sleep(Cost::of_reply(nodes.bytes).node_pause()).await;
            if is_last {
                return Ok(());
            }
        }
    }
}
