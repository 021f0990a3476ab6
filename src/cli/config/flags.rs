//! The flags that every command shares, by subject. Their comments are the help text.

#![expect(
    clippy::doc_markdown,
    clippy::struct_excessive_bools,
    reason = "these are flags, and their help is plain text"
)]

use std::{path::PathBuf, time::Duration};

use clap::Args;
use http::HeaderValue;
use ipnet::IpNet;
use kube::core::Selector;
use rustls::pki_types::ServerName;
use tracing::Level;
use wildmatch::WildMatch;

use super::{
    values,
    values::{Listen, Pairs, Sources},
};
use crate::{
    failover::HeartbeatSetting,
    kubernetes::OwnerSetting,
    kubernetes::parse_selector,
    reconcile::RemovalLimit,
    servers::{Token, basic_auth},
    to_consul::{NamePattern, NodeAddressType},
};

/// The variables that stand in for a flag that is not given. The first that is set and not empty counts.
pub const VARIABLES: &[(&str, &[&str])] = &[
    ("addresses", &["CONSUL_ADDRESSES", "CONSUL_HTTP_ADDR"]),
    ("http-port", &["CONSUL_HTTP_PORT"]),
    ("grpc-port", &["CONSUL_GRPC_PORT"]),
    ("datacenter", &["CONSUL_DATACENTER"]),
    ("namespace", &["CONSUL_NAMESPACE"]),
    ("partition", &["CONSUL_PARTITION"]),
    ("api-timeout", &["CONSUL_API_TIMEOUT"]),
    ("skip-server-watch", &["CONSUL_SKIP_SERVER_WATCH"]),
    ("use-tls", &["CONSUL_USE_TLS", "CONSUL_HTTP_SSL"]),
    ("ca-cert-file", &["CONSUL_CACERT_FILE", "CONSUL_CACERT"]),
    ("ca-cert-pem", &["CONSUL_CACERT_PEM"]),
    ("tls-server-name", &["CONSUL_TLS_SERVER_NAME"]),
    ("client-cert-file", &["CONSUL_CLIENT_CERT"]),
    ("client-key-file", &["CONSUL_CLIENT_KEY"]),
    ("http-auth", &["CONSUL_HTTP_AUTH"]),
    ("token", &["CONSUL_ACL_TOKEN", "CONSUL_HTTP_TOKEN"]),
    ("token-file", &["CONSUL_ACL_TOKEN_FILE", "CONSUL_HTTP_TOKEN_FILE"]),
    ("auth-method-name", &["CONSUL_LOGIN_AUTH_METHOD"]),
    ("consul-login-bearer-token-file", &["CONSUL_LOGIN_BEARER_TOKEN_FILE"]),
    ("consul-login-datacenter", &["CONSUL_LOGIN_DATACENTER"]),
    ("consul-login-partition", &["CONSUL_LOGIN_PARTITION"]),
    ("consul-login-namespace", &["CONSUL_LOGIN_NAMESPACE"]),
    ("consul-login-meta", &["CONSUL_LOGIN_META"]),
    ("consul-multiport", &["CONSUL_MULTIPORT"]),
    ("dual-stack", &["CONSUL_DUAL_STACK"]),
];

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    pub general: General,
    #[command(flatten)]
    pub servers: Servers,
    #[command(flatten)]
    pub security: Security,
    #[command(flatten)]
    pub exports: Exports,
    #[command(flatten)]
    pub imports: Imports,
    #[command(flatten)]
    pub enterprise: Enterprise,
    #[command(flatten)]
    pub operation: Operation,
}

