//! Follows the health of the names that drain, so that each comes back as soon as nothing better passes.

use std::{
    collections::{HashMap, hash_map::Entry},
    mem,
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::plan::{DrainClock, Draining, HadToServe, Rivals};
use crate::{
    catalog::{Catalog, HealthCache, HealthChange, HealthStore, Interest, Purpose, Reading, follow_health},
    consul::{ServiceName, ServiceRef},
    reconcile::{Deadlines, HeartbeatSignals, Silent, Trigger},
    subscription::Subscription,
};

/// `silent` is `None` until it is known.
pub fn rivals<'a>(service: &ServiceRef, health: &'a HealthStore, silent: Option<&'a [Silent]>) -> Rivals<'a> {
    match (health.reading(service), health.known.get(service), silent) {
        (Reading::Failing(_) | Reading::Unpeered(_), ..) => Rivals::Unreadable,
        (Reading::Current, Some(health), Some(silent)) => Rivals::Read { instances: &health.members, silent },
        _ => Rivals::Unread,
    }
}

/// The export controller's memory of drains. It lives for one term, and costs nothing while no name drains.
pub struct Drains<'a> {
    catalog: &'a Catalog,
    signals: &'a HeartbeatSignals,
    health: Arc<HealthCache>,
    changes: Arc<Subscription<HealthChange>>,
    silent: watch::Receiver<Option<Vec<Silent>>>,
    followed: HashMap<ServiceRef, (ServiceName, HadToServe)>,
    timers: Deadlines<ServiceName>,
    _watches: AbortOnDropHandle<()>,
}

impl<'a> Drains<'a> {
    pub fn new(catalog: &'a Catalog, signals: &'a HeartbeatSignals, interval: Duration) -> Self {
        let health = catalog.new_health_cache(Purpose::Drains, interval);
        Self {
            catalog,
            signals,
            changes: health.subscribe(),
            silent: signals.silent.subscribe(),
            followed: HashMap::new(),
            timers: Deadlines::default(),
            _watches: AbortOnDropHandle::new(tokio::spawn(follow_health(health.clone()))),
            health,
        }
    }

    /// Gives `plan` what it needs to know about the name.
    pub fn with_inputs<T>(&self, name: &ServiceName, plan: impl FnOnce(Rivals, DrainClock) -> T) -> T {
        let (service, now) = (self.catalog.service_ref(name), Instant::now());
        let Some((_, had_to_serve)) = self.followed.get(&service) else {
            return plan(Rivals::Unread, DrainClock { now, had_to_serve: &HadToServe::new() });
        };
        let (health, silent) = (self.health.store(), self.silent.borrow());
        plan(rivals(&service, &health, silent.as_deref()), DrainClock { now, had_to_serve })
    }

    /// To be called with each plan that counts.
    pub fn observe(&mut self, name: &ServiceName, found: Draining) {
        if !found.needs_rivals && self.followed.is_empty() {
            return;
        }
        if let Some(due) = found.due {
            self.timers.add(due, name.clone());
        }
        match (self.followed.entry(self.catalog.service_ref(name)), found.needs_rivals) {
            (Entry::Vacant(_), false) => {}
            (Entry::Vacant(entry), true) => {
                self.health.retain(entry.key(), Interest::Ranked);
                // A reply from an earlier drain may still be there, and then no first one would wake the name.
                if !self.health.store().is_unread(entry.key()) {
                    self.timers.add(Instant::now(), name.clone());
                }
                entry.insert((name.clone(), found.had_to_serve));
            }
            (Entry::Occupied(entry), false) => self.health.release(&entry.remove_entry().0, Interest::Ranked),
            (Entry::Occupied(mut entry), true) => {
                if found.is_behind {
                    self.health.read_again(entry.key());
                }
                entry.get_mut().1 = found.had_to_serve;
            }
        }
        self.announce(!self.followed.is_empty());
    }

    fn announce(&self, is_draining: bool) {
        self.signals.is_draining.send_if_modified(|known| mem::replace(known, is_draining) != is_draining);
    }

    /// The names whose plans may be different now.
    pub fn take_due(&mut self) -> Vec<(ServiceName, Trigger)> {
        let (mut due, now) = (Vec::new(), Instant::now());
        if self.silent.borrow_and_update().has_changed() {
            due.extend(self.followed.values().map(|(name, _)| (name.clone(), Trigger::Event(now))));
        }
        for (HealthChange::Loaded(service) | HealthChange::Changed(service), seen) in self.changes.take() {
            due.extend(self.followed.get(&service).map(|(name, _)| (name.clone(), Trigger::Event(seen))));
        }
        while let Some((time, name)) = self.timers.take_due() {
            due.push((name, Trigger::Event(time)));
        }
        due
    }

    /// Waits until `take_due` may have something. It is safe to cancel.
    pub async fn changed(&mut self) {
        let timer = self.timers.next();
        tokio::select! {
            () = self.changes.changed() => {}
            _ = self.silent.changed() => self.silent.mark_changed(),
            () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => {}
        }
    }
}

impl Drop for Drains<'_> {
    fn drop(&mut self) {
        self.announce(false);
    }
}
