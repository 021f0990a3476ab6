//! Plans imports as the controller would, without writing: for a standby, `plan` and `doctor`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use compact_str::CompactString;
use tokio::{task::yield_now, time::sleep};

use super::{
    controller::Parts,
    deletion::{DeletionAnswer, answer},
    plan::{Plan, Planner, Verdict},
    resources::ServiceOwner,
};
use crate::{
    catalog::{Catalog, HealthCache, Listed, Purpose},
    consul::{Error, ServiceRef, Site},
    object_key::ObjectKey,
    reconcile::{Fate, Hold, RemovalGuard, Survey},
    status::Side,
};

/// Planning gives way to the watches after this many.
const SERVICES_AT_ONCE: usize = 256;
const STORE_POLL: Duration = Duration::from_millis(100);

/// A planner that asks Consul itself for whatever a plan waits for.
pub struct DryRun<'a> {
    pub planner: Planner<'a>,
    /// Names that `list` lacks only because the planned exports are going to take them out of it.
    pub vanishing: &'a [CompactString],
    list: &'a Listed,
    catalog: &'a Catalog,
    health: Arc<HealthCache>,
}

impl<'a> DryRun<'a> {
    pub fn new(planner: Planner<'a>, list: &'a Listed, catalog: &'a Catalog, interval: Duration) -> Self {
        Self { planner, vanishing: &[], list, catalog, health: catalog.new_health_cache(Purpose::Imports, interval) }
    }

    fn plan_one(&mut self, service: &ObjectKey, hold: Hold) -> Plan {
        self.planner.plan(service, self.list, &self.health.store(), hold)
    }

    /// The sources of these Services that are yet to be read.
    fn unread(&mut self, services: &BTreeSet<ObjectKey>) -> BTreeSet<ServiceRef> {
        let (rules, list, mut sources) = (self.planner.rules, self.list, BTreeSet::new());
        for service in services {
            let plan = self.plan_one(service, Hold::Off);
            let is_declared = matches!(
                self.planner.informer.stores.lock().services.objects().get(service),
                Some(ServiceOwner::Declared(_))
            );
            // An import that is about to go is not worth following, so its instances stay unread.
            let is_needed = |source: &&ServiceRef| {
                is_declared
                    || source.site != Site::Own
                    || rules.is_kept_by(&source.name, &list.names)
                    || !matches!(plan.verdict, Verdict::Ask(_))
            };
            sources.extend(plan.followed().filter(is_needed).cloned());
        }
        sources.retain(|source| self.health.store().is_unread(source));
        sources
    }

    /// Reads the instances of these Services, and then asks whether the names of their imports are gone.
    async fn prepare(&mut self, services: &BTreeSet<ObjectKey>) -> Result<(), Error> {
        // A reply can show that another source is needed, as when a datacenter turns out to be the servers' own.
        let mut unread = self.unread(services);
        while !unread.is_empty() {
            self.health.load(unread).await?;
            unread = self.unread(services);
        }

        let rules = self.planner.rules;
        let check = |service| match self.plan_one(service, Hold::Off).verdict {
            Verdict::Ask(check) => Some(*check),
            _ => None,
        };
        let checks: Vec<_> = services.iter().filter_map(check).collect();
        let answers = answer(self.catalog, rules, &checks).await?;
        for (check, answers) in checks.into_iter().zip(answers) {
            let is_vanishing = |name| check.datacenter.is_none() && self.vanishing.contains(name);
            let foreseen = |(name, answer)| if is_vanishing(name) { DeletionAnswer::Gone } else { answer };
            let answers = check.names.iter().zip(answers).map(foreseen).collect();
            self.planner.deletion_checks.record(check, answers);
        }
        Ok(())
    }

    /// Consul is asked only about the imports that may go.
    pub async fn survey(&mut self, guard: RemovalGuard) -> Result<Survey<ObjectKey>, Error> {
        let served: Vec<_> = self.planner.informer.stores.lock().served(self.planner.rules).cloned().collect();
        let mut suspects = BTreeSet::new();
        for some in served.chunks(SERVICES_AT_ONCE) {
            yield_now().await;
            let may_go = |service: &&ObjectKey| self.plan_one(service, Hold::Off).fate == Fate::Unconfirmed;
            suspects.extend(some.iter().filter(may_go).cloned());
        }
        self.prepare(&suspects).await?;
        Ok(Survey::of(Side::Kubernetes, guard, served, |service, hold| self.plan_one(service, hold)).await)
    }

    /// The plans that would count, each with the problem of its hold. Those that say nothing are left out.
    pub async fn plan(
        &mut self,
        services: BTreeSet<ObjectKey>,
        guard: RemovalGuard,
    ) -> Result<BTreeMap<ObjectKey, Plan>, Error> {
        let mut survey = self.survey(guard).await?;
        self.prepare(&services).await?;
        let mut plans = BTreeMap::new();
        for service in services {
            let (mut plan, hold) = survey.filter(&service, |hold| self.plan_one(&service, hold));
            plan.conditions.extend(hold);
            if !plan.steps.is_empty() || !plan.conditions.is_empty() || plan.source().is_some() {
                plans.insert(service, plan);
            }
        }
        Ok(plans)
    }
}

/// For a standby, whose watches run. Waits until both sides are in view.
pub async fn survey(parts: Parts<'_>) -> Survey<ObjectKey> {
    let Parts { config, informer, catalog, exports, preflight, .. } = parts;
    let (mut outage, is_settled) = (catalog.outage(), || informer.stores.lock().are_settled(&config.rules));
    loop {
        let list = catalog.list.get().map(|list| list.clone());
        if let (Some(list), true) = (list, is_settled()) {
            let planner = Planner::new(&config.rules, informer, exports, &catalog.nodes);
            match DryRun::new(planner, &list, catalog, config.interval).survey(preflight.guard).await {
                Ok(survey) if is_settled() => return survey,
                Ok(_) => {}
                Err(error) => outage.wait_out(&error).await,
            }
        }
        sleep(STORE_POLL).await;
    }
}