#[derive(Args)]
#[command(next_help_heading = "General")]
pub struct General {
    /// Export Kubernetes Services to Consul
    #[arg(long, default_value = "true")]
    pub to_consul: bool,
    /// Import Consul services into Kubernetes
    #[arg(long, default_value = "true")]
    pub to_k8s: bool,
    /// The cluster to sync. Without it: KUBECONFIG, then ~/.kube/config, then the pod's own account
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// How often things are compared again. Changes are written at once
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::interval)]
    pub consul_write_interval: Duration,
    /// Hold the removals of a comparison that would take more names than this from one side, such as 30% or 20. 100% holds nothing
    #[arg(long, value_name = "LIMIT", default_value = values::DEFAULT_LIMIT, value_parser = values::removal_limit)]
    pub removal_limit: RemovalLimit,
    /// Publish a heartbeat that may be silent this long, and make clusters whose heartbeat stops give way. auto is 2m once the token allows it
    #[arg(long, value_name = "DURATION", default_value = "off", value_parser = values::heartbeat)]
    pub heartbeat: HeartbeatSetting,
    /// trace, debug, info, warn or error
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = values::log_level)]
    pub log_level: Level,
    /// Log one JSON object for each line
    #[arg(long)]
    pub log_json: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Consul servers")]
pub struct Servers {
    /// Hosts with commas between them, exec=COMMAND, or provider=k8s with key=value pairs. Repeatable
    #[arg(long, value_name = "SOURCE", value_parser = values::sources)]
    pub addresses: Vec<Sources>,
    /// The servers' HTTP port: 8500, or 8501 with TLS
    #[arg(long, value_name = "PORT", value_parser = values::port)]
    pub http_port: Option<u16>,
    /// The servers' gRPC port
    #[arg(long, value_name = "PORT", default_value = "8502", value_parser = values::port)]
    pub grpc_port: u16,
    /// The datacenter to import from. Exports go to the servers' own
    #[arg(long, value_name = "NAME")]
    pub datacenter: Option<String>,
    /// How long an answer may take, on top of 10s for an election
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = values::duration)]
    pub api_timeout: Duration,
    /// Use the configured servers only, without learning the others over gRPC
    #[arg(long)]
    pub skip_server_watch: bool,
    /// Resolver settings to use instead of /etc/resolv.conf
    #[arg(long, value_name = "FILE")]
    pub resolv_conf: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "TLS and ACLs")]
pub struct Security {
    /// Speak TLS to the servers. An https:// address implies it
    #[arg(long)]
    pub use_tls: bool,
    /// The servers' CA. Without one, the system's roots serve
    #[arg(long, value_name = "FILE")]
    pub ca_cert_file: Option<PathBuf>,
    /// The servers' CA, as text
    #[arg(long, value_name = "PEM")]
    pub ca_cert_pem: Option<String>,
    /// The name in the servers' certificates. Without it, the configured host
    #[arg(long, value_name = "NAME", value_parser = values::server_name)]
    pub tls_server_name: Option<ServerName<'static>>,
    /// A client certificate, for servers that ask for one
    #[arg(long, value_name = "FILE")]
    pub client_cert_file: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE")]
    pub client_key_file: Option<PathBuf>,
    /// HTTP basic authentication, for a proxy before the servers
    #[arg(long, value_name = "USER:PASSWORD", value_parser = basic_auth)]
    pub http_auth: Option<HeaderValue>,
    /// An ACL token
    #[arg(long, value_parser = Token::new)]
    pub token: Option<Token>,
    /// A file with an ACL token, read again for every request
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Log in with this auth method, instead of using a token
    #[arg(long, value_name = "NAME")]
    pub auth_method_name: Option<String>,
    /// What to log in with. Without it, the pod's ServiceAccount token
    #[arg(long, value_name = "FILE")]
    pub consul_login_bearer_token_file: Option<PathBuf>,
    /// The auth method's datacenter
    #[arg(long, value_name = "NAME")]
    pub consul_login_datacenter: Option<String>,
    /// The auth method's partition
    #[arg(long, value_name = "NAME")]
    pub consul_login_partition: Option<String>,
    /// The auth method's namespace
    #[arg(long, value_name = "NAME")]
    pub consul_login_namespace: Option<String>,
    /// Meta for the login's token. Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::pairs)]
    pub consul_login_meta: Vec<Pairs>,
}

