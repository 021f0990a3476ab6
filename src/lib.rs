//! catalog-sync keeps Kubernetes Services and the Consul catalog in step, both ways.

mod catalog;
mod cluster;
mod consul;
mod inbox;
mod kubeconfig;
mod report;
mod retry;
mod servers;
mod text;
mod to_consul;
mod to_k8s;
