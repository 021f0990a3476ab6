//! `-leader-elect`. `--nocapture` shows the takeover times, which after a failure follow
//! from `SHORT_LEASE`.

use std::time::{Duration, Instant};

use lab::stand_in::{Fault, FaultyProxy, TcpProxy};
use lab::{Daemon, Signal, consistently, eventually, eventually_eq};

use crate::scene::{A_WHILE, FAST_PASSES, NODE, Scene};

/// Long enough that a loaded machine doesn't cost a healthy leader its Lease.
const SHORT_LEASE: &str = "-leader-elect-lease-duration=6s";

/// A daemon whose writes to Consul are counted, and whose way to Kubernetes can be cut.
struct Replica {
    daemon: Daemon,
    consul: FaultyProxy,
    kubernetes: TcpProxy,
}

impl Replica {
    fn start(scene: &Scene, lease: &str) -> Self {
        let (consul, kubernetes) = (FaultyProxy::before(&scene.consul), TcpProxy::to(scene.kubernetes.port));
        let kubeconfig = scene.kubernetes.kubeconfig_through(kubernetes.port, &scene.kubernetes.admin_token);
        let product = scene.product().through(consul.port).kubeconfig(&kubeconfig);
        Self { daemon: product.flags(&["-leader-elect", lease, FAST_PASSES]).start_ready(), consul, kubernetes }
    }

    fn writes(&self) -> usize {
        self.consul.writes().len()
    }
}

fn leader_and_standby(scene: &Scene, lease: &str) -> (Replica, Replica) {
    let leader = Replica::start(scene, lease);
    eventually("the first replica leads", || leader.daemon.is_leading());
    let standby = Replica::start(scene, lease);
    scene.sync_both_ways();
    assert_eq!(standby.writes(), 0);
    (leader, standby)
}

fn take_over(standby: &Replica, how: &str, fail: impl FnOnce()) {
    let start = Instant::now();
    fail();
    eventually("the standby leads", || standby.daemon.is_leading());
    println!("takeover after {how}: {:.2?}", start.elapsed());
}

#[test]
fn a_standby_is_ready_and_takes_a_released_lease_without_waiting_for_its_end() {
    let scene = Scene::new();
    let (mut leader, standby) = leader_and_standby(&scene, "-leader-elect-lease-duration=10m");
    let holder = scene.get("Lease", "catalog-sync").unwrap()["spec"]["holderIdentity"].clone();
    eventually_eq("the holder that the standby sees", || standby.daemon.status()["leader"]["holder"].clone(), holder);
    assert_eq!(leader.daemon.metric("catalog_sync_leader"), Some(1.0));
    assert_eq!(standby.daemon.metric("catalog_sync_leader"), Some(0.0));
    let before = scene.versions();

    take_over(&standby, "SIGTERM", || {
        leader.daemon.signal(Signal::SIGTERM);
    });
    assert_eq!(leader.daemon.wait().code(), Some(0));
    scene.assert_stays_as(&before);
    assert_eq!(standby.writes(), 0);
    scene.sync_both_ways();
}

#[test]
fn a_crashed_leader_is_replaced_and_what_it_missed_is_caught_up() {
    let scene = Scene::new();
    let (mut leader, standby) = leader_and_standby(&scene, SHORT_LEASE);
    take_over(&standby, "a crash", || {
        leader.daemon.kill();
        scene.remove("web-1");
        scene.consul.deregister("db-1");
    });
    scene.expect_exports(&[]);
    scene.expect_imports(&[]);
}

#[test]
fn a_thawed_leader_writes_nothing() {
    let scene = Scene::new();
    let (mut old, new) = leader_and_standby(&scene, SHORT_LEASE);
    take_over(&new, "a freeze", || {
        old.daemon.freeze();
    });
    let writes = old.writes();
    // It wakes with work waiting on both sides, which nobody else has done.
    new.consul.inject_always("/v1/txn", Fault::Status(429, "rate limit exceeded"));
    scene.add("late", &["198.18.0.2"]);
    scene.consul.deregister_from(NODE, "");

    old.daemon.thaw();
    consistently(A_WHILE, "the old leader writes nothing", || old.writes() == writes);
    assert!(!old.daemon.is_leading());
    new.consul.heal();
    scene.expect_exports(&["late 198.18.0.2:8080 passing", "web-1 198.18.9.1:8080 passing"]);
}

#[test]
fn a_leader_that_is_cut_off_from_kubernetes_stops_before_the_next_starts() {
    let scene = Scene::new();
    let (old, mut new) = leader_and_standby(&scene, SHORT_LEASE);
    take_over(&new, "a cut", || old.kubernetes.hold());
    assert!(!old.daemon.is_leading());

    let writes = old.writes();
    new.daemon.freeze();
    scene.consul.deregister_from(NODE, "");
    consistently(A_WHILE, "the old leader repairs nothing", || old.writes() == writes);

    new.daemon.kill();
    old.kubernetes.restore();
    scene.expect_exports(&["web-1 198.18.9.1:8080 passing"]);
    assert!(old.daemon.is_leading());
}

#[test]
fn a_standby_with_an_old_view_of_kubernetes_removes_nothing_when_it_takes_over() {
    let scene = Scene::new();
    let (mut leader, standby) = leader_and_standby(&scene, SHORT_LEASE);
    standby.kubernetes.cut();
    scene.sync_both_ways();
    let before = scene.versions();
    // Meanwhile the standby's watches back off, so that its Lease may come back before they do.
    scene.assert_stays_as(&before);

    leader.daemon.stop();
    standby.kubernetes.restore();
    scene.sync_with_removals();
    scene.assert_untouched(&before);
}

#[test]
fn a_leader_that_is_cut_off_from_consul_hands_over_unless_all_are() {
    let scene = Scene::new();
    let start = || {
        let consul = TcpProxy::to(scene.consul.ports.http);
        (scene.product().through(consul.port).flags(&["-leader-elect", SHORT_LEASE]).start_ready(), consul)
    };
    let ((first, first_link), (second, second_link)) = (start(), start());
    scene.sync_both_ways();
    let transitions = || scene.get("Lease", "catalog-sync").unwrap()["spec"]["leaseTransitions"].clone();

    first_link.hold();
    eventually("the standby leads", || second.is_leading());
    scene.sync_both_ways();
    assert!(!first.is_leading());
    assert_eq!(transitions(), 1);

    second_link.cut();
    consistently(Duration::from_secs(8), "the Lease stays", || second.is_leading() && transitions() == 1);
    first_link.restore();
    eventually("the replica that is back leads", || first.is_leading());
    scene.sync_both_ways();
}
