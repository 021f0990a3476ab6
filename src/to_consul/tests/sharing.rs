//! Which namespaces may use a name.

use serde_json::{Value, json};

use crate::{
    fakes::Harness,
    fixtures::{service, slice},
    status::Reason,
};

const SHARE: &str = "catalog-sync/share-with";
const PROD: &str = "web 10.0.0.1:8080 passing";
const DEV: &str = "web 10.1.0.1:8080 passing";

fn web(namespace: &str, year: u16, annotations: &[(&str, &str)]) -> Value {
    let created = json!({"metadata": {"creationTimestamp": format!("{year}-01-01T00:00:00Z")}});
    service(&format!("{namespace}/web"), annotations, created)
}

/// `dev` has the older Service, and comes later to the name.
async fn prod_then_dev(flags: &[&str]) -> Harness {
    let sync = Harness::with(flags, &[web("prod", 2025, &[]), slice("prod/web.a", &["10.0.0.1"])]).await;
    sync.kubernetes.put(&slice("dev/web.a", &["10.1.0.1"]));
    sync.put(&web("dev", 2020, &[])).await;
    sync
}

fn records(sync: &Harness) -> usize {
    json!(sync.consul.state().catalog.nodes()).to_string().matches("catalog-sync-holders-").count()
}

#[tokio::test(start_paused = true)]
async fn a_new_name_goes_to_its_oldest_service() {
    for (dev_year, expected) in [(2020, DEV), (2030, PROD)] {
        let pods = [slice("prod/web.a", &["10.0.0.1"]), slice("dev/web.a", &["10.1.0.1"])];
        let sync =
            Harness::with(&[], &[&pods[..], &[web("prod", 2025, &[]), web("dev", dev_year, &[])]].concat()).await;
        assert_eq!((sync.exports(), records(&sync)), (vec![expected.into()], 0));
    }
}

#[tokio::test(start_paused = true)]
async fn the_holder_keeps_its_name_without_pods_and_across_a_restart_until_its_service_goes() {
    let mut sync = prod_then_dev(&[]).await;
    assert_eq!(sync.exports(), [PROD]);
    assert!(sync.reports(Reason::Taken, "annotate Service prod/web with catalog-sync/share-with=dev"));
    sync.put(&slice("prod/web.a", &[])).await;
    assert!(sync.restart(&[]).await.is_empty());
    assert_eq!((sync.exports().len(), records(&sync)), (0, 1));
    sync.put(&slice("prod/web.a", &["10.0.0.1"])).await;
    assert_eq!((sync.exports(), records(&sync)), (vec![PROD.into()], 0));
    sync.delete(&web("prod", 2025, &[])).await;
    assert_eq!(sync.history(), [[DEV]]);
    assert_eq!(sync.problems(), []);
}

#[tokio::test(start_paused = true)]
async fn only_the_holder_or_the_flag_lets_another_in() {
    for (value, is_let_in) in [("qa, Dev\n", true), ("*", true), ("qa", false), ("d*", false)] {
        let sync = prod_then_dev(&[]).await;
        sync.put(&web("dev", 2020, &[(SHARE, "*")])).await;
        sync.put(&web("prod", 2025, &[(SHARE, value)])).await;
        assert_eq!(sync.exports().len() == 2, is_let_in, "{value}");
        assert_eq!(sync.reports(Reason::Invalid, "no namespace"), value == "d*");
    }
    let sync = prod_then_dev(&["-export-share=w*"]).await;
    assert_eq!(sync.exports(), [PROD, DEV]);
    assert_eq!(sync.problems(), []);
}

#[tokio::test(start_paused = true)]
async fn a_guest_invites_nobody_and_never_locks_out_its_host() {
    let mut sync = prod_then_dev(&[]).await;
    sync.put(&web("prod", 2025, &[(SHARE, "dev")])).await;
    for manifest in [web("dev", 2020, &[(SHARE, "*")]), web("qa", 2010, &[]), slice("qa/web.a", &["10.2.0.1"])] {
        sync.put(&manifest).await;
    }
    assert_eq!(sync.exports(), [PROD, DEV]);
    sync.put(&slice("prod/web.a", &[])).await;
    sync.restart(&[]).await;
    sync.put(&slice("prod/web.a", &["10.0.0.1"])).await;
    assert_eq!(sync.exports(), [PROD, DEV]);

    assert!(sync.put(&web("prod", 2025, &[])).await.is_empty());
    assert!(sync.reports(Reason::Degraded, "dev/web: `web` is no longer shared"));
    sync.put(&slice("dev/web.a", &[])).await;
    sync.put(&slice("dev/web.a", &["10.1.0.1"])).await;
    assert_eq!(sync.exports(), [PROD]);
}

#[tokio::test(start_paused = true)]
async fn what_is_shared_already_stays_so_and_is_asked_to_say_so() {
    let mut sync = prod_then_dev(&["-export-share=*"]).await;
    assert!(sync.restart(&[]).await.iter().all(|op| op["Node"].is_object()));
    assert!(sync.reports(Reason::Degraded, "annotate Service dev/web with catalog-sync/share-with=prod"));
    sync.put(&slice("prod/web.a", &[])).await;
    sync.restart(&[]).await;
    sync.put(&slice("prod/web.a", &["10.0.0.1"])).await;
    assert_eq!(sync.exports(), [PROD, DEV]);
    sync.put(&web("prod", 2025, &[(SHARE, "dev")])).await;
    assert_eq!(sync.problems(), []);
}

#[tokio::test(start_paused = true)]
async fn a_held_name_is_not_handed_to_another_namespace() {
    for typo in ["-deny-k8s-namespace=prod", "-consul-service-prefix=x-"] {
        let mut sync = prod_then_dev(&[]).await;
        sync.put(&web("dev", 2020, &[("name", "web")])).await;
        for name in ["a", "b"] {
            sync.kubernetes.put(&service(&format!("prod/{name}"), &[], json!({})));
            sync.put(&slice(&format!("prod/{name}.a"), &["10.0.1.1"])).await;
        }
        assert!(sync.restart(&[typo]).await.is_empty(), "{typo}");
        assert!(sync.reports(Reason::Held, "3 of 3"), "{typo}");
        sync.put(&slice("prod/web.a", &["!10.0.0.1"])).await;
        assert_eq!(sync.exports()[2..], ["web 10.0.0.1:8080 critical"], "{typo}");
    }
}
