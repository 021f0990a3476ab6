//! Elects one writer with a Lease. Only this process's monotonic clock is trusted, never a time in the Lease.
//!
//! It is our own because kube has no election, and kube-lease-manager goes on leading through API errors.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use http::StatusCode;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, Client, api::PostParams, runtime::watcher};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    handover::{Fitness, Handover},
    leadership::{Leadership, Role},
};
use crate::{
    backoff::Backoff,
    display,
    kubernetes::{client, client::within},
    object_key::ObjectKey,
    status::{Blocker, Condition, Readiness, Reason, Status, Subject},
};

/// Parts of the Lease's duration. The holder stops writing well before another takes over, and that is soon enough
/// to have taken over within the duration.
const RENEW_AFTER: f64 = 0.2;
const STOP_AFTER: f64 = 2.0 / 3.0;
const TAKE_AFTER: f64 = 0.9;
/// The fraction of the Lease's duration that a leader may be unfit before it asks for a successor.
const ASK_FOR_SUCCESSOR_AFTER: f64 = 0.15;
/// A standby that is ready takes a Lease that was released within this time.
const HANDOVER: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct LeaseConfig {
    pub namespace: String,
    pub name: String,
    pub duration: Duration,
}

impl LeaseConfig {
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.namespace, &self.name)
    }
}

/// Another's hold on the Lease, and when it was last seen to be renewed.
struct Observed {
    holder: String,
    /// Only a change of the spec is a renewal. Anybody may write a label or an annotation.
    spec: Option<LeaseSpec>,
    version: Option<String>,
    lapses: Instant,
}

/// This replica's candidacy. It runs as a task of its own, and publishes the result as `Leadership`.
pub struct Election {
    config: LeaseConfig,
    blocker: Blocker,
    readiness: Readiness,
    api: Api<Lease>,
    identity: String,
    role: watch::Sender<Role>,
    terms: u64,
    /// The Lease as we last wrote it.
    held: Option<Lease>,
    observed: Option<Observed>,
    /// Since when the Lease could have been taken.
    vacant: Option<Instant>,
    handover: Option<Handover>,
}

