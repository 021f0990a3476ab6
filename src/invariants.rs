//! What must hold for each of our parsers, whatever its input. The property tests and the fuzzer both call these.

#![expect(clippy::missing_panics_doc, reason = "a panic is how these report")]

use std::net::{IpAddr, SocketAddr};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use k8s_openapi::api::core::v1::Service;
use serde_json::json;

use crate::{
    catalog::NodeStore,
    cli::Query,
    consul::Site,
    consul::decode_in_pieces,
    failover::{Installation, PREFIX},
    fixtures,
    kubernetes::{
        annotation_keys::{Key, near_miss, unknown_key},
        is_dns_name, parse_selector,
    },
    object_key::ObjectKey,
    reconcile::RemovalLimit,
    servers::{
        ServiceAccount, Token,
        discovery::{exec::parse_output, source::parse_sources},
    },
    to_consul,
    to_consul::{Circumstances, NameFilter, NameIndex, NamePattern, Witness, plan},
    to_k8s::{Address, Declaration, Ranges, classify, parse_meta, parse_tags},
};

fn assert_is_one_line(error: &str) {
    assert!(!error.is_empty(), "{error:?}");
    assert!(!error.contains(char::is_control), "{error:?}");
}

/// One argument on each line.
pub fn flags(input: &str) {
    let arguments: Vec<_> = input.lines().collect();
    if let Err(why) = fixtures::try_settings(&arguments, &[("CONSUL_ADDRESSES", "127.0.0.1")]) {
        assert_is_one_line(&why);
    }
}

/// Hosts, `exec=` commands and `provider=k8s` queries.
pub fn addresses(input: &str) {
    assert_eq!(parse_sources(input), parse_sources(&format!("\u{feff} {input} \r\n")));
}

pub fn pod_query(input: &str) {
    let native = parse_sources(&format!("provider=k8s {input}"));
    if native.is_ok() {
        assert_eq!(native, parse_sources(&format!("exec=discover -q addrs provider=k8s {input}")));
    }
}

pub fn exec_output(input: &[u8]) {
    if let Ok(found) = parse_output(input) {
        let line = |(ip, port): &(IpAddr, Option<u16>)| match port {
            Some(port) => format!("{}\r\n", SocketAddr::new(*ip, *port)),
            None => format!("{ip}\r\n"),
        };
        assert_eq!(parse_output(found.iter().map(line).collect::<String>().as_bytes()), Ok(found));
    }
}

pub fn selector(input: &str) {
    if let Ok(selector) = parse_selector(input) {
        assert_eq!(parse_selector(&selector.to_string()), Ok(selector));
    }
}

/// One value on each line, for each annotation in turn, and then meta pairs. Consul must accept whatever results.
pub fn annotation_values(input: &str) {
    use crate::kubernetes::annotation_keys::{
        ADDRESS, DRAIN, GIVE_WAY, META_PREFIX, NAME, POD_TAGS, PODS_NAME, PORT, PORT_NAMES, SHARE_WITH, SYNC, TAGS,
        WEIGHT,
    };
    thread_local!(static CONFIG: crate::to_consul::Config = fixtures::settings(&[]).exports.unwrap());
    let mut lines = input.lines();
    let mut pairs: Vec<_> =
        [PORT_NAMES, PORT, TAGS, WEIGHT, NAME, PODS_NAME, ADDRESS, SYNC, POD_TAGS, SHARE_WITH, DRAIN, GIVE_WAY]
            .map(String::from)
            .into_iter()
            .zip(lines.by_ref())
            .collect();
    pairs.retain(|(_, value)| *value != "-");
    pairs.extend(lines.map(|line| (format!("{META_PREFIX}{line}"), line)));
    let pairs: Vec<_> = pairs.iter().map(|(key, value)| (key.as_str(), *value)).collect();

    let (rules, mut index) = (CONFIG.with(|config| config.rules.clone()), NameIndex::default());
    let cluster = fixtures::cluster_with(
        fixtures::service("shop/web", &pairs, json!({})),
        fixtures::slice("shop/web.a", &["10.0.0.1"]),
    );
    index.update(&ObjectKey::new("shop", "web"), Witness::Watch, &cluster, &rules);
    let inputs = to_consul::Inputs { cluster: &cluster, index: &index, nodes: &NodeStore::default(), rules: &rules };
    for wanted in index.names().flat_map(|name| plan(name, inputs, Circumstances::default()).wanted) {
        let (instance, meta) = (&wanted.instance, wanted.instance.meta.pairs());
        assert!((1..=255).contains(&instance.name.len()));
        assert!((1..=65535).contains(&instance.port));
        assert!((1..=65535).contains(&instance.weights.passing));
        assert_eq!(instance.tags[0], "k8s");
        assert!(instance.tags.iter().all(|tag| !tag.trim().is_empty()));
        assert!(meta.len() <= 64);
        assert!(meta.iter().all(|(key, value)| key.len() <= 128 && key.is_ascii() && value.len() <= 512));
    }
}

