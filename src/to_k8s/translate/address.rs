//! What Kubernetes, and our own flags, make of an instance's address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use compact_str::CompactString;
use ipnet::IpNet;

use crate::{consul::parse_ip, dns::host_name};

/// Where clouds hand out a machine's credentials, apart from the link-local addresses that Kubernetes refuses itself.
const METADATA_ADDRESSES: [IpAddr; 9] = [
    // AWS, and its EKS Pod Identity.
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23)),
    // Alibaba.
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    // Azure's WireServer.
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    // Google.
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
    // Oracle.
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe)),
    // Scaleway.
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42)),
    // Linode.
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1)),
];
const METADATA_HOSTS: [&str; 3] = ["metadata.google.internal", "metadata.goog", "metadata.tencentyun.com"];

/// `-import-allow-cidr` and `-import-deny-cidr`.
#[derive(Clone, Debug)]
pub struct Ranges {
    pub allow: Vec<IpNet>,
    pub deny: Vec<IpNet>,
}

#[derive(Debug, PartialEq)]
pub enum Address {
    Ip(IpAddr),
    Host(CompactString),
}

/// Why an instance is no endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unusable {
    /// One such address would make Kubernetes refuse the whole slice.
    Address,
    Metadata,
    Port,
    Denied,
    NotAllowed,
    /// It has `Ports`, and none that the Service asks for.
    PortName,
    /// It stands for a Kubernetes Service, and no check shows whether that has a ready pod.
    UncheckedFront,
}

impl Unusable {
    pub fn cause_and_fix(self) -> (&'static str, &'static str) {
        match self {
            Self::Address => (
                "Kubernetes refuses the address",
                "register an IP address that is not loopback, link-local or multicast",
            ),
            Self::Metadata => ("the address is a cloud's metadata service", "register another"),
            Self::Port => ("the port is not from 1 to 65535", "register another"),
            Self::Denied => ("the address is in a range of -import-deny-cidr", "register another, or narrow that"),
            Self::NotAllowed => ("the address is in no range of -import-allow-cidr", "register another, or add one"),
            Self::PortName => ("the instance has none of the Service's ports", "give both the same names"),
            Self::UncheckedFront => (
                "it is a cluster's balancer without a readiness check, which could send calls back here",
                "export it with catalog-sync and -balancer-health",
            ),
        }
    }
}

impl Ranges {
    pub fn are_set(&self) -> bool {
        !self.allow.is_empty() || !self.deny.is_empty()
    }

    pub fn check(&self, ip: IpAddr) -> Result<(), Unusable> {
        let covers = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&ip));
        if covers(&self.deny) {
            return Err(Unusable::Denied);
        }
        if self.allow.is_empty() || covers(&self.allow) { Ok(()) } else { Err(Unusable::NotAllowed) }
    }

    /// Every rule for an address, whether it was registered or resolved.
    pub fn admit(&self, ip: IpAddr) -> Result<(), Unusable> {
        let is_link_local = match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        if ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || is_link_local {
            return Err(Unusable::Address);
        }
        // Some networks use such an address for a machine, so a range of just that address admits it.
        if METADATA_ADDRESSES.contains(&ip) && !self.allow.contains(&ip.into()) {
            return Err(Unusable::Metadata);
        }
        self.check(ip)
    }
}

pub fn classify(text: &str) -> Result<Address, Unusable> {
    if let Some(ip) = parse_ip(text) {
        return Ok(Address::Ip(ip));
    }
    match host_name(text) {
        Some(host) if METADATA_HOSTS.contains(&host.as_str()) => Err(Unusable::Metadata),
        Some(host) => Ok(Address::Host(host)),
        None => Err(Unusable::Address),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(text: &str, allow: &[&str], deny: &[&str]) -> String {
        let [allow, deny] = [allow, deny].map(|ranges| ranges.iter().map(|range| range.parse().unwrap()).collect());
        match classify(text) {
            Ok(Address::Ip(ip)) => {
                Ranges { allow, deny }.admit(ip).map_or_else(|why| format!("{why:?}"), |()| ip.to_string())
            }
            Ok(Address::Host(host)) => format!("host {host}"),
            Err(why) => format!("{why:?}"),
        }
    }

    #[test]
    fn an_address_takes_the_form_that_kubernetes_wants_or_is_left_out() {
        let usable = [
            (" 10.0.0.1\n", "10.0.0.1"),
            ("::ffff:10.0.0.1", "10.0.0.1"),
            ("[2001:DB8:0:0::1]", "2001:db8::1"),
            ("DB.Example.com.", "host db.example.com"),
            ("APP_01", "host app_01"),
        ];
        for (text, expected) in usable {
            assert_eq!(outcome(text, &[], &[]), expected);
        }
        let refused = "|0.0.0.0|::|127.0.0.2|::1|::ffff:127.0.0.1|169.254.0.7|fe80::1|fe80::1%eth0|224.0.0.1|ff02::1|\
                       010.0.0.1|10.0.0|10.0.0.1:80|a b.example|http://db|localhost";
        for text in refused.split('|') {
            assert_eq!(outcome(text, &[], &[]), "Address", "{text}");
        }
    }

    #[test]
    fn a_metadata_service_is_left_out_unless_a_range_is_just_its_address() {
        for text in ["fd00:ec2::254", "[FD00:EC2:0::254]", "100.100.100.200", "::ffff:100.100.100.200"] {
            assert_eq!(outcome(text, &[], &[]), "Metadata", "{text}");
            assert_eq!(outcome(text, &["100.64.0.0/10", "fd00::/8"], &[]), "Metadata", "{text}");
        }
        assert_eq!(outcome("Metadata.Google.Internal.", &[], &[]), "Metadata");
        assert_eq!(outcome("100.100.100.200", &["100.100.100.200/32"], &[]), "100.100.100.200");
    }

    #[test]
    fn deny_beats_allow_and_no_spelling_gets_around_either() {
        let table = [
            ("10.1.0.1", "10.1.0.1"),
            ("10.9.0.1", "Denied"),
            ("::ffff:a09:1", "Denied"),
            ("192.0.2.1", "NotAllowed"),
            ("2001:db8::1", "NotAllowed"),
        ];
        for (text, expected) in table {
            assert_eq!(outcome(text, &["10.0.0.0/8"], &["10.9.0.0/16"]), expected, "{text}");
        }
    }
}
