//! Faults of processes and credentials, which last until they are repaired.

use std::thread::sleep;

use fastrand::Rng;
use lab::Process;
use lab::stand_in::{Fault, FaultyProxy};

use crate::replica::WRITE_INTERVAL;
use crate::stage::{MORTAL, Stage, VETERAN};

/// So many changes after a backup, a restore sets the versions back by more than a restart makes up for.
const OLD_BACKUP: usize = 80;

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
    ConsulThrottles,
    RemoteDatacenterKilled,
    RemoteDatacenterFrozen,

    ApiServerKilled,
    ApiServerFrozen,
    EtcdKilled,
    EtcdFrozen,
    LeadingReplicaKilled,
    LeadingReplicaStopped,
    LeadingReplicaFrozen,
    StandbyFrozen,
    ApiServerThrottles,
    EtcdRestored,
    MistypedRollout,
}

type Repair = Box<dyn FnOnce(&mut Stage)>;

impl Outage {
    const AT_CONSUL: [Self; 9] = [
        Self::ConsulLeaderKilled,
        Self::ConsulFollowerKilled,
        Self::AllConsulServersKilled,
        Self::ConsulLeaderFrozen,
        Self::ConsulFollowerFrozen,
        Self::SnapshotRestored,
        Self::TokenRotated,
        Self::CertificatesRotated,
        Self::ConsulThrottles,
    ];
    const IN_THE_CLUSTER: [Self; 9] = [
        Self::ApiServerKilled,
        Self::ApiServerFrozen,
        Self::EtcdKilled,
        Self::EtcdFrozen,
        Self::LeadingReplicaKilled,
        Self::LeadingReplicaStopped,
        Self::LeadingReplicaFrozen,
        Self::StandbyFrozen,
        Self::ApiServerThrottles,
    ];

    /// Every outage once, in random pairs, but only one of the remote datacenter's.
    pub fn deal(dice: &mut Rng) -> Vec<Vec<Self>> {
        let mut at_consul = Self::AT_CONSUL;
        dice.shuffle(&mut at_consul);
        let mut steps: Vec<_> = Self::IN_THE_CLUSTER.into_iter().zip(at_consul).map(|(a, b)| vec![a, b]).collect();
        // Alone, so that there is a leader to be misled.
        steps.extend([Self::RightsWithdrawn, Self::EtcdRestored, Self::MistypedRollout].map(|outage| vec![outage]));
        steps.push(vec![if dice.bool() { Self::RemoteDatacenterKilled } else { Self::RemoteDatacenterFrozen }]);
        dice.shuffle(&mut steps);
        steps
    }

    pub fn strike(self, stage: &mut Stage) -> Repair {
        match self {
            Self::ConsulLeaderKilled => kill(stage, consul_server(stage, 0)),
            Self::ConsulFollowerKilled => kill(stage, consul_server(stage, 1)),
            Self::ConsulLeaderFrozen => freeze(stage, consul_server(stage, 0)),
            Self::ConsulFollowerFrozen => freeze(stage, consul_server(stage, 2)),
            Self::RemoteDatacenterKilled => kill(stage, |stage| &mut stage.remote.servers[0]),
            Self::RemoteDatacenterFrozen => freeze(stage, |stage| &mut stage.remote.servers[0]),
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
                stage.replicas[MORTAL].stop();
                Box::new(|stage| stage.replicas[MORTAL].daemon.restart())
            }
            Self::LeadingReplicaFrozen => depose(stage, stage.leading_replica()),
            Self::StandbyFrozen => freeze_replica(stage, 1 - stage.leading_replica()),
            Self::ConsulThrottles => throttle_consul(stage),
            Self::ApiServerThrottles => {
                stage.replicas.iter().for_each(|replica| replica.kubernetes.throttle(true));
                Box::new(|stage| stage.replicas.iter().for_each(|replica| replica.kubernetes.throttle(false)))
            }
            Self::EtcdRestored => restore_etcd(stage),
            Self::MistypedRollout => mistype(stage),
        }
    }
}

fn throttle_consul(stage: &Stage) -> Repair {
    for proxy in stage.replicas.iter().flat_map(|replica| &replica.proxies) {
        proxy.inject_always("/v1/", Fault::Status(429, "rate limit exceeded"));
    }
    Box::new(|stage| stage.replicas.iter().flat_map(|replica| &replica.proxies).for_each(FaultyProxy::heal))
}

fn restore_etcd(stage: &mut Stage) -> Repair {
    // A watch can tell a restore only while the versions are still behind its own. Otherwise it takes the next list.
    stage.wait_until("the backup is old", |stage| match stage.cluster.lock().changes_since_backup() {
        OLD_BACKUP.. => Ok(()),
        changes => Err(format!("{changes} changes since")),
    });
    stage.cluster.lock().restore(&mut stage.kubernetes);
    stage.referee.forget_lease_version();
    Box::new(|stage| {
        stage.wait_for_servers();
        stage.cluster.lock().back_up(&mut stage.kubernetes);
    })
}

/// A replica whose filters match nothing comes to lead, since the other is frozen.
fn mistype(stage: &mut Stage) -> Repair {
    stage.replicas[MORTAL].roll_out(&["-k8s-service-selector=taem=shop", "-import-tag=pubilc"]);
    let thaw = depose(stage, VETERAN);
    stage.wait_until("it holds its removals on both sides, and is not ready", |stage| {
        let daemon = &stage.replicas[MORTAL].daemon;
        let holds = daemon.problems("held").len() == 2 && !daemon.is_ready();
        holds.then_some(()).ok_or_else(|| daemon.status().to_string())
    });
    Box::new(|stage| {
        stage.replicas[MORTAL].roll_out(&[]);
        thaw(stage);
    })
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
