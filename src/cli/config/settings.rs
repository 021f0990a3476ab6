//! Turns the flags into one validated struct for each component.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use compact_str::{CompactString, ToCompactString};

use super::{flags, flags::Flags};
use crate::{
    catalog,
    catalog::NodeName,
    consul, daemon,
    daemon::{SyncConfig, admin},
    failover::{HeartbeatSetting, keys_of},
    kubernetes::{LeaseConfig, NamespaceFilter, OwnerSetting, Selection},
    reconcile::RemovalGuard,
    rights::Features,
    servers,
    servers::{
        CredentialsConfig, LoginConfig, TlsConfig,
        discovery::source::{MAX_SERVERS, Source},
    },
    status::{LogConfig, Remedies},
    to_consul,
    to_consul::NamespaceMapping,
    to_k8s,
};

const DEFAULT_TAG: &str = "k8s";
const SERVICE_ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

pub struct Settings {
    pub log: LogConfig,
    pub kubeconfig: Option<PathBuf>,
    pub servers: servers::Config,
    pub consul: consul::Config,
    pub catalog: catalog::Config,
    /// `None` with `-to-consul=false`.
    pub exports: Option<to_consul::Config>,
    /// `None` with `-to-k8s=false`.
    pub imports: Option<to_k8s::Config>,
    /// consul-k8s's purge minds the tag only if it is given.
    pub given_tag: Option<String>,
    pub consul_domain: String,
    pub owner: OwnerSetting,
    pub interval: Duration,
    pub removal_guard: RemovalGuard,
    pub heartbeat: HeartbeatSetting,
    pub elect: bool,
    pub lease: LeaseConfig,
    pub admin: admin::Config,
}

impl Settings {
    pub fn new(flags: Flags) -> Result<Self, String> {
        let Flags { general, servers, security, exports, imports, enterprise, operation } = flags;
        if exports.readiness_gates && !general.to_consul {
            return Err("-readiness-gates makes pods wait for their export, and -to-consul is false; drop one".into());
        }
        let (interval, given_tag) = (general.consul_write_interval, exports.consul_k8s_tag.clone());
        let owner = exports.owner_id.clone();
        let tag = CompactString::from(given_tag.as_deref().unwrap_or(DEFAULT_TAG));
        let catalog = catalog::Config {
            node: NodeName(exports.consul_node_name.clone()),
            shards: exports.consul_node_shards,
            tag: tag.clone(),
            datacenter: servers.datacenter.as_deref().map(str::to_lowercase),
        };
        let consul = consul::Config {
            partition: enterprise.partition.clone(),
            namespace: enterprise.namespace.clone(),
            all_namespaces: enterprise.enable_namespaces && general.to_consul,
            multiport: exports.consul_multiport == Some(true) && general.to_consul,
        };
        let lease = LeaseConfig {
            namespace: operation.leader_elect_namespace.unwrap_or_else(|| imports.k8s_write_namespace.clone()),
            name: operation.leader_elect_lease_name,
            duration: operation.leader_elect_lease_duration,
        };
        let (listen, metrics_port, metrics_path) = (operation.listen, operation.metrics_port, operation.metrics_path);
        let remedies = if operation.leader_elect { Remedies::FlagsToo } else { Remedies::CommandsOnly };
        let domain = imports.consul_domain.clone();
        let mut imports = general
            .to_k8s
            .then(|| to_k8s::Config { rules: import_rules(imports, &tag, &lease, operation.leader_elect), interval });
        let mut exports =
            general.to_consul.then(|| export_settings(exports, enterprise, tag, domain.clone(), &general));
        if let Some(exports) = &mut exports {
            (exports.lease, exports.rules.remedies) = (operation.leader_elect.then(|| lease.key()), remedies);
        }
        if let (Some(imports), Some(exports)) = (&mut imports, &mut exports) {
            exports.rules.import_namespaces = Some(imports.rules.into_namespaces.clone());
            imports.rules.export_namespaces = exports.selection.namespaces.clone();
        }
        Ok(Self {
            log: LogConfig { level: general.log_level, json: general.log_json },
            kubeconfig: general.kubeconfig,
            servers: server_settings(servers, security)?,
            imports,
            exports,
            admin: admin::Config {
                host: listen.host,
                port: listen.port,
                metrics_port,
                metrics_path,
                status_readers: operation.status_allow_cidr,
            },
            interval,
            removal_guard: RemovalGuard { limit: general.removal_limit, remedies },
            heartbeat: match general.heartbeat {
                HeartbeatSetting::Auto if !general.to_consul => HeartbeatSetting::Off,
                other => other,
            },
            elect: operation.leader_elect,
            consul,
            catalog,
            given_tag,
            consul_domain: domain,
            owner,
            lease,
        })
    }

