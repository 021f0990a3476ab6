//! `-removal-limit`, for imports.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::endpoints::{OFF, register, with_instances};
use crate::{
    fakes::{Harness, settle},
    fixtures::service,
    status::Reason,
};

const PLAIN: &[&str] = &[OFF, "-token=t"];
const ENDPOINTS: &[&str] = &[OFF, "-token=t", "-import-endpoints"];
const DECLARED: &[&str] = &[OFF, "-token=t", "-import-into-namespace=team", "-import-tag=none"];

fn instance(number: usize) -> String {
    format!("s{number} 10.0.0.{} 80 vm", number + 1)
}

async fn ten_imports(flags: &[&str]) -> Harness {
    let mut sync = with_instances(&[]);
    for number in 0..10 {
        register(&sync, number, &instance(number));
        if flags == DECLARED {
            let name = format!("s{number}");
            sync.kubernetes.put(&service(&format!("team/{name}"), &[("catalog-sync/import", &name)], json!({})));
        }
    }
    sync.restart(flags).await;
    assert!(sync.is_ready());
    assert_eq!(usable(&sync), 10);
    sync
}

/// How many of the ten lead somewhere.
fn usable(sync: &Harness) -> usize {
    let is_usable = |name: &String| {
        !sync.endpoints(name).is_empty() || sync.imports().iter().any(|line| line.starts_with(name.as_str()))
    };
    (0..10).map(|number| format!("s{number}")).filter(is_usable).count()
}

fn deregister(sync: &Harness, numbers: impl Iterator<Item = usize>) {
    numbers.for_each(|number| sync.consul.deregister(&format!("vm-{number}"), "id"));
}

