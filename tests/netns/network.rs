//! One node's network: addresses on `lo`, servers that say who they are, and kube-proxy.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use lab::{Kubernetes, Launch, Process, free_port, items, program};

pub const NODE_ADDRESS: &str = "198.18.1.1";
/// The API server's.
const SERVICE_RANGE: &str = "198.19.0.0/16";
const APP_RANGE: &str = "198.18.128.0/17";
const PATIENCE: Duration = Duration::from_millis(200);

fn ip(arguments: &str) -> lab::Output {
    Launch::new("ip").args(arguments.split(' ')).run().success()
}

/// Gives the network to one test at a time, since they use fixed ports.
pub fn take_network() -> MutexGuard<'static, ()> {
    static NETWORK: LazyLock<Mutex<()>> = LazyLock::new(|| {
        // In a namespace that is in use, kube-proxy would rewrite somebody's firewall, and pods would listen in public.
        let is_new = items(&ip("-json link").json()).iter().all(|link| link["operstate"] == "DOWN");
        assert!(is_new, "this needs a network namespace of its own; run scripts/test-netns");
        ip("link set lo up");
        Mutex::default()
    });
    NETWORK.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn add_addresses(addresses: &[&str]) {
    for address in addresses.iter().chain(&[NODE_ADDRESS]) {
        ip(&format!("address replace {address}/32 dev lo"));
    }
    ip(&format!("route replace {SERVICE_RANGE} dev lo src {NODE_ADDRESS}"));
}

/// Makes every address of `APP_RANGE` local.
pub fn add_app_range() {
    add_addresses(&[]);
    ip(&format!("route replace local {APP_RANGE} dev lo"));
}

pub fn start_kube_proxy(kubernetes: &Kubernetes, node: &str) -> Process {
    Launch::new(program("kube-proxy"))
        .args([format!("--kubeconfig={}", kubernetes.kubeconfig()), format!("--hostname-override={node}")])
        .args(["healthz", "metrics"].map(|server| format!("--{server}-bind-address=127.0.0.1:{}", free_port())))
        .arg("--proxy-mode=nftables")
        // These settings are the whole machine's, and stay as they are.
        .args(["--conntrack-max-per-core=0", "--oom-score-adj=0"])
        .args(["--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0"])
        .spawn()
}

/// Says `name` to every caller, for as long as the test runs.
pub fn answer_with(address: &str, port: u16, name: String) {
    let listener = TcpListener::bind((address, port)).expect("an address on lo");
    thread::spawn(move || {
        for mut caller in listener.incoming().flatten() {
            caller.write_all(name.as_bytes()).ok();
        }
    });
}

pub fn call(address: &str, port: u16) -> String {
    try_call(address, port, PATIENCE).unwrap_or("no answer".into())
}

pub fn try_call(address: &str, port: u16, patience: Duration) -> io::Result<String> {
    let (address, mut answer) = (SocketAddr::new(address.parse().expect("a cluster IP"), port), String::new());
    TcpStream::connect_timeout(&address, patience)?.read_to_string(&mut answer)?;
    Ok(answer)
}
