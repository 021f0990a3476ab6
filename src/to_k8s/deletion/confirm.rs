//! Asks Consul why names are missing from its list.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use compact_str::CompactString;
use futures::future::try_join_all;
use tokio::time::sleep;

use super::check::{DeletionAnswer, DeletionCheck};
use crate::{
    catalog::{Catalog, HiddenNodes},
    consul::{FilterHeader, ServiceList},
    servers::Error,
    to_k8s::config::Rules,
};

/// Time for a follower to hear of a change of policy.
const FOLLOWER_LAG: Duration = Duration::from_secs(1);
const CONCURRENT_READS: usize = 8;

/// For each question, one `DeletionAnswer` for each of its names. Many questions share one call, which reads a whole list.
pub async fn answer(
    catalog: &Catalog,
    rules: &Rules,
    questions: &[DeletionCheck],
) -> Result<Vec<Vec<DeletionAnswer>>, Error> {
    let imported = catalog.list.get().and_then(|listed| listed.datacenter.remote().map(str::to_owned));
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for question in questions {
        names.entry(question.datacenter.as_deref()).or_default().extend(question.names.iter().cloned());
    }
    let mut answers = HashMap::new();
    for (datacenter, names) in names {
        let inquiry = Confirmation { catalog, rules, datacenter };
        let answered = match (inquiry.ask(&names).await, datacenter) {
            (Ok(answered), _) => answered,
            // One that was imported earlier must not hold up the removals from the one that is now.
            (Err(_), Some(earlier)) if datacenter != imported.as_deref() => {
                vec![DeletionAnswer::OutOfReach(earlier.into()); names.len()]
            }
            (Err(error), _) => return Err(error),
        };
        answers.insert(datacenter.map(str::to_owned), answered.into_iter());
    }
    let answer = |question: &DeletionCheck| {
        answers.get_mut(&question.datacenter).into_iter().flatten().take(question.names.len()).collect()
    };
    Ok(questions.iter().map(answer).collect())
}

/// The calls to one datacenter. A name is gone only on proof that ACLs hide none of its instances.
struct Confirmation<'a> {
    catalog: &'a Catalog,
    rules: &'a Rules,
    datacenter: Option<&'a str>,
}

impl Confirmation<'_> {
    async fn ask(&self, names: &[CompactString]) -> Result<Vec<DeletionAnswer>, Error> {
        let header = self.catalog.list.filter_header(self.datacenter).await?;
        if header.is_reliable() { self.by_header(&header, names).await } else { self.by_rights(names).await }
    }

    fn is_listed(&self, name: &str, list: &ServiceList) -> bool {
        self.rules.is_kept_by(&name.to_lowercase(), list)
    }

    /// A list that hides nothing answers for all names. A narrow token never gets one, so then each name is read.
    async fn by_header(&self, header: &FilterHeader, names: &[CompactString]) -> Result<Vec<DeletionAnswer>, Error> {
        let list = self.catalog.list.read_afresh(self.datacenter).await?;
        let absence = async |name: &CompactString| {
            if self.is_listed(name, &list.value) {
                return Ok(DeletionAnswer::Listed);
            }
            if header.proves_whole(&list) {
                return Ok(DeletionAnswer::Gone);
            }
            let instances = match self.catalog.list.read_name(self.datacenter, name).await {
                Err(error) if error.blames_request() => return Ok(DeletionAnswer::Hidden),
                outcome => outcome?,
            };
            let tags = instances.value.iter().flat_map(|instance| &*instance.tags);
            Ok::<_, Error>(if !instances.value.is_empty() && self.rules.keeps_tagged(tags) {
                DeletionAnswer::Listed
            } else if header.proves_whole(&instances) {
                DeletionAnswer::Gone
            } else {
                DeletionAnswer::Hidden
            })
        };
        let mut answered = Vec::new();
        for some in names.chunks(CONCURRENT_READS) {
            answered.extend(try_join_all(some.iter().map(absence)).await?);
        }
        Ok(answered)
    }

    /// The token has to have the rights on the name and on nodes, and a list that is read after that has to lack it.
    async fn by_rights(&self, names: &[CompactString]) -> Result<Vec<DeletionAnswer>, Error> {
        let mut if_missing = self.if_missing(names).await?;
        let list = self.catalog.list.read_afresh(self.datacenter).await?;
        if (list.filtered || self.datacenter.is_some()) && if_missing.contains(&DeletionAnswer::Gone) {
            // Behind a load balancer, or in another datacenter, only one server was asked, and it may have lagged.
            sleep(FOLLOWER_LAG).await;
            let later = self.if_missing(names).await?;
            if_missing = if_missing.into_iter().zip(later).map(|(first, second)| first.max(second)).collect();
        }
        let absence = |(name, if_missing): (&CompactString, _)| {
            if self.is_listed(name, &list.value) { DeletionAnswer::Listed } else { if_missing }
        };
        Ok(names.iter().zip(if_missing).map(absence).collect())
    }

    /// For each name, what the token's rights say about a list that lacks it.
    async fn if_missing(&self, names: &[CompactString]) -> Result<Vec<DeletionAnswer>, Error> {
        let Some(allowed) = self.catalog.list.may_read(self.datacenter, names).await? else {
            return Ok(vec![DeletionAnswer::Unverifiable; names.len()]);
        };
        let if_allowed = match self.catalog.node_rights.hidden(self.datacenter).await? {
            HiddenNodes::None => DeletionAnswer::Gone,
            HiddenNodes::Any => DeletionAnswer::Hidden,
            HiddenNodes::One(node) => DeletionAnswer::OnHiddenNode(node),
            HiddenNodes::Unverifiable => DeletionAnswer::Unverifiable,
        };
        Ok(allowed
            .into_iter()
            .map(|allowed| if allowed { if_allowed.clone() } else { DeletionAnswer::Hidden })
            .collect())
    }
}