#[derive(Args)]
#[command(next_help_heading = "Exports to Consul")]
pub struct Exports {
    /// Export from this namespace, or with * from all. Without any, nothing is exported. Repeatable
    #[arg(long, value_name = "NAMESPACE", value_parser = values::namespace_or_all)]
    pub allow_k8s_namespace: Vec<String>,
    /// Never export from this namespace. Repeatable
    #[arg(long, value_name = "NAMESPACE", value_parser = values::namespace_or_all)]
    pub deny_k8s_namespace: Vec<String>,
    /// Export from this namespace alone, whatever the allow list says
    #[arg(long, value_name = "NAMESPACE", value_parser = values::namespace_or_all)]
    pub k8s_source_namespace: Option<String>,
    /// Export only Services whose labels match
    #[arg(long, value_name = "SELECTOR", value_parser = parse_selector)]
    pub k8s_service_selector: Option<Selector>,
    /// Export Services that have no service-sync annotation
    #[arg(long, default_value = "true")]
    pub k8s_default_sync: bool,
    /// Export ClusterIP Services, by their pods
    #[arg(long, default_value = "true")]
    pub sync_clusterip_services: bool,
    /// Give balancer and external-IP instances a check that passes while any pod is ready
    #[arg(long, default_value = "true")]
    pub balancer_health: bool,
    /// Export a LoadBalancer Service's pods instead of its balancer
    #[arg(long)]
    pub sync_lb_services_endpoints: bool,
    /// Which of a Node's addresses a NodePort Service is exported with
    #[arg(long, value_name = "TYPE", default_value = "ExternalOnly", ignore_case = true)]
    pub node_port_sync_type: NodeAddressType,
    /// Export an Ingress's host instead of the pods behind its path /
    #[arg(long)]
    pub enable_ingress: bool,
    /// Export a Gateway API route's host instead of the pods behind it
    #[arg(long)]
    pub enable_gateway_api: bool,
    /// Let a pod with the label catalog-sync/gate and the gate catalog-sync/registered turn ready once Consul has it
    #[arg(long)]
    pub readiness_gates: bool,
    /// Export the address of the Ingress's balancer, or of the Gateway, instead of the host
    #[arg(long = "loadBalancer-ips")]
    pub load_balancer_ips: bool,
    /// Export only under names that match, where * is any text and {namespace} the Service's. Repeatable
    #[arg(long, value_name = "PATTERN")]
    pub export_allow: Vec<NamePattern>,
    /// Never export under names that match. Repeatable
    #[arg(long, value_name = "PATTERN")]
    pub export_deny: Vec<NamePattern>,
    /// Let Services of several namespaces share the names that match. Repeatable
    #[arg(long, value_name = "PATTERN")]
    pub export_share: Vec<NamePattern>,
    /// Goes before each exported name
    #[arg(long, value_name = "PREFIX")]
    pub consul_service_prefix: Option<String>,
    /// Add -NAMESPACE to each exported name
    #[arg(long)]
    pub add_k8s_namespace_suffix: bool,
    /// The tag that marks our instances: k8s
    #[arg(long, value_name = "TAG", value_parser = values::tag)]
    pub consul_k8s_tag: Option<String>,
    /// The Consul node that holds our instances
    #[arg(long, value_name = "NAME", default_value = "k8s-sync", value_parser = values::node_name)]
    pub consul_node_name: String,
    /// Spread the instances over this many nodes, up to 1024
    #[arg(long, value_name = "COUNT", default_value = "1", value_parser = values::shards)]
    pub consul_node_shards: u16,
    /// Write Consul's Ports, which needs 1.22 or later. Unset, they are written once any of our instances has them
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = values::boolean)]
    pub consul_multiport: Option<bool>,
    /// Claim the node and tag under this ID, or with auto under the cluster's own. An empty value claims nothing
    #[arg(long, value_name = "ID", default_value = "auto", value_parser = values::owner)]
    pub owner_id: OwnerSetting,
    /// Give a new node the address ::1 instead of 127.0.0.1
    #[arg(long)]
    pub dual_stack: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Imports into Kubernetes")]
