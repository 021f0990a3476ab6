//! Flags, logs and signals.

use lab::{Launch, Signal, free_port};
use serde_json::Value;

use crate::scene::{Scene, assert_mentions, binary};

#[test]
fn a_wrong_flag_or_value_exits_with_one_line_that_names_it() {
    let scene = Scene::new();
    let mistakes = [
        ("-to-consol", "to-consol"),
        ("-to-k8s=maybe", "to-k8s"),
        ("-node-port-sync-type=Sideways", "ExternalFirst"),
        ("-consul-write-interval=soon", "consul-write-interval"),
        ("-consul-node-name=no_underscores", "consul-node-name"),
        ("-consul-node-shards=0", "consul-node-shards"),
        ("-log-level=loud", "log-level"),
        ("-k8s-service-selector=tier in (", "k8s-service-selector"),
        ("-leader-elect-lease-duration=1s", "leader-elect-lease-duration"),
        ("-addresses=exec=", "exec="),
    ];
    for (flag, named) in mistakes {
        let output = scene.product().run(&["sync-catalog", flag]);
        assert_eq!((output.code, output.stderr.lines().count()), (Some(2), 1), "{flag}: {output:?}");
        assert_mentions(&output.stderr, &[named]);
    }
}

#[test]
fn help_version_and_completions_go_to_stdout() {
    let bare = |args: &[&str]| Launch::new(binary()).args(args).run().success().stdout;
    assert_mentions(&bare(&["--version"]), &[env!("CARGO_PKG_VERSION")]);
    assert_mentions(&bare(&["--help"]), &["sync-catalog", "plan", "doctor", "purge"]);
    assert_mentions(&bare(&["sync-catalog", "-help"]), &["allow-k8s-namespace", "CONSUL_ADDRESSES"]);
    for shell in ["bash", "zsh", "fish"] {
        assert_mentions(&bare(&["completions", shell]), &["doctor", "consul-node-name"]);
    }
}

#[test]
fn flags_work_in_every_spelling_and_win_over_variables() {
    let scene = Scene::new();
    scene.add("web", &["198.18.0.1"]);
    let port = scene.consul.ports.http.to_string();
    let flags = ["-http-port", &port, "--consul-service-prefix", "-eu-", "--to-k8s=0", "-consul-write-interval=1m30s"];
    let _daemon = scene.product().env("CONSUL_HTTP_PORT", free_port()).flags(&flags).start_ready();
    scene.expect_exports(&["-eu-web 198.18.0.1:8080 passing"]);
}

#[test]
fn without_an_allow_list_a_warning_names_the_flag() {
    let scene = Scene::new();
    scene.add("web", &["198.18.0.1"]);
    scene.consul.register("db");
    let daemon = scene.product().without("-allow-k8s-namespace").start_ready();
    daemon.wait_for_log("allow-k8s-namespace");
    scene.expect_imports(&["db"]);
    assert!(scene.exports().is_empty());
}

#[test]
fn json_logs_have_one_line_for_each_change() {
    let scene = Scene::new();
    let mut daemon = scene.start(&["-log-json"]);
    scene.sync_both_ways();
    daemon.signal(Signal::SIGINT);
    assert_eq!(daemon.wait().code(), Some(0));

    let log = daemon.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    for (side, name) in [("consul", "web-1"), ("kubernetes", "db-1")] {
        let changes: Vec<_> = lines.iter().filter(|line| line["name"] == name).collect();
        assert_eq!(changes.len(), 1, "{log}");
        assert_eq!(changes[0]["side"], side, "{log}");
        assert_eq!(changes[0]["action"], "create", "{log}");
    }
}

#[test]
fn sigterm_ends_it_while_consul_is_frozen() {
    let mut scene = Scene::new();
    let mut daemon = scene.start(&[]);
    scene.consul.servers[0].freeze();
    assert_eq!(daemon.stop().code(), Some(0));
}