pub fn removal_limit(input: &str) {
    if let Ok(limit) = input.parse::<RemovalLimit>() {
        assert_eq!(limit.to_string().parse(), Ok(limit));
        assert!(!limit.is_exceeded(2, 2));
        assert!((!limit.is_exceeded(99, 1000) || limit.is_exceeded(100, 1000)));
    }
}

/// A pattern allows or denies the very name that it spells out.
pub fn name_pattern(input: &str) {
    let Ok(pattern) = input.parse::<NamePattern>() else { return };
    let name = pattern.to_string().replace("{namespace}", "shop").replace('*', "any");
    assert_eq!(NameFilter { allow: vec![pattern.clone()], deny: Vec::new() }.refusal(&name, "shop"), None);
    assert!(NameFilter { allow: Vec::new(), deny: vec![pattern] }.refusal(&name, "shop").is_some());
}

/// The name, the tags, the sources, the meta, the least pods and the passing switch of a declared import, on a line each.
/// Space around them changes nothing, and what a slice records of them is read back the same.
pub fn declaration(input: &str) {
    let request = |around: &str| {
        let keys = [
            "catalog-sync/import",
            "catalog-sync/import-tag",
            "catalog-sync/import-datacenter",
            "catalog-sync/import-meta",
            "catalog-sync/import-below",
            "catalog-sync/import-passing",
        ];
        let values: Vec<_> = input.lines().map(|line| format!("{around}{line}{around}")).collect();
        let pairs: Vec<_> = keys.into_iter().zip(values.iter().map(String::as_str)).collect();
        let service: Service = serde_json::from_value(fixtures::service("shop/db", &pairs, json!({}))).unwrap();
        Some(Declaration::new(&service.metadata, Ok(service.spec.as_ref()?), None)?.request)
    };
    assert_eq!(request(""), request(" \r\n"));
    if let Some(Ok(request)) = request("") {
        assert!(!request.name.is_empty());
        assert!(!request.name.contains(char::is_control));
        assert!(request.sites.len() <= 8);
        let filter = &request.filter;
        assert_eq!(filter.tag_list().and_then(|list| parse_tags(&list)).unwrap_or_default(), filter.tags);
        assert_eq!(filter.meta_list().and_then(|list| parse_meta(&list)).unwrap_or_default(), filter.meta);
        for site in request.sites {
            let name = site.datacenter().or(site.peer()).unwrap();
            assert!(name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c)));
            assert_eq!(Site::parse(&site.entry().unwrap()), Some(site));
        }
    }
}

/// A key under our prefix is never passed over, and none is both unknown and a near miss.
pub fn annotation_key(input: &str) {
    assert!(matches!(Key::of(&format!("Catalog-Sync/{input}")), Key::Known | Key::Unknown { .. }));
    assert!(unknown_key(input).is_none() || near_miss(input).is_none());
}

/// Blanks around it play no part, and a site is only ever a plain word.
pub fn name_to_explain(input: &str) {
    let query = Query::parse(input, "consul");
    if input.len() < 1000 {
        assert_eq!(query, Query::parse(&format!(" {input}\r\n"), "consul"));
    }
    if let Ok(Query::InConsul(query)) = query {
        assert!(!query.service.name.is_empty());
        let site = query.service.site;
        assert!(site.entry().is_none_or(|entry| Site::parse(&entry) == Some(site)));
    }
}

/// Kubernetes must accept whatever results, and no spelling may get past a range.
pub fn instance_address(input: &str) {
    let ranges =
        |deny: &[&str]| Ranges { allow: Vec::new(), deny: deny.iter().map(|net| net.parse().unwrap()).collect() };
    match classify(input) {
        Ok(Address::Ip(ip)) => {
            assert!(ranges(&[]).admit(ip).is_err() || !ip.is_loopback() && !ip.is_unspecified());
            assert!(ranges(&["0.0.0.0/0", "::/0"]).admit(ip).is_err());
            assert_eq!(ip, ip.to_canonical());
            assert!(matches!(classify(&ip.to_string()), Ok(Address::Ip(again)) if again == ip));
        }
        Ok(Address::Host(host)) => assert!(is_dns_name(&host.replace('_', "-")) && host.parse::<IpAddr>().is_err()),
        Err(_) => {}
    }
}

/// Whatever a key holds, it speaks only for the node that it is called after.
pub fn heartbeat(value: &[u8]) {
    let entry = json!({"Key": format!("{PREFIX}east/k8s"), "Value": BASE64_STANDARD.encode(value), "ModifyIndex": 1});
    if let Some(installation) = Installation::of(&serde_json::from_value(entry).unwrap()) {
        assert_eq!(installation.node.to_lowercase(), "east");
    }
}

