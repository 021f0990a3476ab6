//! Fills transactions from the planned steps, most urgent first.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    ops::RangeInclusive,
};

use super::plan::Step;
use crate::{
    consul::{ServiceName, TxnFiller, TxnLimits},
    reconcile::Trigger,
};

/// The work queue's lanes as they apply to writes, where a change of health is told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Health,
    Event,
    Bulk,
    /// Likely to be refused again, so it shares no transaction with the others.
    Retry,
}

/// The steps of one name's plan that have not been written yet.
pub struct Work {
    pub name: ServiceName,
    pub trigger: Trigger,
    pub steps: VecDeque<Step>,
    /// The name is to be planned again when the steps are written.
    pub replan: bool,
}

impl Work {
    fn priority(&self) -> Option<Priority> {
        Some(match (self.steps.front()?, self.trigger) {
            (_, Trigger::Retry) => Priority::Retry,
            (step, _) if step.flips_health() => Priority::Health,
            (_, Trigger::Event(_)) => Priority::Event,
            _ => Priority::Bulk,
        })
    }
}

/// Steps for one transaction. Those of one name are in order.
#[derive(Default)]
pub struct Batch(pub Vec<Work>);

impl Batch {
    pub fn steps(&self) -> impl Iterator<Item = (&Work, &Step)> {
        self.0.iter().flat_map(|work| work.steps.iter().map(move |step| (work, step)))
    }
}

/// A priority that has been passed over this often in a row gets a transaction first.
const MOST_TURNS_MISSED: u32 = 4;

/// The plans that wait to be written, by priority and then in the order of their arrival.
#[derive(Default)]
pub struct Batcher {
    planned: BTreeMap<(Priority, u64), Work>,
    places: HashMap<ServiceName, (Priority, u64)>,
    arrivals: u64,
    bulk_was_skipped: bool,
    /// By `Priority`.
    turns_missed: [u32; 4],
}

impl Batcher {
    /// Drops the name's plan, if it has one, and returns what had triggered it.
    pub fn discard(&mut self, name: &ServiceName) -> Option<Trigger> {
        Some(self.planned.remove(&self.places.remove(name)?)?.trigger)
    }

    pub fn has_bulk_ops(&self, wanted: usize) -> bool {
        let bulk = self.planned.range((Priority::Bulk, 0)..(Priority::Retry, 0)).flat_map(|(_, work)| &work.steps);
        bulk.flat_map(|step| &step.ops).nth(wanted.saturating_sub(1)).is_some()
    }

    pub fn add(&mut self, work: Work) {
        self.arrivals += 1;
        self.place(work, self.arrivals);
    }

    fn place(&mut self, work: Work, arrival: u64) {
        if let Some(priority) = work.priority() {
            self.places.insert(work.name.clone(), (priority, arrival));
            self.planned.insert((priority, arrival), work);
        }
    }

    pub fn has_urgent_steps(&self) -> bool {
        self.planned.first_key_value().is_some_and(|((priority, _), _)| *priority <= Priority::Event)
    }

    pub fn len(&self) -> usize {
        self.planned.len()
    }

    /// Up to `count` transactions that share no name, so that they can be sent at once.
    pub fn take_batches(&mut self, count: usize, limits: TxnLimits) -> Vec<Batch> {
        // A full transaction on a large node is slow, so changes of health travel without the bulk, but not twice running.
        let health_waits =
            self.planned.first_key_value().is_some_and(|((priority, _), _)| *priority == Priority::Health);
        self.bulk_was_skipped = health_waits && !self.bulk_was_skipped;
        let lowest = if self.bulk_was_skipped { Priority::Event } else { Priority::Retry };

        let slower = [Priority::Retry, Priority::Bulk, Priority::Event];
        for priority in slower {
            let waits = self.planned.range((priority, 0)..=(priority, u64::MAX)).next().is_some();
            let missed = &mut self.turns_missed[priority as usize];
            *missed = if waits { *missed + 1 } else { 0 };
        }
        let mut starved = slower.into_iter().find(|priority| self.turns_missed[*priority as usize] > MOST_TURNS_MISSED);

        let (mut batches, mut set_aside) = (Vec::new(), Vec::new());
        while batches.len() < count {
            let priorities = starved.take().map_or(Priority::Health..=lowest, |starved| starved..=starved);
            let batch = self.take_batch(limits, &priorities);
            if batch.0.is_empty() {
                break;
            }
            let names: HashSet<_> = batch.0.iter().map(|work| &work.name).collect();
            let places: Vec<_> = names.into_iter().filter_map(|name| self.places.remove(name)).collect();
            set_aside.extend(places.into_iter().filter_map(|place| self.planned.remove_entry(&place)));
            batches.push(batch);
        }
        for ((_, arrival), work) in set_aside {
            self.place(work, arrival);
        }
        batches
    }

    fn take_batch(&mut self, limits: TxnLimits, priorities: &RangeInclusive<Priority>) -> Batch {
        let (mut batch, mut filler) = (Batch::default(), TxnFiller::new(limits));
        let places = (*priorities.start(), 0)..=(*priorities.end(), u64::MAX);
        let mut retrying = None;
        while let Some((&(priority, arrival), _)) = self.planned.range(places.clone()).next() {
            if *retrying.get_or_insert(priority == Priority::Retry) != (priority == Priority::Retry) {
                break;
            }
            let Some(mut work) = self.planned.remove(&(priority, arrival)) else { break };
            self.places.remove(&work.name);
            let mut steps = VecDeque::new();
            while work.priority() == Some(priority) && filler.add(work.steps[0].ops.iter().map(|op| &op.write)) {
                steps.extend(work.steps.pop_front());
                self.turns_missed[priority as usize] = 0;
            }
            let full = work.priority() == Some(priority);
            if !steps.is_empty() {
                batch.0.push(Work {
                    name: work.name.clone(),
                    trigger: work.trigger,
                    steps,
                    replan: work.replan && work.steps.is_empty(),
                });
            }
            self.place(work, arrival);
            if full {
                break;
            }
        }
        batch
    }
}