#[tokio::test(start_paused = true)]
async fn each_typo_is_held_with_its_cause_until_it_is_meant() {
    for (flags, typo, cause) in [
        (PLAIN, "-import-tag=mv", "none of the tags"),
        (PLAIN, "-k8s-service-prefix=x-", "-k8s-service-prefix"),
        (ENDPOINTS, "-import-allow=x*", "no -import-allow"),
        (ENDPOINTS, "-import-allow-cidr=10.1.0.0/16", "all its addresses"),
        (DECLARED, "-import-deny=s*", "-import-deny=s*"),
    ] {
        let mut sync = ten_imports(flags).await;
        sync.restart(&[flags, &[typo]].concat()).await;
        sleep(Duration::from_mins(25)).await;
        assert_eq!(usable(&sync), 10, "{typo}");
        assert!(!sync.is_ready(), "{typo}");
        assert!(sync.reports(Reason::Held, "10 of 10 imports"), "{typo}");
        assert!(sync.reports(Reason::Held, cause), "{typo}");

        sync.restart(&[flags, &[typo, "-removal-limit=10"]].concat()).await;
        assert_eq!(usable(&sync), 0, "{typo}");
        assert!(sync.is_ready(), "{typo}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_that_lacks_too_many_is_held_with_its_endpoints_until_the_rest_is_few() {
    for flags in [PLAIN, ENDPOINTS, DECLARED] {
        let sync = ten_imports(flags).await;
        deregister(&sync, 0..5);
        sleep(Duration::from_mins(5)).await;
        assert_eq!(usable(&sync), 10, "{flags:?}");
        assert!(sync.reports(Reason::Held, "5 of 10"), "{flags:?}");
        assert!(sync.is_ready(), "{flags:?}");

        (0..2).for_each(|number| register(&sync, number, &instance(number)));
        settle().await;
        assert_eq!(usable(&sync), 7, "{flags:?}");
        assert!(!sync.reports(Reason::Held, ""), "{flags:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn names_that_go_one_by_one_are_never_held_and_go_at_once() {
    for flags in [PLAIN, ENDPOINTS, DECLARED] {
        let sync = ten_imports(flags).await;
        for number in 0..10 {
            deregister(&sync, number..=number);
            sleep(Duration::from_millis(200)).await;
            assert_eq!(usable(&sync), 9 - number, "{flags:?}");
        }
        assert!(!sync.has_noted_mass_removal("to_k8s"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_on_an_empty_consul_holds_as_a_standby_too() {
    for flags in [PLAIN, ENDPOINTS, DECLARED] {
        let flags = &[flags, &["-leader-elect"]].concat();
        let mut leader = ten_imports(&flags[..flags.len() - 1]).await;
        leader.restart(flags).await;
        let mut standby = leader.sibling();
        standby.consul = with_instances(&[]).consul;
        standby.restart(flags).await;
        assert!(standby.reports(Reason::Held, "another Consul"), "{flags:?}");
        assert!(!standby.is_ready(), "{flags:?}");

        leader.crash();
        sleep(Duration::from_mins(5)).await;
        assert_eq!(usable(&standby), 10);
        assert!(standby.reports(Reason::Held, "10 of 10"));
        assert!(!standby.is_ready());
    }
}

#[tokio::test(start_paused = true)]
async fn imports_that_stay_because_they_are_hidden_hold_back_no_other() {
    let mut sync = ten_imports(PLAIN).await;
    sync.consul.state().acl.hidden.extend((0..6).map(|number| format!("s{number}")));
    deregister(&sync, 6..8);
    sync.restart(PLAIN).await;
    assert_eq!(usable(&sync), 8);
    assert!(sync.is_ready());
    assert!(!sync.reports(Reason::Held, ""));
}

#[tokio::test(start_paused = true)]
async fn within_the_limit_over_half_goes_and_is_noted() {
    let sync = ten_imports(&[OFF, "-removal-limit=100%"]).await;
    deregister(&sync, 0..6);
    settle().await;
    assert_eq!(usable(&sync), 4);
    assert!(sync.has_noted_mass_removal("to_k8s"));
}

#[tokio::test(start_paused = true)]
async fn a_held_import_follows_its_instances_and_going_back_is_enough() {
    for (flags, typo) in [
        (ENDPOINTS, "-import-tag=mv"),
        (ENDPOINTS, "-k8s-service-prefix=x-"),
        (ENDPOINTS, "-import-allow-cidr=10.1.0.0/16"),
        (DECLARED, "-import-deny=s*"),
    ] {
        let mut sync = ten_imports(flags).await;
        sync.restart(&[flags, &[typo]].concat()).await;
        sync.consul.set_health("vm-0", "id", "critical");
        settle().await;
        assert_eq!(sync.endpoints("s0"), ["!10.0.0.1:80"], "{typo}");
        let before = sync.kubernetes_writes();
        sync.restart(flags).await;
        assert_eq!(sync.kubernetes_writes(), before, "{typo}");
        assert!(sync.is_ready(), "{typo}");
    }
}

#[tokio::test(start_paused = true)]
async fn declarations_that_we_do_not_serve_dilute_no_percentage() {
    let mut sync = ten_imports(DECLARED).await;
    for number in 0..40 {
        sync.kubernetes.put(&service(&format!("other/s{number}"), &[("catalog-sync/import", "s0")], json!({})));
    }
    sync.restart(&[DECLARED, &["-import-deny=s*"]].concat()).await;
    assert!(sync.reports(Reason::Held, "10 of 10"));
}

#[tokio::test(start_paused = true)]
async fn slices_that_are_purged_under_a_hold_are_not_put_back() {
    let mut sync = ten_imports(DECLARED).await;
    register(&sync, 10, "s0 10.0.1.1 81");
    sync.restart(&[DECLARED, &["-import-deny=s*"]].concat()).await;
    let slices = sync.kubernetes.list("endpointslices");
    assert_eq!(slices.len(), 11);
    for (place, slice) in slices.iter().enumerate() {
        sync.kubernetes.delete(slice);
        settle().await;
        assert_eq!(sync.kubernetes.list("endpointslices").len(), 10 - place);
    }
    assert!(sync.is_ready());
}