/// The host name in a holder's identity, which in a pod is the pod's name. Anybody may have written the identity.
pub fn host_of(identity: &str) -> Option<&str> {
    identity.rsplit_once('_').map(|(host, _)| host).filter(|host| crate::kubernetes::is_dns_name(host))
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Election {
    pub fn new(client: Client, config: LeaseConfig, status: &Status) -> (Self, Leadership) {
        let host =
            ["POD_NAME", "HOSTNAME"].iter().find_map(|name| std::env::var(name).ok().filter(|host| !host.is_empty()));
        let identity = format!("{}_{:08x}", host.as_deref().unwrap_or("catalog-sync"), fastrand::u32(..));
        let api = Api::namespaced(client, &config.namespace);
        let (role, leadership) = watch::channel(Role::Undecided);
        let election = Self {
            config,
            blocker: status.blocker(),
            readiness: status.readiness.clone(),
            api,
            identity,
            role,
            terms: 0,
            held: None,
            observed: None,
            vacant: None,
            handover: None,
        };
        (election, Leadership(leadership))
    }

    /// Makes it hand over to a ready standby when it is unfit to lead.
    pub fn with_handover(mut self, fitness: impl Fitness + 'static) -> Self {
        let patience = self.config.duration.mul_f64(ASK_FOR_SUCCESSOR_AFTER);
        self.handover = Some(Handover::new(Box::new(fitness), self.readiness.clone(), patience));
        self
    }

    /// Stands for election until told to resign, and then frees the Lease for the next.
    pub async fn run(mut self, resign: CancellationToken) {
        resign.run_until_cancelled(self.campaign()).await;
        let was_holder = matches!(self.role.send_replace(Role::Undecided), Role::Leading { .. });
        // Read again, since a renewal may have been cut short.
        let release = async {
            let mut lease = self.api.get(&self.config.name).await?;
            if holder(&lease) == Some(&self.identity) {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.api.replace(&self.config.name, &PostParams::default(), &lease).await?;
            }
            Ok(())
        };
        if was_holder && within(Duration::from_secs(3), release).await.is_ok() {
            info!("released the Lease");
        }
    }

    async fn campaign(&mut self) {
        let subject = Subject::Lease(self.config.key());
        self.blocker.wait_for(format_args!("{subject} has not been read yet"));
        let longest = self.config.duration.mul_f64(RENEW_AFTER);
        let mut backoff = Backoff::between(Duration::from_millis(50), longest);
        loop {
            let error = match self.round().await {
                Ok(next) => {
                    backoff.reset();
                    self.blocker.pass();
                    if self.held.is_some() {
                        sleep_until(next).await;
                    } else {
                        self.await_change(next).await;
                    }
                    continue;
                }
                Err(error) => error,
            };
            let (mut why, status) = (client::diagnose(&error), client::status(&error));
            let pause = client::pause_after(&error, &mut backoff).min(longest);
            if status == Some(StatusCode::FORBIDDEN) {
                why =
                    why.with_advice("Nothing is written without it, so grant rights on leases, or drop -leader-elect");
            }
            if backoff.is_persistent() && status != Some(StatusCode::CONFLICT) {
                self.blocker.fail(Condition::new(subject.clone(), Reason::Unavailable, why));
            }
            sleep(pause).await;
        }
    }

    /// Renews, takes or observes the Lease. Returns when to do so again.
    async fn round(&mut self) -> kube::Result<Instant> {
        let limit = self.config.duration / 3;
        let lease = match self.held.take() {
            Some(lease) => Some(lease),
            None => within(limit, self.api.get_opt(&self.config.name)).await?,
        };
        self.handover.iter_mut().for_each(Handover::observe);
        if let Some(lease) = &lease
            && self.arrange_handover(lease, limit).await?
        {
            return Ok(Instant::now());
        }
        if let Some(other) = self.observe(lease.as_ref()) {
            self.vacant = None;
            return Ok(other);
        }
        if self.leaves_to_others(lease.as_ref()) {
            sleep(HANDOVER).await;
            return Ok(Instant::now());
        }
        let sent = Instant::now();
        let (claim, params) = (self.claim(lease), PostParams::default());
        self.held = Some(match claim.metadata.resource_version {
            Some(_) => within(limit, self.api.replace(&self.config.name, &params, &claim)).await?,
            None => within(limit, self.api.create(&params, &claim)).await?,
        });
        (self.observed, self.vacant) = (None, None);
        if !self.role.borrow().is_leading() {
            self.terms += 1;
            info!("leading, as {}", self.identity);
        }
        let until = sent + self.config.duration.mul_f64(STOP_AFTER);
        self.role.send_replace(Role::Leading { holder: self.identity.clone(), term: self.terms, until });
        Ok(sent + self.config.duration.mul_f64(RENEW_AFTER))
    }

    /// Offers to succeed the holder, or as the holder makes way. Returns whether it has written the Lease.
    async fn arrange_handover(&self, lease: &Lease, limit: Duration) -> kube::Result<bool> {
        let Some(handover) = &self.handover else { return Ok(false) };
        let changed = match holder(lease) {
            Some(holder) if holder == self.identity => handover.successor(lease).map(|successor| {
                warn!("{}, so handing over to {}", handover.cause(), display::printable(&successor));
                self.role.send_replace(Role::Standby { holder: successor });
                let mut released = lease.clone();
                released.spec.get_or_insert_default().holder_identity = None;
                handover.annotate(&mut released, false);
                released
            }),
            Some(_) => handover.volunteer(lease, &self.identity).await,
            None => None,
        };
        let Some(changed) = changed else { return Ok(false) };
        within(limit, self.api.replace(&self.config.name, &PostParams::default(), &changed)).await.map(|_| true)
    }

    /// A replica that is not ready gives the others a head start, and leads only if none of them does.
    fn leaves_to_others(&mut self, lease: Option<&Lease>) -> bool {
        let head_start = match *self.role.borrow() {
            Role::Standby { .. } => self.config.duration,
            // It may have started just as a rollout stopped the leader.
            Role::Undecided if lease.is_some() => HANDOVER,
            Role::Undecided | Role::Leading { .. } | Role::Sole => return false,
        };
        !self.readiness.is_ready() && self.vacant.get_or_insert_with(Instant::now).elapsed() < head_start
    }

    /// If another replica may still be writing, returns when that lapses.
    fn observe(&mut self, lease: Option<&Lease>) -> Option<Instant> {
        let other = match lease {
            Some(lease) => holder(lease).filter(|holder| *holder != self.identity)?.to_owned(),
            // The holder doesn't know yet that the Lease was deleted.
            None => self.observed.as_ref()?.holder.clone(),
        };
        let spec = lease.and_then(|lease| lease.spec.clone());
        let lapses = match &self.observed {
            Some(seen) if seen.spec == spec => seen.lapses,
            _ => {
                let seconds = spec.as_ref().and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
                Instant::now() + seconds.map_or(self.config.duration, Duration::from_secs).mul_f64(TAKE_AFTER)
            }
        };
        let version = lease.and_then(|lease| lease.metadata.resource_version.clone());
        self.observed = Some(Observed { holder: other.clone(), spec, version, lapses });
        let standby = Role::Standby { holder: other.clone() };
        if self.role.send_replace(standby.clone()) != standby {
            info!("standing by; {} leads", display::printable(&other));
        }
        (Instant::now() < lapses).then_some(lapses)
    }

    fn claim(&self, lease: Option<Lease>) -> Lease {
        let mut lease = lease.unwrap_or_default();
        let (now, ours) = (Some(MicroTime(Timestamp::now())), holder(&lease) == Some(&self.identity));
        lease.metadata.name = Some(self.config.name.clone());
        self.handover.iter().for_each(|handover| handover.annotate(&mut lease, ours));
        let spec = lease.spec.get_or_insert_default();
        if !ours {
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.holder_identity = Some(self.identity.clone());
        spec.lease_duration_seconds = i32::try_from(self.config.duration.as_millis().div_ceil(1000)).ok();
        spec.renew_time = now;
        lease
    }

    /// Returns when the Lease differs from the one observed, or at the deadline.
    async fn await_change(&self, deadline: Instant) {
        let known = self.observed.as_ref().and_then(|seen| seen.version.clone());
        let change = async {
            let mut leases = pin!(watcher::watch_object(self.api.clone(), &self.config.name));
            while let Some(Ok(lease)) = leases.next().await {
                if lease.and_then(|lease| lease.metadata.resource_version) != known {
                    return;
                }
            }
            // Without a watch, polling has to do.
            sleep(Duration::from_millis(500)).await;
        };
        timeout_at(deadline, change).await.ok();
    }
}