    pub fn features(&self) -> Features {
        let (node, tag) = (&self.catalog.node.0, &self.catalog.tag);
        Features {
            exports: self.exports.as_ref().map(to_consul::Config::features),
            imports: self.imports.as_ref().map(|imports| imports.rules.features()),
            heartbeat: self.heartbeat.limit().map(|_| keys_of(node, tag)),
            lease: self.elect.then(|| self.lease.clone()),
        }
    }

    pub fn into_daemon(self) -> daemon::Config {
        let sync = SyncConfig {
            catalog: self.catalog,
            exports: self.exports,
            imports: self.imports,
            lease: self.elect.then_some(self.lease),
            interval: self.interval,
            heartbeat: self.heartbeat,
            removal_guard: self.removal_guard,
        };
        daemon::Config { kubeconfig: self.kubeconfig, sync, admin: self.admin }
    }
}

fn server_settings(flags: flags::Servers, security: flags::Security) -> Result<servers::Config, String> {
    let mut sources: Vec<_> = flags.addresses.into_iter().flat_map(|sources| sources.0).collect();
    if sources.is_empty() {
        return Err(
            "no Consul server is named; set -addresses or CONSUL_ADDRESSES (Helm: externalServers.hosts)".into()
        );
    }
    if sources.len() > MAX_SERVERS {
        return Err(format!(
            "-addresses has {} entries, and the limit is {MAX_SERVERS}; list the servers only",
            sources.len()
        ));
    }
    let has_scheme =
        |https| sources.iter().any(|source| matches!(source, Source::Host(host) if host.https == Some(https)));
    let use_tls = security.use_tls || has_scheme(true);
    if use_tls && has_scheme(false) {
        return Err("-addresses has an http:// entry although TLS is on; write https://, or no scheme".into());
    }
    for source in &mut sources {
        // A URL without a port means what it does in a browser, unless -http-port says otherwise.
        if let Source::Host(host) = source {
            host.port = host.port.or(flags.http_port).or(host.https.map(|https| if https { 443 } else { 80 }));
        }
    }
    let identity = match (security.client_cert_file, security.client_key_file) {
        (Some(certificate), Some(key)) => Some((certificate, key)),
        (None, None) => None,
        _ => return Err("-client-cert-file and -client-key-file go together; set both or neither".into()),
    };
    let tls = TlsConfig {
        ca_file: security.ca_cert_file,
        ca_pem: security.ca_cert_pem,
        server_name: security.tls_server_name,
        identity,
    };
    let credentials = match (security.auth_method_name, security.token, security.token_file) {
        (Some(auth_method), ..) => CredentialsConfig::Login(LoginConfig {
            auth_method,
            bearer_token_file: security.consul_login_bearer_token_file.unwrap_or_else(|| SERVICE_ACCOUNT_TOKEN.into()),
            meta: security.consul_login_meta.into_iter().flat_map(|pairs| pairs.0).collect(),
            datacenter: security.consul_login_datacenter.as_deref().map(str::to_lowercase),
            partition: security.consul_login_partition,
            namespace: security.consul_login_namespace,
        }),
        (None, Some(token), _) => CredentialsConfig::Token(token),
        (None, None, Some(file)) => CredentialsConfig::File(file),
        (None, None, None) => CredentialsConfig::Anonymous,
    };
    Ok(servers::Config {
        sources,
        http_port: flags.http_port.unwrap_or(if use_tls { 8501 } else { 8500 }),
        grpc_port: flags.grpc_port,
        tls: use_tls.then_some(tls),
        credentials,
        basic_auth: security.http_auth,
        api_timeout: flags.api_timeout,
        skip_server_watch: flags.skip_server_watch,
        resolv_conf: flags.resolv_conf,
    })
}

