//! Faults of single requests. Each waits until it has struck, so a stuck sync can't slip past.

use fastrand::Rng;
use http::StatusCode;
use lab::stand_in::{Fault, FaultyProxy};

use crate::replica::Replica;
use crate::stage::Stage;
use crate::tap::TapFault;

#[derive(Clone, Copy, Debug)]
pub enum WireFault {
    ConsulReplyCut,
    TransactionAnswerLost,
    ConsulSays429,
    ConsulSays500,
    KubernetesReplyCut,
    ImportAnswerLost,
    KubernetesSays429,
    KubernetesSays500,
    WatchesExpired,
}

impl WireFault {
    pub const ALL: [Self; 9] = [
        Self::ConsulReplyCut,
        Self::TransactionAnswerLost,
        Self::ConsulSays429,
        Self::ConsulSays500,
        Self::KubernetesReplyCut,
        Self::ImportAnswerLost,
        Self::KubernetesSays429,
        Self::KubernetesSays500,
        Self::WatchesExpired,
    ];

    pub fn strike(self, stage: &mut Stage, dice: &mut Rng) {
        let route = ["/v1/txn", "/v1/catalog/services", "/v1/catalog/node", "/v1/health"][dice.usize(..4)];
        match self {
            Self::ConsulReplyCut => at_consul(stage, route, &Fault::CutReply),
            Self::TransactionAnswerLost => at_consul(stage, "/v1/txn", &Fault::LoseReply),
            Self::ConsulSays429 => {
                at_consul(stage, route, &Fault::Status(429, "rate limit exceeded"));
            }
            Self::ConsulSays500 => at_consul(stage, route, &Fault::Status(500, "rpc error: EOF")),
            Self::KubernetesReplyCut => at_kubernetes(stage, TapFault::CutRead),
            Self::ImportAnswerLost => at_kubernetes(stage, TapFault::LoseWriteReply),
            Self::KubernetesSays429 => {
                at_kubernetes(stage, TapFault::Status(StatusCode::TOO_MANY_REQUESTS));
            }
            Self::KubernetesSays500 => {
                at_kubernetes(stage, TapFault::Status(StatusCode::INTERNAL_SERVER_ERROR));
            }
            Self::WatchesExpired => expire_watches(stage),
        }
    }
}

/// Lays the fault on every path, until it has struck on one of the leader's.
fn at_consul(stage: &mut Stage, route: &str, fault: &Fault) {
    for proxy in stage.replicas.iter().flat_map(|replica| &replica.proxies) {
        proxy.inject(route, 1, fault.clone());
    }
    wait_for_leader(stage, &format!("the leader asks for {route}"), |leader| {
        leader.proxies.iter().any(FaultyProxy::is_spent)
    });
    for proxy in stage.replicas.iter().flat_map(|replica| &replica.proxies) {
        proxy.heal();
    }
}

/// Faults of reads hit the new lists after the watches have expired.
fn at_kubernetes(stage: &mut Stage, fault: TapFault) {
    let on_reads = fault != TapFault::LoseWriteReply;
    for replica in &stage.replicas {
        replica.kubernetes.inject(&vec![fault; if on_reads { 3 } else { 1 }]);
    }
    wait_for_leader(stage, "the leader calls Kubernetes", |leader| {
        leader.kubernetes.is_spent() || on_reads && leader.kubernetes.expire_watches() && leader.kubernetes.is_spent()
    });
    for replica in &stage.replicas {
        replica.kubernetes.inject(&[]);
    }
}

fn expire_watches(stage: &mut Stage) {
    for index in 0..stage.replicas.len() {
        stage.wait_until("a replica watches", |stage| {
            let any = stage.replicas[index].kubernetes.expire_watches();
            any.then_some(()).ok_or_else(String::new)
        });
    }
}

fn wait_for_leader(stage: &mut Stage, what: &str, holds: impl Fn(&Replica) -> bool) {
    stage.wait_until(what, |stage| match stage.referee.holder() {
        Some(holder) if holds(&stage.replicas[holder]) => Ok(()),
        holder => Err(format!("the holder of the Lease is {holder:?}")),
    });
}
