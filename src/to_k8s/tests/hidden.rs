//! What ACLs hide stays, and what is really gone goes, for every kind of token and of import.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use crate::{
    fakes::{Harness, settle},
    fixtures::text,
    status::Reason,
};

/// Consul marks what it hides from these.
const MARKED: [&[&str]; 2] = [&["-token=t"], &["-token=global", "-datacenter=east"]];
/// With `sync`, the last is a local token in another datacenter.
const UNMARKED: [&[&str]; 3] = [&[], &["-token=anonymous"], &["-token=local", "-datacenter=east"]];
const SHAPES: [&str; 2] = ["-import-endpoints=false", "-import-endpoints"];
const BOTH: [&str; 2] = ["db", "web"];
const TWO_INTERVALS: Duration = Duration::from_secs(65);

/// `db` runs on `vm-1`, and `web` on `vm-2`. Nothing is started yet.
fn catalog(flags: &[&str]) -> Harness {
    let sync = Harness::new();
    sync.consul.state().remote = Some("east");
    sync.consul.state().acl.tokens_are_local = flags.contains(&"-token=local");
    sync.consul.register("vm-1", "db", json!({"Address": "10.0.0.1", "Tags": ["public"]}));
    sync.consul.register("vm-2", "web", json!({"Address": "10.0.0.2", "Tags": ["public"]}));
    sync
}

async fn importing(flags: &[&str]) -> Harness {
    let mut sync = catalog(flags);
    sync.restart(flags).await;
    assert_eq!(names(&sync), BOTH, "{flags:?}");
    sync
}