fn set(names: Vec<String>) -> BTreeSet<CompactString> {
    names.into_iter().map(Into::into).collect()
}

fn export_settings(
    flags: flags::Exports,
    enterprise: flags::Enterprise,
    tag: CompactString,
    consul_domain: String,
    general: &flags::General,
) -> to_consul::Config {
    let allow = flags.k8s_source_namespace.map_or(flags.allow_k8s_namespace, |only| vec![only]);
    let source_namespaces = NamespaceFilter { allow: set(allow), deny: set(flags.deny_k8s_namespace) };
    let into = |name: Option<String>| NamespaceMapping::Into(CompactString::from(name.unwrap_or_default()).into());
    let namespaces = match (enterprise.enable_namespaces, enterprise.enable_k8s_namespace_mirroring) {
        (true, true) => {
            NamespaceMapping::Mirrored { prefix: enterprise.k8s_namespace_mirroring_prefix.unwrap_or_default() }
        }
        (true, false) => into(enterprise.consul_destination_namespace),
        (false, _) if enterprise.namespace.is_none() => NamespaceMapping::Implied,
        (false, _) => into(enterprise.namespace),
    };
    to_consul::Config {
        rules: to_consul::Rules {
            node: NodeName(flags.consul_node_name),
            node_address: if flags.dual_stack { "::1" } else { "127.0.0.1" },
            shards: flags.consul_node_shards,
            tag,
            prefix: flags.consul_service_prefix.unwrap_or_default(),
            consul_domain,
            names: to_consul::NameFilter { allow: flags.export_allow, deny: flags.export_deny },
            shared_names: flags.export_share,
            source_namespaces: source_namespaces.clone(),
            namespace_suffix: flags.add_k8s_namespace_suffix,
            namespaces,
            sync_by_default: flags.k8s_default_sync,
            sync_cluster_ip: flags.sync_clusterip_services,
            balancer_pods: flags.sync_lb_services_endpoints,
            balancer_health: flags.balancer_health,
            has_heartbeat: !general.heartbeat.is_off(),
            ingress_balancer: flags.load_balancer_ips,
            node_port_address: flags.node_port_sync_type,
            multiport: flags.consul_multiport,
            import_namespaces: None,
            remedies: Remedies::default(),
        },
        selection: Selection {
            namespaces: source_namespaces,
            labels: flags.k8s_service_selector.unwrap_or_default(),
            ingresses: flags.enable_ingress,
            gateway_api: flags.enable_gateway_api,
            readiness_gates: flags.readiness_gates,
        },
        owner: flags.owner_id,
        lease: None,
        namespace_policy: enterprise.consul_cross_namespace_acl_policy,
        interval: general.consul_write_interval,
    }
}

fn import_rules(flags: flags::Imports, tag: &CompactString, lease: &LeaseConfig, is_elected: bool) -> to_k8s::Rules {
    to_k8s::Rules {
        namespace: flags.k8s_write_namespace,
        installation: lease.key().to_compact_string(),
        is_elected,
        prefix: flags.k8s_service_prefix.unwrap_or_default(),
        domain: flags.consul_domain,
        own_tag: tag.clone(),
        tags: flags.import_tag.into_iter().map(Into::into).collect(),
        allow: flags.import_allow,
        deny: flags.import_deny,
        endpoints: flags.import_endpoints,
        into_namespaces: NamespaceFilter { allow: set(flags.import_into_namespace), deny: BTreeSet::new() },
        former_namespaces: set(flags.import_former_namespace).into_iter().collect(),
        export_namespaces: NamespaceFilter::default(),
        ranges: to_k8s::Ranges { allow: flags.import_allow_cidr, deny: flags.import_deny_cidr },
    }
}
