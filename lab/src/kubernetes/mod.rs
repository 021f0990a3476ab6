//! etcd and kube-apiserver. There is no kubelet, and no controller unless one is asked for, so
//! callers write `EndpointSlice`s and statuses themselves.

mod access;
mod definitions;
mod objects;

use serde_json::json;

pub use access::Rule;

use crate::pki::{new_key, new_secret};
use crate::{Authority, Folder, Http, Launch, Process, free_port, program};

pub struct Kubernetes {
    pub apiserver: Process,
    pub etcd: Process,
    /// A client with every right.
    pub api: Http,
    pub port: u16,
    pub authority: Authority,
    pub admin_token: String,
    folder: Folder,
}

impl Kubernetes {
    pub fn start() -> Self {
        let folder = Folder::new("kubernetes");
        let (etcd, etcd_url) = start_etcd(&folder);
        let authority = Authority::new("kubernetes");
        let serving = authority.issue(&["127.0.0.1", "localhost"]);
        let (port, admin_token, account_key) = (free_port(), new_secret(), new_key());
        let tokens = folder.write("tokens.csv", format!("{admin_token},admin,1,system:masters\n"));
        let public_key = folder.write("accounts.pub", account_key.public_key_pem());
        let private_key = folder.write("accounts.key", account_key.serialize_pem());
        let apiserver = Launch::new(program("kube-apiserver"))
            .args([
                format!("--etcd-servers={etcd_url}"),
                format!("--secure-port={port}"),
                format!("--tls-cert-file={}", serving.cert_file),
                format!("--tls-private-key-file={}", serving.key_file),
                format!("--token-auth-file={tokens}"),
                format!("--service-account-key-file={public_key}"),
                format!("--service-account-signing-key-file={private_key}"),
            ])
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=198.19.0.0/16",
                "--service-account-issuer=https://127.0.0.1",
                "--authorization-mode=RBAC",
                // No controller makes the default ServiceAccount that this plugin wants for a pod.
                "--disable-admission-plugins=ServiceAccount",
            ])
            .spawn();
        let api = Http::trusting(format!("https://127.0.0.1:{port}"), &authority.pem())
            .with_header("Authorization", &format!("Bearer {admin_token}"));
        let mut cluster = Self { apiserver, etcd, api, port, authority, admin_token, folder };
        cluster.wait_ready();
        cluster
    }

    pub fn wait_ready(&mut self) {
        let paths = ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"];
        self.apiserver
            .wait_until("kube-apiserver is ready", || paths.iter().all(|path| self.api.status(path) == Some(200)));
    }

    /// Copies etcd's files as a crash would leave them.
    pub fn back_up(&mut self) {
        self.etcd.freeze();
        self.copy_folder("etcd", "etcd-backup");
        self.etcd.thaw();
    }

    /// Kills both servers, and starts them on the backup.
    pub fn restore(&mut self) {
        self.apiserver.kill();
        self.etcd.kill();
        self.copy_folder("etcd-backup", "etcd");
        self.etcd.restart();
        self.apiserver.restart();
    }

    fn copy_folder(&self, from: &str, to: &str) {
        let [from, to] = [from, to].map(|name| self.folder.file(name));
        std::fs::remove_dir_all(&to).ok();
        Launch::new("cp").args(["--archive", "--sparse=always", &from, &to]).run().success();
    }

    /// Runs the real kube-controller-manager with these controllers, such as `endpointslice`.
    pub fn start_controllers(&self, controllers: &[&str]) -> Process {
        Launch::new(program("kube-controller-manager"))
            .arg(format!("--kubeconfig={}", self.kubeconfig()))
            .arg(format!("--controllers={}", controllers.join(",")))
            .arg(format!("--service-account-private-key-file={}", self.folder.file("accounts.key")))
            .arg(format!("--root-ca-file={}", self.authority.file()))
            .args(["--leader-elect=false", "--bind-address=127.0.0.1", "--secure-port=0"])
            .spawn()
    }

    /// The path of a kubeconfig with every right.
    pub fn kubeconfig(&self) -> String {
        self.kubeconfig_for(&self.admin_token)
    }

    pub fn kubeconfig_for(&self, token: &str) -> String {
        self.kubeconfig_through(self.port, token)
    }

    /// A kubeconfig that reaches the API server through a proxy on this loopback port.
    pub fn kubeconfig_through(&self, port: u16, token: &str) -> String {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {
                "server": format!("https://127.0.0.1:{port}"),
                "certificate-authority": self.authority.file(),
            }}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        });
        self.folder.write(&format!("kubeconfig-{:08x}", fastrand::u32(..)), config.to_string())
    }
}

fn start_etcd(folder: &Folder) -> (Process, String) {
    let [client, peer] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
    let mut etcd = Launch::new(program("etcd"))
        .args([
            "--logger=zap".to_owned(),
            format!("--data-dir={}", folder.file("etcd")),
            format!("--listen-client-urls={client}"),
            format!("--advertise-client-urls={client}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
        ])
        .spawn();
    let health = Http::new(&client);
    etcd.wait_until("etcd is healthy", || health.status("/health") == Some(200));
    (etcd, client)
}
