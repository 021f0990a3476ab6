//! Names for ports, tags for pods, and who may use a name.

use serde_json::{Value, json};

use crate::{
    fakes::Harness,
    fixtures::{ingress, merged, service, slice, try_settings},
    status::Reason,
};

const PORT_NAMES: &str = "catalog-sync/port-names";
const POD_TAGS: &str = "catalog-sync/pod-tags";

fn web(annotations: &[(&str, &str)]) -> Value {
    service("shop/web", annotations, json!({}))
}

async fn synced(flags: &[&str], annotations: &[(&str, &str)]) -> Harness {
    Harness::with(&[&["-to-k8s=false"], flags].concat(), &[web(annotations), slice("shop/web.a", &["10.0.0.1"])]).await
}

/// "name:port" for each instance.
fn names(sync: &Harness) -> String {
    let brief = |line: &String| line.replace(" 10.0.0.1", "").replace(" passing", "");
    sync.exports().iter().map(brief).collect::<Vec<_>>().join(" ")
}

#[tokio::test(start_paused = true)]
async fn each_entry_is_one_more_name_on_its_port() {
    for (list, expected) in [
        ("rpc=calls", "calls:9090 web:8080"),
        ("\u{feff} RPC = calls ,\r\n80=pages,\r\n", "calls:9090 pages:8080 web:8080"),
        ("*", "web:8080 web-http:8080 web-rpc:9090"),
        ("*, rpc=calls", "calls:9090 web:8080 web-http:8080"),
    ] {
        assert_eq!(names(&synced(&[], &[(PORT_NAMES, list)]).await), expected, "{list}");
    }
    let renamed = synced(&[], &[(PORT_NAMES, "*"), ("name", "store"), ("port", "7")]).await;
    assert_eq!(names(&renamed), "store:7 store-http:8080 store-rpc:9090");
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_lacks_the_port_is_left_out_of_the_name_for_that_port() {
    let ports = json!([{"name": "http", "port": 80, "nodePort": 30080}, {"name": "rpc", "port": 90, "targetPort": "rpc", "nodePort": 30090}]);
    let older = merged(slice("shop/web.old", &["10.0.0.2"]), json!({"ports": [{"name": "http", "port": 8080}]}));
    let calls = (PORT_NAMES, "rpc=calls");
    for (flag, annotations, expected) in [
        ("", &[calls][..], "calls 10.0.0.1:9090 critical"),
        ("-consul-multiport", &[calls], "calls 10.0.0.1:9090 critical"),
        ("", &[("name", "calls"), ("port", "RPC")], "calls 10.0.0.1:9090 critical"),
        ("", &[calls, ("catalog-sync/address", "cluster-ip")], "calls 10.96.0.1:90 critical"),
    ] {
        let web = merged(web(annotations), json!({"spec": {"ports": ports}}));
        let sync = Harness::with(&[flag], &[web, older.clone(), slice("shop/web.new", &["!10.0.0.1"])]).await;
        let mut exports = sync.exports();
        exports.retain(|line| line.starts_with("calls"));
        assert_eq!(exports, [expected], "{flag} {annotations:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_entry_changes_nothing_even_across_a_restart() {
    let too_many = "rpc=calls,".repeat(65);
    for list in ["", "rpc", "rcp=calls", "rpc=", "=calls", "rpc=calls http=x", "rpc=WEB", "*, rcp=calls", &too_many] {
        let mut sync = synced(&[], &[(PORT_NAMES, "rpc=calls")]).await;
        assert!(sync.put(&web(&[(PORT_NAMES, list)])).await.is_empty(), "{list}");
        assert!(sync.restart(&["-to-k8s=false"]).await.is_empty(), "{list}");
        assert!(sync.reports(Reason::Unknown, PORT_NAMES), "{list}");
        sync.put(&web(&[])).await;
        assert_eq!(names(&sync), "web:8080", "{list}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flip_under_three_names_is_three_checks_in_one_transaction() {
    let sync = synced(&[], &[(PORT_NAMES, "*"), (POD_TAGS, "true")]).await;
    let ops = sync.put(&slice("shop/web.a", &["!10.0.0.1"])).await;
    assert_eq!(ops.len(), 3);
    assert!(ops.iter().all(|op| op["Check"].is_object()));
    assert_eq!(sync.history().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_ingress_stands_only_for_the_port_that_it_leads_to() {
    let sync = synced(&["-enable-ingress"], &[(PORT_NAMES, "*"), (POD_TAGS, "true")]).await;
    let mut manifest = ingress("shop/edge", "example.com", "web");
    manifest["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"] = json!({"number": 80});
    sync.put(&manifest).await;
    assert_eq!(names(&sync), "web example.com:80 web-http example.com:80 web-rpc:9090");
    let tags: Vec<_> = sync.instances().iter().map(|instance| instance["Tags"].as_array().unwrap().len()).collect();
    assert_eq!(tags.iter().sum::<usize>(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_pods_tag_is_its_host_name_or_else_its_name_and_changes_no_id() {
    let sync = synced(&[], &[("tags", "v1")]).await;
    let id = sync.only_instance()["ID"].clone();
    sync.put(&web(&[("tags", "v1"), (POD_TAGS, " True\n")])).await;
    assert_eq!(sync.only_instance()["Tags"], json!(["k8s", "v1", "pod-10.0.0.1"]));
    let mut pods = slice("shop/web.a", &["10.0.0.1"]);
    pods["endpoints"][0] = merged(pods["endpoints"][0].take(), json!({"hostname": "kafka-0"}));
    sync.put(&pods).await;
    assert_eq!((&sync.only_instance()["Tags"][2], &sync.only_instance()["ID"]), (&json!("kafka-0"), &id));
    sync.put(&web(&[(POD_TAGS, "No")])).await;
    assert_eq!(sync.only_instance()["Tags"], json!(["k8s"]));
}

#[tokio::test(start_paused = true)]
async fn the_filters_bind_every_name_that_a_service_asks_for() {
    let asks =
        [("name", "Postgres"), ("catalog-sync/pods-name", "pods-shop"), (PORT_NAMES, "rpc=rpc-shop, http=http-dev")];
    for (flags, expected) in [
        (&["-export-allow=*-{namespace}"][..], "pods-shop:8080 rpc-shop:9090"),
        (&["-export-allow=*-{NAMESPACE}", "-export-deny=RPC-*"], "pods-shop:8080"),
        (&["-export-deny=postgres", "-export-deny=*-{namespace}"], "http-dev:8080"),
    ] {
        let mut sync = synced(&[], &asks).await;
        // Not even a name that can't be told keeps an instance under one that is refused.
        sync.kubernetes.put(&web(&[asks[0], asks[1], (PORT_NAMES, &format!("{}, wrong", asks[2].1))]));
        sync.restart(&[&["-to-k8s=false", "-removal-limit=100%"], flags].concat()).await;
        assert_eq!(names(&sync), expected, "{flags:?}");
        assert!(sync.reports(Reason::Refused, "Service shop/web: it may not use the name `postgres`"));
    }
    assert!(try_settings(&["-addresses=a", "-export-deny=*-{ns}"], &[]).is_err_and(|why| why.contains("{namespace}")));
}
