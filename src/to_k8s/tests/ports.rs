//! Where the ports of an import lead, for instances with `Ports`.

use serde_json::{Value, json};

use super::{
    endpoints::with_instances,
    instances::{BOTH, declaration},
};
use crate::{
    fakes::{Harness, settle},
    fixtures::text,
    status::Reason,
};

/// At 10.0.0.`number`. `ports` is a plain number, or pairs such as `http=80` of which the first is the default.
fn register(sync: &Harness, number: usize, ports: &str) {
    let named = ports.split(' ').filter_map(|pair| pair.split_once('=')).enumerate();
    let named = named.map(
        |(place, (name, port))| json!({"Name": name, "Port": port.parse::<u32>().unwrap(), "Default": place == 0}),
    );
    let fields = json!({"Address": format!("10.0.0.{number}"), "Port": ports.parse().unwrap_or(0), "Ports": named.collect::<Value>()});
    sync.consul.register(&format!("vm-{number}"), "db", fields);
}

/// Each is `NAME:PORT`, then `>TARGET` or `/UDP`.
fn declare(ports: &str) -> Value {
    let port = |port: &str| {
        let (port, protocol) = port.split_once('/').unwrap_or((port, "TCP"));
        let (name, number) = port.split_once(':').unwrap();
        let (number, target) = number.split_once('>').unwrap_or((number, number));
        let target = target.parse::<u16>().map_or(json!(target), |number| json!(number));
        json!({"name": name, "port": number.parse::<u16>().unwrap(), "targetPort": target, "protocol": protocol})
    };
    declaration(&[], json!({"spec": {"ports": ports.split(' ').map(port).collect::<Value>()}}))
}

fn pairs(ports: &Value) -> String {
    let pairs = ports.as_array().unwrap().iter().map(|port| format!("{}={}", text(&port["name"]), port["port"]));
    pairs.collect::<Vec<_>>().join(" ")
}

/// The ports of each endpoint, by address.
fn ports(sync: &Harness, service: &str) -> String {
    let mut found = Vec::new();
    for slice in sync.kubernetes.list("endpointslices") {
        if slice["metadata"]["labels"]["kubernetes.io/service-name"] == service {
            let endpoints = slice["endpoints"].as_array().unwrap().iter();
            found.extend(endpoints.map(|one| (one["addresses"].to_string(), pairs(&slice["ports"]))));
        }
    }
    found.sort();
    found.into_iter().map(|(_, ports)| ports).collect::<Vec<_>>().join(", ")
}

#[tokio::test(start_paused = true)]
async fn a_declared_port_leads_to_its_name_and_never_to_another() {
    const TWO: &str = "http=81 Admin_UI=82";
    let table = [
        (&[TWO][..], "admin-ui:9", "admin-ui=82", ""),
        (&[TWO], "http:9>admin-ui web:10>http", "http=82 web=81", ""),
        (&[TWO], ":9", "=81", ""),
        (&[TWO], "web:9>82", "web=82", ""),
        (
            &[TWO],
            "web:9",
            "",
            "the port web leads nowhere, since no instance has a port named web; set its targetPort to one of admin-ui, http",
        ),
        (&[TWO], "http:9 more:10>amdin", "http=81", "the port more leads nowhere"),
        (&[TWO], "http:9 more:10", "http=81 more=10", "leads to its targetPort 10"),
        (&[TWO, "http=91"], "http:9 admin-ui:10", "http=81 admin-ui=82, http=91", ""),
        (&[TWO, "90"], "http:9 admin-ui:10", "http=81 admin-ui=82, http=90 admin-ui=10", ""),
        (&[TWO, "90"], "admin-ui:9", "admin-ui=82", "none of the Service's ports"),
        (&["90"], "web:9>http", "web=90", ""),
        (&["90"], "tcp:53 udp:53/UDP", "tcp=90 udp=90", ""),
        (&["http=81 dns=82"], "http:9 tcp:53 dns:53/UDP", "http=81 tcp=82 dns=82", ""),
    ];
    for (instances, declared, expected, problem) in table {
        let mut sync = with_instances(&[]);
        instances.iter().enumerate().for_each(|(number, ports)| register(&sync, number, ports));
        sync.kubernetes.put(&declare(declared));
        sync.restart(BOTH).await;
        assert_eq!(ports(&sync, "use"), expected, "{declared}");
        let problems: Vec<_> = sync.problems().iter().map(ToString::to_string).collect();
        assert_eq!(problems.is_empty(), problem.is_empty(), "{declared}: {problems:?}");
        assert!(problems.concat().contains(problem), "{declared}: {problems:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_in_use_stays_when_its_instances_get_other_names() {
    let mut sync = with_instances(&[]);
    register(&sync, 1, "81");
    sync.kubernetes.put(&declare("sql:9"));
    sync.restart(BOTH).await;
    register(&sync, 1, "postgres=81 metrics=82");
    register(&sync, 2, "postgres=91 metrics=92");
    sync.restart(BOTH).await;
    assert_eq!(ports(&sync, "use"), "sql=81, sql=91");
    assert!(sync.reports(Reason::Degraded, "stays on each instance's default port"));
}

#[tokio::test(start_paused = true)]
async fn an_automatic_import_shows_every_named_port_and_a_new_one_moves_no_endpoint() {
    let mut sync = with_instances(&[]);
    register(&sync, 1, "http=81 rpc=82 huge=70000 a+b=83");
    register(&sync, 2, "http=81 rpc=82");
    sync.restart(BOTH).await;
    assert_eq!(ports(&sync, "db"), "default=81 http=81 rpc=82, default=81 http=81 rpc=82");
    assert_eq!(pairs(&sync.kubernetes.list("services")[0]["spec"]["ports"]), "default=81 rpc=82");

    for number in [1, 2] {
        register(&sync, number, "http=81 admin=83");
    }
    settle().await;
    assert_eq!(ports(&sync, "db"), "default=81 admin=83 http=81, default=81 admin=83 http=81");
    assert_eq!(pairs(&sync.kubernetes.list("services")[0]["spec"]["ports"]), "default=81 admin=83");
    assert_eq!(sync.kubernetes.requests("POST /apis/discovery"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_port_that_is_translated_for_the_wan_wins_over_the_default_in_ports() {
    let mut sync = with_instances(&[]);
    sync.consul.register("vm", "db", json!({"Port": 80, "Ports": [{"Name": "http", "Port": 8000, "Default": true}]}));
    sync.kubernetes.put(&declare("http:9"));
    sync.restart(BOTH).await;
    assert_eq!([ports(&sync, "use"), ports(&sync, "db")], ["http=80", "default=80 http=80"]);
}
