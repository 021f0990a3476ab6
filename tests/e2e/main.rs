//! The real binary between a real Kubernetes API and real Consul servers.
//!
//! The tests share one API server. Each has a namespace and a Consul of its own.

mod addresses;
mod admin;
mod balancing;
mod certificates;
mod command_line;
mod consumers;
mod datacenters;
mod declared;
mod discovery;
mod doctor;
mod drain;
mod endpoint_faults;
mod endpoints;
mod enterprise;
mod exports;
mod failover;
mod gates;
mod gateway_api;
mod grpc;
mod heartbeat;
mod hidden;
mod imports;
mod instances;
mod kubeconfig;
mod lease;
mod login;
mod mistakes;
mod multiport;
mod outages;
mod ownership;
mod plan;
mod pod_flags;
mod ports;
mod purge;
mod quiet;
mod random_cluster;
mod rbac;
mod scene;
mod shards;
mod sources;
mod tls;
mod tokens;
mod upgrade;
mod write_faults;
