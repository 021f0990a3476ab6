//! Faults of processes and credentials, which last until they are repaired.

use std::thread::sleep;

use fastrand::Rng;
use lab::Process;

use crate::replica::WRITE_INTERVAL;
use crate::stage::{MORTAL, Stage};

#[derive(Clone, Copy, Debug)]
pub enum Outage {
    ConsulLeaderKilled,
    ConsulFollowerKilled,
    AllConsulServersKilled,
    ConsulLeaderFrozen,
    ConsulFollowerFrozen,
    SnapshotRestored,
    TokenRotated,
    CertificatesRotated,
    RightsWithdrawn,

    ApiServerKilled,
    ApiServerFrozen,
    EtcdKilled,
    EtcdFrozen,
    LeadingReplicaKilled,
    LeadingReplicaStopped,
    LeadingReplicaFrozen,
    StandbyFrozen,
}

type Repair = Box<dyn FnOnce(&mut Stage)>;

impl Outage {
    const AT_CONSUL: [Self; 8] = [
        Self::ConsulLeaderKilled,
        Self::ConsulFollowerKilled,
        Self::AllConsulServersKilled,
        Self::ConsulLeaderFrozen,
        Self::ConsulFollowerFrozen,
        Self::SnapshotRestored,
        Self::TokenRotated,
        Self::CertificatesRotated,
    ];
    const IN_THE_CLUSTER: [Self; 8] = [
        Self::ApiServerKilled,
        Self::ApiServerFrozen,
        Self::EtcdKilled,
        Self::EtcdFrozen,
        Self::LeadingReplicaKilled,
        Self::LeadingReplicaStopped,
        Self::LeadingReplicaFrozen,
        Self::StandbyFrozen,
    ];

    /// Every outage once, in random pairs.
    pub fn deal(dice: &mut Rng) -> Vec<Vec<Self>> {
        let mut at_consul = Self::AT_CONSUL;
        dice.shuffle(&mut at_consul);
        let mut steps: Vec<_> = Self::IN_THE_CLUSTER.into_iter().zip(at_consul).map(|(a, b)| vec![a, b]).collect();
        // Alone, so that there is a leader to be misled by the empty catalog.
        steps.push(vec![Self::RightsWithdrawn]);
        dice.shuffle(&mut steps);
        steps
    }

    pub fn strike(self, stage: &mut Stage) -> Repair {
        match self {
            Self::ConsulLeaderKilled => kill(stage, consul_server(stage, 0)),
            Self::ConsulFollowerKilled => kill(stage, consul_server(stage, 1)),
            Self::ConsulLeaderFrozen => freeze(stage, consul_server(stage, 0)),
            Self::ConsulFollowerFrozen => freeze(stage, consul_server(stage, 2)),
            Self::AllConsulServersKilled => {
                stage.consul.servers.iter_mut().for_each(Process::kill);
                Box::new(|stage| stage.consul.servers.iter_mut().for_each(Process::restart))
            }
            Self::SnapshotRestored => {
                stage.catalog.restore_snapshot(&stage.consul);
                Box::new(|stage| {
                    // The snapshot may be older than the token.
                    stage.rotate_token();
                    stage.catalog.save_snapshot(&stage.consul);
                })
            }
            Self::TokenRotated => {
                stage.rotate_token();
                Box::new(|_| ())
            }
            Self::CertificatesRotated => {
                stage.rotate_certificates();
                Box::new(|_| ())
            }
            Self::RightsWithdrawn => {
                stage.set_rights(false);
                // No query wakes for this, so it shows only at the next full read.
                sleep(WRITE_INTERVAL);
                Box::new(|stage| stage.set_rights(true))
            }
            Self::ApiServerKilled => kill(stage, |stage| &mut stage.kubernetes.apiserver),
            Self::ApiServerFrozen => freeze(stage, |stage| &mut stage.kubernetes.apiserver),
            Self::EtcdKilled => kill(stage, |stage| &mut stage.kubernetes.etcd),
            Self::EtcdFrozen => freeze(stage, |stage| &mut stage.kubernetes.etcd),
            Self::LeadingReplicaKilled => {
                make_the_mortal_lead(stage);
                kill(stage, |stage| &mut stage.replicas[MORTAL].daemon)
            }
            Self::LeadingReplicaStopped => {
                make_the_mortal_lead(stage);
                let status = stage.replicas[MORTAL].daemon.stop();
                assert!(status.success(), "SIGTERM ended a replica with {status}");
                Box::new(|stage| stage.replicas[MORTAL].daemon.restart())
            }
            Self::LeadingReplicaFrozen => depose(stage, stage.leading_replica()),
            Self::StandbyFrozen => freeze_replica(stage, 1 - stage.leading_replica()),
        }
    }
}

fn kill(stage: &mut Stage, process: impl Fn(&mut Stage) -> &mut Process + 'static) -> Repair {
    process(stage).kill();
    Box::new(move |stage| process(stage).restart())
}

fn freeze(stage: &mut Stage, process: impl Fn(&mut Stage) -> &mut Process + 'static) -> Repair {
    process(stage).freeze();
    Box::new(move |stage| process(stage).thaw())
}

/// The server that comes this many places after the present leader.
fn consul_server(stage: &Stage, offset: usize) -> impl Fn(&mut Stage) -> &mut Process + use<> {
    let index = (stage.consul_leader() + offset) % stage.consul.servers.len();
    move |stage| &mut stage.consul.servers[index]
}

fn freeze_replica(stage: &mut Stage, index: usize) -> Repair {
    stage.replicas[index].daemon.freeze();
    Box::new(move |stage| {
        stage.referee.thaws(index);
        stage.replicas[index].daemon.thaw();
    })
}

/// Freezes a replica until the other one leads.
fn depose(stage: &mut Stage, index: usize) -> Repair {
    let thaw = freeze_replica(stage, index);
    stage.wait_until("the standby takes over", |stage| match stage.referee.holder() {
        Some(holder) if holder != index => Ok(()),
        holder => Err(format!("the holder is {holder:?}")),
    });
    thaw
}

fn make_the_mortal_lead(stage: &mut Stage) {
    let leader = stage.leading_replica();
    if leader != MORTAL {
        depose(stage, leader)(stage);
    }
}
