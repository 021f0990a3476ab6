//! Finds Consul's servers, and offers them as one balanced, authenticated tower service.
//!
//! A request passes `credentials`, then `balance`, then one `server` of the `pool`, and leaves through the
//! `transport`. The pool is fed by `discovery` and by the `server_watch`.

mod balance;
mod client;
mod config;
mod credentials;
mod dialer;
pub mod discovery;
mod error;
mod grpc;
mod login;
mod message;
mod network;
mod pinned;
mod pool;
mod server;
mod server_watch;
mod service_account;
#[cfg(test)]
mod tests;
mod tls;
mod token;
mod transport;

pub use client::{ServerSource, ServerState, ServerStatus, Servers};
pub use config::{Config, CredentialsConfig, LoginConfig};
pub use error::{Error, LoginLacks};
pub use message::{BodyReader, Kind, Reply, Request, with_query};
pub use pinned::Pinned;
pub use server_watch::GrpcState;
pub use service_account::ServiceAccount;
pub use tls::TlsConfig;
pub use token::{Token, basic_auth};
#[cfg(test)]
pub use transport::Endpoint;
#[cfg(test)]
pub use transport::Http;
#[cfg(test)]
pub use transport::Transport;
