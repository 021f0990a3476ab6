//! Reads both sides once, and runs the export controller's own planning over them.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use tokio::time::Instant;

use super::{context::Context, terminal::progress};
use crate::{
    catalog::{Catalog, HealthCache, Purpose},
    catalog::{NodeCache, Op},
    cli::failure::Failure,
    consul::{Index, ServiceName},
    failover::read_silent,
    kubernetes::{Cluster, ClusterInformer, NodeLookup, Owner, Reflector, SyncState, gateway_api::GatewayStores},
    reconcile::Silent,
    reconcile::Survey,
    status::{Change, Condition},
    to_consul,
    to_consul::{Circumstances, NameTracker, NodeStep, Plan, create_node, name_service},
    to_consul::{DrainState, Registration},
};

/// What `plan` knows about exports. It applies each plan to its own copy of the catalog.
pub struct ExportPreview<'a> {
    pub tracker: NameTracker,
    pub nodes: &'a NodeCache,
    pub owner: Owner,
    pub stranded: Vec<Condition>,
    pub survey: RefCell<Survey<ServiceName>>,
    catalog: &'a Catalog,
    /// All instances of the names that drain, and the installations that are silent.
    rivals: Arc<HealthCache>,
    silent: Vec<Silent>,
}

impl<'a> ExportPreview<'a> {
    pub async fn read(context: &'a Context, config: &'a to_consul::Config) -> Result<Self, Failure> {
        let reflector = Reflector::new(context.kubernetes().await?, &context.status, config.interval);
        let informer = Arc::new(ClusterInformer::new(reflector, config.selection.clone()));
        let (running, interval) = (informer.clone(), config.interval);
        tokio::spawn(async move { Box::pin(running.run(interval)).await });
        progress("Reading the instances in Consul");
        let nodes = &context.catalog.nodes;
        nodes.load().await?;
        progress("Reading the Services in Kubernetes");
        informer.cluster.until_listed(|cluster| cluster.states().collect()).await.map_err(Failure::unlisted)?;
        let is_listing = |stores: &GatewayStores| stores.states().any(|state| *state == SyncState::Listing);
        informer.cluster.until(|cluster| !cluster.gateway_api.as_deref().is_some_and(is_listing)).await;
        let owner = context.owner(config).await?;
        let stranded = context.other_claims(&config.rules, &owner).await?;
        let tracker = NameTracker::new(config, informer, context.catalog.namespace());
        tracker.set_owner(&owner);
        tracker.set_former_tags(Some(nodes.store().formers().map(|(former, _)| former.tag.clone()).collect()));

        // A first pass shows which Nodes matter.
        let wanted: BTreeSet<_> = {
            let (tracked, nodes) = (tracker.lock(), nodes.store());
            let plans = tracked
                .index
                .names()
                .map(|name| to_consul::plan(name, tracked.inputs(&nodes), Circumstances::default()));
            plans.flat_map(|plan| plan.found.dependencies).filter_map(|dependency| dependency.node().cloned()).collect()
        };
        progress("Reading the Nodes in Kubernetes");
        tracker.informer.nodes.want(&wanted);
        let is_known = |cluster: &Cluster| wanted.iter().all(|node| !matches!(cluster.node(node), NodeLookup::Pending));
        tracker.informer.cluster.until(is_known).await;
        let survey = to_consul::survey(&tracker, nodes, &owner, context.settings.removal_guard).await.into();
        let (catalog, silent) = (&context.catalog, Vec::new());
        let rivals = catalog.new_health_cache(Purpose::Drains, interval);
        let mut preview = Self { tracker, nodes, owner, stranded, survey, catalog, rivals, silent };
        let drains = |name: &ServiceName| {
            let found = preview.plan(name).draining;
            found.is_marking || found.needs_rivals
        };
        let draining: Vec<_> = preview.names().into_iter().filter(drains).collect();
        if !draining.is_empty() {
            progress("Reading the services that drain");
            preview.rivals.load(draining.iter().map(|name| catalog.service_ref(name))).await?;
            preview.silent = read_silent(&context.consul).await?;
        }
        Ok(preview)
    }

    pub fn drain(&self) -> Option<DrainState> {
        DrainState::of(&self.nodes.store(), &self.config().rules)
    }

    pub fn config(&self) -> &to_consul::Config {
        &self.tracker.config
    }

    /// What is wrong with the names of Services.
    pub fn naming_conditions(&self) -> Vec<Condition> {
        let (tracked, rules) = (self.tracker.lock(), &self.config().rules);
        tracked
            .cluster
            .services
            .objects()
            .iter()
            .flat_map(|(key, service)| name_service(key, service, rules).conditions)
            .collect()
    }

    pub fn names(&self) -> BTreeSet<ServiceName> {
        self.tracker.lock().index.names().chain(self.nodes.store().names()).cloned().collect()
    }

    fn plan(&self, name: &ServiceName) -> Plan {
        let (tracked, nodes) = (self.tracker.lock(), self.nodes.store());
        let health = self.rivals.store();
        let rivals = to_consul::rivals(&self.catalog.service_ref(name), &health, Some(&self.silent));
        let plan = |hold| {
            to_consul::plan(name, tracked.inputs(&nodes), Circumstances { hold, rivals, ..Circumstances::default() })
        };
        let (mut plan, hold) = self.survey.borrow_mut().filter(name, plan);
        plan.found.conditions.extend(hold);
        plan
    }

    /// Applies the name's plan to our own copy, as the daemon would to Consul, and so also finds what only follows
    /// from it. Returns the changes, and the last plan.
    pub fn simulate(&self, name: &ServiceName) -> (Vec<Change>, Plan) {
        let (rules, mut changes) = (&self.config().rules, Vec::new());
        loop {
            let plan = self.plan(name);
            for step in &plan.steps {
                let creation = create_node(step.subject.shard, &self.nodes.store(), rules);
                changes.extend(creation.map(|creation| self.simulate_node(creation)));
                let nodes = self.nodes.store();
                changes.push(Change { fields: step.fields(&nodes), ..step.change(&nodes) });
                drop(nodes);
                step.ops.iter().for_each(|op| self.simulate_op(op));
                if step.needs_ports() {
                    let Registration { shard, instance, .. } = &step.subject;
                    self.nodes.store().set_instance(
                        *shard,
                        &instance.key(),
                        Some((**instance).clone()),
                        Instant::now(),
                    );
                }
            }
            if !plan.unfinished {
                return (changes, plan);
            }
        }
    }

    pub fn simulate_node(&self, step: NodeStep) -> Change {
        self.simulate_op(&step.op);
        step.change
    }

    fn simulate_op(&self, op: &Op) {
        self.nodes.store().write_through(op, Index::UNKNOWN, Instant::now());
    }
}
