//! What kubectl accepts in a kubeconfig, and in the variables for a proxy.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread::spawn;

use lab::manifest::Manifest;
use lab::{Folder, Product, eventually, free_port, loopback};
use serde_json::{Value, json};

use crate::rbac::{READ_SERVICES, READ_SLICES, WRITE_SERVICES};
use crate::scene::{Scene, assert_mentions};

fn write_kubeconfig(scene: &Scene, folder: &Folder, cluster: &Value, user: &Value) -> Product {
    let mut config: Value = serde_json::from_slice(&std::fs::read(scene.kubernetes.kubeconfig()).unwrap()).unwrap();
    config["clusters"][0]["cluster"] = config["clusters"][0]["cluster"].take().with(cluster);
    config["users"][0]["user"] = user.clone();
    scene.product().kubeconfig(&folder.write("config", config.to_string()))
}

/// Makes the account anew, so that its earlier tokens are worthless.
fn new_token(scene: &Scene, account: &str) -> String {
    let token = scene.kubernetes.create_account(&scene.namespace, account);
    scene.kubernetes.grant(&scene.namespace, account, None, &[READ_SERVICES, READ_SLICES, WRITE_SERVICES]);
    token
}

fn plugin(script: &str) -> Value {
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": ["-c", script]}})
}

fn credential(status: &Value) -> String {
    json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}).to_string()
}

/// An HTTP proxy that tunnels to the API server. Returns its port, and the head of each CONNECT.
fn tunnel(scene: &Scene) -> (u16, mpsc::Receiver<String>) {
    let (port, upstream, (heads, received)) = (free_port(), loopback(scene.kubernetes.port), mpsc::channel());
    let listener = TcpListener::bind(loopback(port)).unwrap();
    spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            heads.send(lines.collect::<Vec<_>>().join("\n")).ok();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok();
            let server = TcpStream::connect(upstream).unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                spawn(move || copy(&mut from, &mut to));
            }
        }
    });
    (port, received)
}

#[test]
fn a_kubeconfig_is_read_however_it_was_saved_and_its_errors_quote_nothing() {
    let (scene, folder) = (Scene::new(), Folder::new("kubeconfig"));
    let ca = scene.kubernetes.authority.file();
    folder.write("ca.pem", std::fs::read(&ca).unwrap());
    let absolute = format!("# café\r\n{}\r\n", std::fs::read_to_string(scene.kubernetes.kubeconfig()).unwrap());
    let relative = format!("\u{feff}{}", absolute.replace(&ca, "ca.pem"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| relative.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    let latin1 = absolute.chars().map(|c| u8::try_from(c).unwrap()).collect();
    let plan = |saved: Vec<u8>| scene.product().kubeconfig(&folder.write("config", saved)).run(&["plan"]);
    for saved in [relative.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), latin1] {
        plan(saved).success();
    }
    for broken in [b"\xff\xfeu\0s\0e".to_vec(), b"users: [token: hunter2".to_vec()] {
        let output = plan(broken);
        assert_eq!(output.code, Some(2), "{output:?}");
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
    }
}

#[test]
fn a_proxy_is_used_unless_the_cluster_is_exempt_and_its_password_is_never_shown() {
    let (scene, folder) = (Scene::new(), Folder::new("kubeconfig"));
    let (port, heads) = tunnel(&scene);
    let proxy = format!("ann:hunter2@127.0.0.1:{port}");
    let admin = json!({"token": scene.kubernetes.admin_token});
    let in_kubeconfig = write_kubeconfig(&scene, &folder, &json!({"proxy-url": format!("http://{proxy}")}), &admin);
    for product in [in_kubeconfig, scene.product().env("HTTPS_PROXY", &proxy)] {
        product.run(&["plan"]).success();
        assert_mentions(&heads.try_iter().last().unwrap(), &["CONNECT", "Basic YW5uOmh1bnRlcjI="]);
    }
    scene.product().env("HTTPS_PROXY", &proxy).env("NO_PROXY", "127.0.0.1").run(&["plan"]).success();
    assert!(heads.try_recv().is_err());

    let output = scene.product().env("HTTPS_PROXY", format!("ftp://{proxy}")).run(&["plan"]);
    assert!(output.stderr.contains("socks5://"), "{output:?}");
    assert!(!output.stderr.contains("hunter2"), "{output:?}");
}

#[test]
fn credentials_that_are_replaced_are_read_again_from_wherever_they_came() {
    let (scene, folder) = (Scene::new(), Folder::new("kubeconfig"));
    let in_file = |token: &str| json!({"tokenFile": folder.write("token", format!("{token}\r\n"))});
    let issued = |token: &str| plugin(&format!("cat {}", folder.write("issued", credential(&json!({"token": token})))));
    let ways: [&dyn Fn(&str) -> Value; 3] = [&|token| json!({"token": token}), &in_file, &issued];
    for (number, user) in ways.into_iter().enumerate() {
        let [first, second] = ["first", "second"].map(|account| format!("{account}-{number}"));
        let mut daemon = write_kubeconfig(&scene, &folder, &json!({}), &user(&new_token(&scene, &first))).start_ready();
        write_kubeconfig(&scene, &folder, &json!({}), &user(&new_token(&scene, &second)));
        let old = lab::Http::trusting(scene.kubernetes.api.base(), &scene.kubernetes.authority.pem()).with_header(
            "Authorization",
            &format!("Bearer {}", scene.kubernetes.account_token(&scene.namespace, &first)),
        );
        eventually("a token of the first account works", || old.status("/version") == Some(200));
        scene.delete("ServiceAccount", &first);
        eventually("its tokens are refused", || old.status("/version") == Some(401));
        scene.sync_both_ways();
        assert_eq!(daemon.stop().code(), Some(0));
    }
}

#[test]
fn a_plugin_runs_again_ahead_of_the_expiry_and_holds_up_nothing_meanwhile() {
    let (scene, folder) = (Scene::new(), Folder::new("kubeconfig"));
    let issued =
        credential(&json!({"token": scene.kubernetes.admin_token, "expirationTimestamp": "2000-01-01T00:00:00Z"}));
    let script =
        format!("[ -e {0} ] && exec sleep 600; : >{0}; cat {1}", folder.file("ran"), folder.write("issued", issued));
    let product = write_kubeconfig(&scene, &folder, &json!({}), &plugin(&script)).env("PATH", "/usr/bin:/bin");
    let mut daemon = product.clone().flag("-leader-elect").start_ready();
    eventually("the plugin hangs", || !daemon.children().is_empty());
    scene.sync_both_ways();
    assert_eq!(daemon.stop().code(), Some(0));

    let mut starting = product.start();
    eventually("the plugin hangs at the start", || !starting.children().is_empty());
    assert_eq!(starting.stop().code(), Some(0));
}

#[test]
fn a_plugin_that_fails_is_named_with_its_complaint_but_not_its_output() {
    let (scene, folder) = (Scene::new(), Folder::new("kubeconfig"));
    for (script, cause) in
        [("echo hunter2; echo log in first >&2; exit 1", "log in first"), ("echo hunter2", "no ExecCredential")]
    {
        let output = write_kubeconfig(&scene, &folder, &json!({}), &plugin(script)).run(&["plan"]);
        assert_mentions(&output.stderr, &["/bin/sh", cause]);
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
    }
}
