//! The Services and pods that get exported. Their addresses are data only.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::thread;

use lab::Kubernetes;
use lab::manifest::{self, Manifest};
use serde_json::{Value, json};

/// Where the `EndpointSlice` controller starts another slice.
const SLICE_SIZE: usize = 100;
const CLIENTS: usize = 16;

/// A headless Service and its pods.
#[derive(Clone)]
pub struct App {
    pub namespace: &'static str,
    pub name: String,
    /// The numbers from which the pods' addresses follow.
    pub pods: Range<usize>,
    pub slice_size: usize,
}

/// What happens to an app's first pod.
#[derive(Clone, Copy)]
pub enum Change {
    Unready,
    Ready,
    Gone,
    Back,
}

/// An app's instances, as Consul shows them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tally {
    pub passing: usize,
    pub failing: usize,
}

impl App {
    pub fn new(namespace: &'static str, name: impl Into<String>, pods: Range<usize>) -> Self {
        Self { namespace, name: name.into(), pods, slice_size: SLICE_SIZE }
    }

    /// In the namespace `default`.
    pub fn many(count: usize, pods: usize) -> Vec<Self> {
        (0..count)
            .map(|number| Self::new("default", format!("svc-{number:06}"), number * pods..(number + 1) * pods))
            .collect()
    }

    pub fn create(&self, cluster: &Kubernetes) {
        cluster.create(&manifest::headless_service(self.namespace, &self.name));
        for (index, pods) in self.slices().enumerate() {
            cluster.create(&self.slice(index, &endpoints(pods)));
        }
    }

    /// Rewrites the first slice, in one request.
    pub fn apply(&self, change: Change, cluster: &Kubernetes) {
        let mut endpoints = endpoints(self.slices().next().expect("a pod"));
        match change {
            Change::Unready => endpoints[0]["conditions"]["ready"] = false.into(),
            Change::Gone => drop(endpoints.remove(0)),
            Change::Ready | Change::Back => {}
        }
        cluster.replace(&self.slice(0, &endpoints));
    }

    pub fn tally_after(&self, change: Change) -> Tally {
        let (lost, failing) = match change {
            Change::Unready => (1, 1),
            Change::Gone => (1, 0),
            Change::Ready | Change::Back => (0, 0),
        };
        Tally { passing: self.pods.len() - lost, failing }
    }

    fn slices(&self) -> impl Iterator<Item = Range<usize>> {
        let starts = self.pods.clone().step_by(self.slice_size);
        starts.map(|start| start..self.pods.end.min(start + self.slice_size))
    }

    fn slice(&self, index: usize, endpoints: &[Value]) -> Value {
        let name = format!("{}-{index}", self.name);
        manifest::slice(self.namespace, &self.name, endpoints).with(&json!({"metadata": {"name": name}}))
    }
}

pub fn address(pod: usize) -> String {
    let first = Ipv4Addr::new(198, 18, 0, 0).to_bits();
    Ipv4Addr::from_bits(first + u32::try_from(pod).expect("a small number")).to_string()
}

fn endpoints(pods: Range<usize>) -> Vec<Value> {
    pods.map(|pod| manifest::endpoint(&address(pod), true)).collect()
}

/// Does `work` on every item, as a client with several connections would.
pub fn concurrently<T: Sync>(items: &[T], work: impl Fn(&T) + Sync) {
    thread::scope(|scope| {
        for share in items.chunks(items.len().div_ceil(CLIENTS).max(1)) {
            scope.spawn(|| share.iter().for_each(&work));
        }
    });
}
