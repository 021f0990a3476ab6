//! The election, with the default Lease of 15 s.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    fakes::{FakeKubernetes, Harness, settle},
    fixtures::{merged, service, settings, slice},
    kubernetes::election::{Election, Leadership, Role},
    status::{Reason, Status},
};

const SECOND: Duration = Duration::from_secs(1);

struct Candidate {
    leadership: Leadership,
    resign: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Candidate {
    async fn join(kubernetes: &FakeKubernetes) -> Self {
        let (election, leadership) = Election::new(kubernetes.client(), settings(&[]).lease, &Status::new().unwrap());
        let resign = CancellationToken::new();
        let task = AbortOnDropHandle::new(tokio::spawn(election.run(resign.clone())));
        leadership.until(|role| *role != Role::Undecided).await;
        Self { leadership, resign, task }
    }

    fn leads(&self) -> bool {
        self.leadership.role().is_leading()
    }

    async fn time_until_leading(&self) -> Duration {
        let start = Instant::now();
        self.leadership.until(Role::is_leading).await;
        start.elapsed()
    }
}

async fn leader_and_standby() -> (FakeKubernetes, Candidate, Candidate) {
    let kubernetes = FakeKubernetes::default();
    let (first, second) = (Candidate::join(&kubernetes).await, Candidate::join(&kubernetes).await);
    sleep(100 * SECOND).await;
    assert!(first.leads());
    assert!(!second.leads());
    (kubernetes, first, second)
}

#[tokio::test(start_paused = true)]
async fn a_standby_takes_over_at_once_from_a_leader_that_resigns() {
    let (_, first, second) = leader_and_standby().await;
    first.resign.cancel();
    assert!(second.time_until_leading().await < SECOND / 10);
    assert!(!first.leads());
}

#[tokio::test(start_paused = true)]
async fn a_standby_takes_over_within_the_duration_from_one_that_crashed() {
    let (_, first, second) = leader_and_standby().await;
    first.task.abort();
    let took = second.time_until_leading().await;
    assert!((10 * SECOND..15 * SECOND).contains(&took), "{took:?}");
    assert!(!first.leads(), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_label_on_the_lease_is_no_renewal_and_unseats_no_leader() {
    let (kubernetes, first, second) = leader_and_standby().await;
    let label_for = async |seconds: u32| {
        for second in 0..seconds {
            let label = json!({"kind": "Lease", "metadata": {"labels": {"scanned": second.to_string()}}});
            kubernetes.put(&merged(kubernetes.list("leases").remove(0), label));
            sleep(SECOND).await;
        }
    };
    label_for(60).await;
    assert!(matches!(first.leadership.role(), Role::Leading { term: 1, .. }));
    first.task.abort();
    label_for(15).await;
    assert!(second.leads());
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_renew_stops_and_comes_back_in_a_new_term() {
    let kubernetes = FakeKubernetes::default();
    let only = Candidate::join(&kubernetes).await;
    kubernetes.fail("leases", 500);
    let start = Instant::now();
    assert_eq!(only.leadership.while_leading(sleep(100 * SECOND)).await, None);
    assert!(start.elapsed() <= 10 * SECOND);
    kubernetes.recover();
    assert!(only.time_until_leading().await < 5 * SECOND);
    assert!(matches!(only.leadership.role(), Role::Leading { term: 2, .. }));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_lease_never_gives_two_leaders() {
    let (kubernetes, first, second) = leader_and_standby().await;
    kubernetes.delete(&kubernetes.list("leases")[0]);
    for _ in 0..600 {
        assert!(!(first.leads() && second.leads()));
        sleep(SECOND / 10).await;
    }
    assert!(first.leads() || second.leads());
}

#[tokio::test(start_paused = true)]
async fn without_rights_on_the_lease_nothing_is_written_and_the_replica_says_why() {
    let mut sync = Harness::new();
    sync.kubernetes.fail("leases", 403);
    sync.kubernetes.put(&service("shop/web", &[], json!({})));
    sync.kubernetes.put(&slice("shop/web.a", &["10.0.0.1"]));
    sync.start(&["-leader-elect"]);
    sleep(100 * SECOND).await;
    assert!(sync.exports().is_empty());
    assert!(!sync.is_ready());
    assert!(sync.reports(Reason::Unavailable, "grant rights on leases"));

    sync.kubernetes.recover();
    sleep(5 * SECOND).await;
    assert_eq!(sync.exports().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_few_denials_at_the_start_switch_nothing_off() {
    let (kubernetes, start) = (FakeKubernetes::default(), Instant::now());
    kubernetes.judge(move |request| (request.contains("leases") && start.elapsed() < 2 * SECOND).then_some(403));
    assert!(matches!(Candidate::join(&kubernetes).await.leadership.role(), Role::Leading { .. }));
}

#[tokio::test(start_paused = true)]
async fn a_standby_is_ready_writes_nothing_and_catches_up_when_it_leads() {
    let web = [service("shop/web", &[], json!({})), slice("shop/web.a", &["10.0.0.1"])];
    let mut leader = Harness::with(&["-leader-elect"], &web).await;
    let mut standby = leader.sibling();
    standby.restart(&["-leader-elect"]).await;
    assert!(standby.is_ready());

    leader.crash();
    assert!(standby.put(&slice("shop/web.a", &["!10.0.0.1"])).await.is_empty());
    sleep(12 * SECOND).await;
    settle().await;
    assert_eq!(standby.history(), [["web 10.0.0.1:8080 critical"]]);
}
