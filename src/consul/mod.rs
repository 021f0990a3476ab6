//! Typed calls to Consul's HTTP API. Nothing else builds a request to it.

mod access;
mod client;
mod edition;
mod filter_header;
mod health;
mod imported;
mod kv;
mod meta;
mod model;
mod node_replies;
mod reads;
mod replies;
mod site;
mod txn;
mod writes;

pub use access::{ANY_NAME, Right, SEE_POLICY};
pub use client::{Config, Consul};
pub use filter_header::{FilterHeader, Marking};
pub use health::{ChecksInState, FailingCheck, FailingChecks, Headcount, Table};
pub use imported::{HealthStatus, ImportedInstance, READINESS_CHECK, parse_ip};
pub use kv::{KeyEntry, KeyOp};
pub use meta::Meta;
pub use model::{Check, CheckState, Index, Instance, InstanceKey, NamedPort, Namespace, Node, ServiceName, Weights};
#[cfg(any(test, fuzzing))]
pub use node_replies::decode_in_pieces;
pub use node_replies::{NodeChecks, NodeServices};
pub use reads::{Answer, Blocking};
pub use replies::{HealthEntry, ListedName, ServiceEntry, ServiceList};
pub use site::{Peering, ServiceRef, Site};
pub use txn::{CheckType, Outcome, Rejection, RejectionKind, TxnFiller, TxnLimits, Write};

pub use crate::servers::Error;