/// The account goes into commands and a selector, so it has to be plain.
pub fn bearer_claims(claims: &[u8]) {
    let token = Token::new(&format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims)));
    if let Some(ServiceAccount { namespace, name }) = token.ok().as_ref().and_then(ServiceAccount::of) {
        assert!([namespace, name].iter().all(|part| shell_words::quote(part) == **part && !part.contains(['"', '\\'])));
    }
}

/// A node's reply means the same, in whichever pieces it arrives.
pub fn node_reply(body: &[u8]) {
    let decode = |size| {
        let (services, checks) = decode_in_pieces(body, size);
        (services.ok().map(|services| (services.node, services.instances)), checks.ok())
    };
    for size in [1, 50] {
        assert_eq!(decode(size), decode(usize::MAX));
    }
}

#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    /// Mostly pieces that the parser knows, with some noise between them.
    fn text(pieces: &str) -> impl Strategy<Value = String> + use<> {
        let pieces: Vec<_> = pieces.split('|').map(str::to_owned).collect();
        vec(prop_oneof![8 => select(pieces), 1 => ".{0,3}"], 0..12).prop_map(|parts| parts.concat())
    }

    proptest! {
        #![proptest_config(super::seeded())]

        #[test]
        fn flags(input in text("-|--|\n-|=|\n| |to-k8s|api-timeout|listen|token|http-port|addresses|false|9|1m|:|h")) {
            super::flags(&input);
        }

        #[test]
        fn addresses(input in text("https://|host|10.0.0.1|::1|[|]|:|8501|/|,| |exec=|'|\"|\\|provider=k8s")) {
            super::addresses(&input);
        }

        #[test]
        fn pod_query(input in text(" namespace=| label_selector=| host_network=|true|a|\"|'| |=|,")) {
            super::pod_query(&input);
        }

        #[test]
        fn exec_output(input in text("10.0.0.1|::1|[::2]:80|:8501|%eth0| |\r\n|\"|,")) {
            super::exec_output(input.as_bytes());
        }

        #[test]
        fn selector(input in text("app|a/b|=|!=|!| in | notin |(|)|,| ")) {
            super::selector(&input);
        }

        #[test]
        fn removal_limit(input in text("0|3|30|100|101|%| |-|+|18446744073709551615")) {
            super::removal_limit(&input);
        }

        #[test]
        fn name_pattern(input in text("*|?|{namespace}|{NameSpace}|{|}|-|Web|İ|,")) {
            super::name_pattern(&input);
        }

        #[test]
        fn declaration(input in text("\n|\n|DB|dc_2|peer:|,|\\|a=|1|/|&| |\u{feff}|\t")) {
            super::declaration(&input);
        }

        #[test]
        fn annotation_key(input in text("catalog-sync|consul.hashicorp.com|/|service-|meta-|import|-tag|s|İ")) {
            super::annotation_key(&input);
        }

        #[test]
        fn name_to_explain(input in text("db|.|.|.service.|.svc|consul|_|peer|dc|ns|port|://|/|@|:|80|İ")) {
            super::name_to_explain(&input);
        }

        #[test]
        fn instance_address(input in text("10.0.0.1|127.0.0.1|::|::ffff:|fe80|1|0|[|]|.|db| |%eth0")) {
            super::instance_address(&input);
        }

        #[test]
        fn heartbeat(node in text("east|East|/|k8s"), tag in text("k8s|/")) {
            super::heartbeat(serde_json::json!({"node": node, "tag": tag, "seconds": 20}).to_string().as_bytes());
        }

        #[test]
        fn bearer_claims(account in text("shop|:|:|sync|.|-|\"|'|$| ")) {
            super::bearer_claims(serde_json::json!({"sub": format!("system:serviceaccount:{account}")}).to_string().as_bytes());
        }

        #[test]
        fn node_reply(node in text("[|n|]"), entries in vec((text("a|A|b|,|]"), select(&[",", ",", ",\n ", " ,", ""][..])), 0..5)) {
            let entry = |(id, comma): &(String, &str)| {
                let entry = serde_json::json!({"ID": id, "Service": "s", "CheckID": id, "Tags": [id], "ModifyIndex": 1});
                format!("{entry}{comma}")
            };
            let list = format!("[{}]", entries.iter().map(entry).collect::<String>().trim_end_matches([',', ' ', '\n']));
            super::node_reply(list.as_bytes());
            super::node_reply(format!(r#"{{"Node":{},"Services":{list}}}"#, serde_json::json!({"Node": node})).as_bytes());
        }

        #[test]
        fn annotation_values(input in text("\n|-\n|-\n|rpc|rpc=|*|0|65536|7|,|\\,| |pods|cluster-ip|true|consul-")) {
            super::annotation_values(&input);
        }
    }
}
