//! Plans as the controller would, without writing: for a standby, `plan` and `doctor`.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use compact_str::CompactString;
use tokio::{task::yield_now, time::sleep};

use super::{
    config::Config,
    deletion::{DeletionAnswer, answer},
    plan::{Plan, Planner, Verdict},
    resources::{Informers, ServiceOwner},
};
use crate::{
    catalog::{Catalog, HealthCache, Listed},
    consul::ServiceRef,
    object_key::ObjectKey,
    reconcile::{Comparison, Loss},
    servers::Error,
    status::Side,
};

/// Planning gives way to the watches after this many.
const SERVICES_AT_ONCE: usize = 256;
const STORE_POLL: Duration = Duration::from_millis(100);

pub struct DryRun<'a> {
    pub planner: Planner<'a>,
    /// Names that `list` lacks only because the planned exports are going to take them out of it.
    pub vanishing: &'a [CompactString],
    list: &'a Listed,
    catalog: &'a Catalog,
    health: Arc<HealthCache>,
}

impl<'a> DryRun<'a> {
    pub fn new(config: &'a Config, informers: &'a Informers, list: &'a Listed, catalog: &'a Catalog) -> Self {
        let (planner, health) = (Planner::new(&config.rules, informers), catalog.new_health_cache(config.interval));
        Self { planner, vanishing: &[], list, catalog, health }
    }

    fn plan_one(&mut self, service: &ObjectKey) -> Plan {
        self.planner.plan(service, self.list, &self.health.store(), true)
    }

    /// As in the controller, a Service is planned again once its instances are read, or its question is answered.
    /// Plans that say nothing are left out.
    pub async fn plan(&mut self, mut services: BTreeSet<ObjectKey>) -> Result<BTreeMap<ObjectKey, Plan>, Error> {
        let (mut plans, mut sources, list) = (BTreeMap::new(), BTreeSet::new(), self.list);
        // An import that is about to go is not worth following, so its instances stay unread.
        let rules = self.planner.rules;
        let is_listed =
            |source: &ServiceRef| source.datacenter.is_some() || rules.is_kept_by(&source.name, &list.names);
        for service in &services {
            let plan = self.plan_one(service);
            let stores = self.planner.informers.stores(&service.namespace);
            let is_declared = matches!(stores.services.objects().get(service), Some(ServiceOwner::Declared(_)));
            sources.extend(plan.source().filter(|source| is_declared || is_listed(source)).cloned());
        }
        self.health.load(sources).await?;
        while !services.is_empty() {
            let mut questions = Vec::new();
            for service in mem::take(&mut services) {
                match self.plan_one(&service) {
                    Plan { verdict: Verdict::Ask(question), .. } => {
                        questions.push(*question);
                        services.insert(service);
                    }
                    plan if plan.steps.is_empty() && plan.conditions.is_empty() && plan.source().is_none() => {}
                    plan => drop(plans.insert(service, plan)),
                }
            }
            let answers = answer(self.catalog, self.planner.rules, &questions).await?;
            for (question, answer) in questions.into_iter().zip(answers) {
                let foreseen = |(name, absence)| {
                    if question.datacenter.is_none() && self.vanishing.contains(name) {
                        DeletionAnswer::Gone
                    } else {
                        absence
                    }
                };
                let answer = question.names.iter().zip(answer).map(foreseen).collect();
                self.planner.deletion_checks.record(question, answer);
            }
        }
        Ok(plans)
    }

    /// Consul is asked only about the imports that may go.
    pub async fn compare(&mut self) -> Result<Comparison<ObjectKey>, Error> {
        let (informers, mut suspects) = (self.planner.informers, BTreeSet::new());
        for (place, service) in informers.services().into_iter().enumerate() {
            if place % SERVICES_AT_ONCE == 0 {
                yield_now().await;
            }
            if self.plan_one(&service).loss.is_some() {
                suspects.insert(service);
            }
        }
        let plans = self.plan(suspects).await?.into_iter();
        let certain =
            |(service, plan): (_, Plan)| Some((service, plan.loss.filter(|(loss, _)| *loss == Loss::Certain)?.1));
        Ok(Comparison { side: Side::Kubernetes, total: informers.total(), lost: plans.filter_map(certain).collect() })
    }
}

/// For a standby, whose watches run. Waits until both sides are in view.
pub async fn compare(config: &Config, informers: &Informers, catalog: &Catalog) -> Comparison<ObjectKey> {
    let mut outage = catalog.outage();
    loop {
        let Some(list) = catalog.list.get().filter(|_| informers.are_settled()).map(|list| list.clone()) else {
            sleep(STORE_POLL).await;
            continue;
        };
        match DryRun::new(config, informers, &list, catalog).compare().await {
            Ok(comparison) if informers.are_settled() => return comparison,
            Ok(_) => {}
            Err(error) => outage.wait_out(&error).await,
        }
    }
}
