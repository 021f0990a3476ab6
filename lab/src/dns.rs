use std::net::UdpSocket;
use std::time::Duration;

use hickory_proto::op::{Edns, Message, Query};
use hickory_proto::rr::{Name, RData, RecordType};

use crate::{Folder, Kubernetes, Launch, Process, free_port, loopback, program};

/// The A records of `name` from the DNS server on this loopback port, sorted, or `None` if it
/// doesn't answer.
pub fn lookup(port: u16, name: &str) -> Option<Vec<String>> {
    ask(port, name, RecordType::A, |data| Some(data.ip_addr()?.to_string()))
}

/// The same for AAAA records.
pub fn lookup_v6(port: u16, name: &str) -> Option<Vec<String>> {
    ask(port, name, RecordType::AAAA, |data| Some(data.ip_addr()?.to_string()))
}

/// The same for SRV records, each as the first label of its target, and its port.
pub fn lookup_srv(port: u16, name: &str) -> Option<Vec<String>> {
    ask(port, name, RecordType::SRV, |data| {
        let RData::SRV(srv) = data else { return None };
        Some(format!("{}:{}", srv.target.to_ascii().split('.').next()?, srv.port))
    })
}

/// The same, each as its whole target, its port and its weight.
pub fn lookup_srv_records(port: u16, name: &str) -> Option<Vec<(String, u16, u16)>> {
    ask(port, name, RecordType::SRV, |data| {
        let RData::SRV(srv) = data else { return None };
        Some((srv.target.to_ascii(), srv.port, srv.weight))
    })
}

fn ask<T: Ord>(port: u16, name: &str, kind: RecordType, show: fn(&RData) -> Option<T>) -> Option<Vec<T>> {
    let (mut question, mut edns) = (Message::query(), Edns::new());
    edns.set_max_payload(4096);
    question.set_edns(edns);
    question.add_query(Query::query(Name::from_ascii(name).expect("a DNS name"), kind));
    let socket = UdpSocket::bind(loopback(0)).ok()?;
    socket.set_read_timeout(Some(Duration::from_secs(2))).ok()?;
    socket.connect(loopback(port)).ok()?;
    socket.send(&question.to_vec().ok()?).ok()?;
    let mut datagram = [0; 4096];
    let length = socket.recv(&mut datagram).ok()?;
    let answer = Message::from_vec(&datagram[..length]).ok()?;
    let mut records: Vec<_> = answer.answers.iter().filter_map(|record| show(&record.data)).collect();
    records.sort();
    Some(records)
}

/// A real `CoreDNS`, which asks no other server unless its configuration says so.
pub struct CoreDns {
    pub port: u16,
    pub process: Process,
    folder: Folder,
}

impl CoreDns {
    /// Serves the lines given to [`Self::set_hosts`], with a TTL of one second.
    pub fn serving_hosts() -> Self {
        Self::serving_hosts_on(free_port())
    }

    pub fn serving_hosts_on(port: u16) -> Self {
        let folder = Folder::new("coredns");
        let hosts = folder.write("hosts", "");
        // Without a zone behind it, a name that the hosts file lacks would be a server failure.
        let plugins = format!("hosts {hosts} {{\nttl 1\nreload 100ms\nfallthrough\n}}\n");
        let unknown = folder.write("root.zone", "@ 1 IN SOA lab. lab. 1 1 1 1 1\n");
        Self::launch(folder, port, ".", &format!("{plugins}file {unknown}"))
    }

    /// Serves `cluster.local` as in any cluster, without a cache, and forwards nothing.
    pub fn of_cluster(kubernetes: &Kubernetes) -> Self {
        Self::start(".", &format!("kubernetes cluster.local {{\nkubeconfig {}\n}}", kubernetes.kubeconfig()))
    }

    /// Serves `zone` with these plugins.
    pub fn start(zone: &str, plugins: &str) -> Self {
        Self::launch(Folder::new("coredns"), free_port(), zone, plugins)
    }

    fn launch(folder: Folder, port: u16, zone: &str, plugins: &str) -> Self {
        let corefile = folder.write("Corefile", format!("{zone}:{port} {{\nbind 127.0.0.1\n{plugins}\n}}\n"));
        let mut process = Launch::new(program("coredns")).args(["-conf", &corefile]).spawn();
        process.wait_until("CoreDNS answers", || lookup(port, "ready.test.").is_some());
        Self { port, process, folder }
    }

    /// `hosts` is in the format of `/etc/hosts`.
    pub fn set_hosts(&self, hosts: &str) {
        self.folder.write("hosts", hosts);
    }

    /// The path of a `resolv.conf` like a pod's, with this server and these search domains.
    pub fn resolv_conf(&self, search: &str) -> String {
        let server = loopback(self.port);
        self.folder.write("resolv.conf", format!("nameserver {server}\nsearch {search}\noptions ndots:5\n"))
    }
}
