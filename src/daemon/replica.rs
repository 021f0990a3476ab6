//! One replica: its watches, which always run, and its controllers, which run while it leads.

use std::{sync::Arc, time::Duration};

use compact_str::CompactString;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{info, warn};

use super::{
    admin::{Counts, Observed},
    exports::Exports,
    failover::Failover,
    fitness::ReplicaFitness,
    forever::forever,
    imports::Imports,
    lint::report_lints,
};
use crate::{
    catalog,
    catalog::Catalog,
    consul::Consul,
    display::printable,
    failover::{Activation, HeartbeatSetting, Roster},
    kubernetes::{Connected, Election, Leadership, LeaseConfig, Owner, Reflector, Role},
    reconcile::{ExportedNames, RemovalGuard},
    status::{Blocker, Condition, Diagnosis, Reason, Status, Subject},
    to_consul,
    to_consul::DrainState,
    to_k8s,
};

/// What is synced, and whether replicas take turns.
pub struct SyncConfig {
    pub catalog: catalog::Config,
    /// `None` with `-to-consul=false`.
    pub exports: Option<to_consul::Config>,
    /// `None` with `-to-k8s=false`.
    pub imports: Option<to_k8s::Config>,
    pub lease: Option<LeaseConfig>,
    /// How often everything is compared again.
    pub interval: Duration,
    pub removal_guard: RemovalGuard,
    pub heartbeat: HeartbeatSetting,
}

/// Wires both directions to their caches. `run` supervises it in the daemon.
pub struct Replica {
    status: Status,
    consul: Consul,
    catalog: Catalog,
    reflector: Reflector,
    leadership: Leadership,
    lease_namespace: Option<CompactString>,
    exports: Option<Exports>,
    imports: Option<Imports>,
    heartbeat: HeartbeatSetting,
    activation: Activation,
    roster: Roster,
    interval: Duration,
    /// Makes `work` finish the writes in flight and end.
    pub stop: CancellationToken,
}

impl Replica {
    pub fn new(
        config: SyncConfig,
        consul: Consul,
        kubernetes: Connected,
        status: &Status,
    ) -> (Arc<Self>, Option<Election>) {
        let Connected { client, authority } = kubernetes;
        let lease_namespace = config.lease.as_ref().map(|lease| lease.key().namespace);
        let (election, leadership) = config.lease.map(|lease| Election::new(client.clone(), lease, status)).unzip();
        let election = election.map(|election| {
            election.with_handover(ReplicaFitness { consul: consul.clone(), readiness: status.readiness.clone() })
        });
        let reflector = Reflector::new(client, status, config.interval);
        let exports =
            config.exports.map(|exports| Exports::new(exports, config.removal_guard, reflector.clone(), authority));
        let imports = config.imports.map(|imports| Imports::new(imports, config.removal_guard, &reflector));
        let (status, leadership) = (status.clone(), leadership.unwrap_or_else(Leadership::sole));
        let (catalog, stop) = (Catalog::new(&consul, &config.catalog, &status), CancellationToken::new());
        let (heartbeat, roster, interval) = (config.heartbeat, Roster::default(), config.interval);
        let replica = Self {
            status,
            consul,
            catalog,
            reflector,
            leadership,
            lease_namespace,
            exports,
            imports,
            heartbeat,
            activation: Activation::new(heartbeat),
            roster,
            interval,
            stop,
        };
        (Arc::new(replica), election)
    }

