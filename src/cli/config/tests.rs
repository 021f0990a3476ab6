use std::{collections::BTreeSet, time::Duration};

use super::flags::VARIABLES;
use crate::{
    fixtures::{settings, try_settings},
    kubernetes::annotation_keys::WRITTEN_BY_US,
    servers::{CredentialsConfig, discovery::source::Source},
    status::{Recorder, Side, Status},
};

#[test]
fn go_spelling_and_the_usual_one_mean_the_same() {
    for flags in [
        &["-to-k8s=false", "-consul-write-interval", "1m30s", "-loadBalancer-ips"][..],
        &["--to-k8s=F", "--consul-write-interval=90s", "--loadbalancer-ips=1"],
        &[
            "-to-k8s",
            "-TO-K8S= False\r",
            "-consul-write-interval=1s",
            "-consul-write-interval",
            " 1M 30S\n",
            "-loadBalancer-ips",
            "",
        ],
    ] {
        let settings = settings(flags);
        let exports = settings.exports.unwrap();
        assert!(settings.imports.is_none(), "{flags:?}");
        assert!(exports.rules.ingress_balancer, "{flags:?}");
        assert_eq!(exports.interval, Duration::from_secs(90));
    }
}

#[test]
fn a_value_may_look_like_a_flag_and_an_empty_one_unsets() {
    let exports = settings(&["-consul-service-prefix", "-to-k8s", "-owner-id=a", "-owner-id="]).exports.unwrap();
    assert_eq!((exports.rules.prefix.as_str(), exports.owner), ("-to-k8s", crate::kubernetes::OwnerSetting::Nobody));
}

#[test]
fn a_flag_beats_its_variable_and_an_empty_variable_is_unset() {
    let variables = [("CONSUL_ADDRESSES", " "), ("CONSUL_HTTP_ADDR", "https://a:1"), ("CONSUL_GRPC_PORT", "nonsense")];
    let servers = try_settings(&["-grpc-port=2"], &variables).unwrap().servers;
    assert!(servers.tls.is_some());
    assert_eq!(servers.grpc_port, 2);
    assert!(matches!(&servers.sources[..], [Source::Host(host)] if host.port == Some(1)));
}

#[test]
fn the_flags_from_before_consul_k8s_1_0_work() {
    let flags =
        ["-http-addr", "https://a:1", "-consul-api-timeout=7s", "-ca-file=ca", "-client-cert=c", "-client-key=k"];
    let servers = try_settings(&flags, &[("CONSUL_HTTP_ADDR", "b")]).unwrap().servers;
    assert!(matches!(&servers.sources[..], [Source::Host(host)] if host.port == Some(1)));
    let tls = servers.tls.unwrap();
    assert_eq!(
        (servers.api_timeout.as_secs(), tls.ca_file, tls.identity),
        (7, Some("ca".into()), Some(("c".into(), "k".into())))
    );
}

#[test]
fn login_beats_a_token_and_that_a_token_file() {
    let credentials = |flags, variables| try_settings(flags, variables).unwrap().servers.credentials;
    let flags = ["-addresses=a", "-token-file=f", "-token=t", "-auth-method-name=m"];
    assert!(matches!(credentials(&flags, &[]), CredentialsConfig::Login(_)));
    assert!(matches!(credentials(&flags[..3], &[]), CredentialsConfig::Token(_)));
    assert!(matches!(credentials(&flags[..2], &[("CONSUL_HTTP_TOKEN", "t")]), CredentialsConfig::File(_)));
}

