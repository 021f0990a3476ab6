//! Resolves host names: those of the servers, and those that instances have as their address.

use std::{
    net::{IpAddr, SocketAddr},
    path::Path,
    time::{Duration, Instant},
};

use compact_str::CompactString;
use hickory_resolver::{
    Resolver, TokioResolver,
    config::{NameServerConfig, ResolverConfig, ResolverOpts},
    net::runtime::TokioRuntimeProvider,
    proto::rr::{Name, RecordType},
    system_conf::parse_resolv_conf,
};

use tokio::time::timeout;

use crate::{display, input, kubernetes::is_dns_name, status::Diagnosis};

const LOOKUP_LIMIT: Duration = Duration::from_secs(5);

/// What a name has of one type. It may have none.
#[derive(Default)]
pub struct Records {
    pub addresses: Vec<IpAddr>,
    pub ttl: Duration,
}

/// The A and the AAAA records. Each look-up can fail alone.
pub type HostRecords = [Result<Records, Diagnosis>; 2];

/// In lower case and without a final dot, if an instance's address is a host name.
pub fn host_name(address: &str) -> Option<CompactString> {
    let address = input::trim(address).trim_end_matches('.');
    // Such as 010.0.0.1, which some read as an address.
    if address.bytes().all(|c| c.is_ascii_digit() || c == b'.') {
        return None;
    }
    let host = CompactString::from(address).to_ascii_lowercase();
    (is_dns_name(&host.replace('_', "-")) && host != "localhost").then_some(host)
}

/// As an absolute name, since the search domains are those of our own namespace.
pub async fn look_up_host(host: &str, resolv_conf: Option<&Path>) -> HostRecords {
    let resolver = resolver(resolv_conf);
    let records = async |kind| {
        let name = Name::from_ascii(format!("{host}.")).map_err(|error| Diagnosis::new(error.to_string()))?;
        match timeout(LOOKUP_LIMIT, resolver.as_ref().map_err(Clone::clone)?.lookup(name, kind)).await {
            Ok(Ok(lookup)) => Ok(Records {
                addresses: lookup.answers().iter().filter_map(|record| record.data.ip_addr()).collect(),
                ttl: lookup.valid_until().saturating_duration_since(Instant::now()),
            }),
            Ok(Err(error)) if error.is_no_records_found() => Ok(Records::default()),
            Ok(Err(error)) => Err(Diagnosis::new(display::root_cause(&error))),
            Err(_) => Err(Diagnosis::new(format!("no answer within {LOOKUP_LIMIT:?}"))),
        }
    };
    tokio::join!(records(RecordType::A), records(RecordType::AAAA)).into()
}

/// The addresses of a server's name, and how long they hold.
pub async fn resolve(name: &str, resolv_conf: Option<&Path>) -> Result<(Vec<IpAddr>, Duration), Diagnosis> {
    // A new resolver each time sees edits to its files, and remembers no failure.
    let lookup = resolver(resolv_conf)?.lookup_ip(name).await.map_err(|error| {
        let why = if error.is_no_records_found() { "no such name".to_owned() } else { display::root_cause(&error) };
        Diagnosis::new(format!("{name} does not resolve ({why})"))
            .with_fix("name your Consul servers in -addresses (Helm: externalServers.hosts)")
    })?;
    Ok((lookup.iter().collect(), lookup.valid_until().saturating_duration_since(Instant::now())))
}

fn resolver(resolv_conf: Option<&Path>) -> Result<TokioResolver, Diagnosis> {
    let settings = match resolv_conf {
        Some(file) => input::read_file(file).map_err(|error| {
            Diagnosis::new(format!("{} can't be read ({error})", file.display())).with_fix("correct -resolv-conf")
        })?,
        // Without one, the hosts file still serves.
        None => input::read_file(Path::new("/etc/resolv.conf")).unwrap_or_default(),
    };
    let (config, options) = parse(&settings);
    Resolver::builder_with_config(config, TokioRuntimeProvider::default())
        .with_options(options)
        .build()
        .map_err(|error| Diagnosis::new(format!("no DNS resolver can be set up: {error}")))
}

/// The usual format, except that a `nameserver` may have a port.
fn parse(settings: &str) -> (ResolverConfig, ResolverOpts) {
    let lines: Vec<_> = settings.lines().map(input::trim).collect();
    let servers = lines.iter().filter_map(|line| {
        let address = line.strip_prefix("nameserver")?.split_whitespace().next()?;
        let address = address.parse().or_else(|_| address.parse().map(|ip| SocketAddr::new(ip, 53))).ok()?;
        let mut server = NameServerConfig::udp_and_tcp(SocketAddr::ip(&address));
        server.connections.iter_mut().for_each(|connection| connection.port = address.port());
        Some(server)
    });
    // The parser insists on a server of its own kind, which is then replaced.
    let (domain, search, options) = match parse_resolv_conf(lines.join("\n") + "\nnameserver 127.0.0.1\n") {
        Ok((config, options)) => {
            let (domain, search, _) = config.into_parts();
            (domain, search, options)
        }
        Err(_) => Default::default(),
    };
    (ResolverConfig::from_parts(domain, search, servers.collect()), options)
}