fn in_both_shapes(tokens: &[&[&'static str]]) -> Vec<Vec<&'static str>> {
    tokens.iter().flat_map(|token| SHAPES.map(|shape| [token, &["-to-consul=false", shape][..]].concat())).collect()
}

fn every_setup() -> Vec<Vec<&'static str>> {
    in_both_shapes(&[&MARKED[..], &UNMARKED].concat())
}

fn names(sync: &Harness) -> Vec<String> {
    sync.kubernetes.list("services").iter().map(|service| text(&service["metadata"]["name"]).into()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_token_without_the_rule_for_nodes_removes_nothing_and_is_told_which_rule() {
    for flags in every_setup() {
        let mut sync = importing(&flags).await;
        let writes = sync.kubernetes_writes();
        sync.consul.state().acl.only_nodes = Some(vec![]);
        sleep(TWO_INTERVALS).await;
        sync.restart(&flags).await;
        assert_eq!(sync.kubernetes_writes(), writes, "{flags:?}");
        assert!(sync.reports(Reason::Hidden, "default/db"), "{flags:?}");
        assert!(sync.reports(Reason::Hidden, r#"lacks node_prefix "" { policy = "read" }"#), "{flags:?}");
        assert_eq!(sync.reports(Reason::Hidden, "TokenLocality"), flags.contains(&"-token=local"), "{flags:?}");

        sync.consul.state().acl.only_nodes = None;
        sync.consul.deregister("vm-1", "db");
        sleep(TWO_INTERVALS).await;
        assert_eq!(names(&sync), ["web"], "{flags:?}");
        assert!(!sync.reports(Reason::Hidden, ""), "{flags:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deny_on_one_node_or_one_service_removes_nothing() {
    for (flags, denied) in every_setup().iter().flat_map(|flags| [(flags, "vm-1"), (flags, "db")]) {
        let sync = importing(flags).await;
        let writes = sync.kubernetes_writes();
        sync.consul.state().acl.hidden.push(denied.into());
        sleep(TWO_INTERVALS).await;
        assert_eq!(sync.kubernetes_writes(), writes, "{flags:?} {denied}");
        assert!(sync.reports(Reason::Hidden, "default/db"), "{flags:?} {denied}");

        sync.consul.deregister("vm-1", "db");
        sync.consul.state().acl.hidden.clear();
        sleep(TWO_INTERVALS).await;
        assert_eq!(names(&sync), ["web"], "{flags:?} {denied}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deny_on_one_node_outlasts_a_takeover_and_where_consul_marks_it_a_restart() {
    for mut flags in every_setup() {
        flags.push("-leader-elect");
        let mut leader = importing(&flags).await;
        let mut standby = leader.sibling();
        standby.restart(&flags).await;
        leader.consul.state().acl.hidden.push("vm-1".into());
        leader.crash();
        sleep(TWO_INTERVALS).await;
        assert_eq!(names(&standby), BOTH, "{flags:?}");
    }
    for flags in in_both_shapes(&MARKED) {
        let mut sync = importing(&flags).await;
        sync.crash();
        sync.consul.state().acl.hidden.push("vm-1".into());
        sync.restart(&flags).await;
        assert_eq!(names(&sync), BOTH, "{flags:?}");
        assert_eq!(sync.endpoints("db").len(), usize::from(flags.contains(&SHAPES[1])), "{flags:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_only_a_hidden_instance_has_keeps_its_import_and_health_goes_on() {
    for mut flags in every_setup() {
        flags.push("-import-tag=public");
        let sync = importing(&flags).await;
        sync.consul.register("vm-2", "db", json!({"Address": "10.0.0.3"}));
        settle().await;
        sync.consul.state().acl.hidden.push("vm-1".into());
        sleep(TWO_INTERVALS).await;
        sync.consul.set_health("vm-2", "db", "critical");
        settle().await;
        assert_eq!(names(&sync), BOTH, "{flags:?}");
        if flags.contains(&SHAPES[1]) {
            assert_eq!(sync.endpoints("db"), ["!10.0.0.3:1", "10.0.0.1:1"], "{flags:?}");
        }

        sync.consul.deregister("vm-1", "db");
        sync.consul.state().acl.hidden.clear();
        sleep(TWO_INTERVALS).await;
        assert_eq!(names(&sync), ["web"], "{flags:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_that_is_narrow_on_purpose_loses_what_really_goes() {
    let denies = every_setup().into_iter().flat_map(|flags| [(flags.clone(), Some("web")), (flags, Some("vm-2"))]);
    let reads_one_node = in_both_shapes(&MARKED).into_iter().map(|flags| (flags, None));
    for (flags, denied) in denies.chain(reads_one_node) {
        let mut sync = catalog(&flags);
        match denied {
            Some(denied) => sync.consul.state().acl.hidden.push(denied.into()),
            None => sync.consul.state().acl.only_nodes = Some(vec!["vm-1"]),
        }
        sync.restart(&flags).await;
        assert_eq!(names(&sync), ["db"], "{flags:?} {denied:?}");
        sync.consul.deregister("vm-1", "db");
        settle().await;
        assert_eq!(names(&sync), [""; 0], "{flags:?} {denied:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_that_cannot_be_resolved_for_a_while_removes_nothing() {
    for flags in every_setup() {
        let sync = importing(&flags).await;
        let writes = sync.kubernetes_writes();
        sync.consul.state().acl.resolves_no_token = true;
        sleep(TWO_INTERVALS).await;
        sync.consul.state().acl.resolves_no_token = false;
        sleep(TWO_INTERVALS).await;
        assert_eq!(sync.kubernetes_writes(), writes, "{flags:?}");
        assert!(sync.is_ready(), "{flags:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_file_that_turns_anonymous_is_no_longer_trusted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "t").unwrap();
    let sync = importing(&["-to-consul=false", SHAPES[1], "-token-file", file.path().to_str().unwrap()]).await;
    sync.consul.register("vm-2", "db", json!({"Address": "10.0.0.3"}));
    std::fs::write(&file, "anonymous").unwrap();
    sleep(TWO_INTERVALS).await;
    sync.consul.state().acl.hidden.push("vm-1".into());
    sleep(TWO_INTERVALS).await;
    assert_eq!(sync.endpoints("db"), ["10.0.0.1:1", "10.0.0.3:1"]);
}

#[tokio::test(start_paused = true)]
async fn a_rule_is_asked_about_in_the_case_that_consul_spells_the_name() {
    let mut sync = Harness::new();
    sync.consul.register("vm", "DB", json!({}));
    sync.restart(&["-to-consul=false"]).await;
    sync.consul.state().acl.hidden.push("DB".into());
    sleep(TWO_INTERVALS).await;
    assert_eq!(names(&sync), ["db"]);
    assert!(sync.reports(Reason::Hidden, "default/db"));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_returns_while_its_absence_is_checked_keeps_its_import() {
    // In another datacenter, the check of an unmarked list takes a second.
    let sync = importing(&[UNMARKED[2], &["-to-consul=false"]].concat()).await;
    sync.consul.deregister("vm-1", "db");
    sleep(Duration::from_millis(500)).await;
    sync.consul.register("vm-1", "db", json!({}));
    settle().await;
    assert_eq!(sync.kubernetes_writes(), 2);
}

#[tokio::test(start_paused = true)]
async fn without_the_question_about_rights_only_a_reliable_filter_header_removes() {
    for (status, token, stays) in [
        (403, "-token=t", None),
        (500, "-token=t", None),
        (403, "-token=", Some(Reason::Hidden)),
        (500, "-token=", Some(Reason::Unknown)),
    ] {
        let sync = importing(&["-to-consul=false", token]).await;
        sync.consul.state().internal_status = Some(status);
        sync.consul.deregister("vm-1", "db");
        sleep(Duration::from_secs(10)).await;
        assert_eq!(names(&sync).contains(&"db".into()), stays.is_some(), "{status} {token}");
        assert!(stays.is_none_or(|reason| sync.reports(reason, "default/db")), "{status} {token}");
    }
}