#[test]
fn a_mistake_is_one_line_with_the_flag_and_the_fix_and_no_secret() {
    for (flags, expected) in [
        ("-to-kubernetes", "there is no flag -to-kubernetes"),
        ("-tokn=hunter2", "did you mean -token?"),
        ("-to-k8s false", "write -to-k8s=false"),
        ("-to-k8s=maybe", "-to-k8s can't be `maybe`: write true or false"),
        ("-token a hunter2", "stray argument after -token"),
        ("-token=hunter2\u{7}", "-token: it must hold one token"),
        ("-addresses=exec=a'hunter2", "-addresses: a quote"),
        ("-api-timeout=5", "with its unit"),
        ("-api-timeout=-5s", "above zero"),
        ("-api-timeout=999999999h", "up to a year"),
        ("-http-port", "-http-port needs a value"),
        ("-consul-node-name=", "1 to 63"),
        ("-consul-node-shards=0", "1 to 1024"),
        ("-node-port-sync-type=any", "ExternalOnly, InternalOnly, ExternalFirst"),
        ("-allow-k8s-namespace=a,b", "repeat the flag"),
        ("-k8s-service-prefix=1_", "starting with a letter"),
        ("-ca-path=/certs", "-ca-cert-file"),
        ("-client-cert-file=a", "-client-key-file"),
        ("-use-tls -addresses=http://a", "write https://"),
    ] {
        let error = try_settings(&flags.split(' ').collect::<Vec<_>>(), &[("CONSUL_ADDRESSES", "a")]).err().unwrap();
        assert!(error.contains(expected), "{flags}: {error}");
        assert!(!error.contains('\n'), "{flags}: {error}");
        assert!(!error.contains("hunter2"), "{flags}: {error}");
    }
    let error = try_settings(&[], &[("CONSUL_HTTP_PORT", "x")]).err().unwrap();
    assert!(error.starts_with("CONSUL_HTTP_PORT (-http-port)"), "{error}");
}

/// The rows of the tables under one heading of the reference, as their cells without backticks.
fn reference(heading: &str) -> Vec<Vec<String>> {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let cells = |row: &str| row.split('|').skip(1).map(|cell| cell.trim().replace('`', "")).collect();
    section.lines().filter(|line| line.starts_with("| `")).map(cells).collect()
}

fn first_cells(heading: &str) -> BTreeSet<String> {
    reference(heading).into_iter().map(|mut row| row.swap_remove(0)).collect()
}

#[test]
fn the_reference_lists_every_flag_with_its_default_and_variables() {
    let command = super::command();
    let row = |arg: &clap::Arg| {
        let long = arg.get_long()?;
        let variables = VARIABLES.iter().find(|(flag, _)| *flag == long).map(|(_, names)| names.join(", "));
        let default = arg.get_default_values().first().map(|value| value.to_string_lossy().into_owned());
        Some(vec![format!("-{long}"), default.unwrap_or_default(), variables.unwrap_or_default()])
    };
    let in_code: BTreeSet<_> =
        command.get_subcommands().flat_map(clap::Command::get_arguments).filter_map(row).collect();
    let in_docs: BTreeSet<_> = reference("Flags").into_iter().map(|row| row[..3].to_vec()).collect();
    assert_eq!(in_code.symmetric_difference(&in_docs).collect::<Vec<_>>(), Vec::<&Vec<String>>::new());
}

#[test]
fn the_reference_lists_every_annotation() {
    let constants =
        include_str!("../../kubernetes/annotation_keys.rs").lines().filter(|line| line.starts_with("pub const"));
    let in_code = constants
        .filter_map(|line| line.split('"').nth(1))
        .filter(|name| !WRITTEN_BY_US.contains(name))
        .map(|name| if name.ends_with('-') { format!("{name}KEY") } else { name.into() });
    assert_eq!(first_cells("Annotations"), in_code.collect());
}

#[test]
fn the_reference_lists_every_metric() {
    let status = Status::new().unwrap();
    let recorder = Recorder::new(&status, Side::Consul);
    recorder.tick(0);
    let metrics = &status.metrics;
    for gauges in [&metrics.objects, &metrics.problems, &metrics.servers] {
        gauges.with_label_values(&["any"]);
    }
    metrics.heartbeats.with_label_values(&["any"; 2]);
    let text = metrics.render().unwrap();
    let in_code = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next().map(str::to_owned));
    assert_eq!(first_cells("Metrics"), in_code.collect());
}