    fn failover(&self) -> Failover<'_> {
        let Self { activation, roster, consul, catalog, status, .. } = self;
        let (setting, interval, exports) = (self.heartbeat, self.interval, self.exports.as_ref());
        Failover { setting, activation, interval, roster, exports, consul, catalog, status }
    }

    fn exported_names(&self) -> Option<&dyn ExportedNames> {
        Some(self.exports.as_ref()?.tracker(&self.catalog))
    }

    fn idle_warning(&self) -> Option<Condition> {
        (self.exports.is_none() && self.imports.is_none() && self.heartbeat.is_off()).then(|| {
            let why = Diagnosis::new("both are false, so nothing is synced").with_fix("set one");
            Condition::new(Subject::Flag("-to-consul and -to-k8s"), Reason::Degraded, why)
        })
    }

    pub fn observed(self: &Arc<Self>) -> Observed {
        let replica = self.clone();
        let counts = move || {
            let (exports, imports) = (replica.exports.as_ref(), replica.imports.as_ref());
            let of_imports = imports.map(|on| on.informer.stores.lock().counts(&on.config.rules)).unwrap_or_default();
            Counts {
                services: exports.map_or(0, |on| {
                    let (cluster, allowed) = (on.informer.cluster.lock(), &on.config.selection.namespaces);
                    cluster.services.objects().keys().filter(|key| allowed.admits(&key.namespace)).count()
                }),
                instances: replica.catalog.nodes.store().ours().count(),
                imports: of_imports.imports,
                declared_imports: of_imports.declared,
                endpoints: of_imports.endpoints,
                waiting_gates: exports
                    .and_then(|on| on.gated_pods.as_ref())
                    .map(|_| replica.status.metrics.shut_gates.get()),
            }
        };
        let replica = self.clone();
        let drain = move || DrainState::of(&replica.catalog.nodes.store(), &replica.exports.as_ref()?.config.rules);
        let replica = self.clone();
        let sources = move || replica.imports.as_ref().map(|on| on.served.list()).unwrap_or_default();
        let (status, servers) = (self.status.clone(), self.consul.servers.clone());
        let roster = self.heartbeat.limit().map(|_| self.roster.clone());
        Observed {
            status,
            servers,
            roster,
            leadership: self.leadership.clone(),
            counts: Box::new(counts),
            drain: Box::new(drain),
            sources: Box::new(sources),
            namespace: self.lease_namespace.clone(),
        }
    }

    /// Never ends.
    pub async fn watch_kubernetes(self: Arc<Self>) {
        tokio::join!(
            forever(self.exports.as_ref().map(|on| on.informer.run(on.config.interval))),
            forever(self.imports.as_ref().map(|on| on.informer.run())),
            Box::pin(self.keep_gates()),
            report_lints(self.exports.as_ref(), self.imports.as_ref(), &self.catalog, &self.status),
        );
    }

    /// It leads apart from `work`, since a gate has to time out also if Consul is never reached.
    async fn keep_gates(&self) {
        let Some((exports, pods)) = self.exports.as_ref().and_then(|on| Some((on, on.gated_pods.as_ref()?))) else {
            return;
        };
        let lead = async {
            loop {
                self.leadership.until(Role::is_leading).await;
                self.leadership.while_leading(Box::pin(exports.open_gates(pods, &self.catalog))).await;
            }
        };
        tokio::join!(pods.run(), self.stop.run_until_cancelled(lead));
    }

    async fn watch_consul(self: Arc<Self>) {
        tokio::join!(
            forever(self.exports.as_ref().map(|on| self.catalog.nodes.watch(on.config.interval))),
            forever(self.imports.as_ref().map(|on| self.catalog.list.watch(on.config.interval))),
            forever(
                self.imports.as_ref().map(|on| self.catalog.node_rights.watch(&self.catalog.list, on.config.interval))
            ),
            Box::pin(self.failover().watch()),
            forever(self.exports.as_ref().map(|on| on.tracker(&self.catalog).run())),
        );
    }

    /// Leads whenever it may, until `stop`. Fails on a flag that the servers can't honour.
    pub async fn work(self: Arc<Self>) -> Result<(), Diagnosis> {
        let (mut starting, mut flags) = (self.status.blocker(), self.status.conditions.reporter());
        starting.wait_for("starting");
        flags.set(self.idle_warning());
        let check = self.catalog.outage().retry(|| self.consul.negotiate());
        let Some(unsupported) = self.stop.run_until_cancelled(check).await else { return Ok(()) };
        unsupported.map_or(Ok(()), Err)?;
        let _watches = AbortOnDropHandle::new(tokio::spawn(self.clone().watch_consul()));
        while self.stop.run_until_cancelled(Box::pin(self.await_leadership(&mut starting))).await.is_some() {
            if self.leadership.while_leading(Box::pin(self.lead())).await.is_some() {
                break;
            }
            info!("no longer leading");
            self.relist_kubernetes();
        }
        Ok(())
    }

    async fn await_leadership(&self, starting: &mut Blocker) {
        self.leadership.until(|role| *role != Role::Undecided).await;
        starting.pass();
        if self.leadership.role().is_leading() {
            return;
        }
        tokio::select! {
            () = self.leadership.until(Role::is_leading) => {}
            () = forever(self.exports.as_ref().map(|on| on.stand_by(&self.consul, &self.catalog))) => {}
            () = forever(self.imports.as_ref().map(|on| on.stand_by(&self.catalog, self.exported_names()))) => {}
        }
        self.relist_kubernetes();
    }

    /// A watch can lag without showing it, and then the last leader's newest writes would look like leftovers.
    fn relist_kubernetes(&self) {
        self.exports.iter().for_each(|on| on.informer.invalidate());
        self.imports.iter().for_each(|on| on.informer.invalidate());
        self.reflector.relist.send_replace(());
    }

    /// Ends when told to stop.
    async fn lead(&self) {
        self.exports.iter().for_each(|on| on.begin_term(&self.catalog));
        let export = async {
            if let Some(on) = &self.exports {
                tokio::select! {
                    () = self.export(on) => {}
                    () = on.limit_the_look(&self.catalog) => {}
                }
            }
        };
        let import = async {
            if let Some(on) = &self.imports {
                on.lead(&self.catalog, self.exported_names(), &self.stop).await;
            }
        };
        let failover = self.stop.run_until_cancelled(Box::pin(self.failover().lead()));
        tokio::join!(export, import, failover, self.stop.cancelled());
    }

    /// Starts over whenever the cluster turns out to be another.
    async fn export(&self, on: &Exports) {
        let run = async |owner: &Owner| on.lead(owner, &self.consul, &self.catalog, &self.stop).await;
        let Some(identity) = &on.identity else { return run(&on.owner().await).await };
        let mut blocker = self.status.blocker();
        blocker.wait_for("Kubernetes: the cluster's ID has not been read yet");
        let Some(mut owner) = self.stop.run_until_cancelled(identity.next(None)).await else { return };
        loop {
            match &owner.condition {
                Some(condition) => blocker.tolerate(condition.clone()),
                None => blocker.pass(),
            }
            let other = tokio::select! {
                // The controller must not get to see the other cluster's lists.
                biased;
                other = identity.next(Some(&owner)) => other,
                () = run(&owner) => return,
            };
            if other.id != owner.id {
                warn!("the cluster's ID is now {}", printable(other.id.as_deref().unwrap_or("unknown")));
            }
            owner = other;
            self.relist_kubernetes();
        }
    }
}
