//! Fuzzes the parser that the variable `PARSER` names.

#![no_main]

use std::sync::LazyLock;

use catalog_sync::invariants;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").unwrap_or_default());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "flags" => invariants::flags(&text),
        "addresses" => invariants::addresses(&text),
        "pod-query" => invariants::pod_query(&text),
        "exec-output" => invariants::exec_output(bytes),
        "selector" => invariants::selector(&text),
        "annotations" => invariants::annotation_values(&text),
        "annotation-key" => invariants::annotation_key(&text),
        "removal-limit" => invariants::removal_limit(&text),
        "name-pattern" => invariants::name_pattern(&text),
        "declaration" => invariants::declaration(&text),
        "name-to-explain" => invariants::name_to_explain(&text),
        "instance-address" => invariants::instance_address(&text),
        "heartbeat" => invariants::heartbeat(bytes),
        "bearer-claims" => invariants::bearer_claims(bytes),
        "node-reply" => invariants::node_reply(bytes),
        _ => panic!("set PARSER to one of the names in fuzz/parsers.rs"),
    }
});