pub struct Imports {
    /// The namespace that imports go to
    #[arg(long, value_name = "NAMESPACE", default_value = "default", value_parser = values::namespace)]
    pub k8s_write_namespace: String,
    /// Goes before each imported name
    #[arg(long, value_name = "PREFIX", value_parser = values::service_prefix)]
    pub k8s_service_prefix: Option<String>,
    /// Consul's DNS domain. Imports point into it, and a host under it is not exported
    #[arg(long, value_name = "DOMAIN", default_value = "consul", value_parser = values::dns_name)]
    pub consul_domain: String,
    /// Import only services with this tag, or with any of several. Repeatable
    #[arg(long, value_name = "TAG")]
    pub import_tag: Vec<String>,
    /// Import only names that match, where * is any text. Repeatable
    #[arg(long, value_name = "PATTERN", value_parser = values::pattern)]
    pub import_allow: Vec<WildMatch>,
    /// Never import names that match. Repeatable
    #[arg(long, value_name = "PATTERN", value_parser = values::pattern)]
    pub import_deny: Vec<WildMatch>,
    /// Make each import a headless Service with EndpointSlices, instead of an ExternalName
    #[arg(long)]
    pub import_endpoints: bool,
    /// Let Services in this namespace, or with * in all, declare an import. Repeatable
    #[arg(long, value_name = "NAMESPACE", value_parser = values::namespace_or_all)]
    pub import_into_namespace: Vec<String>,
    /// Remove our slices from this namespace, where imports are no longer allowed. Only needed without cluster-wide rights. Repeatable
    #[arg(long, value_name = "NAMESPACE", value_parser = values::namespace)]
    pub import_former_namespace: Vec<String>,
    /// Make endpoints only of addresses in this range. Repeatable
    #[arg(long, value_name = "CIDR", value_parser = values::cidr)]
    pub import_allow_cidr: Vec<IpNet>,
    /// Never make an endpoint of an address in this range. Repeatable
    #[arg(long, value_name = "CIDR", value_parser = values::cidr)]
    pub import_deny_cidr: Vec<IpNet>,
}

#[derive(Args)]
#[command(next_help_heading = "Consul Enterprise")]
pub struct Enterprise {
    /// The admin partition to work in
    #[arg(long, value_name = "NAME")]
    pub partition: Option<String>,
    /// The namespace to import from, and to export to without -enable-namespaces
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// Export into namespaces, and create those that are missing
    #[arg(long)]
    pub enable_namespaces: bool,
    /// The namespace for all exports: default
    #[arg(long, value_name = "NAME")]
    pub consul_destination_namespace: Option<String>,
    /// Export each Service into the namespace named like its own
    #[arg(long)]
    pub enable_k8s_namespace_mirroring: bool,
    /// Goes before each mirrored namespace
    #[arg(long, value_name = "PREFIX")]
    pub k8s_namespace_mirroring_prefix: Option<String>,
    /// The default ACL policy of the namespaces that are created
    #[arg(long, value_name = "POLICY")]
    pub consul_cross_namespace_acl_policy: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Operation")]
pub struct Operation {
    /// Where the probes and the status page are served
    #[arg(long, value_name = "ADDRESS", default_value = ":8080", value_parser = values::listen)]
    pub listen: Listen,
    /// Answer /status in this range too, and not only on loopback. Repeatable
    #[arg(long, value_name = "CIDR", value_parser = values::cidr)]
    pub status_allow_cidr: Vec<IpNet>,
    /// Where metrics are served, on the host of -listen
    #[arg(long, value_name = "PORT", default_value = "20300", value_parser = values::port)]
    pub metrics_port: u16,
    /// The path of the metrics
    #[arg(long, value_name = "PATH", default_value = "/metrics", value_parser = values::http_path)]
    pub metrics_path: String,
    /// Accepted as in consul-k8s. Metrics are always served
    #[arg(long)]
    pub enable_metrics: bool,
    /// Accepted as in consul-k8s. Metrics never expire
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub prometheus_retention_time: Option<Duration>,
    /// Write only while holding a Lease, so that several replicas can run
    #[arg(long)]
    pub leader_elect: bool,
    /// The Lease's name
    #[arg(long, value_name = "NAME", default_value = "catalog-sync", value_parser = values::dns_name)]
    pub leader_elect_lease_name: String,
    /// The Lease's namespace. Without it, the write namespace
    #[arg(long, value_name = "NAMESPACE", value_parser = values::namespace)]
    pub leader_elect_namespace: Option<String>,
    /// How soon after a crash another replica takes over
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = values::lease_duration)]
    pub leader_elect_lease_duration: Duration,
}
